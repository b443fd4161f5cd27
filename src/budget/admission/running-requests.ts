import { type Clock, DeadlineTimer } from '../../base/clock.ts';
import { getMarginMs } from '../../protocol/renewal.ts';
import type { ReservationRequest } from '../../protocol/reservation-request.ts';
import type { BudgetAccount } from '../model/account.ts';
import type { RunningWork } from '../renewal/renewal-queue.ts';

/** The weight that an overrun keeps with each further request. */
const OVERRUN_DECAY_FACTOR = 0.99;
/** The room's headroom, in overruns, while the whole supply is earmarked. */
const HEADROOM_MULTIPLE = 1.5;
const HEADROOM_FRACTION_MAX = 0.1;

/**
 * The started requests of a budget with `countFrom: 'start'`. Each is counted from the earliest of its start plus
 * `marginMs`, its confirmed arrival at the provider, and its end. One that is still running when its units could renew
 * is charged its reserved cost then.
 */
export class RunningRequests {
  private readonly workByRequest = new Map<ReservationRequest, RunningWork>();
  /** The part of `workByRequest` that is still earmarked, in start order. */
  private readonly unchargedWork = new Map<ReservationRequest, RunningWork>();
  /** The start time is read in a later task, so that the margin does not include the rest of the starting one. */
  private readonly newRequests = new Set<ReservationRequest>();
  /** The largest recent excess of a cost over its reservation. */
  private overrunUnits = 0;
  private readonly startTimer: DeadlineTimer;
  private readonly account: BudgetAccount;
  private readonly clock: Clock;

  /** `onFirstStart` is called when `getNextDueAtMs` may have become finite. */
  constructor(account: BudgetAccount, clock: Clock, onFirstStart: () => void) {
    this.account = account;
    this.clock = clock;
    this.startTimer = new DeadlineTimer(clock, () => {
      const isFirstStart = this.unchargedWork.size === 0 && this.newRequests.size > 0;
      for (const request of this.newRequests) this.startWork(request);
      if (isFirstStart) onFirstStart();
    });
  }

  addRequest(request: ReservationRequest): void {
    this.newRequests.add(request);
    if (!this.startTimer.isScheduled) this.startTimer.scheduleWithin(0);
  }

  /** Counts `request` from now, unless its start time is unread. */
  confirmArrival(request: ReservationRequest): void {
    const work = this.workByRequest.get(request);
    if (work) work.countedAtMs = Math.min(work.countedAtMs, this.clock.now());
  }

  /**
   * The free units that the member keeps unused. A provider counts an overrun before the peers know of it, and the
   * headroom of all members absorbs it. In a token bucket the margin does that.
   */
  getHeadroomUnits(): number {
    const { page, node } = this.account;
    if (this.overrunUnits < 1 || page.algorithm || !page.countFrom) return 0;
    return Math.floor(
      node.earmarkedUnits *
        Math.min(HEADROOM_FRACTION_MAX, (HEADROOM_MULTIPLE * this.overrunUnits) / page.units),
    );
  }

  /** Charges `cost` for `request`, whether or not it is running. */
  settleRequest(request: ReservationRequest, cost: number): void {
    const { account, workByRequest, newRequests } = this;
    const work = workByRequest.size > 0 ? workByRequest.get(request) : undefined;
    if (newRequests.size > 0) newRequests.delete(request);
    if (work) {
      const nowMs = this.clock.now();
      this.overrunUnits = Math.max(OVERRUN_DECAY_FACTOR * this.overrunUnits, cost - request.cost);
      workByRequest.delete(request);
      this.unchargedWork.delete(request);
      account.renewals?.settleWork(work, cost);
      // The excess of a charged request must not renew at once, and the spec may have stopped counting starts.
      if (work.isCharged || !account.page.countFrom || nowMs < work.countedAtMs) work.countedAtMs = nowMs;
    }
    account.settleRequest(request, cost, work);
  }

  /** The time at which `chargeDueRequests` has the next request to charge, or Infinity. */
  getNextDueAtMs(isContended: boolean): number {
    const { page, renewals } = this.account;
    if (this.unchargedWork.size === 0 || !page.countFrom || !renewals) return Number.POSITIVE_INFINITY;
    return renewals.getChargeDueAtMs(this.unchargedWork.values().next().value as RunningWork, isContended);
  }

  chargeDueRequests(isContended: boolean): void {
    for (const [request, work] of this.unchargedWork) {
      if (this.getNextDueAtMs(isContended) > this.clock.now()) return;
      this.unchargedWork.delete(request);
      this.account.renewals?.settleWork(work, undefined);
      work.isCharged = true;
      this.account.settleRequest(request, request.cost, work);
    }
  }

  private startWork(request: ReservationRequest): void {
    const { page, renewals } = this.account;
    const startedAtMs = this.clock.now();
    const work = {
      cost: request.cost,
      countedAtMs: startedAtMs + getMarginMs(page),
      isCharged: false,
    };
    this.newRequests.delete(request);
    this.workByRequest.set(request, work);
    this.unchargedWork.set(request, work);
    renewals?.startWork(startedAtMs, work);
  }
}
