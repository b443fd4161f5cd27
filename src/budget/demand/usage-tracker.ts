import { setIfUndefined } from 'lib0/map';
import { renewsInMember } from '../../protocol/budget-pool.ts';
import { isPacedWindow, type LaneUsage, type UsageReport } from '../../protocol/shards.ts';
import type { BudgetAccount } from '../model/account.ts';
import type { Lane } from '../model/lane-tree.ts';
import type { LocalDemand } from './local-demand.ts';

const NEVER_MS = Number.NEGATIVE_INFINITY;
/** A lane stays in use for a quarter of the window after its last call, within these bounds. */
const LINGER_MS = { min: 250, max: 5000 };
/** A caller that awaits each call reveals no backlog, so its usage may grow by up to this factor with each report. */
const GROWTH_FACTOR_MAX = 3;
/** The time constant of the usage averages. */
const DECAY_MS = 1000;

interface LaneActivity {
  /** Charges plus earmarks in the current generation, and the moving sum of their increase. */
  usedUnits: number;
  recentUnits: number;
  usedAtMs: number;
  /** The time for which requests have waited since the last report, and the last shortfall of the next one. */
  waitedMs: number;
  waitedAtMs: number;
  nextCost: number;
  isWaiting: boolean;
}

function toUnits(value: number): number {
  return Math.min(Number.MAX_SAFE_INTEGER, Math.ceil(value));
}

/** Units per millisecond, from a moving sum that decays once per `intervalMs`. */
function estimateRate(recentUnits: number, intervalMs: number): number {
  return (recentUnits * (1 - Math.exp(-intervalMs / DECAY_MS))) / intervalMs;
}

/** Measures the local member's demand and usage in each lane, for the arbiter's allocation among shards. */
export class UsageTracker {
  /** Whether the last report had any lane, unrenewed charges, and any waiting lane. */
  lastReport = { atMs: NEVER_MS, isActive: false, hasCharges: false, isWaiting: false };
  private sampledAtMs = NEVER_MS;
  private readonly activityByLane = new Map<Lane, LaneActivity>();
  private readonly activeLanes = new Set<Lane>();
  private readonly account: BudgetAccount;
  private readonly localDemand: LocalDemand;

  constructor(account: BudgetAccount, localDemand: LocalDemand) {
    this.account = account;
    this.localDemand = localDemand;
  }

  private get lingerMs(): number {
    return Math.max(LINGER_MS.min, Math.min(LINGER_MS.max, (this.account.generation.renewAfterMs ?? 0) / 4));
  }

  /** The time from which no lane counts as waiting, unless another request waits. */
  getWaitEndMs(): number {
    let endMs = NEVER_MS;
    for (const lane of this.activeLanes)
      endMs = Math.max(endMs, this.getActivity(lane).waitedAtMs + LINGER_MS.min);
    return endMs;
  }

  /** Call after each allocation. A member that is paused or has no valid lease is not `canAllocate`. */
  recordSample(canAllocate: boolean, nowMs: number): void {
    const { demands } = this.localDemand;
    const elapsedMs = Math.min(DECAY_MS, nowMs - this.sampledAtMs);
    this.sampledAtMs = nowMs;
    for (const lane of demands.keys()) this.activeLanes.add(lane);
    for (const lane of this.activeLanes) {
      const activity = this.sampleLane(lane, nowMs);
      const demand = canAllocate ? demands.get(lane) : undefined;
      if (activity.isWaiting) activity.waitedMs += elapsedMs;
      if (activity.isWaiting || demand) activity.waitedAtMs = nowMs;
      activity.isWaiting = demand !== undefined;
      activity.nextCost = demand?.nextShortfall ?? activity.nextCost;
    }
  }

  createReport(nowMs: number): UsageReport {
    const { account, activeLanes, lastReport } = this;
    const { row, node } = account;
    this.recordSample(
      activeLanes.values().some((lane) => this.getActivity(lane).isWaiting),
      nowMs,
    );
    for (const lane of account.lanes.leaves.values()) {
      const isUsed = lane.balance.spent + lane.balance.earmarkedUnits > 0;
      if (isUsed && nowMs < this.sampleLane(lane, nowMs).usedAtMs + this.lingerMs) activeLanes.add(lane);
    }
    for (const lane of activeLanes) {
      const { usedAtMs, waitedAtMs } = this.getActivity(lane);
      const isRemoved = account.lanes.leaves.get(lane.name) !== lane;
      if (isRemoved) this.activityByLane.delete(lane);
      if (isRemoved || nowMs >= Math.max(usedAtMs + this.lingerMs, waitedAtMs + LINGER_MS.min))
        activeLanes.delete(lane);
    }
    const recentUnits = activeLanes
      .values()
      .reduce((sum, lane) => sum + this.getActivity(lane).recentUnits, 0);
    const intervalMs = Math.max(1, Math.min(DECAY_MS, nowMs - lastReport.atMs));
    const lanes = Array.from(activeLanes, (lane) => this.describeLane(lane, recentUnits, intervalMs, nowMs));
    const decayFactor = Math.exp((lastReport.atMs - nowMs) / DECAY_MS);
    for (const lane of activeLanes) {
      const activity = this.getActivity(lane);
      activity.waitedMs = 0;
      activity.recentUnits *= Math.max(decayFactor, Math.exp(-1));
    }
    const unrenewedUnits = account.renewals ? row.unrenewedUnits : 0;
    this.lastReport = {
      atMs: nowMs,
      isActive: lanes.length > 0,
      hasCharges: unrenewedUnits > 0,
      isWaiting: lanes.some(([, , , cost]) => cost > 0),
    };
    return {
      usedUnits: toUnits(account.usedUnits),
      unitsPerSecond: toUnits(1000 * estimateRate(recentUnits, intervalMs)),
      freeUnits: row.rootBalance.availableUnits,
      earmarkedUnits: node.earmarkedUnits,
      unrenewedUnits,
      waitingCount: activeLanes.values().reduce((sum, lane) => sum + lane.sumWaitingRequests()[0], 0),
      lanes,
    };
  }

  private describeLane(lane: Lane, totalRecentUnits: number, intervalMs: number, nowMs: number): LaneUsage {
    const { row, generation } = this.account;
    const { recentUnits, waitedMs, waitedAtMs, nextCost, isWaiting } = this.getActivity(lane);
    const waitingUnits = isWaiting ? (this.localDemand.demands.get(lane)?.units ?? 0) : 0;
    // Unrenewed charges have no lane, so they are divided by recent usage.
    const usageFraction = totalRecentUnits > 0 ? recentUnits / totalRecentUnits : 1 / this.activeLanes.size;
    const cost = nowMs < waitedAtMs + LINGER_MS.min ? nextCost : 0;
    // A member that has just started to wait has not yet had a whole window in which to accumulate charges.
    const projectedUnits =
      cost > 0 ? estimateRate(recentUnits, intervalMs) * (generation.renewAfterMs ?? 0) : 0;
    const unitsInUse = renewsInMember(generation)
      ? lane.balance.heldUnits + Math.max(projectedUnits, row.unrenewedUnits * usageFraction)
      : recentUnits;
    const growthFactor = Math.min(GROWTH_FACTOR_MAX, 1 / Math.max(0, 1 - waitedMs / intervalMs));
    // A paced recall supplies too little for usage to grow, and withdrawing it idles few units.
    const isUnbounded = growthFactor === GROWTH_FACTOR_MAX && cost > 0 && isPacedWindow(generation);
    return [
      lane.name,
      isUnbounded
        ? this.account.page.units
        : toUnits(Math.max(1, cost, unitsInUse * growthFactor + waitingUnits * GROWTH_FACTOR_MAX ** 2)),
      toUnits(waitingUnits),
      cost,
    ];
  }

  private sampleLane(lane: Lane, nowMs: number): LaneActivity {
    const activity = this.getActivity(lane);
    const { spent, earmarkedUnits } = lane.balance;
    const addedUnits = spent + earmarkedUnits - activity.usedUnits;
    activity.usedUnits += addedUnits;
    activity.recentUnits += Math.max(0, addedUnits);
    if (addedUnits > 0 || earmarkedUnits > 0) activity.usedAtMs = nowMs;
    return activity;
  }

  private getActivity(lane: Lane): LaneActivity {
    return setIfUndefined(this.activityByLane, lane, () => ({
      usedUnits: 0,
      recentUnits: 0,
      usedAtMs: NEVER_MS,
      waitedMs: 0,
      waitedAtMs: NEVER_MS,
      nextCost: 0,
      isWaiting: false,
    }));
  }
}
