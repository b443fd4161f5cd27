import * as v from 'valibot';
import { FiniteNumberSchema } from '../../base/schema.ts';
import {
  type BudgetPool,
  getCurrentGeneration,
  getKnownSpentUnits,
  getLeaseDurationMs,
  getOverdraftUnits,
  type Holder,
  listOpenHolders,
  renewsInMember,
} from '../../protocol/budget-pool.ts';
import { addSaturating } from '../../protocol/lane-charges.ts';
import { type ShardTotals, type UsageReport, UsageReportSchema } from '../../protocol/shards.ts';

/** An active member reports every second, and so does a holder whose lease can expire. */
export const REPORT_TIMEOUT_MS = 3000;
/** Every member sends a request at least every 5 s. */
export const SYNC_TIMEOUT_MS = 7000;

/** The arbiter's record of one shard's demand and service. It is not sent to members, and need not survive a crash. */
export const ShardUsageSchema = v.object({
  reports: v.array(
    v.object({ memberId: v.string(), receivedAtMs: FiniteNumberSchema, ...UsageReportSchema.entries }),
  ),
  syncedAtMs: FiniteNumberSchema,
  /** The cumulative units that the shard used while it was waiting, and their sum over all shards at its last report. */
  servedUnits: FiniteNumberSchema,
  roomServedUnits: FiniteNumberSchema,
  /** Its part of the allocation of all waiting shards, and the service that it is owed under that part. */
  share: FiniteNumberSchema,
  lagUnits: FiniteNumberSchema,
});
export type ShardUsage = v.InferOutput<typeof ShardUsageSchema>;

export function createShardUsage(nowMs: number): ShardUsage {
  return {
    reports: [],
    syncedAtMs: nowMs,
    servedUnits: 0,
    roomServedUnits: 0,
    share: 0,
    lagUnits: 0,
  };
}

export function isReportWaiting({ lanes }: UsageReport): boolean {
  return lanes.some(([, , , nextCost]) => nextCost > 0);
}

/** The figures of one shard from which the allocation is computed. */
export interface ShardLoad {
  totals: ShardTotals;
  /** For each lane in use, the number of members and the units that they could keep in use. */
  lanes: Map<string, { memberCount: number; capUnits: number }>;
  activeCount: number;
  waitingUnits: number;
  /** The largest shortfall of a member's next request; 0 if no member has been waiting. */
  nextCost: number;
  unitsPerSecond: number;
  /** The free units of the members that reported. */
  memberFreeUnits: number;
  /** The units of live members that are free, or renew in those members. */
  issuedUnits: number;
}

function sumBy<Item>(items: readonly Item[], getUnits: (item: Item) => number): number {
  return items.reduce((sum, item) => addSaturating(sum, getUnits(item)), 0);
}

export function isHolderLive(
  pool: BudgetPool,
  { state, renewedAtMs }: Holder,
  nowMs = pool.updatedAtMs,
): boolean {
  const canExpire = Number.isFinite(getLeaseDurationMs(getCurrentGeneration(pool)));
  return state === 'active' && nowMs < renewedAtMs + (canExpire ? REPORT_TIMEOUT_MS : SYNC_TIMEOUT_MS);
}

/** The units of the generations, without permanent charges and without the last known balances of silent holders. */
function sumLiveUnits(pool: BudgetPool): number {
  return sumBy(pool.generations, (generation) => {
    const holders = listOpenHolders(pool, generation);
    const silentHolders = holders.filter((holder) => !isHolderLive(pool, holder));
    if (silentHolders.length === holders.length) return 0;
    const silentUnits = sumBy(silentHolders, ({ summary }) =>
      summary ? summary.heldUnits + (generation.renewAfterMs === null ? 0 : summary.unrenewedUnits) : 0,
    );
    return Math.max(0, generation.units - silentUnits - getKnownSpentUnits(pool, generation));
  });
}

export function computeShardLoad(pool: BudgetPool, { reports }: ShardUsage): ShardLoad {
  const { holders, renewals, generations } = pool;
  const lanes: ShardLoad['lanes'] = new Map();
  const laneUsages = reports.flatMap((report) => report.lanes);
  for (const [lane, capUnits] of laneUsages) {
    const laneLoad = lanes.getOrInsert(lane, { memberCount: 0, capUnits: 0 });
    laneLoad.memberCount++;
    laneLoad.capUnits += capUnits;
  }
  const nextCost = laneUsages.reduce((cost, [, , , laneCost]) => Math.max(cost, laneCost), 0);
  const liveHolders = holders.filter((holder) => isHolderLive(pool, holder));
  const liveUnits = sumLiveUnits(pool);
  const earmarked = sumBy(reports, (report) => report.earmarkedUnits);
  const unrenewedUnits = sumBy(reports, (report) => report.unrenewedUnits);
  const issuedUnits = Math.max(
    0,
    liveUnits - (renewsInMember(getCurrentGeneration(pool)) ? 0 : earmarked + unrenewedUnits),
  );
  const isFixed = getCurrentGeneration(pool).renewAfterMs === null;
  const knownSpentUnits = sumBy(generations, (generation) => getKnownSpentUnits(pool, generation));
  const pooled = Math.max(0, pool.freeUnits);
  const renewalUnits = sumBy(renewals, ([, units]) => units);
  const renewalInDoubtUnits = sumBy(renewals, ([, , units]) => units);
  const spareUnits = nextCost > 0 ? 0 : sumBy(liveHolders, ({ summary }) => summary?.heldUnits ?? 0);
  return {
    totals: {
      holderCount: liveHolders.length,
      waitingCount: sumBy(reports, (report) => report.waitingCount),
      unreachableUnits: pool.units - pool.freeUnits - renewalUnits - (isFixed ? issuedUnits : liveUnits),
      outOfReach: sumBy(generations, ({ units }) => units) - liveUnits - knownSpentUnits,
      spareUnits: pooled + Math.min(issuedUnits, spareUnits),
      pooled,
      earmarked,
      renewing: renewalUnits - renewalInDoubtUnits + unrenewedUnits,
      spent: pool.spentUnits + knownSpentUnits,
      inDoubt: pool.inDoubtUnits + renewalInDoubtUnits,
      stranded: pool.strandedUnits,
      overdraftUnits: getOverdraftUnits(pool),
      chargedUnits: holders.reduce(
        (sum, { summary, initialCharges }) =>
          sum + (summary?.chargedUnits ?? initialCharges) - initialCharges,
        pool.retiredCharges + (generations[0]?.legacyTotals?.departedCharges ?? 0),
      ),
      reclaimedUnits: pool.reclaimedUnits,
    },
    lanes,
    activeCount: reports.filter((report) => report.lanes.length > 0).length,
    // A caller that awaits each call is about to wait again.
    waitingUnits: sumBy(laneUsages, ([, , waitingUnits, cost]) => Math.max(waitingUnits, cost)),
    nextCost,
    unitsPerSecond: sumBy(reports, (report) => report.unitsPerSecond),
    memberFreeUnits: Math.min(
      issuedUnits,
      sumBy(reports, (report) => report.freeUnits),
    ),
    issuedUnits,
  };
}

/** Adds the totals of several shards. `loads` must not be empty. */
export function sumShardTotals(loads: readonly ShardLoad[]): ShardTotals {
  const [{ totals: firstTotals }] = loads as [ShardLoad];
  const sums = { ...firstTotals };
  for (const field of Object.keys(sums) as (keyof ShardTotals)[])
    sums[field] = sumBy(loads, ({ totals }) => totals[field]);
  return sums;
}
