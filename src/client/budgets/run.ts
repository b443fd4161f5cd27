import type { Abortable } from '../../base/abort-registry.ts';
import { bindAsyncContext } from '../../base/async-context.ts';
import type { RunContext } from '../../protocol/client-types.ts';
import type { WorkStage } from '../../protocol/reservation-request.ts';
import type { ClientContext } from './client-context.ts';

/** The members of a `ClientRequest` that a run uses. */
export interface AdmittedRequest {
  readonly cost: number;
  readonly signal: AbortSignal | undefined;
  readonly leaseSignal: AbortSignal;
  checkCharge(cost: number): void;
  reportProgress(stage: WorkStage): void;
  settleReservation(cost: number): void;
}

/** One execution of a routine. `signal` is created lazily, because that is expensive and most routines ignore it. */
export abstract class RoutineRun implements Abortable {
  private abortState: { signal: AbortSignal; abortSignal(reason: unknown): void } | undefined = undefined;
  private hasEnded = false;
  private readonly context: ClientContext;
  private readonly callerSignal: AbortSignal | undefined;

  constructor(context: ClientContext, callerSignal: AbortSignal | undefined) {
    this.context = context;
    this.callerSignal = callerSignal;
  }

  get signal(): AbortSignal {
    if (!this.abortState) {
      const controller = new AbortController();
      // Abort listeners run in the routine's async context, not in that of the caller of `leave`.
      const abortSignal = bindAsyncContext((reason: unknown) => controller.abort(reason));
      this.abortState = { signal: controller.signal, abortSignal };
      for (const sourceSignal of this.getSourceSignals()) {
        if (sourceSignal.aborted) this.abort(sourceSignal);
        else if (!this.hasEnded) this.context.abortRegistry.registerItem(sourceSignal, this);
      }
    }
    return this.abortState.signal;
  }

  abort(sourceSignal: AbortSignal): void {
    this.abortState?.abortSignal(sourceSignal.reason);
  }

  /** Calls `routine` and settles when it ends. If it throws or is aborted, at least the reserved cost is charged. */
  executeRoutine<T>(routine: (context: this) => T | PromiseLike<T>): Promise<T> {
    let result: T | PromiseLike<T>;
    this.context.runningRoutineCount++;
    try {
      result = routine(this);
    } catch (error) {
      this.endRun(false);
      return Promise.reject(error);
    }
    if (typeof (result as PromiseLike<T> | undefined)?.then !== 'function') {
      this.endRun(true);
      return Promise.resolve(result);
    }
    // A routine that has already ended is counted from its end, so only an asynchronous one reports its start.
    this.reportProgress('started');
    return Promise.resolve(result).then(
      (value) => {
        this.endRun(true);
        return value;
      },
      (error) => {
        this.endRun(false);
        throw error;
      },
    );
  }

  abstract reportProgress(stage: WorkStage): void;

  /** Unless `isRefundable`, it charges at least the reserved cost. */
  protected abstract settleReservations(isRefundable: boolean): void;

  protected abstract getLeaseSignals(): AbortSignal[];

  private endRun(hasSucceeded: boolean): void {
    const { context } = this;
    this.hasEnded = true;
    context.runningRoutineCount--;
    if (this.abortState)
      for (const sourceSignal of this.getSourceSignals())
        context.abortRegistry.unregisterItem(sourceSignal, this);
    this.settleReservations(hasSucceeded && !context.hasLeft && !this.callerSignal?.aborted);
  }

  private getSourceSignals(): AbortSignal[] {
    const signals = [this.context.leaveController.signal, ...this.getLeaseSignals()];
    return this.callerSignal ? [this.callerSignal, ...signals] : signals;
  }
}

export class SingleBudgetRun extends RoutineRun implements RunContext {
  private chargedCost: number;
  private readonly request: AdmittedRequest;

  constructor(context: ClientContext, request: AdmittedRequest) {
    super(context, request.signal);
    this.request = request;
    this.chargedCost = request.cost;
  }

  /** A getter that returns a closure, so that a routine can destructure `charge`. */
  get charge(): (cost: number) => void {
    return (cost) => {
      this.request.checkCharge(cost);
      this.chargedCost = cost;
    };
  }

  protected getLeaseSignals(): AbortSignal[] {
    return [this.request.leaseSignal];
  }

  reportProgress(stage: WorkStage): void {
    this.request.reportProgress(stage);
  }

  protected settleReservations(isRefundable: boolean): void {
    const { request, chargedCost } = this;
    request.settleReservation(isRefundable ? chargedCost : Math.max(chargedCost, request.cost));
  }
}
