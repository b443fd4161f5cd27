import { type Clock, DeadlineTimer } from '../../base/clock.ts';
import { computeBackoffMs, type Random } from '../../base/random.ts';
import { FRAME_BYTES_MAX } from '../../seam/seam.ts';
import {
  encodePacket,
  FRAGMENT_BYTES,
  ITEM_OVERHEAD_BYTES,
  PACKET_BYTES_MAX,
  type PacketItem,
} from './packet.ts';

/** Limit on unacknowledged fragment bytes, which bounds the head-of-line delay of a small frame. */
const LARGE_WINDOW_BYTES = 4 * FRAGMENT_BYTES;
const SMALL_WINDOW_BYTES = 256 * 1024;
const ACK_REQUEST_INTERVAL_BYTES = SMALL_WINDOW_BYTES / 4;

/** Queue limits per peer. Frames above the limit are dropped. */
export const SMALL_QUEUE_BYTES_MAX = 4 * 1024 * 1024;
export const LARGE_QUEUE_BYTES_MAX = 2 * FRAME_BYTES_MAX;

const RESEND_INITIAL_MS = 1_000;
const RESEND_MS_MAX = 4_000;

interface LargeFrame {
  frameId: number;
  frame: Uint8Array;
  sentBytes: number;
  acknowledgedBytes: number;
}

function getItemSize(item: PacketItem): number {
  return ITEM_OVERHEAD_BYTES + ('bytes' in item ? item.bytes.length : 0);
}

/**
 * The outgoing queue for one peer, batched into packets once per microtask. End-to-end acknowledgements provide
 * flow control, so intermediate buffers stay bounded and a large frame resumes after a route change.
 */
export class SendQueue {
  private controlItems: PacketItem[] = [];
  private smallItems: PacketItem[] = [];
  private smallQueuedBytes = 0;
  /** Cumulative byte counts of small frames: sent, sent at the last `ackRequest`, and acknowledged. */
  private sentPosition = 0;
  private ackRequestPosition = 0;
  private acknowledgedPosition = 0;
  private largeFrames: LargeFrame[] = [];
  private largeQueuedBytes = 0;
  private nextFrameId: number;
  private resendCount = 0;
  private readonly resendTimer: DeadlineTimer;
  private isFlushScheduled = false;
  private isLeavePending = false;
  private readonly transmitPacket: (packet: Uint8Array) => void;
  private readonly random: Random;

  constructor(transmitPacket: (packet: Uint8Array) => void, clock: Clock, random: Random) {
    this.transmitPacket = transmitPacket;
    this.random = random;
    // The initial id is random, because the receiver may hold a partial frame from this member's previous
    // `SendQueue`.
    this.nextFrameId = Math.floor(random() * 2 ** 28);
    this.resendTimer = new DeadlineTimer(clock, () => {
      this.resendCount++;
      this.ackRequestPosition = Number.NEGATIVE_INFINITY;
      this.resendUnacknowledged();
    });
  }

  enqueueFrame(frame: Uint8Array): void {
    if (frame.length <= FRAGMENT_BYTES) {
      if (this.smallQueuedBytes >= SMALL_QUEUE_BYTES_MAX) return;
      const item: PacketItem = { kind: 'frame', bytes: frame };
      this.smallItems.push(item);
      this.smallQueuedBytes += getItemSize(item);
    } else {
      if (this.largeQueuedBytes + frame.length > LARGE_QUEUE_BYTES_MAX) return;
      this.largeFrames.push({ frameId: this.nextFrameId++, frame, sentBytes: 0, acknowledgedBytes: 0 });
      this.largeQueuedBytes += frame.length;
    }
    this.scheduleFlush();
  }

  /** Enqueues `item`, exempt from flow control. */
  enqueueControlItem(item: PacketItem): void {
    this.controlItems.push(item);
    this.scheduleFlush();
  }

  handleAck(position: number): void {
    if (position <= this.acknowledgedPosition || position > this.sentPosition) return;
    this.acknowledgedPosition = position;
    this.handleAckProgress();
  }

  handleFragmentAck(frameId: number, receivedBytes: number): void {
    const largeFrame = this.largeFrames.find((queuedFrame) => queuedFrame.frameId === frameId);
    if (!largeFrame || receivedBytes > largeFrame.frame.length) return;
    const hasAdvanced = receivedBytes > largeFrame.acknowledgedBytes;
    largeFrame.acknowledgedBytes = receivedBytes;
    largeFrame.sentBytes = Math.max(largeFrame.sentBytes, receivedBytes);
    if (receivedBytes === largeFrame.frame.length) {
      this.largeFrames.splice(this.largeFrames.indexOf(largeFrame), 1);
      this.largeQueuedBytes -= receivedBytes;
    }
    if (hasAdvanced) this.handleAckProgress();
  }

  /** Data in transit on the previous route will not be acknowledged: resets the window and resends fragments. */
  handleRouteChange(): void {
    this.acknowledgedPosition = this.sentPosition;
    this.resendUnacknowledged();
  }

  /** Sends a `leave` item after all queued frames. */
  enqueueLeave(): void {
    this.isLeavePending = true;
    this.flushQueue();
  }

  /** Sends the data that fits the flow-control windows, and discards the remainder. */
  close(): void {
    this.flushQueue();
    this.smallItems = [];
    this.largeFrames = [];
    this.resendTimer.stop();
  }

  private handleAckProgress(): void {
    this.resendCount = 0;
    this.resendTimer.stop();
    this.scheduleFlush();
  }

  private resendUnacknowledged(): void {
    for (const largeFrame of this.largeFrames) largeFrame.sentBytes = largeFrame.acknowledgedBytes;
    this.scheduleFlush();
  }

  private scheduleFlush(): void {
    if (this.isFlushScheduled) return;
    this.isFlushScheduled = true;
    queueMicrotask(() => this.flushQueue());
  }

  private flushQueue(): void {
    this.isFlushScheduled = false;
    const items = this.controlItems;
    this.controlItems = [];
    this.dequeueSmallItems(items);
    this.dequeueFragments(items);
    if (this.smallItems.length > 0 || this.largeFrames.length > 0) {
      if (!this.resendTimer.isScheduled)
        this.resendTimer.scheduleWithin(
          computeBackoffMs(this.resendCount, RESEND_INITIAL_MS, RESEND_MS_MAX, this.random),
        );
    } else if (this.isLeavePending) {
      this.isLeavePending = false;
      items.push({ kind: 'leave' });
    }
    let packetItems: PacketItem[] = [];
    let packetBytes = 0;
    for (const item of items) {
      if (packetBytes + getItemSize(item) > PACKET_BYTES_MAX) {
        this.transmitPacket(encodePacket(packetItems));
        packetItems = [];
        packetBytes = 0;
      }
      packetItems.push(item);
      packetBytes += getItemSize(item);
    }
    if (packetItems.length > 0) this.transmitPacket(encodePacket(packetItems));
  }

  private dequeueSmallItems(items: PacketItem[]): void {
    let dequeuedCount = 0;
    for (const item of this.smallItems) {
      if (this.sentPosition - this.acknowledgedPosition >= SMALL_WINDOW_BYTES) break;
      items.push(item);
      this.sentPosition += getItemSize(item);
      this.smallQueuedBytes -= getItemSize(item);
      dequeuedCount++;
    }
    this.smallItems.splice(0, dequeuedCount);
    if (this.sentPosition - this.ackRequestPosition >= ACK_REQUEST_INTERVAL_BYTES) {
      this.ackRequestPosition = this.sentPosition;
      items.push({ kind: 'ackRequest', position: this.sentPosition });
    }
  }

  private dequeueFragments(items: PacketItem[]): void {
    let unacknowledgedBytes = 0;
    for (const largeFrame of this.largeFrames) {
      const { frameId, frame } = largeFrame;
      unacknowledgedBytes += largeFrame.sentBytes - largeFrame.acknowledgedBytes;
      while (largeFrame.sentBytes < frame.length) {
        if (unacknowledgedBytes >= LARGE_WINDOW_BYTES) return;
        const bytes = frame.subarray(largeFrame.sentBytes, largeFrame.sentBytes + FRAGMENT_BYTES);
        items.push({
          kind: 'fragment',
          frameId,
          totalBytes: frame.length,
          offset: largeFrame.sentBytes,
          bytes,
        });
        largeFrame.sentBytes += bytes.length;
        unacknowledgedBytes += bytes.length;
      }
    }
  }
}
