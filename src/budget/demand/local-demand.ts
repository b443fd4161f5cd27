import type { BudgetAccount } from '../model/account.ts';
import type { Lane } from '../model/lane-tree.ts';
import type { LaneStatus } from '../model/status.ts';
import type { Tuning } from '../model/tuning.ts';
import { DemandPredictor } from './demand-predictor.ts';
import { type DemandAmount, DemandTree, type LaneDemand } from './demand-tree.ts';
import type { RemoteState } from './remote-state.ts';
import { applyWakeClamp } from './wake-clamp.ts';

const NEVER_MS = Number.NEGATIVE_INFINITY;

export interface DemandLimits {
  /** A request with a higher cost is deferred. */
  readonly reachableUnits: number;
  readonly slackUnits: number;
  /** The time until the peers' response to a local change is received. */
  readonly propagationDelayMs: number;
  /** The additional units that advertised demand may retain in `lane`. */
  getRetentionShortfall(lane: Lane): number;
}

/** The local member's demand: waiting requests, advertised demand and predicted requests. */
export class LocalDemand {
  /** The lanes with waiting requests or advertised demand. */
  readonly activeLanes = new Set<Lane>();
  /** Defined only if `renewAfterMs` is positive. */
  predictor: DemandPredictor | undefined;
  demands = new Map<Lane, LaneDemand>();
  /** Whether a request contends for units, or was queued since `updateDemands`. */
  hasRequests = false;
  /** What local requests must not lead by more than the slack: remote demand, and local demand that outlasts its queue. */
  competingDemand = new DemandTree([]);
  private waitStateChanged = false;
  private shouldResetLag = false;
  private wasReshaped = false;
  /** Lanes that waited at the last rollover. They are deferred until the holders report, which is no idle time. */
  private carriedOver = { lanes: new Set<Lane>(), untilMs: NEVER_MS };
  private readonly lastDemandAtMs = new Map<Lane, number>();
  private readonly clampUntilMs = new Map<Lane, number>();
  private readonly account: BudgetAccount;
  private readonly tuning: Tuning;

  constructor(account: BudgetAccount, tuning: Tuning) {
    this.account = account;
    this.tuning = tuning;
    this.handleNewGeneration(NEVER_MS);
  }

  /** The cached edges belong to the previous ledger, and `renewAfterMs` can differ. */
  handleNewGeneration(nowMs: number): void {
    this.carriedOver = { lanes: new Set(this.activeLanes), untilMs: nowMs + this.tuning.rolloverMs };
    const renewAfterMs = this.account.renewals?.renewAfterMs;
    if (renewAfterMs !== this.predictor?.renewAfterMs)
      this.predictor = renewAfterMs ? new DemandPredictor(renewAfterMs, this.tuning) : undefined;
    this.competingDemand = new DemandTree([]);
  }

  activateLane(lane: Lane): void {
    this.activeLanes.add(lane);
    this.hasRequests ||= lane.queue.requestCount > 0;
  }

  handleReshape(removedLeaves: readonly Lane[]): void {
    const { activeLanes, demands, lastDemandAtMs, clampUntilMs, predictor } = this;
    for (const lane of removedLeaves)
      for (const collection of [activeLanes, demands, lastDemandAtMs, clampUntilMs, predictor?.histories])
        collection?.delete(lane);
    this.wasReshaped = true;
    this.resetLag();
  }

  /** The next update raises all local demand to the highest virtual service, so that past lag starves no other lane. */
  resetLag(): void {
    this.shouldResetLag = true;
  }

  /** Returns whether a lane started or stopped waiting since the previous call. */
  consumeWaitStateChange(): boolean {
    const { waitStateChanged } = this;
    this.waitStateChanged = false;
    return waitStateChanged;
  }

  /** Call before an allocation: the requests that remain from the previous one have waited. */
  recordWaits(nowMs: number): void {
    for (const { lane, requestCount } of this.demands.values())
      if (requestCount > 0) this.predictor?.recordWait(lane, nowMs);
  }

  /** Recomputes `demands`, and applies the wake clamp to the lanes whose demand is new. */
  updateDemands(remote: RemoteState, limits: DemandLimits, nowMs: number): void {
    const { account, demands: previousDemands } = this;
    const { row } = account;
    const amounts = this.computeAmounts(remote, limits, nowMs);
    const isCarriedOver = (lane: Lane): boolean =>
      this.carriedOver.lanes.delete(lane) && nowMs <= this.carriedOver.untilMs && !this.shouldResetLag;
    this.clampWakingLanes([...amounts.keys().filter((lane) => !isCarriedOver(lane))], remote, limits, nowMs);
    for (const { lane, requestCount } of previousDemands.values()) {
      this.waitStateChanged ||= requestCount > 0 && !amounts.get(lane)?.requestCount;
      this.lastDemandAtMs.set(lane, nowMs);
    }
    this.demands = new Map();
    const persistentDemands: LaneDemand[] = [];
    for (const [lane, { nextShortfall, requestCount, units }] of amounts) {
      const unitsInUse = account.estimateUnitsInUse(row, lane.balance.earmarkedUnits, amounts.size);
      const demand = {
        peerId: row.peerId,
        lane,
        service: lane.getMemberService(row),
        nextShortfall,
        requestCount,
        units,
        unitsInUse,
      };
      this.demands.set(lane, demand);
      this.waitStateChanged ||=
        requestCount > 0 ? !previousDemands.get(lane)?.requestCount : !previousDemands.has(lane);
      if (requestCount === 0 || lane.backlogs.size > 0 || this.predictor?.histories.has(lane))
        persistentDemands.push(demand);
    }
    this.competingDemand =
      persistentDemands.length > 0
        ? new DemandTree([...remote.demands, ...persistentDemands])
        : remote.demandTree;
  }

  /** One status for each lane with waiting, advertised or earmarked units. */
  getLaneStatuses(): LaneStatus[] {
    const statuses: LaneStatus[] = [];
    for (const lane of this.account.lanes.leaves.values()) {
      const { name, queue, jointWaits, advertisedUnits, balance } = lane;
      if (queue.requestCount + jointWaits.size + advertisedUnits + balance.earmarkedUnits === 0) continue;
      const { nextShortfall = 0, requestCount = 0, units = 0 } = this.demands.get(lane) ?? {};
      const [waitingCount, waitingUnits] = lane.sumWaitingRequests();
      const status = [
        name,
        nextShortfall,
        requestCount,
        units,
        waitingUnits,
        advertisedUnits,
        balance.earmarkedUnits,
        ...(waitingCount > 0 ? [[waitingCount, Math.max(0, lane.getOldestSeconds())]] : []),
      ];
      statuses.push(status as LaneStatus);
    }
    return statuses;
  }

  /**
   * Peers keep spending until they receive the new demand. Until their response arrives, the lag of a waking lane
   * is limited to the slack, which is enough to make them yield and too little to starve them.
   */
  private clampWakingLanes(
    lanes: readonly Lane[],
    remote: RemoteState,
    limits: DemandLimits,
    nowMs: number,
  ): void {
    const { demands, shouldResetLag, wasReshaped, tuning } = this;
    this.shouldResetLag = false;
    this.wasReshaped = false;
    const wasIdle = (lane: Lane): boolean =>
      !demands.has(lane) && nowMs - (this.lastDemandAtMs.get(lane) ?? NEVER_MS) >= tuning.demandLingerMs;
    const zeroCreditLanes = new Set(shouldResetLag ? lanes : lanes.filter(wasIdle));
    const clampMs =
      wasReshaped || remote.holders.length > 0 ? 2 * limits.propagationDelayMs + tuning.wakeMarginMs : 0;
    // After a reconnection, the lag is reset only once: a continued clamp would cancel a lead that a peer takes later.
    for (const lane of wasReshaped ? lanes : lanes.filter(wasIdle))
      this.clampUntilMs.set(lane, nowMs + clampMs);
    const isWaking = (lane: Lane): boolean => nowMs <= (this.clampUntilMs.get(lane) ?? NEVER_MS);
    const wakingLanes = lanes.filter((lane) => shouldResetLag || isWaking(lane) || !demands.has(lane));
    if (wakingLanes.length === 0) return;
    const steadyDemands = [...demands.values()].filter(({ lane }) => !isWaking(lane));
    const existingDemand = new DemandTree(shouldResetLag ? [] : [...remote.demands, ...steadyDemands]);
    applyWakeClamp(this.account.node, wakingLanes, existingDemand, (lane) =>
      zeroCreditLanes.has(lane) ? 0 : limits.slackUnits,
    );
  }

  private computeAmounts(remote: RemoteState, limits: DemandLimits, nowMs: number): Map<Lane, DemandAmount> {
    const { predictor } = this;
    const { reachableUnits } = limits;
    const amounts = new Map<Lane, DemandAmount>();
    this.hasRequests = false;
    for (const lane of this.activeLanes) {
      const { queue } = lane;
      const request = queue.selectNextRequest(reachableUnits);
      const retentionShortfall = request ? 0 : limits.getRetentionShortfall(lane);
      const [backlogCount, backlogUnits] = lane.sumBacklogs();
      if (request) {
        const [requestCount, queuedUnits] = queue.getContendingTotals(request);
        const nextShortfall = lane.getShortfall(request);
        const units = Math.min(
          Number.MAX_SAFE_INTEGER,
          queuedUnits + backlogUnits - request.cost + nextShortfall,
        );
        amounts.set(lane, { nextShortfall, requestCount: requestCount + backlogCount, units });
        this.hasRequests = true;
      } else if (backlogCount > 0) {
        const nextShortfall = Math.max(1, Math.min(reachableUnits, Math.ceil(backlogUnits / backlogCount)));
        const units = Math.min(Number.MAX_SAFE_INTEGER, backlogUnits);
        amounts.set(lane, { nextShortfall, requestCount: backlogCount, units });
      } else if (retentionShortfall > 0)
        amounts.set(lane, { nextShortfall: 1, requestCount: 0, units: retentionShortfall });
      else if (queue.requestCount + lane.advertisedUnits === 0) this.activeLanes.delete(lane);
    }
    if (!predictor || predictor.histories.size + remote.demands.length < 2) return amounts;

    for (const lane of predictor.histories.keys()) {
      const { nextShortfall = 1, requestCount = 0, units = 0 } = amounts.get(lane) ?? {};
      const predictedUnits = Math.min(
        predictor.predictUnits(lane, requestCount > 0 ? units : 0, nowMs),
        reachableUnits - units,
      );
      if (predictedUnits <= 0) continue;
      const totalCount = requestCount && Math.ceil(requestCount + (requestCount * predictedUnits) / units);
      amounts.set(lane, {
        nextShortfall,
        requestCount: Math.min(Number.MAX_SAFE_INTEGER, totalCount),
        units: units + predictedUnits,
      });
    }
    return amounts;
  }
}
