import type { Clock } from '../../base/clock.ts';
import type { ArbiterTime } from '../../protocol/decision-types.ts';

/** A larger difference between elapsed wall time and elapsed monotonic time indicates a sleep or a clock step. */
const CLOCK_TOLERANCE_MS = 50;
export const DRIFT_RATE_MAX = 1e-4;

export interface TimeReading extends ArbiterTime {
  wallMs: number;
}

/** Extrapolates the last reading of the arbiter's clock, until the device sleeps or its wall clock steps. */
export class ArbiterClock {
  private lastReading: (TimeReading & { receivedAtMs: number }) | undefined;
  private readonly clock: Clock;

  constructor(clock: Clock) {
    this.clock = clock;
  }

  recordTime(time: ArbiterTime): void {
    this.lastReading = { ...time, wallMs: this.clock.wall(), receivedAtMs: this.clock.now() };
  }

  /** The best estimate of the Unix time. It is not a bound. */
  estimateTimeMs(): number {
    const reading = this.readTime();
    return reading ? (reading.earliestMs + reading.latestMs) / 2 : this.clock.wall();
  }

  readTime(): TimeReading | undefined {
    const { lastReading } = this;
    if (!lastReading) return undefined;
    const wallMs = this.clock.wall();
    const elapsedMs = this.clock.now() - lastReading.receivedAtMs;
    const uncertaintyMs = CLOCK_TOLERANCE_MS + elapsedMs * DRIFT_RATE_MAX;
    if (Math.abs(wallMs - lastReading.wallMs - elapsedMs) > uncertaintyMs) return undefined;
    return {
      wallMs,
      earliestMs: lastReading.earliestMs + elapsedMs - uncertaintyMs,
      latestMs: lastReading.latestMs + elapsedMs + uncertaintyMs,
    };
  }
}
