import { type Clock, DeadlineTimer } from '../base/clock.ts';
import type { FailureDetector } from './failure-detector.ts';

/** `beacon` and `release`: `peerId` holds units, or no longer does. `suspect`: a monitor's timeout for it expired. */
export const MONITOR_SIGNALS = ['beacon', 'release', 'suspect'] as const;
export type MonitorSignal = (typeof MONITOR_SIGNALS)[number];

/** The bound on the detection of a silent holder. A room whose heartbeat timeout is shorter needs no monitors. */
export const HOLDER_DETECTION_MS = 3000;
const BEACON_INTERVAL_MS = 650;
const BEACON_TIMEOUT_MS = 3 * BEACON_INTERVAL_MS;
/** The time that a suspect has to reply, excluding the round trip. */
const PROBE_TIMEOUT_MS = 800;
/** A timer that is later than this shows a local suspension, during which replies may have been buffered. */
const TIMER_LAG_MS_MAX = 125;

export interface HolderMonitorHost {
  localId: string;
  clock: Clock;
  /** Whether the local member holds units, in a room whose heartbeat timeout can exceed `HOLDER_DETECTION_MS`. */
  needsMonitors(): boolean;
  getMonitorCount(): number;
  getAlivePeerIds(): string[];
  getPeer(peerId: string): { detector: FailureDetector; rttMs: number | null } | undefined;
  sendSignal(receiverIds: readonly string[], signal: MonitorSignal, peerId: string): void;
  sendHeartbeat(peerId: string): void;
}

/**
 * Detects a silent holder of units with traffic that is linear in the member count. A holder sends beacons to its
 * successors in id order. One that stops receiving them notifies the room, and each member then probes the holder
 * itself, so the failure of one link marks the holder unresponsive only at the end of that link.
 */
export class HolderMonitor {
  private monitorIds: string[] = [];
  private readonly monitoredIds = new Set<string>();
  private readonly probedAtMsByPeer = new Map<string, number>();
  private checkDueAtMs = Number.POSITIVE_INFINITY;
  private resumedAtMs = Number.NEGATIVE_INFINITY;
  private isStopped = false;
  private readonly beaconTimer: DeadlineTimer;
  private readonly checkTimer: DeadlineTimer;
  private readonly host: HolderMonitorHost;

  constructor(host: HolderMonitorHost) {
    this.host = host;
    this.beaconTimer = new DeadlineTimer(host.clock, () => this.sendBeacons());
    this.checkTimer = new DeadlineTimer(host.clock, () => this.checkTimeouts());
  }

  /** Call when the result of `needsMonitors` may have become true. */
  startBeacons(): void {
    if (!this.isStopped && !this.beaconTimer.isScheduled) this.sendBeacons();
  }

  handleSignal(senderId: string, signal: MonitorSignal, peerId: string): void {
    if (signal === 'release') this.monitoredIds.delete(senderId);
    else if (signal === 'beacon') {
      this.monitoredIds.add(senderId);
      this.scheduleCheck(BEACON_TIMEOUT_MS);
    } else if (peerId === this.host.localId) this.host.sendHeartbeat(senderId);
    else this.probePeer(peerId);
  }

  stop(): void {
    this.isStopped = true;
    this.beaconTimer.stop();
    this.checkTimer.stop();
  }

  private sendBeacons(): void {
    const { host, monitorIds: previousIds } = this;
    const needsMonitors = host.needsMonitors();
    const peerIds = needsMonitors ? host.getAlivePeerIds().sort() : [];
    this.monitorIds = [
      ...peerIds.filter((id) => id > host.localId),
      ...peerIds.filter((id) => id < host.localId),
    ].slice(0, host.getMonitorCount());
    const releasedIds = previousIds.filter((id) => !this.monitorIds.includes(id));
    host.sendSignal(releasedIds, 'release', host.localId);
    host.sendSignal(this.monitorIds, 'beacon', host.localId);
    if (needsMonitors) this.beaconTimer.scheduleWithin(BEACON_INTERVAL_MS);
  }

  private probePeer(peerId: string): void {
    const { host } = this;
    if (host.getPeer(peerId)?.detector.state !== 'alive' || this.probedAtMsByPeer.has(peerId)) return;
    this.probedAtMsByPeer.set(peerId, host.clock.now());
    host.sendSignal([peerId], 'suspect', peerId);
    this.scheduleCheck(PROBE_TIMEOUT_MS);
  }

  private scheduleCheck(delayMs: number): void {
    if (this.isStopped) return;
    this.checkDueAtMs = Math.min(this.checkDueAtMs, this.host.clock.now() + delayMs);
    this.checkTimer.scheduleWithin(delayMs);
  }

  private checkTimeouts(): void {
    const { host } = this;
    const nowMs = host.clock.now();
    if (nowMs - this.checkDueAtMs > TIMER_LAG_MS_MAX) this.resumedAtMs = nowMs;
    this.checkDueAtMs = Number.POSITIVE_INFINITY;
    const hasExpired = (startMs: number, timeoutMs: number): boolean => {
      const remainingMs = Math.max(startMs, this.resumedAtMs) + timeoutMs - nowMs;
      if (remainingMs > 0) this.scheduleCheck(Math.max(1, remainingMs));
      return remainingMs <= 0;
    };
    for (const [peerId, probedAtMs] of this.probedAtMsByPeer) {
      const peer = host.getPeer(peerId);
      if (peer && peer.detector.lastReceivedAtMs < probedAtMs) {
        if (!hasExpired(probedAtMs, PROBE_TIMEOUT_MS + (peer.rttMs ?? 0))) continue;
        peer.detector.markUnresponsive();
      }
      this.probedAtMsByPeer.delete(peerId);
    }
    for (const peerId of this.monitoredIds) {
      const detector = host.getPeer(peerId)?.detector;
      if (detector && !hasExpired(detector.lastReceivedAtMs, BEACON_TIMEOUT_MS)) continue;
      this.monitoredIds.delete(peerId);
      if (!detector) continue;
      const receiverIds = host.getAlivePeerIds().filter((id) => id !== peerId);
      host.sendSignal(receiverIds, 'suspect', peerId);
      this.probePeer(peerId);
    }
  }
}
