import * as v from 'valibot';
import { UintSchema } from '../../base/schema.ts';

/** An amount counts for `windowMs`, plus at most `windowMs / BUCKETS_PER_WINDOW`. */
const BUCKETS_PER_WINDOW = 64;

export const MeterPageSchema = v.object({
  windowMs: UintSchema,
  /** The `limit` of the last addition. Used only by the overview. */
  limit: v.nullable(UintSchema),
  /** The origin of the bucket times. Small integers are much faster to serialize. */
  fromMs: UintSchema,
  /**
   * Flattened `[time, amount]` pairs, oldest first. The time is that of the bucket's latest addition, so no
   * amount expires early.
   */
  buckets: v.pipe(
    v.array(UintSchema),
    v.check((buckets) => buckets.length % 2 === 0),
  ),
});
export type MeterPage = v.InferOutput<typeof MeterPageSchema>;

/** Produces the same text as `JSON.stringify`, which would dominate the cost of an addition. */
export function serializeMeterPage({ windowMs, limit, fromMs, buckets }: MeterPage): string {
  let bucketsJson = '';
  for (const value of buckets) bucketsJson += bucketsJson ? `,${value}` : value;
  return `{"windowMs":${windowMs},"limit":${limit},"fromMs":${fromMs},"buckets":[${bucketsJson}]}`;
}

export type MeterRefusal = 'over-limit' | 'overflow';

export function createMeterPage(windowMs: number): MeterPage {
  return { windowMs, limit: null, fromMs: 0, buckets: [] };
}

/** The index in `buckets` of the first bucket that is inside the window at `nowMs`. */
function findFirstUnexpiredIndex({ buckets, fromMs, windowMs }: MeterPage, nowMs: number): number {
  let index = 0;
  while (index < buckets.length && fromMs + (buckets[index] as number) + windowMs <= nowMs) index += 2;
  return index;
}

export function getLastAdditionAtMs({ fromMs, buckets }: MeterPage): number {
  return fromMs + (buckets.at(-2) ?? 0);
}

export function getMeterUsage(page: MeterPage, nowMs: number): number {
  const { buckets } = page;
  let usedAmount = 0;
  for (let index = findFirstUnexpiredIndex(page, nowMs) + 1; index < buckets.length; index += 2)
    usedAmount += buckets[index] as number;
  return usedAmount;
}

/** The time until `excessAmount` of the usage has expired; undefined if the usage is less. */
export function getMeterDelayMs(page: MeterPage, excessAmount: number, nowMs: number): number | undefined {
  const { buckets, fromMs, windowMs } = page;
  let expiredAmount = 0;
  for (let index = findFirstUnexpiredIndex(page, nowMs); index < buckets.length; index += 2) {
    expiredAmount += buckets[index + 1] as number;
    if (expiredAmount >= excessAmount)
      return Math.ceil(fromMs + (buckets[index] as number) + windowMs - nowMs);
  }
  return undefined;
}

/** The save hook. Returns the next page, or the reason for rejecting the addition. */
export function saveMeter(
  page: MeterPage,
  { amount, limit }: { amount: number; limit: number | null },
  nowMs: number,
): MeterPage | MeterRefusal {
  const total = getMeterUsage(page, nowMs) + amount;
  if (limit !== null && total > limit) return 'over-limit';
  if (total > Number.MAX_SAFE_INTEGER) return 'overflow';
  if (amount === 0) return page;
  const { windowMs } = page;
  const buckets = page.buckets.slice(findFirstUnexpiredIndex(page, nowMs));
  const lastIndex = buckets.length - 2;
  if (lastIndex < 0) return { windowMs, limit, fromMs: Math.max(0, Math.ceil(nowMs)), buckets: [0, amount] };

  const shiftMs = buckets[0] as number;
  const fromMs = page.fromMs + shiftMs;
  if (shiftMs > 0) for (let index = 0; index <= lastIndex; index += 2) (buckets[index] as number) -= shiftMs;
  const lastAddedAtMs = fromMs + (buckets[lastIndex] as number);
  const addedAtMs = Math.max(Math.ceil(nowMs), lastAddedAtMs);
  const bucketWidthMs = windowMs / BUCKETS_PER_WINDOW;
  const isSameBucket = Math.floor(lastAddedAtMs / bucketWidthMs) === Math.floor(addedAtMs / bucketWidthMs);
  const previousAmount = isSameBucket ? (buckets.splice(lastIndex)[1] as number) : 0;
  buckets.push(addedAtMs - fromMs, previousAmount + amount);
  return { windowMs, limit, fromMs, buckets };
}
