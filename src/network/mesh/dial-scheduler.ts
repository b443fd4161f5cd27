import type { Clock } from '../../base/clock.ts';
import { getHeartbeatIntervalMs, getMinSendIntervalMs } from '../../seam/seam.ts';
import type { PeerLink } from './peer-link.ts';

// A room's members often share one machine, where dialing all pairs concurrently would delay their initial frames.
// As the peer count increases, each member dials later and with less concurrency.
const JOIN_DEBOUNCE_MS_MIN = 60;
const JOIN_DEBOUNCE_MS_PER_PAIR = 6;
/** The pairs of a room of nine, which can all be dialed at once. */
const EXEMPT_PAIR_COUNT = 36;
const JOIN_DEBOUNCE_MS_MAX = 10_000;
const CONCURRENT_DIALS_MAX = 8;
const CONCURRENT_DIALS_PER_ROOM = 32;
/** An attempt older than the resulting `slowAttemptMs` no longer counts toward the concurrency limit. */
const SLOW_ATTEMPT_MS_PER_PEER = 100;
const SLOW_ATTEMPT_MS_MIN = 2_000;
/**
 * In a large room a slow attempt indicates CPU overload, so dialing pauses for `COOLDOWN_FACTOR` times its
 * duration.
 */
const COOLDOWN_FACTOR = 24;
const COOLDOWN_HEARTBEATS_MAX = 4;
/** In a mesh of 10 to 20, only an attempt of this duration causes a cooldown. */
const OVERLOADED_ATTEMPT_MS = 400;

const PROBE_INTERVAL_MS_MIN = 1_250;
const PROBE_INTERVAL_MS_PER_PEER = 150;
const PROBE_DURATION_MS = 90_000;

export interface DialablePeer {
  readonly link: PeerLink;
  readonly winsOfferCollision: boolean;
}

const countPairs = (peerCount: number): number => (peerCount * (peerCount + 1)) / 2;

/** The time for which the roster must not grow before a member dials. */
export function getJoinDebounceMs(peerCount: number): number {
  return (
    JOIN_DEBOUNCE_MS_MIN + JOIN_DEBOUNCE_MS_PER_PAIR * Math.max(0, countPairs(peerCount) - EXEMPT_PAIR_COUNT)
  );
}

/**
 * Selects the peers to dial. Every missing link is retried with backoff. Links that previously worked are also
 * probed, one at a time, for `PROBE_DURATION_MS`; when one recovers, all the others are redialed. During an outage
 * each member thus has one probe in progress, and all links recover soon after the outage ends.
 */
export class DialScheduler {
  private lastProbeAtMs = Number.NEGATIVE_INFINITY;
  private lastRedialAllAtMs = Number.NEGATIVE_INFINITY;
  private lostLinks: PeerLink[] = [];
  private joinedAtMs = 0;
  private lastPeerAddedAtMs = 0;
  private peerCount = 0;
  private cooldownEndMs = 0;
  private readonly clock: Clock;

  constructor(clock: Clock) {
    this.clock = clock;
  }

  /** Records that this member joined. Dialing starts once `peerCount` has stopped increasing. */
  recordJoin(peerCount: number): void {
    this.joinedAtMs = this.clock.now();
    this.lastPeerAddedAtMs = this.joinedAtMs;
    this.peerCount = peerCount;
  }

  /** Starts the attempts that are due. `peers` contains only the peers that can currently be dialed. */
  dialDuePeers(peers: readonly DialablePeer[]): void {
    const nowMs = this.clock.now();
    if (!this.isRosterStable(peers.length, nowMs)) return;
    const probeIntervalMs = Math.max(PROBE_INTERVAL_MS_MIN, PROBE_INTERVAL_MS_PER_PEER * peers.length);
    const unlinkedPeers = peers.filter(({ link }) => link.state !== 'working');
    const hasRecoveredLink = this.lostLinks.some((link) => link.state === 'working');
    this.lostLinks = unlinkedPeers
      .filter(
        ({ link: { lostAtMs }, winsOfferCollision }) =>
          winsOfferCollision && lostAtMs !== undefined && nowMs - lostAtMs >= probeIntervalMs,
      )
      .map(({ link }) => link);

    if (hasRecoveredLink && nowMs - this.lastRedialAllAtMs >= probeIntervalMs) {
      this.lastRedialAllAtMs = nowMs;
      for (const link of this.lostLinks) link.nextDialAtMs = nowMs;
    }
    const slowAttemptMs = Math.max(SLOW_ATTEMPT_MS_MIN, SLOW_ATTEMPT_MS_PER_PEER * peers.length);
    const dialingPeers = unlinkedPeers.filter(
      ({ link }) => link.isDialing && nowMs - link.dialedAtMs < slowAttemptMs,
    );
    for (const { link } of dialingPeers) {
      const attemptMs = nowMs - link.dialedAtMs;
      const isOverloaded = countPairs(peers.length) > EXEMPT_PAIR_COUNT && attemptMs > OVERLOADED_ATTEMPT_MS;
      const intervalMs = isOverloaded
        ? getHeartbeatIntervalMs(peers.length)
        : getMinSendIntervalMs(peers.length);
      const cooldownMs = Math.min(COOLDOWN_HEARTBEATS_MAX * intervalMs, COOLDOWN_FACTOR * attemptMs);
      this.cooldownEndMs = Math.max(this.cooldownEndMs, nowMs + cooldownMs);
    }
    if (nowMs < this.cooldownEndMs) return;
    const dialCountMax =
      countPairs(peers.length) <= EXEMPT_PAIR_COUNT
        ? CONCURRENT_DIALS_MAX
        : Math.ceil(CONCURRENT_DIALS_PER_ROOM / (peers.length + 1));
    let remainingDialCount = dialCountMax - dialingPeers.length;
    for (const { link } of unlinkedPeers) {
      if (link.nextDialAtMs > nowMs || link.isAwaitingAnswer) continue;
      if (link.isDialing && link.lostAtMs === undefined) continue;
      if (remainingDialCount-- > 0) link.dialPeer();
    }
    if (remainingDialCount > 0 && nowMs - this.lastProbeAtMs >= probeIntervalMs) this.probeLostLink(nowMs);
  }

  private isRosterStable(peerCount: number, nowMs: number): boolean {
    if (peerCount > this.peerCount) this.lastPeerAddedAtMs = nowMs;
    this.peerCount = peerCount;
    return (
      nowMs - this.lastPeerAddedAtMs >= getJoinDebounceMs(peerCount) ||
      nowMs - this.joinedAtMs >= JOIN_DEBOUNCE_MS_MAX
    );
  }

  private probeLostLink(nowMs: number): void {
    // Skips a peer with an unanswered offer: it is overloaded or frozen, and further offers would only queue.
    const [link] = this.lostLinks
      .filter(
        ({ lostAtMs = 0, isAwaitingAnswer: awaitsAnswer }) =>
          nowMs - lostAtMs < PROBE_DURATION_MS && !awaitsAnswer,
      )
      .sort((a, b) => a.dialedAtMs - b.dialedAtMs);
    if (!link) return;
    this.lastProbeAtMs = nowMs;
    link.dialPeer();
  }
}
