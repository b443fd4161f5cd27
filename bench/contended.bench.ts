import type { Bench } from './harness/bench.ts';
import { interleaveRuns } from './harness/measure.ts';
import { callAllMembers, compareRates, createSaturationVariants, startNodeRoom } from './variants/rooms.ts';

const CONCURRENCY_LIMIT = { units: 8, renewAfterMs: 0 };

export default async function (bench: Bench): Promise<void> {
  const [members, redis] = await Promise.all([
    startNodeRoom(bench, 4, CONCURRENCY_LIMIT),
    bench.startRedis(),
  ]);
  await callAllMembers(members, 'openBottleneck', redis.port, CONCURRENCY_LIMIT);
  const { heddle, bottleneck } = await interleaveRuns(
    createSaturationVariants(members, ['heddle', 'bottleneck'], {
      inFlight: CONCURRENCY_LIMIT.units,
      jobMs: 1,
      durationMs: 500,
    }),
  );
  compareRates(
    bench,
    '4 peers saturate a concurrency limit of 8, 1 ms jobs',
    heddle,
    'Bottleneck on Redis',
    bottleneck,
    2,
  );
}
