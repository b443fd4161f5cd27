/** Creates rooms of members and applies concurrent load to them. */
import type { BrowserContext } from '@playwright/test';
import type { BudgetSpec } from '../../src/protocol/budget-types.ts';
import type { Bench, RemoteCall } from '../harness/bench.ts';
import { type LoadOptions, type RateSummary, sumRates, waitUntil } from '../harness/measure.ts';
import type { Measurement } from '../harness/results.ts';

export interface Member {
  call: RemoteCall;
}

export const NODE_MEMBER_MODULE = new URL('./node.ts', import.meta.url);
export const PAGE_MEMBER_MODULE = new URL('./page.ts', import.meta.url);

/** A rate limit that no row reaches, so that rows measure only the limiter's overhead. Its lease expires. */
export const LARGE_BUDGET = { units: 2_000_000_000, renewAfterMs: 60_000 };

/** The Heddle limiters that `node-run` and `page-run` measure, with the label of each. */
export const LEASE_LABELS = { heddle: 'default lease', heddleInfiniteLease: 'infinite lease' };
export const HEDDLE_LIMITERS = Object.keys(LEASE_LABELS) as (keyof typeof LEASE_LABELS)[];

export function callAllMembers(members: Member[], name: string, ...args: unknown[]) {
  return Promise.all(members.map(({ call }) => call(name, ...args)));
}

/** For each of `members`, the number of others in its shard. */
export async function countShardPeers(members: Member[]): Promise<number[]> {
  const shardIds: number[] = await callAllMembers(members, 'getShardId');
  return shardIds.map((shardId) => shardIds.filter((otherId) => otherId === shardId).length - 1);
}

export function waitUntilConnected(members: Member[], link?: 'direct', timeoutMs?: number): Promise<void> {
  const isConnected = async (): Promise<boolean> => {
    const expectedCounts = await countShardPeers(members);
    const peerCounts = await callAllMembers(members, 'countAlivePeers', link);
    return peerCounts.every((peerCount, index) => peerCount === expectedCounts[index]);
  };
  return waitUntil('all members to connect', isConnected, { everyMs: 100, withinMs: timeoutMs });
}

/** Starts `memberCount` members, each in its own process with its own data directory. */
export async function startNodeRoom(bench: Bench, memberCount: number, spec: BudgetSpec): Promise<Member[]> {
  const options = { signaling: (await bench.startServer()).signalingUrl, room: bench.createRoomSecret() };
  const members = Array.from({ length: memberCount }, () => bench.forkModule(NODE_MEMBER_MODULE));
  await Promise.all(
    members.map(({ call }) => call('joinRoom', { ...options, dataDir: bench.createTempDirectory() }, spec)),
  );
  await waitUntilConnected(members, 'direct');
  return members;
}

export async function openTabs(
  bench: Bench,
  browser: BrowserContext,
  tabCount: number,
  module = PAGE_MEMBER_MODULE,
) {
  const openTab = await bench.serveSite(module);
  const tabs: Member[] = [];
  while (tabs.length < tabCount) tabs.push(await openTab(browser));
  return tabs;
}

export function saturateMembers(
  members: Member[],
  limiter: string,
  load: LoadOptions & { jobMs?: number },
): Promise<RateSummary[]> {
  return callAllMembers(members, 'saturateLimiter', limiter, {
    ...load,
    startAtMs: Date.now() + 30 + 10 * members.length,
  });
}

/** Returns an `interleaveRuns` variant for each limiter in `names`. */
export function createSaturationVariants<Name extends string>(
  members: Member[],
  names: Name[],
  load: LoadOptions & { jobMs?: number },
) {
  return Object.fromEntries(
    names.map((name) => [name, async () => sumRates(await saturateMembers(members, name, load))]),
  ) as Record<Name, () => Promise<RateSummary>>;
}

export function compareRates(
  bench: Bench,
  label: string,
  heddle: RateSummary,
  baselineLabel: string,
  peer: RateSummary,
  target: number,
) {
  const toMeasurement = ({ perSecond, p99Ms }: RateSummary): Measurement => ({ value: perSecond, p99Ms });
  bench.recordComparison({
    label,
    baselineLabel,
    unit: '/s',
    better: 'higher',
    target,
    heddle: toMeasurement(heddle),
    peer: toMeasurement(peer),
  });
}
