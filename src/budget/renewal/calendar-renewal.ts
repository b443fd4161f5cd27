import { getNextResetMs, type RenewalTerms } from '../../protocol/renewal.ts';
import { type ArbiterClock, DRIFT_RATE_MAX, type TimeReading } from './arbiter-clock.ts';
import { RenewalQueue, type RunningWork } from './renewal-queue.ts';

/**
 * Renews each charge at the next calendar reset on the arbiter's clock. A charge that is made while that clock is unknown
 * is due after the longest possible period, until a reading shortens that.
 */
export class CalendarRenewal extends RenewalQueue {
  /** No reset lies between `fromMs` and `resetMs`. */
  private cachedPeriod = { fromMs: 0, resetMs: 0 };
  private readonly terms: RenewalTerms;
  private readonly arbiterClock: ArbiterClock;

  constructor(terms: RenewalTerms, arbiterClock: ArbiterClock) {
    super(terms.renewAfterMs as number);
    this.terms = terms;
    this.arbiterClock = arbiterClock;
  }

  override addCharge(nowMs: number, units: number, inDoubtUnits: number, work?: RunningWork): void {
    const countedAtMs = work?.countedAtMs ?? nowMs;
    const reading = this.arbiterClock.readTime();
    const resetMs = reading
      ? this.getNextResetMs(reading.latestMs - (nowMs - countedAtMs))
      : Number.POSITIVE_INFINITY;
    if (reading && Number.isFinite(resetMs)) {
      const batch = this.batches.find(({ dueTimestamps }) => dueTimestamps?.[1] === resetMs);
      const dueAtMs = batch?.dueAtMs ?? convertToLocalTime(resetMs, nowMs, reading);
      this.insertCharge(dueAtMs, units, inDoubtUnits).dueTimestamps = [reading.wallMs, resetMs];
    } else super.addCharge(nowMs, units, inDoubtUnits, work);
  }

  /** Unlike a duration, a reset follows the arbiter's clock alone, and in both directions. */
  override confirmElapsedTime(nowMs: number, reading: TimeReading): void {
    const nextResetMs = this.getNextResetMs(reading.latestMs);
    for (const batch of this.batches) {
      const dueMs = batch.dueTimestamps?.[1] ?? reading.latestMs + batch.dueAtMs - nowMs;
      const resetMs = Math.min(dueMs, nextResetMs);
      batch.dueTimestamps = [reading.wallMs, resetMs];
      batch.dueAtMs = convertToLocalTime(resetMs, nowMs, reading);
    }
    this.sortBatches();
  }

  private getNextResetMs(epochMs: number): number {
    const { fromMs, resetMs } = this.cachedPeriod;
    if (epochMs < fromMs || epochMs >= resetMs)
      this.cachedPeriod = { fromMs: epochMs, resetMs: getNextResetMs(this.terms, epochMs) };
    return this.cachedPeriod.resetMs;
  }
}

/** The earliest monotonic time at which the arbiter's clock has certainly reached `arbiterMs`. */
function convertToLocalTime(arbiterMs: number, nowMs: number, { earliestMs }: TimeReading): number {
  return nowMs + (arbiterMs - earliestMs) * (1 + DRIFT_RATE_MAX);
}
