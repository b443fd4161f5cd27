import type { CancelTimer } from '../base/clock.ts';
import type { HeddleError } from '../base/errors.ts';
import type { PathBalance } from '../ledger/row.ts';
import type { Timestamp } from './timestamp.ts';

export const CLOSED = 0;
export const WAITING = 1;
/** Waiting with a cost above the reachable units, so later requests may be served first. */
export const DEFERRED = 2;
/** Earmarked, and waiting for the write that covers it. */
export const AWAITING_COMMIT = 3;
export const OPEN = 4;

/** One request for units, from its creation until its settlement. */
export abstract class ReservationRequest {
  state = CLOSED;
  /** The reservation service that holds the request writes the next seven fields. */
  sequenceNumber = 0;
  balance: PathBalance | undefined = undefined;
  previous: ReservationRequest | undefined = undefined;
  next: ReservationRequest | undefined = undefined;
  /** In whole seconds, because a small integer needs no allocation. */
  enqueuedAtSeconds = 0;
  grantedAtMs: number | undefined = undefined;
  cancelTimer: CancelTimer | undefined = undefined;
  lane: string;
  readonly cost: number;
  /** Defined only in a keyed budget. */
  readonly key: string | undefined;
  /** Infinity means no timeout. Null means that the request is rejected instead of queued. */
  readonly maxWaitMs: number | null;

  constructor(lane: string, cost: number, maxWaitMs: number | null, key?: string) {
    this.key = key;
    this.lane = lane;
    this.cost = cost;
    this.maxWaitMs = maxWaitMs;
  }

  /** Whether the member submitted it on behalf of a joint request. */
  get isPart(): boolean {
    return false;
  }

  /** Delays the renewal of the charge. */
  get renewalDelayMs(): number {
    return 0;
  }

  /** Called when `state` becomes DEFERRED or AWAITING_COMMIT, or a suspension keeps it in the latter. */
  onStateChange(): void {}

  /** The caller must not start the work at or after `leaseDeadline`; it settles at cost 0 and submits a new request. */
  abstract admit(leaseDeadline: Timestamp | undefined): void;
  /** `error` is null if `maxWaitMs` is null and the units are not available. */
  abstract reject(error: HeddleError | null): void;
}

/** `arrived`: a response shows that the provider has counted the call. */
export type WorkStage = 'started' | 'arrived';

/** Admits or rejects each request exactly once, possibly synchronously. */
export interface ReservationService {
  submitRequest(request: ReservationRequest): void;
  /** Cancels a pending request at no cost. It is then neither admitted nor rejected. */
  withdrawRequest(request: ReservationRequest): void;
  /** Records that the work of an admitted request has reached `stage`. */
  reportProgress(request: ReservationRequest, stage: WorkStage): void;
  /** Cancels an admitted request if it is still open when its page reloads. Defined only in a page. */
  cancelOnReload?(request: ReservationRequest): void;
  /** Charges `cost` for an admitted request, as an overdraft above its reserved cost. Further calls have no effect. */
  settleRequest(request: ReservationRequest, cost: number): void;
}
