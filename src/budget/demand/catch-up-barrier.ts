import type { DeadlineTimer } from '../../base/clock.ts';
import type { PeerMultiplexer } from '../../replication/peer-multiplexer.ts';
import type { LaneDemand } from './demand-tree.ts';

/**
 * Blocks allocation after a local suspension, until the rows of the competing peers are current or the heartbeat
 * timeout expires. Buffered frames show a false lag, or no competitor at all, so the member would spend all of
 * its units, and the subsequent lag reset would cancel that lead.
 */
export class CatchUpBarrier {
  private readonly deadlineMsByPeerId = new Map<string, number>();
  private readonly multiplexer: PeerMultiplexer;
  private readonly isRowOutdated: (peerId: string) => boolean;
  private readonly cycleTimer: DeadlineTimer;
  private readonly onCaughtUp: () => void;

  constructor(
    multiplexer: PeerMultiplexer,
    isRowOutdated: (peerId: string) => boolean,
    cycleTimer: DeadlineTimer,
    onCaughtUp: () => void,
  ) {
    this.multiplexer = multiplexer;
    this.isRowOutdated = isRowOutdated;
    this.cycleTimer = cycleTimer;
    this.onCaughtUp = onCaughtUp;
  }

  /** Call on resumption, with the `remoteDemands` from before the suspension. Without any, nothing is blocked. */
  waitForPeers(remoteDemands: readonly LaneDemand[]): void {
    for (const { peerId } of remoteDemands)
      this.deadlineMsByPeerId.set(peerId, this.multiplexer.peers.get(peerId)?.replayDeadlineMs ?? 0);
  }

  cancelWait(): void {
    this.deadlineMsByPeerId.clear();
  }

  /** Returns whether allocation may proceed. If not, schedules a cycle for the deadline. */
  tryPassBarrier(): boolean {
    const { multiplexer, deadlineMsByPeerId } = this;
    multiplexer.detectSuspension();
    if (deadlineMsByPeerId.size === 0) return true;
    const nowMs = multiplexer.clock.now();
    for (const [peerId, deadlineMs] of deadlineMsByPeerId) {
      const peer = multiplexer.peers.get(peerId);
      if (!peer || nowMs >= deadlineMs) continue;
      if (nowMs < peer.replayDeadlineMs || this.isRowOutdated(peerId)) {
        this.cycleTimer.scheduleWithin(deadlineMs - nowMs);
        return false;
      }
    }
    deadlineMsByPeerId.clear();
    this.onCaughtUp();
    return true;
  }
}
