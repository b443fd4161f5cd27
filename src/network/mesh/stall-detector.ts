import { getHeartbeatIntervalMs } from '../../seam/seam.ts';

export const TICK_MS = 250;

/** The heartbeat intervals of an active and an idle room, in multiples of `TICK_MS`. */
export interface HeartbeatTicks {
  activeTicks: number;
  idleTicks: number;
}

export function getHeartbeatTicks(peerCount: number, shardId?: number): HeartbeatTicks {
  return {
    activeTicks: getHeartbeatIntervalMs(peerCount, false, shardId) / TICK_MS,
    idleTicks: getHeartbeatIntervalMs(peerCount, true, shardId) / TICK_MS,
  };
}

/**
 * Detects a link that stops delivering without closing, and adds no traffic while heartbeats arrive. It requests a
 * ping when one heartbeat is overdue, and reports a stall before the third is due. It counts ticks instead of
 * elapsed time, so a local process suspension causes no false positive.
 */
export class StallDetector {
  private ticksSinceReceipt = 0;
  /** Undefined while no ping is outstanding. */
  private ticksSincePing: number | undefined;
  private requiresPong = false;
  private ticksSinceSend = 0;
  private sendIntervalTicks = 0;

  /** The interval between sends to the peer is used as an estimate of the peer's heartbeat interval. */
  recordSend(): void {
    if (this.ticksSinceSend > 0) this.sendIntervalTicks = this.ticksSinceSend;
    this.ticksSinceSend = 0;
  }

  recordReceipt(): void {
    if (!this.requiresPong) this.resetCounters();
  }

  /**
   * Records a ping to a peer that may have terminated. Its packets may still be in transit, so only a `pong`
   * resets the counters.
   */
  markSuspect(): void {
    this.ticksSincePing = 0;
    this.requiresPong = true;
  }

  resetCounters(): void {
    this.ticksSinceReceipt = 0;
    this.ticksSincePing = undefined;
    this.requiresPong = false;
  }

  handleTick({ activeTicks, idleTicks }: HeartbeatTicks): 'ping' | 'stalled' | undefined {
    const isActive = Math.max(++this.ticksSinceSend, this.sendIntervalTicks) <= Math.ceil(activeTicks) + 1;
    const intervalTicks = isActive || this.requiresPong ? activeTicks : idleTicks;
    if (this.ticksSincePing !== undefined)
      return ++this.ticksSincePing >= Math.floor(intervalTicks) ? 'stalled' : undefined;
    if (++this.ticksSinceReceipt <= Math.ceil(intervalTicks)) return undefined;
    this.ticksSincePing = 0;
    return 'ping';
  }
}
