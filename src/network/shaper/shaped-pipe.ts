import { type Clock, DeadlineTimer } from '../../base/clock.ts';
import { Heap, isDueEarlier, type ScheduledItem } from '../../base/heap.ts';
import type { Random } from '../../base/random.ts';
import { FRAME_BYTES_MAX, type LinkShape } from '../../seam/seam.ts';
import { FRAGMENT_BYTES } from '../mesh/packet.ts';

/**
 * Under a bandwidth limit, a message whose transmission exceeds `SLICE_MS` is sent in slices of
 * `SLICE_MS`.
 */
const SLICE_MS = 50;
const SLICE_BYTES_MIN = 256;
/** A small message is dropped if its queueing delay would exceed `SMALL_QUEUE_MS_MAX`. */
const SMALL_QUEUE_MS_MAX = 2_000;
const BUFFERED_BYTES_MAX = 4 * FRAME_BYTES_MAX;
/** Delay per lost fragment of a large frame. Any loss also adds one round trip. */
const RESEND_MS = 10;

interface QueuedMessage extends ScheduledItem {
  byteCount: number;
  unsentBytes: number;
  deliverMessage(): void;
}

/** One direction of a shaped link. Applies loss, then the bandwidth limit, then delay. */
export class ShapedPipe {
  private shape: LinkShape = {};
  private smallMessages: QueuedMessage[] = [];
  private largeMessages: QueuedMessage[] = [];
  private smallQueuedBytes = 0;
  private bufferedBytes = 0;
  /** Bytes of small messages transmitted since the last slice of a large message. */
  private smallBytesSinceSlice = 0;
  private transmitEndMs = 0;
  private nextSequenceNumber = 0;
  private readonly inFlight = new Heap<QueuedMessage>(isDueEarlier);
  private readonly timer: DeadlineTimer;
  private readonly clock: Clock;
  private readonly random: Random;

  constructor(clock: Clock, random: Random) {
    this.clock = clock;
    this.random = random;
    this.timer = new DeadlineTimer(clock, () => this.deliverDueMessages());
  }

  /** Drops the buffered messages if `shape.offline` is true; otherwise the new `shape` applies to them. */
  setShape(shape: LinkShape): void {
    this.shape = shape;
    const nowMs = this.clock.now();
    const latestDueAtMs = nowMs + (shape.latencyMs ?? 0) + (shape.jitterMs ?? 0);
    this.transmitEndMs = nowMs;
    if (shape.offline) {
      this.dequeueAllMessages();
      return;
    }
    for (const queuedMessage of this.inFlight.removeAllItems()) {
      queuedMessage.dueAtMs = Math.min(queuedMessage.dueAtMs, latestDueAtMs);
      this.inFlight.push(queuedMessage);
    }
    if (this.bufferedBytes > 0) this.timer.scheduleWithin(0);
  }

  enqueueMessage(byteCount: number, deliverMessage: () => void): void {
    const { offline, lossRate = 0, bytesPerSecond = Number.POSITIVE_INFINITY } = this.shape;
    // Lost fragments are retransmitted, so a `lossRate` below 1 delays a large frame instead of dropping it.
    if (offline || lossRate === 1 || (byteCount <= FRAGMENT_BYTES && this.random() < lossRate)) return;
    if (this.bufferedBytes + byteCount > BUFFERED_BYTES_MAX) return;
    const queuedMessage = {
      byteCount,
      unsentBytes: byteCount,
      dueAtMs: 0,
      sequenceNumber: this.nextSequenceNumber++,
      deliverMessage,
    };
    if (this.smallMessages.length + this.largeMessages.length === 0)
      this.transmitEndMs = Math.max(this.transmitEndMs, this.clock.now());
    if (byteCount > this.getSliceBytes()) this.largeMessages.push(queuedMessage);
    else if ((this.smallQueuedBytes / bytesPerSecond) * 1000 > SMALL_QUEUE_MS_MAX) return;
    else {
      this.smallMessages.push(queuedMessage);
      this.smallQueuedBytes += byteCount;
    }
    this.bufferedBytes += byteCount + 1;
    this.transmitQueued();
  }

  /** Delivers all buffered messages immediately. */
  deliverAllMessages(): void {
    for (const queuedMessage of this.dequeueAllMessages()) queuedMessage.deliverMessage();
  }

  private dequeueAllMessages(): QueuedMessage[] {
    const inFlightMessages: QueuedMessage[] = [];
    for (let queuedMessage = this.inFlight.pop(); queuedMessage; queuedMessage = this.inFlight.pop())
      inFlightMessages.push(queuedMessage);
    const allMessages = inFlightMessages.concat(this.smallMessages.splice(0), this.largeMessages.splice(0));
    this.smallQueuedBytes = 0;
    this.bufferedBytes = 0;
    this.timer.stop();
    return allMessages;
  }

  private getSliceBytes(): number {
    const { bytesPerSecond = Number.POSITIVE_INFINITY } = this.shape;
    return Math.max(SLICE_BYTES_MIN, (bytesPerSecond * SLICE_MS) / 1000);
  }

  private deliverDueMessages(): void {
    const nowMs = this.clock.now();
    this.transmitQueued();
    for (
      let queuedMessage = this.inFlight.peek();
      queuedMessage && queuedMessage.dueAtMs <= nowMs;
      queuedMessage = this.inFlight.peek()
    ) {
      this.inFlight.pop();
      this.bufferedBytes -= queuedMessage.byteCount + 1;
      queuedMessage.deliverMessage();
    }
    this.timer.stop();
    this.transmitQueued();
  }

  /** Small messages have priority, but large messages receive at least 25% of `bytesPerSecond`. */
  private transmitQueued(): void {
    const { bytesPerSecond = Number.POSITIVE_INFINITY } = this.shape;
    const nowMs = this.clock.now();
    const sliceBytes = this.getSliceBytes();
    while (this.smallMessages.length + this.largeMessages.length > 0) {
      if (this.transmitEndMs > nowMs) {
        this.timer.scheduleWithin(this.transmitEndMs - nowMs);
        break;
      }
      const isSmallNext =
        this.smallMessages.length > 0 &&
        (this.largeMessages.length === 0 || this.smallBytesSinceSlice < 3 * sliceBytes);
      const queue = isSmallNext ? this.smallMessages : this.largeMessages;
      const queuedMessage = queue[0] as QueuedMessage;
      const byteCount = isSmallNext
        ? queuedMessage.byteCount
        : Math.min(queuedMessage.unsentBytes, sliceBytes);
      if (isSmallNext) this.smallQueuedBytes -= byteCount;
      this.smallBytesSinceSlice =
        isSmallNext && this.largeMessages.length > 0 ? this.smallBytesSinceSlice + byteCount : 0;
      this.transmitEndMs += (byteCount / bytesPerSecond) * 1000;
      queuedMessage.unsentBytes -= byteCount;
      if (queuedMessage.unsentBytes > 0) continue;
      queue.shift();
      queuedMessage.dueAtMs = this.transmitEndMs + this.computeDelayMs(queuedMessage.byteCount);
      this.inFlight.push(queuedMessage);
    }
    const nextMessage = this.inFlight.peek();
    if (nextMessage) this.timer.scheduleWithin(nextMessage.dueAtMs - nowMs);
  }

  private computeDelayMs(byteCount: number): number {
    const { latencyMs = 0, jitterMs = 0, lossRate = 0 } = this.shape;
    const lostFragmentCount = byteCount > FRAGMENT_BYTES ? (byteCount / FRAGMENT_BYTES) * lossRate : 0;
    const resendMs = lostFragmentCount * RESEND_MS + Math.min(1, lostFragmentCount) * 2 * latencyMs;
    return latencyMs + this.random() * jitterMs + resendMs;
  }
}
