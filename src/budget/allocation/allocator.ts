import type { Clock } from '../../base/clock.ts';
import type { ReservationRequest } from '../../protocol/reservation-request.ts';
import type { LaneDemand } from '../demand/demand-tree.ts';
import type { DemandLimits, LocalDemand } from '../demand/local-demand.ts';
import type { RemoteState } from '../demand/remote-state.ts';
import type { BudgetAccount } from '../model/account.ts';
import type { Lane } from '../model/lane-tree.ts';
import type { Tuning } from '../model/tuning.ts';
import { LaneQueue } from './lane-queue.ts';
import { planGrants } from './plan.ts';
import { Rebalancer, type RebalancerHost } from './rebalancer.ts';
import { Slack } from './slack.ts';

/** `step` stops after one admission or delegation. `manual` only updates the local demand. */
export type AllocationMode = 'automatic' | 'step' | 'manual';

/** Sorts before every member id, so a plan fills shortfalls from the pool first. */
const POOL_ID = '';

export interface AllocatorHost extends RebalancerHost {
  /** The units that the pool can supply now, and now or after renewal. The latter is negative for a debt. */
  pool: {
    readonly freeUnits: number;
    readonly reachableUnits: number;
    readonly accountUnits: number;
    readonly otherShardUnits: number;
    getReachableIssuedUnits(reachablePeers: RemoteState['holders']): number;
  };
  /** Dequeues `request` and earmarks its units. */
  grantRequest(request: ReservationRequest, lane: Lane): void;
  /** The maximum age of a peer's published state, excluding network latency. */
  getPublishDelayMs(): number;
}

/** A cached order of the local requests. It is valid for `remainingGrants`, while `remote` is current. */
interface AllocationRound {
  queue: LaneQueue;
  remote: RemoteState;
  remainingGrants: number;
}

/** Decides which local requests receive units, and which units are transferred to peers. */
export class Allocator implements DemandLimits {
  reachableUnits = 0;
  propagationDelayMs = 0;
  /** The additional units that advertised demand may retain, over all lanes. */
  private retentionCapacity = 0;
  /** The part of each lane's `advertisedUnits` that it may currently retain. */
  private readonly retentionLimits = new Map<Lane, number>();
  private round: AllocationRound | undefined;
  private readonly slack: Slack;
  private readonly rebalancer: Rebalancer;
  private readonly account: BudgetAccount;
  private readonly local: LocalDemand;
  private readonly clock: Clock;
  private readonly tuning: Tuning;
  private readonly host: AllocatorHost;

  constructor(account: BudgetAccount, local: LocalDemand, clock: Clock, tuning: Tuning, host: AllocatorHost) {
    this.account = account;
    this.local = local;
    this.clock = clock;
    this.tuning = tuning;
    this.host = host;
    this.slack = new Slack(account, tuning);
    this.rebalancer = new Rebalancer(account, clock, tuning, host);
  }

  get slackUnits(): number {
    return this.slack.units;
  }

  getRetentionShortfall(lane: Lane): number {
    return Math.min(this.retentionCapacity, (this.retentionLimits.get(lane) ?? 0) - lane.balance.heldUnits);
  }

  /** Whether a new request in `lane` may take root units without queueing. */
  canAdmitImmediately(lane: Lane): boolean {
    if (this.local.hasRequests) return false;
    return !this.slack.isExhausted(lane, this.local.competingDemand);
  }

  /** The root units that the waiting requests and the advertised demand need. */
  sumDemandUnits(): number {
    let units = 0;
    for (const lane of this.local.activeLanes) {
      const request = lane.queue.selectNextRequest(this.reachableUnits);
      const queuedUnits = request
        ? lane.queue.getContendingTotals(request)[1] - lane.balance.availableUnits
        : 0;
      units += Math.max(0, queuedUnits + lane.sumBacklogs()[1], this.getRetentionShortfall(lane));
    }
    return units;
  }

  /** Discards the lag and the throughput samples, which both include the peers' service during a local suspension. */
  handleCatchUp(): void {
    this.local.resetLag();
    this.slack.resetThroughput();
    this.endRound();
  }

  /** Makes the next `allocateUnits` recompute all demand. */
  endRound(): void {
    this.round = undefined;
  }

  /** Returns whether an immediate further call can make progress. */
  allocateUnits(remote: RemoteState, isParticipant: boolean, mode: AllocationMode): boolean {
    const { account, local, round } = this;
    if (
      mode === 'automatic' &&
      round?.remote === remote &&
      round.remainingGrants > 0 &&
      this.serveRound(round)
    )
      return false;
    const nowMs = this.clock.now();
    this.round = undefined;
    this.propagationDelayMs = remote.rttMs + this.host.getPublishDelayMs();

    const localUnits = account.renewals
      ? account.ownedUnits
      : account.row.heldUnits - account.node.earmarkedUnits;
    const { pool } = this.host;
    // Even a momentary underestimate defers a large request, and smaller ones then take the units that it accumulated.
    const issuedUnits = Math.max(
      localUnits + remote.reachableUnits,
      pool.getReachableIssuedUnits(remote.holders),
    );
    const shardUnits = issuedUnits + pool.reachableUnits;
    const demands = [...local.demands.values(), ...remote.demands];
    this.reachableUnits = shardUnits + pool.otherShardUnits;
    this.slack.updateSlack(nowMs, this.propagationDelayMs, shardUnits, demands, pool.accountUnits);
    local.recordWaits(nowMs);
    this.serveFromLanes(remote);
    local.updateDemands(remote, this, nowMs);
    if (mode === 'manual') return false;
    if (mode === 'automatic' && this.admitWithinSlack(remote)) local.updateDemands(remote, this, nowMs);

    const isContended = local.demands.size + remote.demands.length + account.withheldUnits > 0;
    this.rebalancer.recordActivity(isContended, nowMs);
    if (!isContended) {
      this.rebalancer.equalizeFreeUnits(remote, isParticipant);
      return false;
    }
    if (account.freeUnits === 0) return false;
    const hasAllocated = this.executePlan(remote, mode === 'step');
    if (hasAllocated) local.updateDemands(remote, this, nowMs);
    // Units held for predicted demand must be reallocated if the requests do not arrive.
    if (account.freeUnits > 0 && local.predictor && local.demands.size > 0)
      this.host.scheduleCycle(local.predictor.requestGapMs);
    return hasAllocated && mode === 'automatic';
  }

  /**
   * Units that advertised demand retains in a lane serve that lane's requests first. Under contention a lane
   * retains at most its share, and releases that too if the largest waiting request or a debt to the pool requires it.
   */
  private serveFromLanes(remote: RemoteState): void {
    const { account, reachableUnits, retentionLimits } = this;
    const { activeLanes } = this.local;
    let largestCost = 0;
    for (const { nextShortfall, requestCount } of remote.demands)
      if (requestCount > 0) largestCost = Math.max(largestCost, nextShortfall);
    for (const lane of activeLanes) {
      let request = lane.queue.selectNextRequest(reachableUnits);
      for (
        ;
        request && request.cost <= lane.balance.availableUnits;
        request = lane.queue.selectNextRequest(reachableUnits)
      )
        this.host.grantRequest(request, lane);
      if (request) largestCost = Math.max(largestCost, request.cost);
    }
    if (retentionLimits.size > 0) retentionLimits.clear();
    for (const lane of activeLanes) {
      if (lane.advertisedUnits === 0) continue;
      const shareUnits = Math.floor(
        (reachableUnits * lane.targetShare) / (1 + (remote.advertiserCounts.get(lane) ?? 0)),
      );
      const limit = largestCost > 0 ? Math.min(lane.advertisedUnits, shareUnits) : lane.advertisedUnits;
      retentionLimits.set(lane, limit);
      if (limit < lane.advertisedUnits) account.releaseExcess(lane.balance, limit);
    }
    const retainedUnits =
      account.row.heldUnits - account.row.rootBalance.heldUnits - account.node.earmarkedUnits;
    this.retentionCapacity = reachableUnits - retainedUnits - remote.retainedUnits - largestCost;
    for (const { balance } of retainedUnits > 0 ? activeLanes : []) {
      const units = Math.min(-this.retentionCapacity, balance.availableUnits);
      if (units <= 0) continue;
      account.node.releaseToRoot(balance, units);
      this.retentionCapacity += units;
    }
  }

  /** Returns whether it allocated any units. */
  private admitWithinSlack(remote: RemoteState): boolean {
    const { account, local } = this;
    const initialFreeUnits = account.freeUnits;
    const remainingGrants = Math.floor(local.demands.size / this.tuning.lanesPerGrant);
    if (!local.hasRequests || initialFreeUnits + remainingGrants === 0) return false;
    const queue = new LaneQueue([...local.demands.values()], (demand) =>
      demand.requestCount > 0 ? demand.nextShortfall : 0,
    );
    const round = { queue, remote, remainingGrants };
    if (this.serveRound(round)) this.round = round;
    return account.freeUnits < initialFreeUnits;
  }

  /** Grants local requests in EEVDF order while their slack lasts. Returns whether it ran out of free units. */
  private serveRound(round: AllocationRound): boolean {
    const { account, reachableUnits } = this;
    const { queue } = round;
    for (let entry = queue.selectEntry(); entry; entry = queue.selectEntry()) {
      const { lane } = entry.demand;
      const request = lane.queue.selectNextRequest(reachableUnits);
      const shortfall = lane.getShortfall(request);
      if (shortfall > account.freeUnits) return true;
      if (!request || this.slack.isExhausted(lane, this.local.competingDemand)) queue.recordService(0, 0);
      else {
        this.host.grantRequest(request, lane);
        round.remainingGrants--;
        queue.recordService(shortfall, lane.getShortfall(lane.queue.selectNextRequest(reachableUnits)));
      }
    }
    return false;
  }

  /** Plans all demand against all free units, and executes the local part. Returns whether it allocated any locally. */
  private executePlan(remote: RemoteState, isSingleStep: boolean): boolean {
    const { account } = this;
    const localId = account.row.peerId;
    const poolUnits = this.host.pool.freeUnits;
    const surpluses = new Map([
      [POOL_ID, poolUnits],
      [localId, account.freeUnits],
      ...remote.holders.map(({ id, freeUnits }) => [id, freeUnits] as const),
    ]);
    let unassignedUnits = [...surpluses.values()].reduce((sum, units) => sum + units, 0);
    const assignUnits = (peerId: string, units: number): void => {
      surpluses.set(peerId, (surpluses.get(peerId) ?? 0) - units);
      unassignedUnits -= units;
    };

    const demands = [...this.local.demands.values(), ...remote.demands].filter(
      ({ requestCount }) => requestCount > 0 || this.retentionCapacity > 0,
    );
    const grants = planGrants(
      demands,
      unassignedUnits,
      this.slack.lookaheadFactor,
      this.tuning.planStepCount,
    );
    for (const [{ peerId }, units] of grants) assignUnits(peerId, units);
    const prefetchDemands =
      unassignedUnits > 0 && poolUnits === 0
        ? remote.demands.filter(({ requestCount }) => requestCount > 0)
        : [];
    this.rebalancer.fillShortfalls(surpluses, new Set(prefetchDemands.map(({ peerId }) => peerId)), remote);

    const initialFreeUnits = account.freeUnits;
    for (const [demand, units] of grants) {
      if (demand.peerId === localId && !(isSingleStep && account.freeUnits < initialFreeUnits))
        this.applyGrant(demand, Math.min(units, account.freeUnits), isSingleStep);
    }
    return account.freeUnits < initialFreeUnits;
  }

  private applyGrant({ lane, requestCount }: LaneDemand, units: number, isSingleStep: boolean): void {
    const { account, reachableUnits } = this;
    const { queue, balance } = lane;
    const freeUnitsMin = account.freeUnits - units;
    const retainedUnits = requestCount === 0 ? Math.min(units, this.getRetentionShortfall(lane)) : 0;
    if (retainedUnits > 0) {
      account.node.delegateFromRoot(balance, retainedUnits);
      this.retentionCapacity -= retainedUnits;
    }
    for (
      let request = queue.selectNextRequest(reachableUnits);
      request;
      request = queue.selectNextRequest(reachableUnits)
    ) {
      if (request.cost - balance.availableUnits > account.freeUnits - freeUnitsMin) return;
      this.host.grantRequest(request, lane);
      if (isSingleStep) return;
    }
  }
}
