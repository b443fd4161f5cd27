import { type Clock, DeadlineTimer } from '../../base/clock.ts';
import type { BudgetTerms } from '../../protocol/budget-terms.ts';
import { getMarginMs } from '../../protocol/renewal.ts';
import type { ReservationRequest } from '../../protocol/reservation-request.ts';

interface Work {
  countedAtMs: number;
  /** The time from `countedAtMs` until its earmark is released, if it is still running. */
  holdMs: number;
  isReleased: boolean;
}

type ReleaseHandler = (request: ReservationRequest, chargedUnits: number, countedAtMs: number) => void;

/**
 * The running requests of a keyed budget with `countFrom: 'start'`. In a token bucket, each is charged its reserved cost
 * once it is counted. In a window it keeps its earmark, and so its refund, until that charge would have renewed.
 */
export class StartedWork {
  private readonly workByRequest = new Map<ReservationRequest, Work>();
  /** In start order. */
  private readonly earmarkedWork = new Map<ReservationRequest, Work>();
  readonly releaseTimer: DeadlineTimer;
  private readonly clock: Clock;
  private readonly onRelease: ReleaseHandler;

  constructor(clock: Clock, onRelease: ReleaseHandler) {
    this.clock = clock;
    this.onRelease = onRelease;
    this.releaseTimer = new DeadlineTimer(clock, () => this.releaseDueWork());
  }

  addRequest(request: ReservationRequest, terms: BudgetTerms): void {
    const marginMs = getMarginMs(terms);
    const holdMs = terms.algorithm ? 0 : (terms.renewAfterMs ?? 0);
    const work = { countedAtMs: this.clock.now() + marginMs, holdMs, isReleased: false };
    this.workByRequest.set(request, work);
    this.earmarkedWork.set(request, work);
    this.releaseTimer.scheduleWithin(marginMs + holdMs);
  }

  confirmArrival(request: ReservationRequest): void {
    const work = this.workByRequest.get(request);
    if (work) work.countedAtMs = Math.min(work.countedAtMs, this.clock.now());
  }

  removeRequest(request: ReservationRequest): Work | undefined {
    const work = this.workByRequest.size > 0 ? this.workByRequest.get(request) : undefined;
    if (work) for (const map of [this.workByRequest, this.earmarkedWork]) map.delete(request);
    return work;
  }

  private releaseDueWork(): void {
    for (const [request, work] of this.earmarkedWork) {
      const remainingMs = work.countedAtMs + work.holdMs - this.clock.now();
      if (remainingMs > 0) {
        this.releaseTimer.scheduleWithin(remainingMs);
        return;
      }
      this.earmarkedWork.delete(request);
      work.isReleased = true;
      this.onRelease(request, work.holdMs > 0 ? 0 : request.cost, work.countedAtMs);
    }
  }
}
