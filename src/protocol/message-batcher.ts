import { BatchCodec } from './batch-codec.ts';
import type { EncodedBatch, MessageBatch } from './worker-messages.ts';

/**
 * A batch is flushed after `IDLE_MICROTASK_COUNT` microtasks with no new item. A caller's loop takes a few
 * microtasks from one settlement to its next request, so both are sent in one batch.
 */
const IDLE_MICROTASK_COUNT = 5;
const BATCH_ITEMS_MAX = 16_384;

/** Combines the messages of consecutive microtasks into one `postBatch` call. */
export class MessageBatcher<Message> {
  private items: MessageBatch = [];
  private isFlushScheduled = false;
  private readonly encoder = new BatchCodec();
  private readonly postBatch: (batch: EncodedBatch) => void;

  constructor(postBatch: (batch: EncodedBatch) => void) {
    this.postBatch = postBatch;
  }

  /** Returns the array to push items onto, and schedules its flush. */
  getPendingBatch(): MessageBatch {
    if (!this.isFlushScheduled) void this.flushWhenIdle();
    return this.items;
  }

  sendMessage(message: Message): void {
    this.getPendingBatch().push(message);
  }

  /** Calls `callback`, then flushes the pending batch synchronously. */
  runBatched(callback: () => void): void {
    const { isFlushScheduled } = this;
    this.isFlushScheduled = true;
    try {
      callback();
    } finally {
      this.isFlushScheduled = isFlushScheduled;
      this.flushBatch();
    }
  }

  private async flushWhenIdle(): Promise<void> {
    this.isFlushScheduled = true;
    for (
      let idleCount = 0, itemCount = 0;
      idleCount < IDLE_MICROTASK_COUNT && itemCount < BATCH_ITEMS_MAX;
      itemCount = this.items.length
    ) {
      await undefined;
      idleCount = this.items.length === itemCount ? idleCount + 1 : 0;
    }
    this.isFlushScheduled = false;
    this.flushBatch();
  }

  private flushBatch(): void {
    const { items } = this;
    if (items.length === 0) return;
    this.items = [];
    this.postBatch(this.encoder.encodeBatch(items));
  }
}
