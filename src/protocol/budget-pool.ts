import * as v from 'valibot';
import { FiniteNumberSchema, NameSchema, UintSchema } from '../base/schema.ts';
import { type BudgetPage, BudgetPageSchema } from './budget-page.ts';
import { timingEntries } from './budget-terms.ts';
import { getNextResetMs, RenewalScheduleSchema, type RenewalTerms, sumScheduleUnits } from './renewal.ts';
import { ShardTermsSchema } from './shards.ts';

/** The generation that holds the ledger of a budget from release 0.1.0. Its leases are infinite. */
export const LEGACY_GENERATION_ID = 0;

/** Totals of a member's stored row. `chargedUnits` is cumulative; `sentUnits` is cumulative within a generation. */
const RowSummarySchema = v.object({
  chargedUnits: UintSchema,
  sentUnits: UintSchema,
  heldUnits: UintSchema,
  unrenewedUnits: UintSchema,
});
export type RowSummary = v.InferOutput<typeof RowSummarySchema>;

const PeerSummariesSchema = v.array(v.strictTuple([NameSchema, RowSummarySchema]));

export const GenerationTermsSchema = v.object({ id: UintSchema, ...timingEntries });
export type GenerationTerms = v.InferOutput<typeof GenerationTermsSchema>;

/** Only for the legacy generation: the burned units, and the charges of members that own nothing. */
const LegacyTotalsSchema = v.object({ burnedUnits: UintSchema, departedCharges: UintSchema });

/** For each peer: the units that a reporting member sent to it and received from it. */
const TransferTotalsSchema = v.array(v.strictTuple([NameSchema, UintSchema, UintSchema]));
export type TransferTotals = v.InferOutput<typeof TransferTotalsSchema>;

/** A reporter, a peer that has not reported, and the units that the reporter sent to it and received from it. */
const UnmatchedTransfersSchema = v.array(v.strictTuple([NameSchema, NameSchema, UintSchema, UintSchema]));
export type UnmatchedTransfers = v.InferOutput<typeof UnmatchedTransfersSchema>;

/** One ledger on the mesh. Generation ids increase. */
const GenerationSchema = v.object({
  ...GenerationTermsSchema.entries,
  /** The units that were issued to its holders, and neither returned nor reported into a later generation. */
  units: UintSchema,
  /** The latest `renewedAtMs` among the holders whose records were evicted before they reported. */
  untrackedRenewalAtMs: v.nullable(FiniteNumberSchema),
  legacyTotals: v.optional(
    v.object({
      ...LegacyTotalsSchema.entries,
      reporterIds: v.array(NameSchema),
      transfers: UnmatchedTransfersSchema,
    }),
  ),
  transfers: v.optional(UnmatchedTransfersSchema),
});
export type Generation = v.InferOutput<typeof GenerationSchema>;

/** A member's lease on one generation. */
const HolderSchema = v.object({
  id: NameSchema,
  generationId: UintSchema,
  /** A `closed` holder has returned all its units. The lease of an `evicted` one ended at `renewedAtMs`. */
  state: v.picklist(['active', 'closed', 'evicted']),
  renewedAtMs: FiniteNumberSchema,
  /** The end of its lease on the previous generation, until it confirms that it has stored the change; else 0. */
  previousLeaseEndMs: FiniteNumberSchema,
  /** The last exchange, and its result, which a retransmission receives again. */
  sequence: UintSchema,
  grantedUnits: UintSchema,
  /** The member's `chargedUnits` when this record was created. */
  initialCharges: UintSchema,
  /** The latest summary from the member or from a peer; null if there has been none. */
  summary: v.nullable(RowSummarySchema),
});
export type Holder = v.InferOutput<typeof HolderSchema>;

/**
 * The arbiter's accounting of one budget. `units` equals the sum of `freeUnits`, `renewals`, `spentUnits`,
 * `inDoubtUnits`, `strandedUnits` and the `units` of all generations. Timestamps are in room time.
 */
export const BudgetPoolSchema = v.object({
  /** Increases with every change other than a lease renewal. */
  version: UintSchema,
  /** The store era, the room time and the offset of room time from store time, at the last write. */
  eraId: v.string(),
  updatedAtMs: FiniteNumberSchema,
  clockOffsetMs: FiniteNumberSchema,
  units: UintSchema,
  /** Negative after a shrink or an overdraft, until members have returned enough units. */
  freeUnits: v.pipe(v.number(), v.safeInteger()),
  /** The most that overdrafts account for of a negative `freeUnits`. */
  overdrawnUnits: UintSchema,
  /** In a token bucket, the fraction of a unit that had accrued at `updatedAtMs`. */
  refillCredit: FiniteNumberSchema,
  /** Returned charges, sorted: due time, units, and the part of those units that is in doubt. */
  renewals: v.array(v.strictTuple([FiniteNumberSchema, UintSchema, UintSchema])),
  /** Permanent charges of a fixed total. */
  spentUnits: UintSchema,
  inDoubtUnits: UintSchema,
  /** The units of untracked holders whose leases never expire. */
  strandedUnits: UintSchema,
  /** Cumulative totals: the charges of deleted holder records, and the units reclaimed from expired leases. */
  retiredCharges: FiniteNumberSchema,
  reclaimedUnits: FiniteNumberSchema,
  /** The `chargedUnits` of the last holders that were deleted before they closed. A peer may have stored a later row. */
  retiredHolders: v.optional(v.array(v.strictTuple([NameSchema, UintSchema]))),
  /** Oldest first. The last one is current, and was opened at `openedAtMs`. */
  generations: v.pipe(v.array(GenerationSchema), v.minLength(1)),
  openedAtMs: FiniteNumberSchema,
  holders: v.array(HolderSchema),
  shard: v.optional(ShardTermsSchema),
});
export type BudgetPool = v.InferOutput<typeof BudgetPoolSchema>;

export const BudgetStateSchema = v.object({ page: BudgetPageSchema, pool: BudgetPoolSchema });
export type BudgetState = v.InferOutput<typeof BudgetStateSchema>;

/** Leaves room below 2^53 to increment a version or a generation id, and to add an offset to a timestamp. */
const COUNTER_MAX = 2 ** 52 + 2 ** 51;

/** Whether `pool` has the invariants on which the arbiter's rules depend. */
export function isPoolConsistent(pool: BudgetPool): boolean {
  const { generations, renewals, holders } = pool;
  const issuedUnits = generations.reduce(
    (sum, { units }) => sum + units,
    sumScheduleUnits(renewals) + pool.spentUnits + pool.inDoubtUnits + pool.strandedUnits,
  );
  const counters = [pool.version, pool.clockOffsetMs, generations.at(-1)?.id ?? 0];
  return (
    Number.isSafeInteger(issuedUnits) &&
    pool.units <= getRoomUnits(pool) &&
    pool.freeUnits === pool.units - issuedUnits &&
    counters.every((counter) => Math.abs(counter) <= COUNTER_MAX) &&
    renewals.every(([, units, inDoubtUnits]) => units > 0 && inDoubtUnits <= units) &&
    generations.every(({ id }, index) => id > (generations[index - 1]?.id ?? -1)) &&
    holders.every(({ generationId }) => generations.some(({ id }) => id === generationId))
  );
}

/** A change of a member's balance at the arbiter. The member stores it before sending it. */
export const ExchangeSchema = v.object({
  /** `join` creates the lease, `report` moves it to the current generation, and `close` ends it. */
  kind: v.picklist(['join', 'update', 'report', 'close']),
  requestedUnits: UintSchema,
  returnedUnits: UintSchema,
  returnedCharges: RenewalScheduleSchema,
  /** Units that the member has minted for charges above their reservations. The pool issues them even if it has none. */
  overdrawnUnits: v.optional(UintSchema),
  /** For `report` and `close`: the other rows of the ledger, which describe members that may never report. */
  peers: PeerSummariesSchema,
  legacyTotals: v.optional(
    v.object({
      ...LegacyTotalsSchema.entries,
      mintQuotas: v.array(v.strictTuple([NameSchema, UintSchema])),
      transfers: TransferTotalsSchema,
    }),
  ),
  transfers: v.optional(TransferTotalsSchema),
});
export type Exchange = v.InferOutput<typeof ExchangeSchema>;

/** Renews a lease, and applies `exchange` if `sequence` is new. `summary` is the row after the exchange's returns. */
export const HolderRequestSchema = v.object({
  generationId: UintSchema,
  sequence: UintSchema,
  summary: RowSummarySchema,
  exchange: v.nullable(ExchangeSchema),
});
export type HolderRequest = v.InferOutput<typeof HolderRequestSchema>;

/** The lease is renewed only if `generation` is the current one. */
export const HolderReplySchema = v.object({
  generation: GenerationTermsSchema,
  grantedUnits: UintSchema,
  isRenewed: v.boolean(),
});
export type HolderReply = v.InferOutput<typeof HolderReplySchema>;

export function createPool(page: BudgetPage, generationId: number): BudgetPool {
  const { units } = page;
  return {
    version: 1,
    eraId: '',
    updatedAtMs: 0,
    clockOffsetMs: 0,
    units,
    freeUnits: units,
    overdrawnUnits: 0,
    refillCredit: 0,
    renewals: [],
    spentUnits: 0,
    inDoubtUnits: 0,
    strandedUnits: 0,
    retiredCharges: 0,
    reclaimedUnits: 0,
    generations: [createGeneration(page, generationId)],
    openedAtMs: 0,
    holders: [],
  };
}

/** Returns only the `GenerationTerms` fields of `generation`. */
export function pickGenerationTerms(generation: GenerationTerms): GenerationTerms {
  return v.parse(GenerationTermsSchema, generation);
}

export function createGeneration(terms: Omit<GenerationTerms, 'id'>, id: number): Generation {
  return { ...pickGenerationTerms({ ...terms, id }), units: 0, untrackedRenewalAtMs: null };
}

/** The part of the pool's debt that overdrafts caused. */
export function getOverdraftUnits({ overdrawnUnits, freeUnits }: BudgetPool): number {
  return Math.max(0, Math.min(overdrawnUnits, -freeUnits));
}

/** The room time by which a charge of the room time `chargedAtMs` has renewed under `terms`. */
export function getRenewalTimeMs(
  { clockOffsetMs }: Pick<BudgetPool, 'clockOffsetMs'>,
  terms: RenewalTerms,
  chargedAtMs: number,
): number {
  const resetAtMs = getNextResetMs(terms, chargedAtMs - clockOffsetMs) + clockOffsetMs;
  return Math.min(chargedAtMs + (terms.renewAfterMs ?? 0), resetAtMs);
}

export function getPoolShardId({ shard }: BudgetPool): number {
  return shard?.id ?? 0;
}

/** The units of all pools of the budget. */
export function getRoomUnits({ shard, units }: BudgetPool): number {
  return shard?.roomUnits ?? units;
}

/** The overdrafts that lower the refill rate of a token bucket. */
export function getRoomOverdraftUnits(pool: BudgetPool): number {
  return getOverdraftUnits(pool) + (pool.shard?.overdraftUnits ?? 0);
}

/** Whether the units of a member that disappears are usable again within two leases. */
export function isShortWindow({ renewAfterMs, leaseMs }: Omit<GenerationTerms, 'id'>): boolean {
  return renewAfterMs !== null && renewAfterMs <= (leaseMs ?? 0);
}

/** Whether charges renew in the member that made them. Otherwise they move to the pool, or are permanent. */
export function renewsInMember(terms: Omit<GenerationTerms, 'id'>): boolean {
  return terms.renewAfterMs !== null && (terms.leaseMs === null || isShortWindow(terms));
}

export function getCurrentGeneration(pool: BudgetPool): Generation {
  return pool.generations.at(-1) as Generation;
}

/** The duration after which a holder stops admitting. It is infinite in a fixed total, where nothing can be reclaimed. */
export function getLeaseDurationMs({ renewAfterMs, leaseMs }: Omit<GenerationTerms, 'id'>): number {
  return renewAfterMs === null || leaseMs === null ? Number.POSITIVE_INFINITY : leaseMs;
}

/** Stands for Infinity in `previousLeaseEndMs`, which is stored as JSON. */
export const NEVER_MS = Number.MAX_SAFE_INTEGER;

export function getLeaseEndMs(
  { state, renewedAtMs, previousLeaseEndMs }: Holder,
  generation: GenerationTerms,
): number {
  if (state === 'evicted') return renewedAtMs;
  return previousLeaseEndMs === NEVER_MS
    ? Number.POSITIVE_INFINITY
    : Math.max(previousLeaseEndMs, renewedAtMs + getLeaseDurationMs(generation));
}

/** The holders of `generation` that have neither reported nor closed. */
export function listOpenHolders(pool: BudgetPool, generation: GenerationTerms): Holder[] {
  return pool.holders.filter(
    ({ generationId, state }) => generationId === generation.id && state !== 'closed',
  );
}

/** The room time at which the last lease on `generation` ends. It is -Infinity if every holder has reported. */
export function getLastLeaseEndMs(pool: BudgetPool, generation: Generation): number {
  const { untrackedRenewalAtMs } = generation;
  return listOpenHolders(pool, generation).reduce(
    (endMs, holder) => Math.max(endMs, getLeaseEndMs(holder, generation)),
    untrackedRenewalAtMs === null
      ? Number.NEGATIVE_INFINITY
      : untrackedRenewalAtMs + getLeaseDurationMs(generation),
  );
}

/**
 * The room time at which the remaining units of a superseded generation return to the pool: when a charge at the end
 * of its last lease has renewed. It is -Infinity if every holder has reported, and Infinity if a lease never ends.
 */
export function getReleaseTimeMs(pool: BudgetPool, generation: Generation): number {
  const leaseEndMs = getLastLeaseEndMs(pool, generation);
  return Math.max(
    getRenewalTimeMs(pool, generation, leaseEndMs),
    getRenewalTimeMs(pool, getCurrentGeneration(pool), leaseEndMs),
  );
}

/** The permanent charges that are known to be among the units of a fixed-total `generation`. */
export function getKnownSpentUnits(pool: BudgetPool, generation: Generation): number {
  if (generation.renewAfterMs !== null) return 0;
  const spentUnits = listOpenHolders(pool, generation).reduce(
    (sum, { summary }) => sum + (summary?.unrenewedUnits ?? 0),
    generation.legacyTotals?.departedCharges ?? 0,
  );
  return Math.min(generation.units, spentUnits);
}

/** The rows of a superseded generation, as replicated to a member that has no lease and therefore sends no report. */
export const ObservedRowsSchema = v.object({
  generationId: UintSchema,
  peers: PeerSummariesSchema,
});
export type ObservedRows = v.InferOutput<typeof ObservedRowsSchema>;

/**
 * Returns the summary of `holder` after merging `summary`, its row in `generationId`, or undefined if that adds nothing.
 * A row of an earlier generation adds only `chargedUnits`, which is cumulative. It is higher if a stale copy reported.
 */
export function mergeHolderSummary(
  holder: Holder,
  generationId: number,
  summary: RowSummary,
): RowSummary | undefined {
  const knownSummary = holder.summary;
  if (holder.generationId === generationId && holder.state !== 'closed')
    return isNewerSummary(summary, knownSummary) ? summary : undefined;
  const { chargedUnits } = summary;
  return knownSummary && chargedUnits > knownSummary.chargedUnits
    ? { ...knownSummary, chargedUnits }
    : undefined;
}

/** Debits only increase, so of two summaries of one row, the later one has more. */
function isNewerSummary(summary: RowSummary, knownSummary: RowSummary | null): boolean {
  return (
    !knownSummary ||
    summary.chargedUnits + summary.sentUnits > knownSummary.chargedUnits + knownSummary.sentUnits
  );
}
