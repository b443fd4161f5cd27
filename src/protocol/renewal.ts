import * as v from 'valibot';
import { NameSchema, UintSchema } from '../base/schema.ts';

const HOUR_MS = 3_600_000;
/** An upper bound of each calendar period, including daylight-saving shifts of 30 minutes to 2 hours. */
export const PERIOD_MS_MAX = { minute: 60_000, hour: 1.5 * HOUR_MS, day: 26 * HOUR_MS, month: 746 * HOUR_MS };
export type ResetPeriod = keyof typeof PERIOD_MS_MAX;
export const RESET_PERIODS = Object.keys(PERIOD_MS_MAX) as ResetPeriod[];

/**
 * When charges renew. Every variant renews a charge within `renewAfterMs`, which is null in a fixed total, and the
 * upper bound of the period in a calendar limit. Without the optional fields, it is a sliding window.
 */
export const RenewalTermsSchema = v.object({
  renewAfterMs: v.nullable(UintSchema),
  algorithm: v.optional(v.literal('token-bucket')),
  resetEvery: v.optional(v.picklist(RESET_PERIODS)),
  timeZone: v.optional(NameSchema),
});
export type RenewalTerms = v.InferOutput<typeof RenewalTermsSchema>;

/** Each step holds the remaining milliseconds, the units, and the part of those units that is in doubt. */
export const RenewalScheduleSchema = v.array(v.strictTuple([UintSchema, UintSchema, UintSchema]));
export type RenewalSchedule = v.InferOutput<typeof RenewalScheduleSchema>;

export function hasSameRenewal(left: RenewalTerms, right: RenewalTerms): boolean {
  return (
    left.renewAfterMs === right.renewAfterMs &&
    left.algorithm === right.algorithm &&
    left.resetEvery === right.resetEvery &&
    left.timeZone === right.timeZone
  );
}

export function sumScheduleUnits(schedule: RenewalSchedule): number {
  return schedule.reduce((sum, [, units]) => sum + units, 0);
}

/** Recomputes the due times of charges for `newTerms`. Only a sliding window knows their ages; others count as just made. */
export function convertSchedule(
  schedule: RenewalSchedule,
  oldTerms: RenewalTerms,
  newTerms: RenewalTerms,
): RenewalSchedule {
  const { renewAfterMs: oldWindowMs, algorithm, resetEvery } = oldTerms;
  const keepsAges =
    oldWindowMs !== null && (!(algorithm ?? resetEvery) || hasSameRenewal(oldTerms, newTerms));
  return schedule.map(([remainingMs, units, inDoubtUnits]) => {
    const ageMs = keepsAges ? oldWindowMs - remainingMs : 0;
    return [Math.max(0, (newTerms.renewAfterMs ?? 0) - ageMs), units, inDoubtUnits];
  });
}

/**
 * The first calendar reset after the Unix time `epochMs`. It is Infinity without `resetEvery`, and if this runtime lacks
 * Temporal or the time zone, so that `renewAfterMs` applies.
 */
export function getNextResetMs({ resetEvery, timeZone = 'UTC' }: RenewalTerms, epochMs: number): number {
  if (!resetEvery || !globalThis.Temporal) return Number.POSITIVE_INFINITY;
  try {
    const time = Temporal.Instant.fromEpochMilliseconds(Math.floor(epochMs)).toZonedDateTimeISO(timeZone);
    const period = { [`${resetEvery}s`]: 1 };
    if (resetEvery === 'minute' || resetEvery === 'hour')
      return time.round({ smallestUnit: resetEvery, roundingMode: 'floor' }).add(period).epochMilliseconds;
    const firstDate = time.toPlainDate().with({ day: resetEvery === 'day' ? time.day : 1 });
    return firstDate.add(period).toZonedDateTime(timeZone).epochMilliseconds;
  } catch (error) {
    if (error instanceof RangeError) return Number.POSITIVE_INFINITY;
    throw error;
  }
}

/**
 * The units per millisecond at which one owner refills its part of a token bucket. The rates of all owners sum to at
 * most `units / renewAfterMs`, although an overdraft makes them own more than `units`.
 */
export function getRefillRate(
  { units, renewAfterMs }: { units: number; renewAfterMs: number | null },
  ownedUnits: number,
  overdraftUnits: number,
): number {
  return (ownedUnits * units) / (units + overdraftUnits) / (renewAfterMs || Number.POSITIVE_INFINITY);
}

/** The longest transit of a call to the provider. */
export function getMarginMs(terms: { renewAfterMs: number | null; marginMs?: number | undefined }): number {
  return terms.marginMs ?? Math.max(100, (terms.renewAfterMs ?? 0) / 50);
}
