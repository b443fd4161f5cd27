import type { Bench } from './harness/bench.ts';
import { startDelayProxy } from './harness/delay-proxy.ts';
import { interleaveRuns, type RateSummary } from './harness/measure.ts';
import { LARGE_BUDGET, startNodeRoom } from './variants/rooms.ts';

const ONE_WAY_MS = 25;

export default async function (bench: Bench): Promise<void> {
  const [[{ call }], redis] = await Promise.all([startNodeRoom(bench, 3, LARGE_BUDGET), bench.startRedis()]);
  await call('openFlexibleLimiter', await startDelayProxy(redis.port, () => ONE_WAY_MS), LARGE_BUDGET);
  await call('setLinkShape', { latencyMs: ONE_WAY_MS });

  // The member acquires its holdings during the warm-up round of `interleaveRuns`.
  const { heddle, flexible } = await interleaveRuns({
    heddle: (): Promise<RateSummary> => call('measureAdmissions', 'heddle', 250, 2),
    flexible: (): Promise<RateSummary> => call('measureAdmissions', 'flexible', 250, 2),
  });
  bench.recordComparison({
    label: 'p99 admission from local holdings, a call every 2 ms, 50 ms round trips',
    baselineLabel: 'rate-limiter-flexible on Redis',
    unit: 'ms',
    better: 'lower',
    target: 50,
    heddle: { value: heddle.p99Ms },
    peer: { value: flexible.p99Ms },
  });

  const sparseRate: RateSummary = await call('measureAdmissions', 'heddle', 7, 400);
  bench.recordMetric({
    label: 'Median admission of a single call after 400 ms idle',
    value: sparseRate.p50Ms,
    unit: 'ms',
  });
}
