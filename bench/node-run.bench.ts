import type { Bench } from './harness/bench.ts';
import { interleaveRuns } from './harness/measure.ts';
import {
  callAllMembers,
  compareRates,
  createSaturationVariants,
  HEDDLE_LIMITERS,
  LARGE_BUDGET,
  LEASE_LABELS,
  startNodeRoom,
} from './variants/rooms.ts';

export default async function (bench: Bench): Promise<void> {
  const [members, redis] = await Promise.all([startNodeRoom(bench, 3, LARGE_BUDGET), bench.startRedis()]);
  await callAllMembers(members, 'openInfiniteLeaseBudget', LARGE_BUDGET);
  await callAllMembers(members, 'openFlexibleLimiter', redis.port, LARGE_BUDGET);
  await callAllMembers(members, 'openBottleneck', redis.port, LARGE_BUDGET);

  for (const inFlight of [1, 64]) {
    const { flexible, flexiblePipelined, bottleneck, ...heddleRates } = await interleaveRuns(
      createSaturationVariants(members, [...HEDDLE_LIMITERS, 'flexible', 'flexiblePipelined', 'bottleneck'], {
        inFlight,
        durationMs: 300,
      }),
    );
    const label = `Node \`run\`, 3 peers, ${inFlight === 1 ? 'one at a time' : `${inFlight} in flight`} each`;
    const fasterRate = flexible.perSecond > flexiblePipelined.perSecond ? flexible : flexiblePipelined;
    for (const name of HEDDLE_LIMITERS) {
      const leaseLabel = `${label}, ${LEASE_LABELS[name]}`;
      compareRates(bench, leaseLabel, heddleRates[name], 'rate-limiter-flexible on Redis', fasterRate, 10);
      compareRates(bench, leaseLabel, heddleRates[name], 'Bottleneck on Redis', bottleneck, 100);
    }
  }
}
