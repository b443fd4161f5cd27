import * as v from 'valibot';
import { IdSchema, PositiveIntSchema, UintSchema } from '../base/schema.ts';
import { RATIO_PATTERN } from './ratio.ts';

/** The maximum number of edges on the path from the root to a group. */
export const PATH_DEPTH_MAX = 128;

const RatioSchema = v.pipe(v.string(), v.regex(RATIO_PATTERN));

/** The tags and the field order are part of the stored and transmitted formats. */
const SCHEMAS_BY_TAG = {
  /** A `PathBalance`: edge ids, issued, returned, spent, wakeOffset. */
  pocket: v.strictTuple([
    v.literal('pocket'),
    v.pipe(v.array(IdSchema), v.maxLength(PATH_DEPTH_MAX)),
    UintSchema,
    UintSchema,
    UintSchema,
    UintSchema,
  ]),
  /** The root counters of a `Row`: mintedUnits, burnedUnits, renewedUnits, inDoubtUnits. */
  root: v.strictTuple([v.literal('root'), UintSchema, UintSchema, UintSchema, UintSchema]),
  /** Transfers with one peer: its id, unitsSent, unitsReceived, chargesSent, chargesReceived. */
  flow: v.strictTuple([v.literal('flow'), IdSchema, UintSchema, UintSchema, UintSchema, UintSchema]),
  /** The quota of one peer: its id, mintQuota, and a field that only release 0.1.0 used. */
  quota: v.strictTuple([v.literal('quota'), IdSchema, UintSchema, UintSchema]),
  /** An `EdgeRecord` and its state: id, parent, child, weight, lifecycle. */
  edge: v.strictTuple([
    v.literal('edge'),
    IdSchema,
    IdSchema,
    IdSchema,
    PositiveIntSchema,
    v.picklist([0, 1, 2, 3]),
  ]),
  /** The service offsets of an `Edge`: id, initialService, wakeOffset. */
  seat: v.strictTuple([v.literal('seat'), IdSchema, RatioSchema, RatioSchema]),
};

/**
 * One record in a peer's row. The tags `pocket`, `root` and `flow` carry that peer's own counters. The other
 * tags carry ledger-wide state, which any peer may write. Merging is commutative and idempotent.
 */
export type LedgerEntry = v.InferOutput<(typeof SCHEMAS_BY_TAG)[keyof typeof SCHEMAS_BY_TAG]>;

export const LedgerEntrySchema = v.custom<LedgerEntry>(
  (value) =>
    Array.isArray(value) &&
    Object.hasOwn(SCHEMAS_BY_TAG, value[0]) &&
    v.is(SCHEMAS_BY_TAG[value[0] as keyof typeof SCHEMAS_BY_TAG], value),
);

function getEntryKey(entry: LedgerEntry): string {
  switch (entry[0]) {
    case 'root':
      return 'root';
    case 'pocket':
      return JSON.stringify(entry[1]);
    case 'edge':
      return JSON.stringify({ edge: entry.slice(1, 5) });
    default:
      return `${entry[0]} ${entry[1]}`;
  }
}

/** Keeps the last entry for each key. Callers must insert entries in the order in which they were written. */
export class EntrySet {
  private readonly entriesByKey = new Map<string, LedgerEntry>();

  get size(): number {
    return this.entriesByKey.size;
  }

  putEntries(entries: readonly LedgerEntry[]): void {
    for (const entry of entries) this.entriesByKey.set(getEntryKey(entry), entry);
  }

  listEntries(): LedgerEntry[] {
    return [...this.entriesByKey.values()];
  }

  /** Returns all entries and clears the set. */
  drainEntries(): LedgerEntry[] {
    const entries = this.listEntries();
    this.entriesByKey.clear();
    return entries;
  }

  /** Returns the counter entries in `entries` that have a counter greater than its value in this set. */
  findNewerEntries(entries: readonly LedgerEntry[]): LedgerEntry[] {
    return entries.filter((entry) => {
      if (entry[0] !== 'pocket' && entry[0] !== 'root' && entry[0] !== 'flow') return false;
      const storedEntry = this.entriesByKey.get(getEntryKey(entry));
      return entry.some(
        (value, index) => typeof value === 'number' && value > ((storedEntry?.[index] as number) ?? 0),
      );
    });
  }
}
