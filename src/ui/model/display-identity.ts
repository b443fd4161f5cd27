import { fingerprint, StandardIrreducible32 } from 'lib0/hash/rabin';
import { create } from 'zustand';

const splitWords = (text: string): string[] => text.trim().split(/\s+/);

const ADJECTIVES = splitWords(`
  Able Agile Airy Bold Brave Brisk Calm Chief Civil Cosy Crisp Deft Dizzy Eager Early Easy
  Fair Fancy Fleet Fond Glad Grand Happy Hardy Hasty Ideal Jolly Jazzy Keen Kind Lively Loyal
  Lucky Merry Mild Modest Neat Nimble Noble Open Perky Plucky Poised Proud Quick Quiet Rapid Ready
  Regal Sharp Shy Sleek Snug Sunny Swift Tawny True Upbeat Vivid Warm Wise Witty Young Zesty`);

const ANIMALS = splitWords(`
  Ant Alpaca Badger Bear Bison Camel Crane Crow Deer Dingo Dove Eagle Egret Elk Falcon Finch
  Fox Gecko Goat Goose Hare Hawk Heron Ibex Ibis Jackal Jay Kiwi Koala Lark Lemur Llama
  Lynx Marten Mole Moose Newt Orca Otter Owl Panda Puffin Puma Quail Raven Robin Seal Shrew
  Sloth Stork Swan Tapir Tiger Toad Trout Urchin Viper Vole Walrus Whale Wolf Wren Yak Zebra`);

export interface DisplayIdentity {
  name: string;
  /** The OKLCH hue angle in degrees. */
  hue: number;
}

/** Derives a name and hue from a hash of `memberId`, so the result is identical in every tab. */
export function getDisplayIdentity(memberId: string): DisplayIdentity {
  const [adjectiveHash = 0, animalHash = 0, hueHash = 0] = fingerprint(
    StandardIrreducible32,
    new TextEncoder().encode(`${memberId}/persona`),
  );
  const adjective = ADJECTIVES[adjectiveHash % ADJECTIVES.length] ?? '';
  const animal = ANIMALS[animalHash % ANIMALS.length] ?? '';
  return {
    name: `${adjective} ${animal}`,
    hue: (hueHash % 16) * 22.5,
  };
}

const NAMED_MEMBERS_MAX = 1_000;

const baseNameById = new Map<string, string>();

/** The unique name of each registered member, keyed by id. */
export const useDisplayNames = create<ReadonlyMap<string, string>>(() => new Map());

/** Names each member by its `label` or its hash. Members with equal names get a prefix of their ids as a suffix. */
export function registerMembers(members: readonly { id: string; label?: string | undefined }[]): void {
  const changedMembers = members.filter(
    ({ id, label }) => !baseNameById.has(id) || (label && label !== baseNameById.get(id)),
  );
  if (changedMembers.length === 0) return;
  for (const { id, label } of changedMembers) baseNameById.set(id, label || getDisplayIdentity(id).name);
  for (const id of [...baseNameById.keys()].slice(0, -NAMED_MEMBERS_MAX)) baseNameById.delete(id);
  const nameById = new Map<string, string>();
  for (const [name, entries] of Map.groupBy(baseNameById, ([, baseName]) => baseName)) {
    let prefixLength = 3;
    while (new Set(entries.map(([id]) => id.slice(0, prefixLength))).size < entries.length) prefixLength++;
    for (const [id] of entries)
      nameById.set(id, entries.length === 1 ? name : `${name} ${id.slice(0, prefixLength)}`);
  }
  useDisplayNames.setState(nameById, true);
}

export function getDisplayName(memberId: string): string {
  return useDisplayNames.getState().get(memberId) ?? getDisplayIdentity(memberId).name;
}

export function useDisplayName(memberId: string): string {
  return useDisplayNames(() => getDisplayName(memberId));
}

/**
 * Returns the first characters of the first and last word of `name`, or the first two characters of its only word.
 * A final number of two digits is returned whole, to distinguish `api-12` from `api-1`.
 */
export function getInitials(name: string): string {
  if (/\W\d\d$/.test(name)) return name.slice(-2);
  const words = (name.match(/[\p{L}\p{N}]+/gu) ?? [name]).map((word) => [...word]);
  const characters = words.length > 1 ? [words[0]?.[0], words.at(-1)?.[0]] : (words[0] ?? []).slice(0, 2);
  return characters.join('').toUpperCase();
}
