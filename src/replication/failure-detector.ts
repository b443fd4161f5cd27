import { HEARTBEAT_MS } from '../seam/seam.ts';

export type PartitionEventType = 'PeerUnresponsive' | 'PeerRecovered' | 'PeerLost';

export interface PartitionEvent {
  type: PartitionEventType;
  peer: string;
}

export interface HeartbeatConfig {
  intervalMs: number;
  /** A peer becomes unresponsive when no frame is received from it for `timeoutMs`. */
  timeoutMs: number;
  /** An unresponsive peer becomes lost after this additional duration. */
  reconnectWindowMs: number;
}

export const HEARTBEAT_DEFAULTS: HeartbeatConfig = {
  intervalMs: HEARTBEAT_MS,
  timeoutMs: 3 * HEARTBEAT_MS,
  reconnectWindowMs: 8000,
};

/** Timeout-based failure detector for one peer. Its state never releases units or locks. */
export class FailureDetector {
  state: 'alive' | 'unresponsive' | 'lost' = 'alive';
  lastReceivedAtMs: number;
  /** `lastReceivedAtMs`, plus the time for which the local process has been suspended since then. */
  private timeoutStartMs: number;
  private readonly onTransition: (type: PartitionEventType) => void;

  constructor(nowMs: number, onTransition: (type: PartitionEventType) => void) {
    this.lastReceivedAtMs = nowMs;
    this.timeoutStartMs = nowMs;
    this.onTransition = onTransition;
  }

  recordReceipt(nowMs: number): void {
    this.lastReceivedAtMs = nowMs;
    this.timeoutStartMs = nowMs;
    if (this.state === 'alive') return;
    this.state = 'alive';
    this.onTransition('PeerRecovered');
  }

  extendDeadline(suspendedMs: number, nowMs: number): void {
    this.timeoutStartMs = Math.min(nowMs, this.timeoutStartMs + suspendedMs);
  }

  /** Applies the transitions that are due at `nowMs`, and returns the delay until the next one. */
  checkTimeouts(nowMs: number, timeoutMs: number, reconnectWindowMs: number): number {
    const remainingMs = this.timeoutStartMs + timeoutMs - nowMs;
    if (remainingMs > 0) return remainingMs;
    this.markUnresponsive();
    if (remainingMs + reconnectWindowMs > 0) return remainingMs + reconnectWindowMs;
    this.markLost();
    return Number.POSITIVE_INFINITY;
  }

  markLost(): void {
    this.markUnresponsive();
    if (this.state === 'lost') return;
    this.state = 'lost';
    this.onTransition('PeerLost');
  }

  markUnresponsive(): void {
    if (this.state !== 'alive') return;
    this.state = 'unresponsive';
    this.onTransition('PeerUnresponsive');
  }
}
