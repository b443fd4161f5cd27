import type { Clock } from '../../base/clock.ts';
import { HeddleError } from '../../base/errors.ts';
import {
  createCostError,
  createQueueFullError,
  createTimeoutError,
  QUEUE_LENGTH_MAX,
  type WaitDescription,
} from '../../budget/admission/admission-errors.ts';
import type { BudgetScheduler } from '../../budget/budget-scheduler.ts';
import type { BudgetPage } from '../../protocol/budget-page.ts';
import { computeCostMax } from '../../protocol/constraints.ts';
import { createKindError, KEYS_MAX, type KeyResult } from '../../protocol/key-exchange.ts';
import { ROOM_LENGTH_MAX } from '../../protocol/limits.ts';
import {
  CLOSED,
  DEFERRED,
  OPEN,
  type ReservationRequest,
  type ReservationService,
  WAITING,
  type WorkStage,
} from '../../protocol/reservation-request.ts';
import { createUnknownLaneError } from '../../protocol/unknown-lane.ts';
import type { KeyLeaseClient } from './key-lease.ts';
import type { KeyLane, KeyState } from './key-state.ts';
import type { KeyTable } from './key-table.ts';
import { StartedWork } from './started-work.ts';

/** The longest time for which a refusal answers later `tryReserve` calls. Only a refund elsewhere can outdate it. */
const REFUSAL_CACHE_MS = 20;

/** Admits the requests of a keyed budget from the units that the member holds, and queues the others. */
export class KeyAdmission implements ReservationService {
  openCount = 0;
  /** Whether the whole budget is paused. */
  isPaused = false;
  private waitingCount = 0;
  /** The queued requests whose `maxWaitMs` has passed before the arbiter's first answer. */
  private readonly timedOutRequests = new Set<ReservationRequest>();
  private costLimits: { page: BudgetPage; byLane: Map<string, number> } | undefined;
  readonly startedWork: StartedWork;
  private readonly scheduler: BudgetScheduler;
  private readonly table: KeyTable;
  private readonly lease: KeyLeaseClient;
  private readonly clock: Clock;
  private readonly onIdle: () => void;

  /** `onIdle` is called when the last open reservation of a leaving member is settled. */
  constructor(
    scheduler: BudgetScheduler,
    table: KeyTable,
    lease: KeyLeaseClient,
    clock: Clock,
    onIdle: () => void,
  ) {
    this.scheduler = scheduler;
    this.table = table;
    this.lease = lease;
    this.clock = clock;
    this.onIdle = onIdle;
    this.startedWork = new StartedWork(clock, (request, units, countedAtMs) => {
      const state = table.getState(request.key as string);
      const lane = state.getLane(request.lane);
      lane.earmarkedUnits -= request.cost;
      lane.addCharge(units, countedAtMs);
      table.markChanged(state, true);
    });
  }

  get isSuspended(): boolean {
    return !this.lease.isValid || this.isPaused;
  }

  /** Returns the reason why `request` can never be admitted, if any, and normalizes its lane. */
  findRejection(request: ReservationRequest): HeddleError | undefined {
    const { name, error, account } = this.scheduler;
    const { page, lanes } = account;
    if (error) return error;
    if (request.key === undefined) return createKindError(name, true);
    const lane = (lanes.leaves.get(request.lane) ?? lanes.leaves.get(request.lane.normalize()))?.name;
    if (lane === undefined) return createUnknownLaneError(name, request.lane, [...lanes.leaves.keys()]);
    request.lane = lane;
    if (this.costLimits?.page !== page) this.costLimits = { page, byLane: new Map() };
    let costMax = this.costLimits.byLane.get(lane);
    if (costMax === undefined) {
      costMax = computeCostMax(page, lane);
      this.costLimits.byLane.set(lane, costMax);
    }
    return request.cost > costMax ? createCostError(name, request.cost, costMax) : undefined;
  }

  submitRequest(request: ReservationRequest): void {
    const error = this.findRejection(request);
    if (error) {
      request.reject(error);
      return;
    }
    const state = this.table.getState(request.key as string);
    const lane = state.getLane(request.lane);
    const isFirst = lane.queue.requestCount === 0;
    if (isFirst && request.cost <= lane.freeUnits && !this.isSuspended) {
      this.admitRequest(request, lane);
      return;
    }
    const isTry = request.maxWaitMs === null;
    const isRefused = !isFirst && lane.wait && lane.queue.selectNextRequest(state.reachableUnits);
    const isExhausted =
      isTry &&
      request.cost >= lane.refusedCost &&
      lane.refusedUntilMs !== undefined &&
      this.clock.now() < lane.refusedUntilMs;
    if (isTry && (isRefused || isExhausted || this.isPaused || this.lease.isOverdue)) {
      request.reject(null);
      return;
    }
    if (this.waitingCount >= QUEUE_LENGTH_MAX) {
      request.reject(createQueueFullError(this.scheduler.name));
      return;
    }
    lane.addRequest(request);
    this.waitingCount++;
    if (isTry) lane.tryCount++;
    else if (request.maxWaitMs !== Number.POSITIVE_INFINITY)
      request.cancelTimer = this.clock.after(request.maxWaitMs, () =>
        this.handleTimeout(request, state, lane),
      );
    if (!isRefused) lane.wait = undefined;
    this.table.markChanged(state, !isRefused);
  }

  /** Continues a reservation that a terminated worker admitted. */
  adoptRequest(request: ReservationRequest): void {
    const state = this.table.getState(request.key as string);
    this.earmarkUnits(request, state.getLane(request.lane));
    this.table.markChanged(state, true);
  }

  withdrawRequest(request: ReservationRequest): void {
    if (request.state !== WAITING && request.state !== DEFERRED) return;
    const state = this.table.getState(request.key as string);
    const lane = state.getLane(request.lane);
    this.dequeueRequest(request, lane);
    this.table.markChanged(state, false);
  }

  reportProgress(request: ReservationRequest, stage: WorkStage): void {
    const { page } = this.scheduler.account;
    if (request.state !== OPEN || !(page.countFrom || page.burst)) return;
    if (stage === 'arrived') {
      this.startedWork.confirmArrival(request);
      return;
    }
    if (request.grantedAtMs !== undefined) return;
    const state = this.table.getState(request.key as string);
    const lane = state.getLane(request.lane);
    request.grantedAtMs = this.clock.now();
    lane.unstartedUnits -= request.cost;
    lane.startedUnits += request.cost;
    if (page.countFrom) this.startedWork.addRequest(request, page);
    if (page.burst) this.table.markChanged(state, true);
  }

  settleRequest(request: ReservationRequest, cost: number): void {
    if (request.state !== OPEN) return;
    const { renewAfterMs, burst, countFrom } = this.scheduler.account.page;
    const state = this.table.getState(request.key as string);
    const lane = state.getLane(request.lane);
    const nowMs = this.clock.now();
    const work = this.startedWork.removeRequest(request);
    const chargedUnits = renewAfterMs === 0 ? 0 : cost;
    request.state = CLOSED;
    if (request.grantedAtMs === undefined) {
      lane.unstartedUnits -= request.cost;
      if (cost > 0) lane.startedUnits += request.cost;
    }
    if (work?.isReleased) lane.addCharge(cost - request.cost, nowMs);
    else {
      lane.earmarkedUnits -= request.cost;
      lane.addCharge(chargedUnits, work && countFrom ? Math.min(nowMs, work.countedAtMs) : nowMs);
    }
    // The caller can notice the end of the lease before the timer does.
    if (cost === 0) this.lease.checkTimeouts();
    const isOverdraft = chargedUnits > request.cost;
    // Only a concurrency limit reuses units locally. The arbiter must have counted them under the current lease.
    if (isOverdraft) state.discardFreeUnits();
    else if (renewAfterMs === 0 && !state.mustYield && this.table.isRestored) {
      lane.freeUnits += request.cost;
      this.admitQueuedRequests(state, lane);
    }
    const isAwaited =
      state.mustYield || (lane.queue.requestCount > 0 && lane.freeUnits === 0 && renewAfterMs !== 0);
    const isUrgent = isAwaited || isOverdraft || !!burst;
    if (cost < request.cost) for (const other of state.lanes) other.refusedUntilMs = undefined;
    if (isUrgent || chargedUnits < request.cost || lane.freeUnits <= lane.refillUnits)
      this.table.markChanged(state, isUrgent);
    if (--this.openCount === 0 && this.scheduler.error) this.onIdle();
  }

  /** Applies the arbiter's answer to the report of the first `laneCount` lanes of `state`. */
  applyResult(state: KeyState, laneCount: number, result: KeyResult): void {
    if (result === 'too-many') {
      const message = `Key ${JSON.stringify(state.key)} exceeds the limit of ${KEYS_MAX} keys in use in budget "${this.scheduler.name}", or the room's limit of ${ROOM_LENGTH_MAX} characters; retry when other keys are idle.`;
      this.rejectRequests(state, () => new HeddleError('limit-exceeded', message));
      return;
    }
    const details = typeof result === 'number' ? undefined : result;
    const isPausing = state.pausedUntilMs !== undefined;
    state.mustYield = isPausing || !!details?.mustYield;
    const previousReachableUnits = state.reachableUnits;
    state.reachableUnits = details?.reachableUnits ?? previousReachableUnits;
    for (let index = 0; index < laneCount; index++) {
      const lane = state.lanes[index] as KeyLane;
      const { queue } = lane;
      const laneResult = details?.lanes[index];
      // The refusal does not apply to the requests behind one that is now deferred.
      const isDeferring =
        !!details &&
        queue.selectNextRequest(previousReachableUnits) !== queue.selectNextRequest(state.reachableUnits);
      if (!isPausing && this.lease.isValid) lane.freeUnits += laneResult?.grantedUnits ?? (result as number);
      this.admitQueuedRequests(state, lane);
      const reason = isDeferring ? undefined : laneResult?.reason;
      lane.wait = reason && { reason, retryAfterMs: laneResult?.retryAfterMs, refusedAtMs: this.clock.now() };
      if (lane.wait) {
        if (reason === 'no-units' && !laneResult?.grantedUnits)
          lane.refusedUntilMs =
            lane.wait.refusedAtMs + Math.min(REFUSAL_CACHE_MS, lane.wait.retryAfterMs ?? 0);
        this.rejectTryRequests(state, lane);
      }
      const isWaiting = lane.queue.requestCount > 0;
      const hasSurplus = lane.freeUnits > 0 && (state.mustYield || isWaiting);
      if (hasSurplus) lane.freeUnits = 0;
      if (hasSurplus || (isWaiting && !lane.wait && !this.isPaused)) this.table.markChanged(state, true);
      else if (details && isWaiting) this.table.schedulePoll(state, details.pollMs);
    }
  }

  describeWait(state: KeyState, lane: KeyLane): WaitDescription {
    const pauseMs = Math.max(
      this.scheduler.pause.getRemainingMs(),
      (state.pausedUntilMs ?? 0) - this.clock.now(),
    );
    if (pauseMs > 0) return { reason: 'paused', retryAfterMs: Math.ceil(pauseMs) };
    if (this.lease.hasExpired) return { reason: 'lease-expired', retryAfterMs: undefined };
    if (!lane.wait || this.lease.isOverdue) return { reason: 'unreachable', retryAfterMs: undefined };
    const { reason, retryAfterMs, refusedAtMs } = lane.wait;
    const elapsedMs = this.clock.now() - refusedAtMs;
    return { reason, retryAfterMs: retryAfterMs && Math.max(0, Math.ceil(retryAfterMs - elapsedMs)) };
  }

  /** Rejects the queued requests of `state` for which `findError` returns an error. */
  rejectRequests(state: KeyState, findError: (request: ReservationRequest) => HeddleError | undefined): void {
    for (const lane of state.lanes) {
      for (const request of lane.queue.listRequests()) {
        const error = findError(request);
        if (error) this.rejectRequest(request, lane, error);
      }
    }
  }

  rejectTryRequests(state: KeyState, lane: KeyLane): void {
    if (lane.tryCount === 0) return;
    for (const request of lane.queue.listRequests()) {
      const isTry = request.maxWaitMs === null;
      if (!isTry && !this.timedOutRequests.has(request)) continue;
      const error = isTry
        ? null
        : createTimeoutError(this.scheduler.name, request, this.describeWait(state, lane));
      this.rejectRequest(request, lane, error);
    }
  }

  /** A request does not time out during its first round trip, so that `maxWaitMs: 0` can succeed on an unused key. */
  private handleTimeout(request: ReservationRequest, state: KeyState, lane: KeyLane): void {
    this.timedOutRequests.add(request);
    lane.tryCount++;
    if (!lane.wait && !this.isPaused && !this.lease.isOverdue) return;
    this.rejectRequest(
      request,
      lane,
      createTimeoutError(this.scheduler.name, request, this.describeWait(state, lane)),
    );
    this.table.markChanged(state, false);
  }

  private admitQueuedRequests(state: KeyState, lane: KeyLane): void {
    while (!this.isSuspended && !this.scheduler.error) {
      const request = lane.queue.selectNextRequest(Math.max(state.reachableUnits, lane.freeUnits));
      if (!request || request.cost > lane.freeUnits) return;
      this.dequeueRequest(request, lane);
      this.admitRequest(request, lane);
    }
  }

  private admitRequest(request: ReservationRequest, lane: KeyLane): void {
    lane.freeUnits -= request.cost;
    lane.admissionCount++;
    lane.admittedUnits += request.cost;
    this.earmarkUnits(request, lane);
    request.admit(this.lease.deadline);
  }

  private earmarkUnits(request: ReservationRequest, lane: KeyLane): void {
    lane.earmarkedUnits += request.cost;
    lane.unstartedUnits += request.cost;
    this.openCount++;
    request.state = OPEN;
  }

  private rejectRequest(request: ReservationRequest, lane: KeyLane, error: HeddleError | null): void {
    if (request.state !== WAITING && request.state !== DEFERRED) return;
    this.dequeueRequest(request, lane);
    request.reject(error);
  }

  private dequeueRequest(request: ReservationRequest, lane: KeyLane): void {
    lane.removeRequest(request);
    if (request.maxWaitMs === null || this.timedOutRequests.delete(request)) lane.tryCount--;
    this.waitingCount--;
    request.cancelTimer?.();
  }
}
