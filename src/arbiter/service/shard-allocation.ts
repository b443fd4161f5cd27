import type { BudgetPage } from '../../protocol/budget-page.ts';
import { renewsInMember } from '../../protocol/budget-pool.ts';
import { REPORT_INTERVAL_MS_MAX, type RoomSummary, type UsageReport } from '../../protocol/shards.ts';
import { addFreeUnits } from '../shards/shard-accounts.ts';
import { isCoarseClaim, planFreeUnits, planScarceUnits, type ShardClaim } from '../shards/shard-plan.ts';
import { ShardShares } from '../shards/shard-shares.ts';
import { type ShardLoad, sumShardTotals } from '../shards/shard-usage.ts';
import type { ShardSet } from './shard-set.ts';

/** A lag is repaid over `LAG_HORIZON_MS`, or sooner if that spans `HORIZON_CYCLES` uses of a unit and as many reports. */
const LAG_HORIZON_MS = 4000;
const HORIZON_CYCLES = 4;
/** The time constant with which the sum of the lags is drained. It must not depend on how often a shard reports. */
const DRIFT_MS = 500;
/** Under contention, the room's active members send about one report per `perMember`. */
const REPORT_INTERVAL_MS = { min: 100, capped: 250, perMember: 30, max: REPORT_INTERVAL_MS_MAX };

const weightsByPage = new WeakMap<BudgetPage, Map<string, number>>();

/** The fair division of a sharded budget at one instant. `applyPlan` requires that no pool has changed since. */
export class ShardAllocation {
  private readonly claims: Map<number, ShardClaim>;
  private readonly shares: ShardShares;
  /** The free units of all pools that no waiting request needs; negative under contention. */
  private readonly surplusUnits: number;
  /** The service that one unit of an account provides while a lag is repaid. */
  private readonly reuseCount: number;
  private readonly contendedIntervalMs: number;

  constructor(shards: ShardSet) {
    const { page } = shards;
    const loads = new Map(shards.pages.keys().map((shardId) => [shardId, shards.getLoad(shardId)]));
    const loadList = [...loads.values()];
    const sumLoads = (getUnits: (load: ShardLoad) => number): number =>
      loadList.reduce((sum, load) => sum + getUnits(load), 0);
    const freeUnits = shards.pages.values().reduce((sum, { pool }) => sum + pool.freeUnits, 0);
    // Shares are defined even while no unit is available.
    const units = Math.max(1, freeUnits + sumLoads(({ issuedUnits }) => issuedUnits));
    const weights = weightsByPage.getOrInsertComputed(
      page,
      () => new Map(page.lanes.map(({ lane, weight }) => [lane, weight])),
    );
    const shares = new ShardShares(loads, weights, units);
    const windowMs = renewsInMember(page) ? (page.renewAfterMs ?? 0) : LAG_HORIZON_MS;
    const cycleMs = Math.max(windowMs, (1000 * units) / sumLoads(({ unitsPerSecond }) => unitsPerSecond));
    this.shares = shares;
    this.surplusUnits = freeUnits - sumLoads(({ waitingUnits }) => waitingUnits);
    const { min, perMember, max } = REPORT_INTERVAL_MS;
    this.contendedIntervalMs = Math.max(
      min,
      Math.min(max, perMember * sumLoads(({ activeCount }) => activeCount)),
    );
    const horizonMs = Math.min(LAG_HORIZON_MS, HORIZON_CYCLES * Math.max(cycleMs, this.contendedIntervalMs));
    this.reuseCount = Math.max(1, horizonMs / cycleMs);
    this.claims = new Map();
    for (const [shardId, load] of loads) {
      const { units: allocatedUnits, capUnits } = shares.getShardTotals(shardId);
      this.claims.set(shardId, {
        // Demand in a lane that has been removed has no allocation.
        load: allocatedUnits > 0 || load.nextCost === 0 ? load : { ...load, nextCost: 0 },
        freeUnits: shards.getPool(shardId).freeUnits,
        allocatedUnits,
        capUnits,
        lagUnits: shards.getUsage(shardId).lagUnits,
      });
    }
  }

  get isContended(): boolean {
    return this.surplusUnits < 0;
  }

  hasSameShards({ pages }: ShardSet): boolean {
    return pages.size === this.claims.size && pages.keys().every((shardId) => this.claims.has(shardId));
  }

  /** Stores the report of `memberId`, and updates its shard's lag by the service since the shard's previous report. */
  recordReport(shards: ShardSet, shardId: number, memberId: string, report: UsageReport): void {
    const { nowMs } = shards.transaction;
    shards.editPool(shardId);
    const usage = shards.getUsage(shardId);
    const { load, allocatedUnits } = this.claims.get(shardId) as ShardClaim;
    const waitingClaims = [...this.claims.values()].filter((claim) => claim.load.nextCost > 0);
    const isWaiting = load.nextCost > 0;
    const waitingUnits = waitingClaims.reduce((sum, claim) => sum + claim.allocatedUnits, 0);
    const share = isWaiting ? allocatedUnits / waitingUnits || 0 : usage.share;
    const previousReport = usage.reports.find((other) => other.memberId === memberId);
    const servedUnits = isWaiting && previousReport ? report.usedUnits - previousReport.usedUnits : 0;
    const roomServedUnits = shards.pages
      .keys()
      .reduce((sum, id) => sum + shards.getUsage(id).servedUnits, servedUnits);
    // Lags are relative, so what shards that have stopped waiting leave behind is drained from their sum.
    const driftFraction = 1 - Math.exp(Math.min(0, usage.syncedAtMs - nowMs) / DRIFT_MS);
    const driftUnits = driftFraction * waitingClaims.reduce((sum, claim) => sum + claim.lagUnits, 0);
    const lagUnits =
      usage.lagUnits + share * (roomServedUnits - usage.roomServedUnits - driftUnits) - servedUnits;
    const roomRate = waitingClaims.reduce((sum, claim) => sum + claim.load.unitsPerSecond, 0);
    const lagUnitsMax =
      2 * load.nextCost +
      Math.max(this.reuseCount * Math.max(1, allocatedUnits), (share * roomRate * LAG_HORIZON_MS) / 1000);
    const reports = usage.reports.filter((other) => other !== previousReport);
    if (report.lanes.length + report.unrenewedUnits > 0)
      reports.push({ ...report, memberId, receivedAtMs: nowMs });
    shards.updatePage(shardId, {
      usage: {
        reports,
        syncedAtMs: nowMs,
        servedUnits: usage.servedUnits + servedUnits,
        roomServedUnits,
        share,
        // A shard that is not waiting banks no credit, and its lead decays.
        lagUnits: isWaiting
          ? Math.max(-lagUnitsMax, Math.min(lagUnitsMax, lagUnits))
          : Math.min(0, Math.max(usage.lagUnits, lagUnits)),
      },
    });
  }

  /** Moves free units between the pools, and sets their recalls. `requestedUnits` are about to be acquired in `shardId`. */
  applyPlan(shards: ShardSet, shardId: number, requestedUnits: number): void {
    const { claims } = this;
    const plans =
      this.surplusUnits >= 0
        ? planFreeUnits([...claims.values()], claims.get(shardId), requestedUnits)
        : planScarceUnits([...claims.values()], this.reuseCount);
    for (const [index, id] of [...claims.keys()].entries()) {
      const { claim, freeUnits, recalledUnits: plannedUnits } = plans[index] as (typeof plans)[0];
      const { generations, shard } = shards.getPool(id);
      const recalledUnits = Math.min(
        plannedUnits,
        generations.reduce((sum, { units }) => sum + units, 0),
      );
      if (freeUnits === claim.freeUnits && recalledUnits === shard?.recalledUnits) continue;
      const pool = shards.editPool(id);
      addFreeUnits(pool, freeUnits - claim.freeUnits);
      if (pool.shard) pool.shard.recalledUnits = recalledUnits;
    }
  }

  createSummary(shards: ShardSet, shardId: number): RoomSummary {
    const { claims, surplusUnits } = this;
    const claim = claims.get(shardId) as ShardClaim;
    const otherLoads = [...claims.values()].filter((other) => other !== claim).map(({ load }) => load);
    const isBeingServed = isCoarseClaim(claim) && shards.getPool(shardId).shard?.recalledUnits === 0;
    // Its allocation can grow only with its next report.
    const isCapped = claim.load.nextCost > 0 && this.shares.hasCappedLane(shardId);
    const { min, capped } = REPORT_INTERVAL_MS;
    const contendedIntervalMs = isBeingServed
      ? min
      : Math.min(this.contendedIntervalMs, isCapped ? capped : Number.POSITIVE_INFINITY);
    return {
      shardId,
      shardCount: claims.size,
      others: sumShardTotals(otherLoads),
      borrowableUnits:
        surplusUnits < 0
          ? 0
          : Math.max(0, surplusUnits + claim.load.waitingUnits - Math.max(0, claim.freeUnits)),
      reportIntervalMs: surplusUnits < 0 ? contendedIntervalMs : REPORT_INTERVAL_MS.max,
      laneFractions: this.shares.listLaneFractions(shardId),
    };
  }
}
