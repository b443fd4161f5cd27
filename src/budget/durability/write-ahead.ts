import { type Clock, DeadlineTimer } from '../../base/clock.ts';
import type { PauseRecord } from '../../protocol/pause-record.ts';
import { HEARTBEAT_MS } from '../../seam/seam.ts';
import type { BudgetAccount } from '../model/account.ts';
import type { AccountRecord, PreparedCommit } from '../model/record.ts';
import type { BudgetStatus } from '../model/status.ts';
import type { Tuning } from '../model/tuning.ts';
import { Ceiling } from './ceiling.ts';
import type { Publisher } from './publisher.ts';

export interface CommitInput {
  /** Undefined for an observer, which publishes nothing. */
  status: BudgetStatus | undefined;
  pause: PauseRecord | undefined;
  isContended: boolean;
  hasWaitingRequests: boolean;
  isHalted: boolean;
  admitRequests(): void;
}

/** Schedules the writes of a budget, and enforces the order: store first, then admit and publish. */
export class WriteAhead {
  readonly ceiling: Ceiling;
  /** Replaced for each generation. */
  publisher: Publisher;
  /** True from `requestWrite` until `prepareCommit`. */
  isWritePending = false;
  /** Moving average of the write duration. */
  writeLatencyMs = 0;
  private readonly urgentPeerIds = new Set<string>();
  private isHighPriority = false;
  private lastLatencyMs = 0;
  /** Undefined if the next commit must write a record unconditionally. */
  private lastWrittenLimit: number | undefined;
  private preparedAtMs = Number.NEGATIVE_INFINITY;
  private isStopped = false;
  private readonly timer: DeadlineTimer;
  private readonly account: BudgetAccount;
  private readonly clock: Clock;
  private readonly tuning: Tuning;
  private readonly requestCommit: () => void;

  /** `requestCommit` must lead to an asynchronous call of `prepareCommit`. */
  constructor(
    account: BudgetAccount,
    publisher: Publisher,
    clock: Clock,
    tuning: Tuning,
    requestCommit: () => void,
  ) {
    this.account = account;
    this.publisher = publisher;
    this.clock = clock;
    this.tuning = tuning;
    this.requestCommit = requestCommit;
    this.ceiling = new Ceiling(account, tuning);
    this.timer = new DeadlineTimer(clock, () => this.requestWrite());
  }

  get hasUrgentPeers(): boolean {
    return this.urgentPeerIds.size > 0;
  }

  /** `peerId` receives the next commit without waiting for a broadcast. */
  markPeerUrgent(peerId: string): void {
    this.urgentPeerIds.add(peerId);
  }

  /** Starts a write as soon as the journal is free. */
  requestWrite(isHighPriority = false): void {
    this.isHighPriority ||= isHighPriority;
    if (this.isWritePending || this.isStopped) return;
    this.isWritePending = true;
    this.requestCommit();
  }

  /** Starts a write within `writeDelayMsMax`, or earlier if a broadcast is due. */
  scheduleWrite(isHighPriority = false): void {
    this.isHighPriority ||= isHighPriority;
    if (this.isWritePending || this.isStopped) return;
    const publishMs = this.publisher.getIntervalMs(isHighPriority ? 'high' : 'contended');
    const delayMs = this.preparedAtMs + Math.min(this.tuning.writeDelayMsMax, publishMs) - this.clock.now();
    if (delayMs <= 0) this.requestWrite();
    else this.timer.scheduleWithin(delayMs);
  }

  /** The hot-path form of `scheduleWrite`: it reads no clock if a write is already scheduled. */
  markDirty(): void {
    if (!this.isWritePending && !this.timer.isScheduled) this.scheduleWrite();
  }

  /** Call when a field other than the row and the ceiling changed, or the last write may have failed. */
  forceNextWrite(): void {
    this.lastWrittenLimit = undefined;
  }

  stop(): void {
    this.isStopped = true;
    this.timer.stop();
  }

  prepareCommit({
    status,
    pause,
    isContended,
    hasWaitingRequests,
    isHalted,
    admitRequests,
  }: CommitInput): PreparedCommit<AccountRecord> {
    const { account, publisher, ceiling, clock } = this;
    this.isWritePending = false;
    this.timer.stop();
    this.preparedAtMs = clock.now();
    const proposal = ceiling.proposeLimit(
      this.preparedAtMs,
      hasWaitingRequests,
      isHalted,
      this.writeLatencyMs,
    );
    if (proposal.recomputeInMs) this.timer.scheduleWithin(proposal.recomputeInMs);
    const needsWrite = account.node.hasChanges || proposal.limit !== this.lastWrittenLimit;
    const { record, changes = [] } = needsWrite ? account.createRecord(proposal.limit, pause) : {};
    publisher.stageChanges(changes);
    this.lastWrittenLimit = proposal.limit;

    const urgentPeerIds = [...this.urgentPeerIds];
    const priority =
      this.isHighPriority || ceiling.hasUnstoredCredits() ? 'high' : isContended ? 'contended' : 'low';
    this.urgentPeerIds.clear();
    this.isHighPriority = false;
    const completeCommit = (): void => {
      if (this.isStopped) return;
      if (record) this.recordLatency(clock.now() - this.preparedAtMs);
      ceiling.markStored(proposal);
      admitRequests();
      publisher.publishStaged(status, urgentPeerIds, priority);
    };
    return { record, completeCommit };
  }

  /** Ignores an isolated `latencyMs` above HEARTBEAT_MS, because it can include a suspension of the process. */
  private recordLatency(latencyMs: number): void {
    if (latencyMs <= HEARTBEAT_MS || this.lastLatencyMs > HEARTBEAT_MS)
      this.writeLatencyMs += (latencyMs - this.writeLatencyMs) / 4;
    this.lastLatencyMs = latencyMs;
  }
}
