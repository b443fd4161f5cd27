import { type Clock, DeadlineTimer } from '../../base/clock.ts';
import { HeddleError } from '../../base/errors.ts';
import type { ErrorHandler } from '../../base/internal-error.ts';
import type { RequestResult } from '../../protocol/arbiter-replies.ts';
import type { BudgetSyncRequest } from '../../protocol/budget-arbiter.ts';
import { getLeaseDurationMs, type HolderReply, type HolderRequest } from '../../protocol/budget-pool.ts';
import { type BudgetTerms, computeSpecId } from '../../protocol/budget-terms.ts';
import { DECLARATION_TIMEOUT_MS_MAX } from '../../protocol/limits.ts';
import type { RoomSummary, ShardRequest } from '../../protocol/shards.ts';
import { createTimestamp, type Timestamp } from '../../protocol/timestamp.ts';
import type { BudgetAccount } from '../model/account.ts';
import type { Lease } from './lease.ts';

/**
 * The margin by which a member stops before the arbiter ends its lease. It covers clock drift and requests
 * in transit.
 */
const LEASE_MARGIN = { minMs: 100, fraction: 0.02 };
/** A holder renews 20 times per lease within these bounds, so an outage of nearly one lease does not stop it. */
const RENEWAL_INTERVAL_MS = { min: 100, max: 1000 };
/** The arbiter counts as unreachable when a request has had no reply for `OVERDUE_AFTER_MS`. */
export const OVERDUE_AFTER_MS = 1500;
const REQUEST_TIMEOUT_MS = 5000;
const EXPIRED: Timestamp = { monotonicMs: Number.NEGATIVE_INFINITY, wallMs: Number.NEGATIVE_INFINITY };

/** The instant from which a member must not admit, under a renewal for `leaseMs` that it sent at `sentAt`. */
export function computeLeaseDeadline(sentAt: Timestamp, leaseMs: number): Timestamp {
  const durationMs = leaseMs * (1 - LEASE_MARGIN.fraction) - LEASE_MARGIN.minMs;
  return { monotonicMs: sentAt.monotonicMs + durationMs, wallMs: sentAt.wallMs + durationMs };
}

export function getRenewalIntervalMs(leaseMs: number, isActive: boolean): number {
  return isActive
    ? Math.max(RENEWAL_INTERVAL_MS.min, Math.min(RENEWAL_INTERVAL_MS.max, leaseMs / 20))
    : Math.min(DECLARATION_TIMEOUT_MS_MAX, leaseMs) / 3;
}

export interface LeaseClientHost {
  /** Resolves after the page and the pool in the reply have been merged. */
  sendSync(
    request: Omit<BudgetSyncRequest, 'name' | 'recoveredId'>,
    timeoutMs: number,
  ): Promise<RequestResult<'sync-budget'>>;
  createShardRequest(): ShardRequest | undefined;
  onRoomSummary(summary: RoomSummary | undefined): void;
  /** Applies the reply to the current holder request. */
  onHolderReply(reply: HolderReply | null): void;
  /** A reply was received, or the arbiter became overdue. */
  onChange(hasFreshReply: boolean): void;
  onInternalError: ErrorHandler;
}

/** Sends a member's declaration, lease renewals and exchanges for one budget, and tracks the lease deadline. */
export class LeaseClient {
  /** Whether the arbiter has confirmed the last call of `declareSpec`, or has replied at all if there was none. */
  isDeclared = false;
  private deadline = EXPIRED;
  private declaration: { specId: number; terms: BudgetTerms; includesTerms: boolean } | undefined;
  /** The holder request of the last stored record. */
  private storedRequest: HolderRequest | null = null;
  /** Identifies the latest request. The replies to earlier ones are ignored. */
  private pendingCall: Timestamp | undefined;
  private unansweredSinceMs = Number.POSITIVE_INFINITY;
  private lastSentAtMs = Number.NEGATIVE_INFINITY;
  private isStopped = false;
  private readonly syncTimer: DeadlineTimer;
  private readonly overdueTimer: DeadlineTimer;
  private readonly account: BudgetAccount;
  private readonly lease: Lease;
  private readonly clock: Clock;
  private readonly host: LeaseClientHost;

  constructor(account: BudgetAccount, lease: Lease, clock: Clock, host: LeaseClientHost) {
    this.account = account;
    this.lease = lease;
    this.clock = clock;
    this.host = host;
    this.syncTimer = new DeadlineTimer(clock, () => this.pendingCall || this.sendSync());
    this.overdueTimer = new DeadlineTimer(clock, () => host.onChange(false));
  }

  get isArbiterReachable(): boolean {
    return this.clock.now() < this.unansweredSinceMs + OVERDUE_AFTER_MS;
  }

  /** The instant, on either clock, from which the member must not admit; undefined if its lease never ends. */
  getDeadline(): Timestamp | undefined {
    return this.lease.isHolder && Number.isFinite(getLeaseDurationMs(this.account.generation))
      ? this.deadline
      : undefined;
  }

  /** `terms` undefined withdraws the declaration. */
  declareSpec(terms: BudgetTerms | undefined): void {
    if (!terms && !this.declaration) return;
    this.declaration = terms && { specId: computeSpecId(terms), terms, includesTerms: true };
    this.isDeclared = false;
    if (this.lastSentAtMs > Number.NEGATIVE_INFINITY) this.sendSync();
  }

  /** Call when a record is stored, with the `lease.createRequest()` of that record. */
  handleCommit(request: HolderRequest | null): void {
    const isNewExchange = request?.exchange && request.sequence !== this.storedRequest?.sequence;
    this.storedRequest = request;
    if (isNewExchange || this.lastSentAtMs === Number.NEGATIVE_INFINITY) this.sendSync();
  }

  /** Schedules the next request: at the renewal interval if `isActive`, and within `delayMs` in any case. */
  scheduleSync(isActive: boolean, delayMs = Number.POSITIVE_INFINITY): void {
    if (this.pendingCall || this.isStopped || this.lastSentAtMs === Number.NEGATIVE_INFINITY) return;
    const leaseMs = this.account.generation.leaseMs ?? Number.POSITIVE_INFINITY;
    const intervalMs = getRenewalIntervalMs(leaseMs, isActive);
    const dueAtMs = this.lastSentAtMs + (this.lease.observedRows ? RENEWAL_INTERVAL_MS.min : intervalMs);
    this.syncTimer.scheduleWithin(Math.min(delayMs, dueAtMs - this.clock.now()));
  }

  stop(): void {
    this.isStopped = true;
    this.pendingCall = undefined;
    this.syncTimer.stop();
    this.overdueTimer.stop();
  }

  private sendSync(): void {
    if (this.isStopped) return;
    const { account, lease, declaration } = this;
    const sentAt = createTimestamp(this.clock);
    const holder = this.getHolderRequest();
    this.syncTimer.stop();
    this.pendingCall = sentAt;
    this.lastSentAtMs = sentAt.monotonicMs;
    if (this.unansweredSinceMs > sentAt.monotonicMs) {
      this.unansweredSinceMs = sentAt.monotonicMs;
      this.overdueTimer.scheduleWithin(OVERDUE_AFTER_MS + 1);
    }
    const terms = declaration?.includesTerms ? declaration.terms : null;
    // Terms and reports together could exceed the size limit of a message.
    const laneReports = terms ? [] : lease.listLaneReports(holder);
    const { laneCharges } = account;
    const { totals } = laneCharges;
    const shard = this.host.createShardRequest();
    const request = {
      genesis: account.page.genesis,
      knownRevision: account.page.revision,
      // A renewal does not change the pool's version, so the first reply must contain the whole pool.
      knownVersion: this.isDeclared ? lease.pool.version : 0,
      specId: declaration?.specId ?? null,
      terms,
      holder,
      ...(shard && { shard }),
      ...(lease.observedRows && { observedRows: lease.observedRows }),
      ...(laneReports.length > 0 && { laneReports }),
      ...(totals && { knownLaneTotals: { generationId: totals.generationId, version: totals.version } }),
    };
    this.host
      .sendSync(request, REQUEST_TIMEOUT_MS)
      .then(
        (result) => {
          if (lease.observedRows === request.observedRows) lease.observedRows = undefined;
          laneCharges.acknowledgeReports(laneReports);
          laneCharges.mergeTotals(result.laneTotals, account.generation.id);
          if (this.pendingCall === sentAt) this.handleReply(result, holder, sentAt);
        },
        (error) => {
          if (!(error instanceof HeddleError)) throw error;
          if (this.pendingCall !== sentAt) return;
          this.pendingCall = undefined;
          this.syncTimer.scheduleWithin(error.code === 'arbiter-unreachable' ? 0 : RENEWAL_INTERVAL_MS.max);
        },
      )
      .catch(this.host.onInternalError);
  }

  /** A request repeats the stored state. An exchange that has had its reply is not sent again. */
  private getHolderRequest(): HolderRequest | null {
    const { storedRequest, lease, account } = this;
    if (!storedRequest || (!lease.isHolder && !lease.exchange) || account.isStaleCopy) return null;
    if (lease.exchange && storedRequest.sequence === lease.sequence) return storedRequest;
    return lease.isHolder ? { ...storedRequest, exchange: null } : null;
  }

  private handleReply(
    { holder: reply, needsTerms, room }: RequestResult<'sync-budget'>,
    request: HolderRequest | null,
    sentAt: Timestamp,
  ): void {
    const { lease, declaration } = this;
    this.pendingCall = undefined;
    this.unansweredSinceMs = Number.POSITIVE_INFINITY;
    this.overdueTimer.stop();
    this.host.onRoomSummary(room);
    this.isDeclared = !needsTerms || !!declaration?.includesTerms;
    if (declaration) declaration.includesTerms = needsTerms;
    if (reply?.isRenewed) {
      this.deadline = computeLeaseDeadline(sentAt, getLeaseDurationMs(reply.generation));
    } else if (reply && request?.exchange && reply.generation.id !== request.generationId) {
      // A retransmitted report met a later rollover. The lease on the previous generation may have had other terms.
      this.deadline = EXPIRED;
    }
    if (request?.sequence === lease.sequence && !this.account.isStaleCopy) this.host.onHolderReply(reply);
    if (!lease.isHolder) this.deadline = EXPIRED;
    this.scheduleSync(false, this.isDeclared ? undefined : 0);
    this.host.onChange(true);
  }
}
