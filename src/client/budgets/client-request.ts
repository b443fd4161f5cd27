import type { Abortable } from '../../base/abort-registry.ts';
import { checkCharge, checkInteger, checkName } from '../../base/check.ts';
import { createAbortError, createClosedError, type HeddleError } from '../../base/errors.ts';
import { OVERDRAFT_UNITS_MAX } from '../../protocol/budget-types.ts';
import type { RunContext } from '../../protocol/client-types.ts';
import {
  ReservationRequest,
  type ReservationService,
  type WorkStage,
} from '../../protocol/reservation-request.ts';
import { getRemainingMs, type Timestamp } from '../../protocol/timestamp.ts';
import type { ClientContext } from './client-context.ts';
import { SingleBudgetRun } from './run.ts';

type Routine<T> = (context: RunContext) => T | Promise<T>;

/** The budget that a request is submitted to. */
export interface RequestTarget {
  readonly context: ClientContext;
  readonly reservationService: ReservationService;
  /** Aborts when the current lease on a concurrency limit expires, and is then replaced. */
  leaseSignal: AbortSignal;
  isConcurrencyLimit(): boolean;
}

/** The caller's side of a `ReservationRequest`. One that is admitted during `submitRequest` allocates no promise. */
export class ClientRequest extends ReservationRequest implements Abortable {
  isAdmitted = false;
  private isSettled = false;
  /** Undefined unless rejected. Null if `maxWaitMs` is null and the request would have had to wait. */
  private rejection: HeddleError | null | undefined = undefined;
  /** A queued request retains one callback and no closure, because retained objects dominate a long queue's memory. */
  private resolveOutcome: ((request: ClientRequest) => void) | undefined = undefined;
  private routine: Routine<unknown> | undefined = undefined;
  private leaseDeadline: Timestamp | undefined = undefined;
  /** Defined once a request with a finite `maxWaitMs` has started to wait. */
  private timeoutAtMs: number | undefined = undefined;
  private readonly target: RequestTarget;
  /** The `leaseSignal` of `target` at the time of admission. */
  leaseSignal: AbortSignal;
  readonly signal: AbortSignal | undefined;

  constructor(
    target: RequestTarget,
    lane: string,
    cost: number,
    maxWaitMs: number | null,
    signal: AbortSignal | undefined,
    key: string | undefined,
  ) {
    super(
      typeof lane === 'string' ? lane : checkName('lane', lane),
      checkInteger('cost', cost, 1),
      maxWaitMs,
      key,
    );
    this.target = target;
    this.leaseSignal = target.leaseSignal;
    this.signal = signal;
  }

  submitRequest(): this {
    this.target.context.throwIfLeft();
    if (this.signal?.aborted) throw createAbortError(this.signal);
    this.target.reservationService.submitRequest(this);
    return this;
  }

  /** For a request that `submitRequest` did not admit. Resolves to false if `rejection` is null. */
  async waitForAdmission(): Promise<boolean> {
    await this.waitForOutcome();
    return this.checkAdmission();
  }

  /** Throws `rejection`, unless it is null. */
  checkAdmission(): boolean {
    if (this.rejection) throw this.rejection;
    return this.isAdmitted;
  }

  /** Calls `routine` once this request is admitted. The promise chain preserves the caller's async context. */
  runRoutine<T>(routine: Routine<T>): Promise<T> {
    if (this.isAdmitted && !this.releaseIfLeaseEnded())
      return new SingleBudgetRun(this.target.context, this).executeRoutine(routine);
    this.routine = routine;
    // The retry is asynchronous, because the caller may be a listener inside the cycle that suspends admission.
    if (this.isAdmitted) return Promise.resolve(this).then(ClientRequest.retryRoutine) as Promise<T>;
    return this.waitForOutcome().then(ClientRequest.startQueuedRoutine) as Promise<T>;
  }

  /** Settles at cost 0 and returns true if the lease that covered the admission has ended on either clock. */
  releaseIfLeaseEnded(): boolean {
    if (!this.leaseDeadline || getRemainingMs(this.target.context.clock, this.leaseDeadline) > 0)
      return false;
    this.settleReservation(0);
    return true;
  }

  /** Returns an unsubmitted copy of this request, with the remainder of its `maxWaitMs`. */
  createRetry(): ClientRequest {
    const { target, timeoutAtMs } = this;
    const maxWaitMs =
      timeoutAtMs === undefined ? this.maxWaitMs : Math.max(0, timeoutAtMs - target.context.clock.now());
    return new ClientRequest(target, this.lane, this.cost, maxWaitMs, this.signal, this.key);
  }

  /** Settles at cost 0 and throws if `signal` aborted, or the member left, after the admission. */
  throwIfCancelled(): void {
    const { signal } = this;
    const { context } = this.target;
    if (!signal?.aborted && !context.hasLeft) return;
    this.settleReservation(0);
    throw signal?.aborted ? createAbortError(signal) : createClosedError();
  }

  admit(leaseDeadline: Timestamp | undefined): void {
    this.isAdmitted = true;
    this.leaseDeadline = leaseDeadline;
    this.leaseSignal = this.target.leaseSignal;
    this.target.context.recordAdmission();
    if (this.signal) this.target.context.abortRegistry.unregisterItem(this.signal, this);
    this.resolveOutcome?.(this);
  }

  reject(error: HeddleError | null): void {
    this.rejection = error;
    if (this.signal) this.target.context.abortRegistry.unregisterItem(this.signal, this);
    this.resolveOutcome?.(this);
  }

  abort(signal: AbortSignal): void {
    this.target.reservationService.withdrawRequest(this);
    this.reject(createAbortError(signal));
  }

  get isOpen(): boolean {
    return this.isAdmitted && !this.isSettled;
  }

  /** Throws unless `cost` can be charged. Only a concurrency limit allows no overdraft. */
  checkCharge(cost: number): void {
    if (cost > this.cost && !this.target.isConcurrencyLimit())
      checkInteger('cost', cost, 0, this.cost + OVERDRAFT_UNITS_MAX);
    else checkCharge(cost, this.cost);
  }

  reportProgress(stage: WorkStage): void {
    if (this.isOpen) this.target.reservationService.reportProgress(this, stage);
  }

  cancelOnReload(): void {
    this.target.reservationService.cancelOnReload?.(this);
  }

  /** Charges `cost` and releases the rest of the reservation. Later calls have no effect. */
  settleReservation(cost: number): void {
    if (!this.isOpen) return;
    this.isSettled = true;
    this.target.reservationService.settleRequest(this, cost);
    this.target.context.recordSettlement();
  }

  waitForOutcome(): Promise<ClientRequest> {
    if (this.rejection !== undefined) return Promise.resolve(this);
    if (this.signal) this.target.context.abortRegistry.registerItem(this.signal, this);
    if (Number.isFinite(this.maxWaitMs))
      this.timeoutAtMs = this.target.context.clock.now() + (this.maxWaitMs as number);
    return new Promise((resolve) => {
      this.resolveOutcome = resolve;
    });
  }

  private static retryRoutine(request: ClientRequest): Promise<unknown> {
    return request
      .createRetry()
      .submitRequest()
      .runRoutine(request.routine as Routine<unknown>);
  }

  private static startQueuedRoutine(request: ClientRequest): Promise<unknown> {
    request.checkAdmission();
    request.throwIfCancelled();
    return request.runRoutine(request.routine as Routine<unknown>);
  }
}
