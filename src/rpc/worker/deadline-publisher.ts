import type { Clock } from '../../base/clock.ts';
import type { MessageBatcher } from '../../protocol/message-batcher.ts';
import type { Timestamp } from '../../protocol/timestamp.ts';
import type { MessageToPage } from '../../protocol/worker-messages.ts';

/** Sends the page each budget's lease deadline when it changes, converted to the page's monotonic clock. */
export class DeadlinePublisher {
  /** Null stands for a lease that never ends. */
  private readonly sentDeadlineByBudget = new Map<string, Timestamp | null>();
  /** A lower bound of the page's monotonic time minus the worker's, so a converted deadline is never late. */
  private pageOffsetMs = Number.NEGATIVE_INFINITY;
  private readonly batcher: MessageBatcher<MessageToPage>;
  private readonly clock: Clock;

  constructor(batcher: MessageBatcher<MessageToPage>, clock: Clock) {
    this.batcher = batcher;
    this.clock = clock;
  }

  /** The reading with the shortest transit time gives the tightest bound. */
  recordPageTime(pageNowMs: number): void {
    const offsetMs = pageNowMs - this.clock.now();
    if (offsetMs <= this.pageOffsetMs) return;
    this.pageOffsetMs = offsetMs;
    this.sentDeadlineByBudget.clear();
  }

  /** Call before each admission is added to the batch. */
  publishDeadline(budgetName: string, deadline: Timestamp | undefined): void {
    if (this.sentDeadlineByBudget.get(budgetName) === (deadline ?? null)) return;
    this.sentDeadlineByBudget.set(budgetName, deadline ?? null);
    this.batcher.sendMessage({
      type: 'lease-deadline',
      budgetName,
      deadline: deadline && { ...deadline, monotonicMs: deadline.monotonicMs + this.pageOffsetMs },
    });
  }
}
