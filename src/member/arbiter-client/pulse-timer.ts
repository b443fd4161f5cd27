import { type Clock, DeadlineTimer } from '../../base/clock.ts';
import type { ClaimStatus } from '../../protocol/arbiter-replies.ts';
import type { LeaseClaim } from '../../protocol/arbiter-requests.ts';
import type { ArbiterTime } from '../../protocol/decision-types.ts';
import { LEASE_MARGIN_MS, LEASE_MS } from '../../protocol/limits.ts';
import { createTimestamp, getElapsedMs, type Timestamp } from '../../protocol/timestamp.ts';

interface OwnedPulse {
  intervalMs: number;
  /** The last period that was started here, or that began before this member became the owner. */
  lastPeriodIndex: number;
  /** Arbiter time of the last status that confirmed ownership. */
  confirmedAtMs: number;
}

type PeriodListener = (claimId: number, deadlineWallMs: number) => void;

/**
 * Schedules the pulses that this member owns. It runs in the worker, whose timers are not throttled. Periods
 * are multiples of `intervalMs` on the arbiter's clock. A period starts only when the lower bound on that clock
 * has reached it, and a new owner skips the period in progress, so no period is run by two members.
 */
export class PulseTimer {
  private pulsesByClaimId = new Map<number, OwnedPulse>();
  /** Lower bound on the arbiter's clock minus the local monotonic clock. */
  private clockOffsetMs = Number.NEGATIVE_INFINITY;
  /** Send time of the request that last validated `clockOffsetMs`. */
  private lastSampleTime: Timestamp;
  private readonly periodTimer: DeadlineTimer;
  private readonly clock: Clock;
  private readonly onPeriodStart: PeriodListener;

  constructor(clock: Clock, onPeriodStart: PeriodListener) {
    this.clock = clock;
    this.onPeriodStart = onPeriodStart;
    this.lastSampleTime = createTimestamp(clock);
    this.periodTimer = new DeadlineTimer(clock, () => this.startDuePeriods());
  }

  recordTimeSample({ earliestMs, latestMs }: ArbiterTime, requestSendTime: Timestamp): void {
    const nowMs = this.clock.now();
    const estimateMs = nowMs + this.clockOffsetMs;
    if (estimateMs < earliestMs || estimateMs > latestMs) this.clockOffsetMs = earliestMs - nowMs;
    this.lastSampleTime = requestSendTime;
  }

  updateOwnedPulses(claims: LeaseClaim[], statuses: ClaimStatus[], arbiterMs: number): void {
    const ownerStatuses = statuses.filter((status) => status.is === 'owner' && status.runs.length > 0);
    if (ownerStatuses.length === 0 && this.pulsesByClaimId.size === 0) return;
    const ownedClaimIds = new Set(ownerStatuses.map(({ id }) => id));
    const previousPulses = this.pulsesByClaimId;
    this.pulsesByClaimId = new Map();
    for (const claim of claims) {
      if (claim.kind !== 'pulse' || !ownedClaimIds.has(claim.id)) continue;
      const intervalMs = claim.everyMs;
      const previousPulse = previousPulses.get(claim.id);
      const isContinuouslyOwned =
        previousPulse && Math.abs(arbiterMs - previousPulse.confirmedAtMs) < LEASE_MS - LEASE_MARGIN_MS;
      const lastPeriodIndex = isContinuouslyOwned
        ? previousPulse.lastPeriodIndex
        : Math.floor(arbiterMs / intervalMs);
      this.pulsesByClaimId.set(claim.id, { intervalMs, lastPeriodIndex, confirmedAtMs: arbiterMs });
    }
    this.startDuePeriods();
  }

  stop(): void {
    this.pulsesByClaimId.clear();
    this.periodTimer.stop();
  }

  private startDuePeriods(): void {
    const { clock, lastSampleTime } = this;
    const nowMs = clock.now();
    const arbiterMs = nowMs + this.clockOffsetMs;
    // `arbiterMs` lags by any device sleep since the last sample. A period that may have ended during the sleep
    // is not started. If the cause was a wall-clock step, the next status starts it.
    const possibleSleepMs = getElapsedMs(clock, lastSampleTime) - (nowMs - lastSampleTime.monotonicMs);
    for (const [claimId, pulse] of this.pulsesByClaimId) {
      if (arbiterMs - pulse.confirmedAtMs > LEASE_MS) continue;
      const periodIndex = Math.floor(arbiterMs / pulse.intervalMs);
      const remainingMs = (Math.max(periodIndex, pulse.lastPeriodIndex) + 1) * pulse.intervalMs - arbiterMs;
      if (periodIndex > pulse.lastPeriodIndex && remainingMs > possibleSleepMs) {
        pulse.lastPeriodIndex = periodIndex;
        this.onPeriodStart(claimId, clock.wall() + remainingMs - possibleSleepMs);
      }
      this.periodTimer.scheduleWithin(Math.max(1, remainingMs));
    }
  }
}
