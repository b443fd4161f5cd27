import { DeadlineTimer } from '../../base/clock.ts';
import type { Unsubscribe } from '../../base/emitter.ts';
import { EntrySet, type LedgerEntry } from '../../ledger/entry.ts';
import type { PeerMultiplexer } from '../../replication/peer-multiplexer.ts';
import type { ReplicationChannel } from '../../replication/replication-channel.ts';
import type { BudgetStatus } from '../model/status.ts';
import type { Tuning } from '../model/tuning.ts';

/** `high`: peers may be blocked on this change. `contended`: some request is waiting for units. */
export type PublishPriority = 'high' | 'contended' | 'low';

/** Publishes stored changes, with a rate limit on broadcasts. */
export class Publisher {
  isStarted = false;
  private isStopped = false;
  private readonly stagedEntries = new EntrySet();
  /** Stored entries stay out of the log until they are sent, so that repeated updates of a counter coalesce. */
  private readonly unsentEntries = new EntrySet();
  private unsentStatus: BudgetStatus | undefined;
  private lastStatusJson = '';
  private broadcastAtMs = Number.NEGATIVE_INFINITY;
  private readonly timer: DeadlineTimer;
  private readonly unsubscribe: Unsubscribe;
  private readonly channel: ReplicationChannel<BudgetStatus>;
  private readonly multiplexer: PeerMultiplexer;
  private readonly tuning: Tuning;

  constructor(channel: ReplicationChannel<BudgetStatus>, multiplexer: PeerMultiplexer, tuning: Tuning) {
    this.channel = channel;
    this.multiplexer = multiplexer;
    this.tuning = tuning;
    this.timer = new DeadlineTimer(multiplexer.clock, () => this.broadcastChanges());
    this.unsubscribe = multiplexer.heartbeatTicks.on(() => this.timer.isScheduled && this.broadcastChanges());
  }

  get hasPublished(): boolean {
    return this.lastStatusJson !== '';
  }

  getIntervalMs(priority: PublishPriority): number {
    const peerCount = this.multiplexer.seam.peers().length;
    const { publishIntervals, heartbeatLagFactor } = this.tuning;
    const { minMs, perPairMs } = publishIntervals[priority];
    const scaledMs = Math.max(
      perPairMs * (peerCount + 1) ** 2,
      heartbeatLagFactor * this.multiplexer.getMinSendIntervalMs(),
    );
    return Math.max(minMs, Math.min(scaledMs, heartbeatLagFactor * this.multiplexer.getBusyIntervalMs()));
  }

  /** Buffers `changes` while they are written. If that write fails, the next write includes them. */
  stageChanges(changes: LedgerEntry[]): void {
    this.stagedEntries.putEntries(changes);
  }

  /**
   * Call once all staged changes are stored. `urgentPeerIds` receive them immediately, and the other peers
   * within `getIntervalMs(priority)`. If `status` is undefined, the member stays read-only.
   */
  publishStaged(
    status: BudgetStatus | undefined,
    urgentPeerIds: readonly string[],
    priority: PublishPriority,
  ): void {
    if (this.isStopped) return;
    const hasChanges = status && this.queueChanges(this.stagedEntries.drainEntries(), status);
    if (!this.isStarted) {
      this.isStarted = true;
      this.writeUnsent();
      this.channel.start();
      return;
    }
    if (!hasChanges) return;
    const delayMs = this.broadcastAtMs + this.getIntervalMs(priority) - this.multiplexer.clock.now();
    if (delayMs <= 0) this.broadcastChanges();
    else {
      if (urgentPeerIds.length > 0) this.pushChanges(urgentPeerIds);
      this.timer.scheduleWithin(delayMs);
    }
  }

  /** Publishes `status` without the staged changes, which a halted member may be unable to store. */
  publishStatus(status: BudgetStatus): void {
    if (this.hasPublished && !this.isStopped && this.queueChanges([], status)) this.broadcastChanges();
  }

  stop(): void {
    this.isStopped = true;
    if (this.timer.isScheduled) this.broadcastChanges();
    this.unsubscribe();
    this.channel.stop();
  }

  private broadcastChanges(): void {
    this.timer.stop();
    this.broadcastAtMs = this.multiplexer.clock.now();
    this.pushChanges();
  }

  private pushChanges(peerIds?: readonly string[]): void {
    this.writeUnsent();
    this.channel.pushChanges(peerIds);
  }

  /** Returns whether there are new entries or `status` differs from the previous one. */
  private queueChanges(entries: LedgerEntry[], status: BudgetStatus): boolean {
    const statusJson = JSON.stringify(status);
    const statusChanged = statusJson !== this.lastStatusJson;
    this.lastStatusJson = statusJson;
    this.unsentEntries.putEntries(entries);
    if (statusChanged) this.unsentStatus = status;
    return statusChanged || entries.length > 0;
  }

  private writeUnsent(): void {
    this.channel.writeChanges(this.unsentEntries.drainEntries(), this.unsentStatus);
    this.unsentStatus = undefined;
  }
}
