import * as v from 'valibot';
import { type Clock, DeadlineTimer } from '../../base/clock.ts';
import type { Fault } from '../../base/errors.ts';
import { evictOldest } from '../../base/evict-oldest.ts';
import { type ArbiterReply, type LeaseStatus, ResultSchemas } from '../../protocol/arbiter-replies.ts';
import type { LeaseClaim } from '../../protocol/arbiter-requests.ts';
import type { ArbiterTime } from '../../protocol/decision-types.ts';
import { LEASE_RENEWAL_INTERVAL_MS } from '../../protocol/limits.ts';
import { createTimestamp, getElapsedMs, type Timestamp } from '../../protocol/timestamp.ts';
import type { ArbiterRpcClient } from './arbiter-rpc-client.ts';
import { handleBackgroundError } from './background-error.ts';

const PENDING_SYNCS_MAX = 64;
/** With more claims, a sync is deferred until the previous one has a reply, so that it batches many changes. */
const EAGER_CLAIMS_MAX = 32;
const RELEASE_TIMEOUT_MS = 500;

export interface LeaseListener {
  /** Requests a new heartbeat from the client. */
  probeClient(): void;
  /** `isNewEra` is true for the first status, and for the first after the arbiter's store was lost. */
  onStatus(status: LeaseStatus, arbiterMs: number, isNewEra: boolean): void;
  onTimeSample(arbiterTime: ArbiterTime, requestSendTime: Timestamp): void;
  onFault(fault: Fault): void;
  onTick(): void;
}

/**
 * Sends the client's latest claims to the arbiter and discards stale replies. A sync request is sent every
 * `HEARTBEAT_MS` even if the client is unresponsive, but only a new `heartbeatSequence` renews the lease.
 */
export class LeaseRenewer {
  claims: LeaseClaim[] = [];
  isWatching = false;
  private heartbeatSequence = 0;
  private hasEverClaimed = false;
  private era: string | null = null;
  private revision = 0;
  /** The highest grant, term or floor received from the arbiter. */
  private highestFencingToken = 0;
  private readonly sendTimesByRequestId = new Map<number, Timestamp>();
  private lastRequestId = 0;
  private retryCount = 0;
  private isSendDeferred = false;
  private isProbePending = false;
  private isStopped = false;
  private tickAtMs = 0;
  private retryAtMs = Number.POSITIVE_INFINITY;
  private readonly syncTimer: DeadlineTimer;
  private readonly rpcClient: ArbiterRpcClient;
  private readonly clock: Clock;
  private readonly listener: LeaseListener;

  constructor(rpcClient: ArbiterRpcClient, clock: Clock, listener: LeaseListener) {
    this.rpcClient = rpcClient;
    this.clock = clock;
    this.listener = listener;
    this.syncTimer = new DeadlineTimer(clock, () => this.handleTimer());
    rpcClient.unmatchedReplies.on((reply) => this.handleReply(reply));
    this.syncTimer.scheduleWithin(0);
  }

  renewLease(
    heartbeatSequence: number,
    claims: LeaseClaim[],
    probeWithinMs: number,
    isUrgent: boolean,
  ): void {
    this.heartbeatSequence = heartbeatSequence;
    this.claims = claims;
    this.hasEverClaimed ||= claims.length > 0;
    this.isProbePending = false;
    if (this.isStopped) return;
    this.tickAtMs = this.clock.now() + Math.min(LEASE_RENEWAL_INTERVAL_MS, probeWithinMs);
    this.isSendDeferred =
      !isUrgent && claims.length > EAGER_CLAIMS_MAX && this.retryAtMs < Number.POSITIVE_INFINITY;
    if (this.isSendDeferred) this.scheduleTimer();
    else this.sendSync();
  }

  /** Call when the transport opens or `isWatching` becomes true. */
  syncImmediately(): void {
    if (this.isStopped) return;
    this.retryCount = 0;
    this.sendSync();
    if (this.claims.length > 0) this.listener.probeClient();
  }

  async releaseLease(): Promise<void> {
    this.isStopped = true;
    this.syncTimer.stop();
    if (!this.hasEverClaimed) return;
    // If the request times out, the lease expires after LEASE_MS.
    await this.rpcClient
      .sendRequest(this.buildSyncRequest(true), RELEASE_TIMEOUT_MS)
      .catch(handleBackgroundError);
  }

  private buildSyncRequest(isRelease: boolean) {
    return {
      op: 'sync',
      beat: isRelease ? this.heartbeatSequence + 1 : this.heartbeatSequence,
      claims: this.claims,
      era: this.era,
      highest: this.highestFencingToken,
      watch: this.isWatching,
      goodbye: isRelease,
    } as const;
  }

  private sendSync(): void {
    const { rpcClient } = this;
    const sendTime = createTimestamp(this.clock);
    this.isSendDeferred = false;
    this.sendTimesByRequestId.set(rpcClient.nextRequestId, sendTime);
    evictOldest(this.sendTimesByRequestId, PENDING_SYNCS_MAX);
    const shouldRetry = this.hasEverClaimed || this.era === null;
    this.retryAtMs = shouldRetry
      ? sendTime.monotonicMs + rpcClient.getRetryDelayMs(this.retryCount)
      : Number.POSITIVE_INFINITY;
    this.scheduleTimer();
    this.lastRequestId = rpcClient.sendWithoutRetry(this.buildSyncRequest(false));
  }

  private discardSendTimes(maxRequestId: number): void {
    for (const requestId of this.sendTimesByRequestId.keys()) {
      if (requestId > maxRequestId) return;
      this.sendTimesByRequestId.delete(requestId);
    }
  }

  private scheduleTimer(): void {
    this.syncTimer.scheduleWithin(Math.max(1, Math.min(this.tickAtMs, this.retryAtMs) - this.clock.now()));
  }

  private handleTimer(): void {
    const nowMs = this.clock.now();
    if (nowMs >= this.tickAtMs) {
      this.tickAtMs = nowMs + LEASE_RENEWAL_INTERVAL_MS;
      const isClientUnresponsive = this.isProbePending;
      this.isProbePending = this.claims.length > 0;
      if (isClientUnresponsive || !this.isProbePending) this.sendSync();
      if (this.isProbePending) this.listener.probeClient();
      this.listener.onTick();
    } else if (nowMs >= this.retryAtMs) {
      this.retryCount++;
      this.sendSync();
    }
    if (!this.isStopped) this.scheduleTimer();
  }

  private handleReply({ id: requestId, nowMs: arbiterMs, result, fault }: ArbiterReply): void {
    const sendTime = requestId === null ? undefined : this.sendTimesByRequestId.get(requestId);
    if (this.isStopped || (requestId !== null && !sendTime)) return;
    if (fault) this.listener.onFault(fault);
    const parseResult = v.safeParse(ResultSchemas.sync, result);
    if (!parseResult.success) return;
    if (requestId !== null && sendTime) {
      this.discardSendTimes(requestId);
      this.retryCount = 0;
      if (requestId === this.lastRequestId) this.retryAtMs = Number.POSITIVE_INFINITY;
      this.rpcClient.recordRoundTrip(this.clock.now() - sendTime.monotonicMs);
      const latestMs = arbiterMs + getElapsedMs(this.clock, sendTime) + 1;
      this.listener.onTimeSample({ earliestMs: arbiterMs, latestMs }, sendTime);
    }
    this.applyStatus(parseResult.output, arbiterMs, sendTime !== undefined);
    if (this.isSendDeferred && requestId === this.lastRequestId) this.sendSync();
  }

  /** Only a solicited status can change `era`: an unsolicited one may be a delayed message of an earlier era. */
  private applyStatus(status: LeaseStatus, arbiterMs: number, isSolicited: boolean): void {
    const isNewEra = status.era !== this.era;
    if (isNewEra ? !isSolicited : status.revision < this.revision) return;
    this.era = status.era;
    this.revision = status.revision;
    let highestToken = Math.max(this.highestFencingToken, status.floor);
    for (const claimStatus of status.standings) {
      if (claimStatus.is === 'holder') highestToken = Math.max(highestToken, claimStatus.grant);
      if (claimStatus.is === 'leader') highestToken = Math.max(highestToken, claimStatus.term);
    }
    this.highestFencingToken = highestToken;
    this.listener.onStatus(status, arbiterMs, isNewEra);
  }
}
