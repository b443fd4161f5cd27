import { type Clock, DeadlineTimer } from '../../base/clock.ts';
import type { MemberPort } from '../../protocol/member-port.ts';
import type { MessageBatcher } from '../../protocol/message-batcher.ts';
import type { MessageToPage } from '../../protocol/worker-messages.ts';

/** The minimum average interval between snapshots. The next two constants increase it for large snapshots. */
const MIN_INTERVAL_MS = 50;
const MS_PER_SNAPSHOT_ROW = 0.1;
const MS_PER_LINK = 0.4;
/** This many snapshots may be sent without delay, so that a page promptly observes the effect of its own calls. */
const BURST_SIZE = 4;

/** Sends changed snapshots to the page, rate-limited to bound the CPU time of both threads. */
export class SnapshotPublisher {
  /** The last snapshot sent for each budget that the page has opened. */
  private readonly sentBudgetSnapshots = new Map<string, unknown>();
  private sentClusterSnapshot: unknown;
  private nextFlushAtMs = Number.NEGATIVE_INFINITY;
  private readonly flushTimer: DeadlineTimer;
  private readonly member: MemberPort;
  private readonly batcher: MessageBatcher<MessageToPage>;
  private readonly clock: Clock;

  constructor(member: MemberPort, batcher: MessageBatcher<MessageToPage>, clock: Clock) {
    this.member = member;
    this.batcher = batcher;
    this.clock = clock;
    this.flushTimer = new DeadlineTimer(clock, () => this.scheduleFlush());
  }

  watchBudget(budgetName: string): void {
    if (!this.sentBudgetSnapshots.has(budgetName)) this.sentBudgetSnapshots.set(budgetName, undefined);
  }

  /** Calls `flushSnapshots` at `nextFlushAtMs`, or immediately if that time has passed. */
  scheduleFlush(): void {
    if (this.flushTimer.isScheduled) return;
    const delayMs = this.nextFlushAtMs - this.clock.now();
    if (delayMs > 0) this.flushTimer.scheduleWithin(delayMs);
    else this.flushSnapshots();
  }

  flushSnapshots(): void {
    const { member, batcher } = this;
    const minIntervalMs = Math.max(
      MIN_INTERVAL_MS,
      member.getClusterSnapshot().peers.length ** 2 * MS_PER_LINK,
    );
    let intervalMs = 0;
    for (const [budgetName, sentSnapshot] of this.sentBudgetSnapshots) {
      const snapshot = member.getBudgetSnapshot(budgetName);
      if (snapshot === sentSnapshot) continue;
      this.sentBudgetSnapshots.set(budgetName, snapshot);
      batcher.sendMessage({
        type: 'budget-snapshot',
        snapshot,
        genesis: member.getBudgetGenesis(budgetName),
      });
      const rowCount = snapshot.lanes.reduce((sum, { members }) => sum + 1 + members.length, 0);
      intervalMs = Math.max(intervalMs, minIntervalMs, rowCount * MS_PER_SNAPSHOT_ROW);
    }
    const snapshot = member.getClusterSnapshot();
    if (snapshot !== this.sentClusterSnapshot) {
      batcher.sendMessage({ type: 'cluster-snapshot', snapshot });
      intervalMs = Math.max(intervalMs, minIntervalMs);
    }
    this.sentClusterSnapshot = snapshot;
    this.nextFlushAtMs =
      Math.max(this.nextFlushAtMs, this.clock.now() - BURST_SIZE * MIN_INTERVAL_MS) + intervalMs;
  }
}
