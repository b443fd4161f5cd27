import { type Clock, DeadlineTimer } from '../../base/clock.ts';
import { createClosedError, HeddleError } from '../../base/errors.ts';
import type { ClaimStatus } from '../../protocol/arbiter-replies.ts';
import type { LeaseClaim } from '../../protocol/arbiter-requests.ts';
import type { DecisionCommand } from '../../protocol/decision-types.ts';
import { CLAIMS_MAX, LEASE_MARGIN_MS, LEASE_MS, LEASE_RENEWAL_INTERVAL_MS } from '../../protocol/limits.ts';
import { createTimestamp, getElapsedMs, type Timestamp } from '../../protocol/timestamp.ts';
import { deferFlush } from './defer-flush.ts';

/** Local validity of the lease, measured from the send time of the last confirmed heartbeat. */
export const LOCAL_LEASE_MS = LEASE_MS - LEASE_MARGIN_MS;
const UNCONFIRMED_HEARTBEATS_MAX = 1_024;

/** Client state of one claim. */
export interface ClaimHandle {
  readonly claim: LeaseClaim;
  /** Validity of the held resource, measured like `LOCAL_LEASE_MS`. Undefined while no resource is held. */
  validForMs: number | undefined;
  /** Applies the claim's status from the arbiter. `status` is undefined if the arbiter lists none. */
  applyStatus(status: ClaimStatus | undefined): void;
  /** Releases the held resource immediately, with `error` as the abort reason. */
  expireGrant(error: HeddleError): void;
  /** Rejects the call with `error` if it has not been granted yet. */
  rejectIfWaiting?(error: HeddleError): void;
}

export function createLeaseLostError(reason: string): HeddleError {
  return new HeddleError(
    'lease-lost',
    `${reason}; stop the routine, because another member may acquire the resource.`,
  );
}

/**
 * The client's claims and their lease. Each heartbeat is timestamped before it is sent, and the local lease is
 * measured from that timestamp, so it always expires before the arbiter reassigns the resources.
 */
export class ClaimRegistry {
  private readonly handlesById = new Map<number, ClaimHandle>();
  /** Final states of removed claims, resent until a heartbeat of `firstSequence` or later is confirmed. */
  private unacknowledgedReleases: { claim: LeaseClaim; firstSequence: number }[] = [];
  private readonly sendTimesBySequence = new Map<number, Timestamp>();
  private confirmedSendTime: Timestamp | undefined;
  private heartbeatSequence = 0;
  private lastId = 0;
  private isDirty = false;
  private isSuspended = false;
  private readonly expiryTimer: DeadlineTimer;
  isClosed = false;
  readonly clock: Clock;
  readonly sendCommand: (command: DecisionCommand) => void;

  constructor(clock: Clock, sendCommand: (command: DecisionCommand) => void) {
    this.clock = clock;
    this.sendCommand = sendCommand;
    this.expiryTimer = new DeadlineTimer(clock, () => this.expireOverdueGrants());
  }

  get isFull(): boolean {
    return this.handlesById.size >= CLAIMS_MAX;
  }

  allocateId(): number {
    return ++this.lastId;
  }

  getHandle(claimId: number): ClaimHandle | undefined {
    return this.handlesById.get(claimId);
  }

  addHandle(handle: ClaimHandle): void {
    if (this.isClosed) throw createClosedError();
    if (this.isFull) {
      const message = `This member has reached its limit of ${CLAIMS_MAX} concurrent locks, slot counts, pulses and elections; release one first.`;
      throw new HeddleError('limit-exceeded', message);
    }
    this.handlesById.set(handle.claim.id, handle);
    this.scheduleFlush();
  }

  /** With `sendsFinalState`, the claim is sent until it is acknowledged. Otherwise heartbeats omit it. */
  removeHandle({ claim }: ClaimHandle, sendsFinalState = false): void {
    if (!this.handlesById.delete(claim.id)) return;
    if (sendsFinalState)
      this.unacknowledgedReleases.push({ claim, firstSequence: this.heartbeatSequence + 1 });
    this.scheduleFlush();
  }

  /** Sends the claims before the current task ends. */
  scheduleFlush(): void {
    if (this.isDirty) return;
    this.isDirty = true;
    void deferFlush((isExiting) => this.isDirty && this.flushClaims(isExiting));
  }

  /** Time until a grant of `validForMs` expires. Zero or negative if it has expired or does not exist. */
  getRemainingMs(validForMs: number | undefined): number {
    const { clock, confirmedSendTime } = this;
    if (validForMs === undefined || !confirmedSendTime) return 0;
    const remainingMs = validForMs - getElapsedMs(clock, confirmedSendTime);
    if (remainingMs > 0) return remainingMs;
    // After a device sleep only the wall clock shows the expiry. Copy the elapsed time to the monotonic
    // readings, so that a later backward step of the wall clock cannot make the grant valid again.
    for (const sendTime of [confirmedSendTime, ...this.sendTimesBySequence.values()]) {
      sendTime.monotonicMs = clock.now() - getElapsedMs(clock, sendTime);
    }
    return remainingMs;
  }

  /** The signal checks `handle` for expiry on each read of `aborted`, because `expiryTimer` may fire late. */
  createLeaseAbortController(handle: ClaimHandle): AbortController {
    const controller = new AbortController();
    const { signal } = controller;
    const isAborted = (): boolean => {
      this.expireIfOverdue(handle);
      return Reflect.get(AbortSignal.prototype, 'aborted', signal);
    };
    Object.defineProperty(signal, 'aborted', { get: isAborted });
    signal.throwIfAborted = () => {
      if (isAborted()) throw signal.reason;
    };
    return controller;
  }

  /** Returns the milliseconds until the grant of `handle` expires, or Infinity if it has none afterwards. */
  expireIfOverdue(handle: ClaimHandle): number {
    const { validForMs } = handle;
    if (validForMs === undefined) return Number.POSITIVE_INFINITY;
    const remainingMs = this.getRemainingMs(validForMs);
    if (remainingMs > 0) return remainingMs;
    const reason =
      validForMs < LOCAL_LEASE_MS
        ? 'maxHoldMs has elapsed'
        : `The lease was not renewed within ${LOCAL_LEASE_MS} ms`;
    handle.expireGrant(createLeaseLostError(reason));
    return Number.POSITIVE_INFINITY;
  }

  /** Applies the arbiter's confirmation of heartbeat `sequence`, unless a later one has been applied. */
  handleStatus(sequence: number, statuses: ClaimStatus[]): void {
    const sendTime = this.sendTimesBySequence.get(sequence);
    if (!sendTime || this.isClosed) return;
    this.confirmedSendTime = sendTime;
    for (const earlierSequence of this.sendTimesBySequence.keys()) {
      if (earlierSequence >= sequence) break;
      this.sendTimesBySequence.delete(earlierSequence);
    }
    this.unacknowledgedReleases = this.unacknowledgedReleases.filter(
      ({ firstSequence }) => firstSequence > sequence,
    );
    const statusesById = new Map(statuses.map((status) => [status.id, status]));
    for (const [claimId, handle] of this.handlesById) handle.applyStatus(statusesById.get(claimId));
    this.expireOverdueGrants();
  }

  /** Sends all claims as a new heartbeat. With `isUrgent`, the agent does not delay it for batching. */
  flushClaims(isUrgent = false): void {
    if (this.isClosed) return;
    const probeWithinMs = Math.min(LEASE_RENEWAL_INTERVAL_MS, Math.ceil(this.expireOverdueGrants()));
    this.isDirty = false;
    const sequence = ++this.heartbeatSequence;
    this.sendTimesBySequence.set(sequence, createTimestamp(this.clock));
    this.sendTimesBySequence.delete(sequence - UNCONFIRMED_HEARTBEATS_MAX);
    const activeHandles = this.isSuspended ? [] : this.handlesById.values();
    const claims = [...this.unacknowledgedReleases, ...activeHandles].map(({ claim }) => ({ ...claim }));
    this.sendCommand({ type: 'claims', sequence, claims, probeWithinMs, isUrgent });
  }

  /** The new agent has a higher epoch, which ends the lease at the arbiter, so every grant expires. */
  handleWorkerRestart(): void {
    this.expireAllGrants(createLeaseLostError('The worker was restarted'));
    this.unacknowledgedReleases = [];
    if (this.handlesById.size > 0) this.scheduleFlush();
  }

  /** While `isSuspended` is true, heartbeats omit the active claims. */
  setSuspended(isSuspended: boolean): void {
    this.isSuspended = isSuspended;
    if (isSuspended) this.expireAllGrants(createLeaseLostError('The page received a pagehide event'));
    if (this.lastId > 0) this.flushClaims(isSuspended);
  }

  rejectWaitingCalls(error: HeddleError): void {
    for (const handle of this.handlesById.values()) handle.rejectIfWaiting?.(error);
  }

  close(): void {
    this.rejectWaitingCalls(createClosedError());
    this.expireAllGrants(createClosedError());
    this.handlesById.clear();
    if (this.lastId > 0) this.flushClaims();
    this.isClosed = true;
    this.expiryTimer.stop();
  }

  /** Also discards the send times, so that a status for an earlier heartbeat cannot restore a grant. */
  private expireAllGrants(error: HeddleError): void {
    this.sendTimesBySequence.clear();
    for (const handle of this.handlesById.values()) {
      if (handle.validForMs !== undefined) handle.expireGrant(error);
    }
  }

  /** Schedules `expiryTimer` for the next expiry, and returns the milliseconds until then. */
  private expireOverdueGrants(): number {
    let remainingMs = Number.POSITIVE_INFINITY;
    for (const handle of this.handlesById.values()) {
      remainingMs = Math.min(remainingMs, this.expireIfOverdue(handle));
    }
    if (Number.isFinite(remainingMs) && !this.isClosed)
      this.expiryTimer.scheduleWithin(Math.max(1, remainingMs));
    return remainingMs;
  }
}
