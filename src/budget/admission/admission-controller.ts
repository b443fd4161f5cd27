import type { Clock } from '../../base/clock.ts';
import { HeddleError } from '../../base/errors.ts';
import {
  AWAITING_COMMIT,
  CLOSED,
  DEFERRED,
  OPEN,
  type ReservationRequest,
  type ReservationService,
  WAITING,
  type WorkStage,
} from '../../protocol/reservation-request.ts';
import { getRemainingMs, type Timestamp } from '../../protocol/timestamp.ts';
import { createUnknownLaneError } from '../../protocol/unknown-lane.ts';
import type { Ceiling } from '../durability/ceiling.ts';
import type { BudgetAccount } from '../model/account.ts';
import type { Lane } from '../model/lane-tree.ts';
import {
  createCostError,
  createQueueFullError,
  createTimeoutError,
  QUEUE_LENGTH_MAX,
  type WaitDescription,
} from './admission-errors.ts';
import { RunningRequests } from './running-requests.ts';

export interface AdmissionHost {
  /** Whether a new request in `lane` may take root units without queueing. */
  canAdmitImmediately(lane: Lane): boolean;
  /** How long a `tryReserve` of `cost` may wait for units from the pool or a peer. */
  getTryTimeoutMs(cost: number): number;
  describeWait(laneName: string, cost: number): WaitDescription;
  /** Applies due renewals and allocations synchronously. */
  runCycle(): void;
  /** A request is waiting for a write, or the ceiling needs a refill. */
  requestWrite(): void;
  onEnqueued(lane: Lane): void;
  /** Earmarks, charges or a queue changed. */
  onChange(): void;
  /** A request that had waited was settled `jobMs` after its grant. */
  onJobCompleted(lane: Lane, jobMs: number): void;
  /** Halts the member after an unexpected exception, and returns the error for callers. */
  onInternalError(cause: unknown): HeddleError;
}

/** Owns the queues and the state of each request. A request is admitted only when a stored ceiling covers it. */
export class AdmissionController implements ReservationService {
  waitingCount = 0;
  /** Passed to each admitted request. Undefined if the lease never ends. */
  leaseDeadline: Timestamp | undefined;
  /** While true, requests wait and none is admitted. */
  isSuspended = true;
  readonly runningRequests: RunningRequests;
  /** While `rejection` is defined, every request is rejected with that error. */
  private rejection: HeddleError | undefined;
  private costMax: number;
  private awaitingCommit: ReservationRequest[] = [];
  /** The queued requests whose `maxWaitMs` is null. */
  private readonly tryRequests = new Set<ReservationRequest>();
  private committedRequests: ReservationRequest[] = [];
  private readonly budgetName: string;
  private readonly account: BudgetAccount;
  private readonly ceiling: Ceiling;
  private readonly clock: Clock;
  private readonly host: AdmissionHost;

  constructor(
    budgetName: string,
    account: BudgetAccount,
    ceiling: Ceiling,
    clock: Clock,
    host: AdmissionHost,
  ) {
    this.budgetName = budgetName;
    this.account = account;
    this.ceiling = ceiling;
    this.clock = clock;
    this.host = host;
    this.costMax = account.page.units;
    this.runningRequests = new RunningRequests(account, clock, () => host.runCycle());
  }

  submitRequest(request: ReservationRequest): void {
    const lane = this.findLane(request);
    if (lane && request.maxWaitMs === null && !this.canReserveNow(request, lane)) this.host.runCycle();
    if (!lane || this.rejection || request.cost > this.costMax)
      request.reject(this.findRejection(request) ?? null);
    else if (this.canReserveNow(request, lane)) this.earmarkRequest(request, lane);
    else this.enqueueRequest(request, lane);
  }

  /** Returns the reason why `request` can never be admitted, if any, and normalizes its lane. */
  findRejection(request: ReservationRequest): HeddleError | undefined {
    const { budgetName, costMax } = this;
    if (!this.findLane(request))
      return createUnknownLaneError(budgetName, request.lane, [...this.account.lanes.leaves.keys()]);
    return (
      this.rejection ??
      (request.cost > costMax ? createCostError(budgetName, request.cost, costMax) : undefined)
    );
  }

  reportProgress(request: ReservationRequest, stage: WorkStage): void {
    if (!this.account.page.countFrom || request.state !== OPEN) return;
    if (stage === 'started') this.runningRequests.addRequest(request);
    else this.runningRequests.confirmArrival(request);
  }

  withdrawRequest(request: ReservationRequest): void {
    if (request.state === OPEN || request.state === CLOSED) return;
    this.cancelTimeout(request);
    if (request.state === AWAITING_COMMIT) this.chargeRequest(request, 0);
    else {
      this.dequeueRequest(request, this.account.lanes.leaves.get(request.lane) as Lane);
      this.host.onChange();
    }
  }

  settleRequest(request: ReservationRequest, cost: number): void {
    if (request.state !== OPEN) return;
    this.chargeRequest(request, cost);
    // The caller can notice the end of the lease before the scheduler's timer does.
    const hasLeaseEnded =
      cost === 0 && this.leaseDeadline && getRemainingMs(this.clock, this.leaseDeadline) <= 0;
    if (hasLeaseEnded || (cost > request.cost && this.account.overdrawnUnits > 0)) this.host.runCycle();
    const lane = request.grantedAtMs !== undefined && this.account.lanes.leaves.get(request.lane);
    if (lane) this.host.onJobCompleted(lane, this.clock.now() - (request.grantedAtMs as number));
  }

  /** Earmarks units for a waiting request. The allocator has checked that they are available. */
  grantRequest(request: ReservationRequest, lane: Lane): void {
    this.dequeueRequest(request, lane);
    request.grantedAtMs = this.clock.now();
    this.earmarkRequest(request, lane);
  }

  /** Call when a write starts. The returned function admits the requests that the completed write covers. */
  beginCommit(): () => void {
    const { awaitingCommit } = this;
    const includedCount = awaitingCommit.length;
    return () => {
      const coveredCount = this.ceiling.coversUsage() ? Number.POSITIVE_INFINITY : includedCount;
      this.committedRequests = this.committedRequests.concat(awaitingCommit.splice(0, coveredCount));
      this.admitCommittedRequests();
    };
  }

  /** Returns to their queues the requests whose earmarks were revoked before admission. */
  requeueEarmarkedRequests(): void {
    const requests = [...this.committedRequests, ...this.awaitingCommit].filter(
      ({ state }) => state === AWAITING_COMMIT,
    );
    this.committedRequests = [];
    this.awaitingCommit = [];
    this.isSuspended = true;
    for (const request of requests) {
      this.withdrawRequest(request);
      this.submitRequest(request);
    }
  }

  /** Rejects the `tryReserve` requests for which `cannotSucceed`, so that they do not wait for a renewal. */
  rejectTryRequests(cannotSucceed: (cost: number) => boolean): void {
    for (const request of this.tryRequests)
      if (cannotSucceed(request.cost)) this.rejectPending(request, null);
  }

  /** The earmarked requests that wait only because admission is suspended. They are in no queue. */
  listSuspendedRequests(): ReservationRequest[] {
    return this.committedRequests.filter(({ state }) => state === AWAITING_COMMIT);
  }

  setSuspended(isSuspended: boolean): void {
    this.isSuspended = isSuspended;
    this.admitCommittedRequests();
  }

  /** Rejects the requests whose lane was removed or whose cost exceeds the new size. */
  handlePageChange(removedLeaves: readonly Lane[]): void {
    const previousCostMax = this.costMax;
    this.costMax = this.account.page.units;
    for (const lane of removedLeaves) {
      const error = new HeddleError(
        'lane-removed',
        `lane "${lane.name}" was removed from budget "${this.budgetName}".`,
      );
      for (const request of lane.queue.listRequests()) this.rejectQueued(request, lane, error);
    }
    if (this.costMax >= previousCostMax) return;
    for (const lane of this.account.lanes.leaves.values()) {
      for (const request of lane.queue.listRequests()) {
        if (request.cost > this.costMax)
          this.rejectQueued(request, lane, createCostError(this.budgetName, request.cost, this.costMax));
      }
    }
  }

  /** Rejects all pending requests, and all later ones until `acceptRequests`. */
  rejectRequests(error: HeddleError): void {
    this.rejection = error;
    for (const request of this.listPendingRequests()) this.rejectPending(request, error);
  }

  /** The requests that are queued or wait for a write. */
  listPendingRequests(): ReservationRequest[] {
    const queuedRequests = [...this.account.lanes.leaves.values()].flatMap(({ queue }) =>
      queue.listRequests(),
    );
    const earmarkedRequests = [...this.committedRequests, ...this.awaitingCommit];
    return [...earmarkedRequests.filter(({ state }) => state === AWAITING_COMMIT), ...queuedRequests];
  }

  acceptRequests(): void {
    this.rejection = undefined;
  }

  private canReserveNow({ cost }: ReservationRequest, lane: Lane): boolean {
    if (this.isSuspended) return false;
    const shortfall = cost - lane.balance.availableUnits;
    if (shortfall <= 0) return lane.queue.requestCount === 0;
    return shortfall <= this.account.freeUnits && this.host.canAdmitImmediately(lane);
  }

  private findLane(request: ReservationRequest): Lane | undefined {
    const { leaves } = this.account.lanes;
    const lane = leaves.get(request.lane) ?? leaves.get(request.lane.normalize());
    if (lane) request.lane = lane.name;
    return lane;
  }

  private enqueueRequest(request: ReservationRequest, lane: Lane): void {
    const timeoutMs = request.maxWaitMs ?? this.host.getTryTimeoutMs(request.cost);
    if (request.maxWaitMs === null && timeoutMs <= 0) request.reject(null);
    else if (this.waitingCount >= QUEUE_LENGTH_MAX) request.reject(createQueueFullError(this.budgetName));
    else {
      request.enqueuedAtSeconds = Math.round(this.clock.now() / 1000);
      lane.queue.addRequest(request);
      this.waitingCount++;
      if (request.maxWaitMs === null) this.tryRequests.add(request);
      this.startTimeout(request, timeoutMs);
      this.host.onEnqueued(lane);
    }
  }

  private dequeueRequest(request: ReservationRequest, lane: Lane): void {
    lane.queue.removeRequest(request);
    this.waitingCount--;
    if (request.maxWaitMs === null) this.tryRequests.delete(request);
  }

  private earmarkRequest(request: ReservationRequest, lane: Lane): void {
    const { ceiling, host } = this;
    // The timeout applies to the wait for units, not to the write.
    this.cancelTimeout(request);
    try {
      this.account.earmarkRequest(request, lane.balance);
    } catch (error) {
      request.reject(
        error instanceof HeddleError && error.code === 'overflow' ? error : host.onInternalError(error),
      );
      return;
    }
    const isCovered = ceiling.coversUsage();
    host.onChange();
    if (!isCovered || ceiling.needsRefill()) host.requestWrite();
    if (isCovered) this.admitRequest(request);
    else {
      request.state = AWAITING_COMMIT;
      this.awaitingCommit.push(request);
      request.onStateChange();
    }
  }

  private chargeRequest(request: ReservationRequest, cost: number): void {
    request.state = CLOSED;
    try {
      this.runningRequests.settleRequest(request, cost);
    } catch (error) {
      this.host.onInternalError(error);
    }
    this.host.onChange();
  }

  /** During a pause, a committed request keeps its earmark and waits, subject to its `maxWaitMs`. */
  private admitCommittedRequests(): void {
    const { committedRequests: committed } = this;
    if (committed.length === 0) return;
    this.committedRequests = [];
    for (const request of committed) {
      if (request.state !== AWAITING_COMMIT) continue;
      if (this.isSuspended) {
        this.committedRequests.push(request);
        this.startTimeout(request, request.maxWaitMs ?? 0);
        request.onStateChange();
      } else {
        this.cancelTimeout(request);
        this.admitRequest(request);
      }
    }
  }

  private admitRequest(request: ReservationRequest): void {
    request.state = OPEN;
    request.admit(this.leaseDeadline);
  }

  private startTimeout(request: ReservationRequest, timeoutMs: number): void {
    if (timeoutMs === Number.POSITIVE_INFINITY || request.cancelTimer) return;
    request.cancelTimer = this.clock.after(timeoutMs, () => {
      const wait =
        request.maxWaitMs === null ? undefined : this.host.describeWait(request.lane, request.cost);
      this.rejectPending(request, wait ? createTimeoutError(this.budgetName, request, wait) : null);
    });
  }

  private cancelTimeout(request: ReservationRequest): void {
    if (!request.cancelTimer) return;
    request.cancelTimer();
    request.cancelTimer = undefined;
  }

  private rejectPending(request: ReservationRequest, error: HeddleError | null): void {
    const { state } = request;
    if (state !== WAITING && state !== DEFERRED && state !== AWAITING_COMMIT) return;
    this.withdrawRequest(request);
    request.reject(error);
  }

  private rejectQueued(request: ReservationRequest, lane: Lane, error: HeddleError): void {
    this.cancelTimeout(request);
    this.dequeueRequest(request, lane);
    request.reject(error);
  }
}
