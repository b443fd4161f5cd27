import { type Clock, DeadlineTimer } from '../../base/clock.ts';
import { HeddleError } from '../../base/errors.ts';
import type { ErrorHandler } from '../../base/internal-error.ts';
import {
  computeLeaseDeadline,
  getRenewalIntervalMs,
  OVERDUE_AFTER_MS,
} from '../../budget/pool/lease-client.ts';
import type { RequestResult } from '../../protocol/arbiter-replies.ts';
import type { KeySyncRequest } from '../../protocol/budget-arbiter.ts';
import type { KeyReport, KeyResult, KeySummary } from '../../protocol/key-exchange.ts';
import { packRows } from '../../protocol/key-rows.ts';
import { createTimestamp, getRemainingMs, type Timestamp } from '../../protocol/timestamp.ts';

const SUMMARY_INTERVAL_MS = 1000;
/** A request is sent after `quiet` microtasks without an urgent change, or after `max`. */
const BATCH_MICROTASKS = { quiet: 8, max: 128 };

export interface KeyLeaseHost {
  sendSync(request: Omit<KeySyncRequest, 'name' | 'genesis'>): Promise<RequestResult<'sync-keys'>>;
  collectReports(): Pick<KeySyncRequest, 'spentAgeMs' | 'phase'> & { reports: KeyReport[] };
  /** `results` is undefined if the lease had ended, so that `reports` were not applied. */
  onResults(reports: KeyReport[], results: KeyResult[] | undefined): void;
  onSummary(summary: KeySummary): void;
  /** The lease has passed its deadline, or the arbiter has ended it. */
  onExpired(): void;
  /** A request has had no reply for `OVERDUE_AFTER_MS`. */
  onOverdue(): void;
  /** Whether the arbiter or this member has keys, so that the lease is renewed at the short interval. */
  isActive(): boolean;
  onInternalError: ErrorHandler;
}

/** A member's lease on all keys of one budget. It has one `sync-keys` request in flight at a time. */
export class KeyLeaseClient {
  /** Whether the member may admit. */
  isValid = false;
  hasExpired = false;
  isOverdue = false;
  isStopped = false;
  isInFlight = false;
  /** Undefined if the lease never ends. */
  deadline: Timestamp | undefined;
  private leaseId: number | null = null;
  private leaseMs = Number.POSITIVE_INFINITY;
  private sequence = 0;
  private isSyncQueued = false;
  /** The microtasks since the last urgent change. */
  private quietCount = 0;
  /** The latest time of the next request. */
  private dueAtMs = Number.POSITIVE_INFINITY;
  private sentAtMs = 0;
  private summaryDueAtMs = 0;
  private readonly syncTimer: DeadlineTimer;
  private readonly timeoutTimer: DeadlineTimer;
  private readonly clock: Clock;
  private readonly host: KeyLeaseHost;

  constructor(clock: Clock, host: KeyLeaseHost) {
    this.clock = clock;
    this.host = host;
    this.syncTimer = new DeadlineTimer(clock, () => this.scheduleSync(this.dueAtMs - clock.now()));
    this.timeoutTimer = new DeadlineTimer(clock, () => this.checkTimeouts());
  }

  /** A `delayMs` of 0 sends the request in a microtask, so that the calls of one task share it. */
  scheduleSync(delayMs: number): void {
    if (delayMs <= 0) this.quietCount = 0;
    if (this.isSyncQueued || this.isStopped) return;
    this.dueAtMs = delayMs > 0 ? Math.min(this.dueAtMs, this.clock.now() + delayMs) : 0;
    if (this.isInFlight) return;
    if (delayMs > 0) this.syncTimer.scheduleWithin(delayMs);
    else {
      this.isSyncQueued = true;
      this.sendWhenQuiet().catch(this.host.onInternalError);
    }
  }

  checkTimeouts(): void {
    const { clock, deadline } = this;
    if (this.isStopped) return;
    const remainingMs = this.isValid && deadline ? getRemainingMs(clock, deadline) : Number.POSITIVE_INFINITY;
    if (remainingMs <= 0) this.expireLease();
    else if (Number.isFinite(remainingMs)) this.timeoutTimer.scheduleWithin(remainingMs);
    if (!this.isInFlight || this.isOverdue) return;
    const overdueInMs = this.sentAtMs + OVERDUE_AFTER_MS - clock.now();
    this.isOverdue = overdueInMs <= 0;
    if (this.isOverdue) this.host.onOverdue();
    else this.timeoutTimer.scheduleWithin(overdueInMs);
  }

  stop(): void {
    this.isStopped = true;
    this.isValid = false;
    this.syncTimer.stop();
    this.timeoutTimer.stop();
  }

  private expireLease(): void {
    if (!this.isValid) return;
    this.isValid = false;
    this.hasExpired = true;
    this.host.onExpired();
    this.scheduleSync(0);
  }

  /** Callers that were admitted locally make their next call some microtasks later, and would miss the request. */
  private async sendWhenQuiet(): Promise<void> {
    for (let count = 0; count < BATCH_MICROTASKS.max && this.quietCount++ < BATCH_MICROTASKS.quiet; count++)
      await undefined;
    this.sendSync();
  }

  private sendSync(): void {
    this.isSyncQueued = false;
    if (this.isStopped) return;
    const { leaseId, host } = this;
    const sentAt = createTimestamp(this.clock);
    const includesSummary = sentAt.monotonicMs >= this.summaryDueAtMs;
    if (includesSummary) this.summaryDueAtMs = sentAt.monotonicMs + 0.9 * SUMMARY_INTERVAL_MS;
    this.isInFlight = true;
    this.sentAtMs = sentAt.monotonicMs;
    this.dueAtMs = Number.POSITIVE_INFINITY;
    this.timeoutTimer.scheduleWithin(OVERDUE_AFTER_MS);
    const { reports, spentAgeMs, phase } =
      leaseId === null ? { reports: [], spentAgeMs: null, phase: 'partial' as const } : host.collectReports();
    const send = (): void => {
      host
        .sendSync({ sequence, leaseId, phase, includesSummary, spentAgeMs, reports: packRows(reports) })
        .then(
          (reply) => this.handleReply(reply, reports, sentAt, phase === 'closing'),
          (error) => {
            if (!(error instanceof HeddleError)) throw error;
            // The reports may have been applied, so only the same request is safe to send.
            if (!this.isStopped && error.code !== 'closed')
              this.clock.after(SUMMARY_INTERVAL_MS, () => this.isStopped || send());
          },
        )
        .catch(host.onInternalError);
    };
    const sequence = ++this.sequence;
    send();
  }

  private handleReply(
    { lease, results, summary }: RequestResult<'sync-keys'>,
    reports: KeyReport[],
    sentAt: Timestamp,
    isClosing: boolean,
  ): void {
    if (this.isStopped) return;
    this.checkTimeouts();
    this.isOverdue = false;
    this.leaseId = lease?.id ?? null;
    if (lease) {
      this.leaseMs = lease.durationMs ?? Number.POSITIVE_INFINITY;
      this.deadline = lease.durationMs === null ? undefined : computeLeaseDeadline(sentAt, lease.durationMs);
      if (!this.deadline || getRemainingMs(this.clock, this.deadline) > 0) this.isValid = true;
      else this.expireLease();
    } else if (isClosing) this.stop();
    else this.expireLease();
    if (this.isValid) this.hasExpired = false;
    this.isInFlight = false;
    this.host.onResults(reports, lease ? results : undefined);
    if (summary) this.host.onSummary(summary);
    this.checkTimeouts();
    const intervalMs = this.isValid ? getRenewalIntervalMs(this.leaseMs, this.host.isActive()) : 0;
    this.scheduleSync(Math.min(this.dueAtMs, this.sentAtMs + intervalMs) - this.clock.now());
  }
}
