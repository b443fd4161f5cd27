import { checkFunction, checkNumber, createArgumentError } from '../../base/check.ts';
import {
  type BudgetSnapshot,
  DURATION_MS_MAX,
  PAUSE_REASON_LENGTH_MAX,
} from '../../protocol/budget-types.ts';
import type {
  BudgetHandle,
  Reservation,
  ReserveOptions,
  RunContext,
  RunOptions,
  WrapFetchOptions,
} from '../../protocol/client-types.ts';
import { wrapBudgetFetch } from '../fetch/fetch.ts';
import type { FetchHost } from '../fetch/fetch-host.ts';
import { ClientRequest, type RequestTarget } from './client-request.ts';
import { checkWaitOptions, EMPTY_OPTIONS, WAIT_OPTION_KEYS } from './wait-options.ts';

const RESERVE_OPTION_KEYS = ['cancelOnReload', ...WAIT_OPTION_KEYS];
const RUN_OPTION_KEYS = ['cost', ...WAIT_OPTION_KEYS];

/** The members of a `BudgetClient` that its handles use. */
interface HandleOwner {
  readonly requestTarget: RequestTarget;
  readonly fetchHost: FetchHost;
  checkLane(lane: string): string;
  sendPause(durationMs: number, reason: string, key: string | undefined): void;
  sendResume(key: string | undefined): void;
}

/** Implements `BudgetHandle` for a budget and for a key: validates arguments and runs routines. */
export abstract class BudgetHandleClient implements BudgetHandle {
  abstract readonly name: string;
  abstract readonly key: string | undefined;
  abstract readonly budgetClient: HandleOwner;
  abstract readonly snapshot: () => BudgetSnapshot;

  run<T>(
    lane: string,
    routine: (context: RunContext) => T | Promise<T>,
    options: RunOptions = EMPTY_OPTIONS,
  ): Promise<T> {
    try {
      checkFunction('routine', routine);
      const maxWaitMs = checkWaitOptions(options, RUN_OPTION_KEYS);
      const { cost = 1, signal } = options;
      return this.createRequest(lane, cost, maxWaitMs, signal).submitRequest().runRoutine(routine);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  async reserve(lane: string, cost = 1, options: ReserveOptions = EMPTY_OPTIONS): Promise<Reservation> {
    const maxWaitMs = checkWaitOptions(options, RESERVE_OPTION_KEYS);
    const { cancelOnReload = false } = options;
    if (typeof cancelOnReload !== 'boolean')
      throw createArgumentError('cancelOnReload', 'a boolean', cancelOnReload);
    return (await acquireReservation(
      this.createRequest(lane, cost, maxWaitMs, options.signal),
      cancelOnReload,
    )) as Reservation;
  }

  tryReserve(lane: string, cost = 1): Promise<Reservation | null> {
    try {
      return acquireReservation(this.createRequest(lane, cost, null, undefined));
    } catch (error) {
      return Promise.reject(error);
    }
  }

  wrapFetch(lane: string, options?: WrapFetchOptions): typeof fetch {
    const { budgetClient } = this;
    return wrapBudgetFetch(
      budgetClient.fetchHost,
      { budget: this, lane: budgetClient.checkLane(lane) },
      options,
    );
  }

  pause(ms: number, reason = 'pause() was called.'): void {
    if (typeof reason !== 'string') throw createArgumentError('reason', 'a string', reason);
    const durationMs = Math.min(checkNumber('ms', ms), DURATION_MS_MAX);
    this.budgetClient.sendPause(durationMs, reason.slice(0, PAUSE_REASON_LENGTH_MAX), this.key);
  }

  resume(): void {
    this.budgetClient.sendResume(this.key);
  }

  /** @internal */
  createRequest(
    lane: string,
    cost: number,
    maxWaitMs: number | null,
    signal: AbortSignal | undefined,
  ): ClientRequest {
    return new ClientRequest(this.budgetClient.requestTarget, lane, cost, maxWaitMs, signal, this.key);
  }
}

async function acquireReservation(
  request: ClientRequest,
  cancelOnReload = false,
): Promise<Reservation | null> {
  if (!request.submitRequest().isAdmitted) {
    await request.waitForOutcome();
    if (!request.checkAdmission()) return null;
    request.throwIfCancelled();
  }
  if (request.releaseIfLeaseEnded())
    return Promise.resolve(request.createRetry()).then((retry) => acquireReservation(retry, cancelOnReload));
  if (cancelOnReload) request.cancelOnReload();
  request.reportProgress('started');
  return {
    lane: request.lane,
    cost: request.cost,
    complete(cost = request.cost) {
      if (request.isOpen) request.checkCharge(cost);
      request.settleReservation(cost);
    },
    cancel: () => request.settleReservation(0),
  };
}

/** Whether `left` and `right` are handles of the same budget and key. */
export function isSameHandle(left: unknown, right: unknown): boolean {
  return (
    left instanceof BudgetHandleClient &&
    right instanceof BudgetHandleClient &&
    left.budgetClient === right.budgetClient &&
    left.key === right.key
  );
}
