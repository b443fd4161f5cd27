/** Timing utilities. They use no Node built-ins, so that pages and processes run the same measurement code. */

export interface RateSummary {
  perSecond: number;
  p50Ms: number;
  p99Ms: number;
  maxMs: number;
}

export function getQuantile(values: ArrayLike<number>, fraction: number): number {
  const sortedValues = Float64Array.from(values).sort();
  return (
    sortedValues[Math.min(sortedValues.length - 1, Math.floor(fraction * sortedValues.length))] ?? Number.NaN
  );
}

export const getMedian = (values: ArrayLike<number>): number => getQuantile(values, 0.5);

export function summarizeLatencies(latenciesMs: number[], elapsedMs: number): RateSummary {
  const sortedLatenciesMs = Float64Array.from(latenciesMs).sort();
  return {
    perSecond: (1000 * sortedLatenciesMs.length) / elapsedMs,
    p50Ms: getMedian(sortedLatenciesMs),
    p99Ms: getQuantile(sortedLatenciesMs, 0.99),
    maxMs: getQuantile(sortedLatenciesMs, 1),
  };
}

/** The number of calls that started within `renewAfterMs` of the call `units` before them. */
export function countExcessCalls(
  admittedAtMs: readonly number[],
  { units, renewAfterMs }: { units: number; renewAfterMs: number },
): number {
  const sortedMs = admittedAtMs.toSorted((left, right) => left - right);
  return sortedMs.slice(units).filter((atMs, index) => atMs - (sortedMs[index] as number) < renewAfterMs)
    .length;
}

export interface LoadOptions {
  inFlight?: number;
  durationMs?: number;
  /**
   * Wall-clock start time. Loads with the same value are measured over the same period, even if one is
   * scheduled late.
   */
  startAtMs?: number;
}

/** Keeps `inFlight` calls of `operation` pending for `durationMs`, and measures the latency of each. */
export async function runLoad(operation: () => unknown, load: LoadOptions = {}): Promise<RateSummary> {
  const { inFlight = 1, durationMs = 500, startAtMs } = load;
  const latenciesMs: number[] = [];
  if (startAtMs) await sleep(startAtMs - Date.now());
  const startMs = performance.now() - (startAtMs ? Math.max(0, Date.now() - startAtMs) : 0);
  const runLoop = async (): Promise<void> => {
    for (let callStartMs = performance.now(); callStartMs < startMs + durationMs; ) {
      await operation();
      const callEndMs = performance.now();
      latenciesMs.push(callEndMs - callStartMs);
      callStartMs = callEndMs;
    }
  };
  await Promise.all(Array.from({ length: inFlight }, runLoop));
  return summarizeLatencies(latenciesMs, performance.now() - startMs);
}

/** Combines concurrent measurements: sums their throughput and takes the maximum of each latency. */
export function sumRates(rates: RateSummary[]): RateSummary {
  const nonZeroRates = rates.filter((rate) => rate.perSecond > 0);
  const getMaximum = (field: keyof RateSummary): number =>
    Math.max(...nonZeroRates.map((rate) => rate[field]));
  return {
    perSecond: rates.reduce((sum, rate) => sum + rate.perSecond, 0),
    p50Ms: getMaximum('p50Ms'),
    p99Ms: getMaximum('p99Ms'),
    maxMs: getMaximum('maxMs'),
  };
}

export async function measureDurationMs(operation: () => unknown): Promise<number> {
  const startMs = performance.now();
  await operation();
  return performance.now() - startMs;
}

/**
 * Runs the variants round-robin, so that host noise affects them equally: one warm-up round, then
 * `roundCount` measured rounds, rotating the first variant. Returns the median of each sample field.
 */
export async function interleaveRuns<Name extends string, Sample extends object>(
  variants: Record<Name, () => Sample | Promise<Sample>>,
  roundCount = 5,
): Promise<Record<Name, Sample>> {
  const runs = (Object.keys(variants) as Name[]).map((name) => ({ name, samples: [] as Sample[] }));
  for (let round = 0; round <= roundCount; round++) {
    const firstIndex = round % runs.length;
    for (const { name, samples } of [...runs.slice(firstIndex), ...runs.slice(0, firstIndex)]) {
      const sample = await variants[name]();
      if (round > 0) samples.push(sample);
    }
  }
  const getMedians = (samples: Sample[]) =>
    Object.fromEntries(
      (Object.keys(samples[0] ?? {}) as (keyof Sample)[]).map((field) => [
        field,
        getMedian(samples.map((sample) => sample[field] as number)),
      ]),
    );
  return Object.fromEntries(runs.map(({ name, samples }) => [name, getMedians(samples)])) as Record<
    Name,
    Sample
  >;
}

/**
 * Polls `predicate` every `intervalMs`, because the awaited state often spans several processes. Throws after
 * `timeoutMs`.
 */
export async function waitUntil(
  description: string,
  predicate: () => unknown,
  { everyMs: intervalMs = 5, withinMs: timeoutMs = 30_000 } = {},
) {
  const deadlineMs = performance.now() + timeoutMs;
  while (!(await predicate())) {
    if (performance.now() > deadlineMs)
      throw new Error(`Timed out after ${timeoutMs} ms waiting for ${description}.`);
    await sleep(intervalMs);
  }
}

export function sleep(durationMs: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, durationMs));
}
