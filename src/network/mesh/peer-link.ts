import type { Clock } from '../../base/clock.ts';
import { computeBackoffMs, type Random } from '../../base/random.ts';
import type { DirectLink, LinkEvents } from '../../seam/dialer.ts';
import { encodePacket } from './packet.ts';
import { type HeartbeatTicks, StallDetector } from './stall-detector.ts';

const ATTEMPT_TIMEOUT_MS = 15_000;
const CONCURRENT_ATTEMPTS_MAX = 3;
const OFFER_WAIT_MS = 2_000;
const REDIAL_INITIAL_MS = 20_000;
const REDIAL_MS_MAX = 600_000;
const FAST_FAILURE_MS = 5_000;
const FAST_REDIAL_INITIAL_MS = 100;
/** A link to a frozen page never reports a close, so a stalled link is closed after this timeout. */
const STALL_TIMEOUT_MS = 30_000;
const STALLED_PING_INTERVAL_TICKS = 2;

export interface PeerLinkHost {
  readonly clock: Clock;
  readonly random: Random;
  /** True on exactly one side of a pair. When both sides send offers concurrently, that side's offer is used. */
  readonly winsOfferCollision: boolean;
  dialLink(initiator: boolean, events: LinkEvents): DirectLink;
  sendSignal(attemptId: number, signalData: unknown): void;
  onPacket(packet: Uint8Array): void;
  /** `state` changed, or a new link replaced the active one. */
  onLinkChange(): void;
}

interface DialAttempt {
  id: number;
  link: DirectLink;
  startedAtMs: number;
  /** Whether this side sent the offer and has received no signal for it. */
  isUnanswered: boolean;
}

/**
 * The direct link to one peer, and the pending dial attempts, which may overlap. Both sides observe attempts in
 * the same order, and one that opens replaces all older ones, so both sides select the same link.
 */
export class PeerLink {
  state: 'none' | 'working' | 'stalled' = 'none';
  /** The time at which `state` left `working`. Undefined while the link works, or if it never has. */
  lostAtMs: number | undefined;
  dialedAtMs = Number.NEGATIVE_INFINITY;
  /** The earliest time at which backoff permits the next attempt. */
  nextDialAtMs = 0;
  readonly stallDetector = new StallDetector();
  private failureCount = 0;
  private activeAttempt: DialAttempt | undefined;
  private pendingAttempts: DialAttempt[] = [];
  private stalledTicks = 0;
  private readonly host: PeerLinkHost;

  constructor(host: PeerLinkHost) {
    this.host = host;
    this.scheduleRedial();
    // The joining member dials. If no offer arrives within `OFFER_WAIT_MS`, the side with `winsOfferCollision`
    // dials.
    if (host.winsOfferCollision) this.nextDialAtMs = host.clock.now() + OFFER_WAIT_MS;
  }

  get isDialing(): boolean {
    return this.pendingAttempts.length > 0;
  }

  get isAwaitingAnswer(): boolean {
    return this.pendingAttempts.some(({ isUnanswered }) => isUnanswered);
  }

  dialPeer(): void {
    this.startAttempt(Math.floor(this.host.random() * 2 ** 32), true);
  }

  receiveSignal(attemptId: number, signalData: { type?: unknown }): void {
    let attempt = [this.activeAttempt, ...this.pendingAttempts].find(
      (otherAttempt) => otherAttempt?.id === attemptId,
    );
    if (!attempt) {
      if (signalData.type !== 'offer' || (this.host.winsOfferCollision && this.isAwaitingAnswer)) return;
      this.closeUnansweredAttempts();
      attempt = this.startAttempt(attemptId, false);
    }
    attempt.isUnanswered = false;
    attempt.link.signal(signalData);
  }

  sendPacket(packet: Uint8Array): void {
    this.activeAttempt?.link.send(packet);
  }

  /** Only a `pong`, which proves a round trip, returns a stalled link to `working`. */
  receivePong(): void {
    this.stallDetector.resetCounters();
    if (this.state === 'stalled') this.setState('working');
  }

  /**
   * Handles a `stalled` item. If this side never had a link, the peer was suspended when its link closed, so
   * redial immediately.
   */
  receiveStalledItem(): void {
    if (this.state === 'working') this.setState('stalled');
    else if (this.lostAtMs === undefined) this.nextDialAtMs = 0;
  }

  /** The peer may have terminated: sends a ping immediately, without waiting for an overdue heartbeat. */
  markSuspect(): void {
    this.stallDetector.markSuspect();
    this.sendPing();
  }

  handleTick(heartbeatTicks: HeartbeatTicks, canRedial: boolean): void {
    const nowMs = this.host.clock.now();
    if (this.isDialing) this.closeAttempts(({ startedAtMs }) => nowMs - startedAtMs >= ATTEMPT_TIMEOUT_MS);
    const detectorResult = this.stallDetector.handleTick(heartbeatTicks);
    if (this.state === 'working') {
      if (detectorResult === 'stalled') this.setState('stalled');
      else if (detectorResult === 'ping') this.sendPing();
    } else if (this.state === 'stalled') {
      if (canRedial && nowMs - (this.lostAtMs as number) >= STALL_TIMEOUT_MS) this.closeActiveLink();
      else if (++this.stalledTicks % STALLED_PING_INTERVAL_TICKS === 0) this.sendPing();
    }
  }

  closeUnansweredAttempts(): void {
    this.closeAttempts(({ isUnanswered }) => isUnanswered);
  }

  close(): void {
    this.closeAttempts(() => true);
    this.activeAttempt?.link.close();
    this.activeAttempt = undefined;
    this.state = 'none';
  }

  private startAttempt(id: number, initiator: boolean): DialAttempt {
    const { host } = this;
    this.closeAttempts((_, index) => index <= this.pendingAttempts.length - CONCURRENT_ATTEMPTS_MAX);
    const link = host.dialLink(initiator, {
      signal: (signalData) => host.sendSignal(id, signalData),
      open: () => this.activateAttempt(attempt),
      data: (packet) => {
        this.stallDetector.recordReceipt();
        host.onPacket(packet);
      },
      close: () =>
        attempt === this.activeAttempt ? this.closeActiveLink() : this.handleAttemptFailure(attempt),
    });
    this.dialedAtMs = host.clock.now();
    const attempt: DialAttempt = { id, link, startedAtMs: this.dialedAtMs, isUnanswered: initiator };
    this.pendingAttempts.push(attempt);
    // An attempt made before `nextDialAtMs`, to probe a lost link, does not increase the backoff.
    if (this.dialedAtMs >= this.nextDialAtMs || this.lostAtMs === undefined) this.scheduleRedial();
    return attempt;
  }

  private activateAttempt(attempt: DialAttempt): void {
    const attemptIndex = this.pendingAttempts.indexOf(attempt);
    if (attemptIndex < 0) return;
    this.pendingAttempts.splice(attemptIndex, 1);
    this.closeAttempts((_, index) => index < attemptIndex);
    this.activeAttempt?.link.close();
    this.activeAttempt = attempt;
    this.setState('working');
  }

  /**
   * A failure within `FAST_FAILURE_MS` is more likely transient than a blocked path, so its initial backoff is
   * lower.
   */
  private handleAttemptFailure(attempt: DialAttempt): void {
    const { clock, random } = this.host;
    this.closeAttempts((otherAttempt) => otherAttempt === attempt);
    if (clock.now() - attempt.startedAtMs > FAST_FAILURE_MS) return;
    this.nextDialAtMs =
      clock.now() + computeBackoffMs(this.failureCount++, FAST_REDIAL_INITIAL_MS, REDIAL_MS_MAX, random);
  }

  private closeActiveLink(): void {
    this.activeAttempt?.link.close();
    this.activeAttempt = undefined;
    this.setState('none');
  }

  private setState(state: PeerLink['state']): void {
    if (this.state === 'working' && state !== 'working') {
      this.lostAtMs = this.host.clock.now();
      this.failureCount = 0;
      this.scheduleRedial();
    }
    this.state = state;
    this.stallDetector.resetCounters();
    if (state === 'working') this.lostAtMs = undefined;
    this.host.onLinkChange();
  }

  private closeAttempts(shouldClose: (attempt: DialAttempt, index: number) => boolean): void {
    const attemptsToClose = this.pendingAttempts.filter(shouldClose);
    this.pendingAttempts = this.pendingAttempts.filter((attempt) => !attemptsToClose.includes(attempt));
    for (const { link } of attemptsToClose) link.close();
  }

  private scheduleRedial(): void {
    const { clock, random } = this.host;
    this.nextDialAtMs =
      clock.now() + computeBackoffMs(this.failureCount++, REDIAL_INITIAL_MS, REDIAL_MS_MAX, random);
  }

  private sendPing(): void {
    this.sendPacket(encodePacket([{ kind: 'ping' }]));
  }
}
