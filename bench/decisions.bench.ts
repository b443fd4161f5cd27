import type { LockRates } from './decisions/variants.ts';
import type { Bench, RemoteCall } from './harness/bench.ts';
import { interleaveRuns, type RateSummary } from './harness/measure.ts';
import { compareRates } from './variants/rooms.ts';

const VARIANTS_MODULE = new URL('./decisions/variants.ts', import.meta.url);
const MEMBER_COUNT = 8;

export default async function (bench: Bench): Promise<void> {
  const [{ signalingUrl }, redis] = await Promise.all([bench.startServer(), bench.startRedis()]);
  const startVariants = async (memberCount: number): Promise<RemoteCall> => {
    const { call } = bench.forkModule(VARIANTS_MODULE);
    await call(
      'joinMembers',
      { signaling: signalingUrl, room: bench.createRoomSecret(), dataDir: bench.createTempDirectory() },
      memberCount,
    );
    return call;
  };
  await benchmarkMeters(bench, await startVariants(1), redis.port);
  const call = await startVariants(MEMBER_COUNT);
  await benchmarkLocks(bench, call, redis.port);
  await benchmarkScaling(bench, call);
}

async function benchmarkMeters(bench: Bench, call: RemoteCall, port: number): Promise<void> {
  await call('openFlexibleLimiter', 'plain', port, false);
  await call('openFlexibleLimiter', 'pipelined', port, true);
  for (const keyCount of [1, 1_000]) {
    const createVariant = (name: string) => (): Promise<RateSummary> => call('measureMeter', name, keyCount);
    const { heddle, plain, pipelined } = await interleaveRuns({
      heddle: createVariant('heddle'),
      plain: createVariant('plain'),
      pipelined: createVariant('pipelined'),
    });
    const label = `\`meter\`, 64 in flight, ${keyCount === 1 ? 'one key' : '1,000 keys'}`;
    const fasterRate = plain.perSecond > pipelined.perSecond ? plain : pipelined;
    compareRates(bench, label, heddle, 'rate-limiter-flexible on Redis', fasterRate, 2);
  }
}

/**
 * Redlock has lower wait times with a short retry delay and higher throughput with a long one. Each result
 * uses the better.
 */
async function benchmarkLocks(bench: Bench, call: RemoteCall, port: number): Promise<void> {
  await call('openRedlock', 'fast', port, MEMBER_COUNT, 1);
  await call('openRedlock', 'slow', port, MEMBER_COUNT, 20);
  // Warms up the JIT with zero-length holds, because a round of 1 ms holds makes too few calls.
  for (const name of ['heddle', 'fast']) await call('measureLockContention', name, 2_000, 0);
  function measureVariants(holdMs: number) {
    const createVariant = (name: string) => (): Promise<LockRates> =>
      call('measureLockContention', name, 500, holdMs);
    return interleaveRuns({
      heddle: createVariant('heddle'),
      fast: createVariant('fast'),
      slow: createVariant('slow'),
    });
  }
  function compareAcquisitions(label: string, rates: Record<string, LockRates>, target: number): void {
    const fasterRate = rates.fast.perSecond > rates.slow.perSecond ? rates.fast : rates.slow;
    compareRates(bench, label, rates.heddle, 'redlock', fasterRate, target);
  }
  const { heddle, fast, slow } = await measureVariants(1);
  const lowerWaitRate = fast.maxMs < slow.maxMs ? fast : slow;
  bench.recordComparison({
    label: 'Worst wait for a lock among 8 contenders, held 1 ms',
    baselineLabel: 'redlock',
    unit: 'ms',
    better: 'lower',
    target: 2,
    heddle: { value: heddle.maxMs, p99Ms: heddle.p99Ms },
    peer: { value: lowerWaitRate.maxMs, p99Ms: lowerWaitRate.p99Ms },
  });
  compareAcquisitions('Lock acquisitions among those 8', { heddle, fast, slow }, 1);

  const zeroHoldRates = await measureVariants(0);
  compareAcquisitions('Lock acquisitions among 8 contenders, held for no time', zeroHoldRates, 2);
  bench.recordComparison({
    label: 'The same, counting only hand-overs to another contender',
    baselineLabel: 'redlock',
    unit: '/s',
    better: 'higher',
    heddle: { value: zeroHoldRates.heddle.handOversPerSecond },
    peer: { value: Math.max(zeroHoldRates.fast.handOversPerSecond, zeroHoldRates.slow.handOversPerSecond) },
  });
}

async function benchmarkScaling(bench: Bench, call: RemoteCall): Promise<void> {
  const rows = [
    { label: 'Slots assigned', method: 'measureSlotAssignment', noun: 'slots', small: 16, large: 65_536 },
    { label: 'Elections decided', method: 'measureElections', noun: 'elections', small: 2, large: 200 },
  ];
  for (const { label, method, noun, ...counts } of rows) {
    const { small, large } = await interleaveRuns({
      small: (): Promise<{ ms: number }> => call(method, 2, counts.small),
      large: (): Promise<{ ms: number }> => call(method, MEMBER_COUNT, counts.large),
    });
    bench.recordScaling({
      label,
      small: { input: `${counts.small} ${noun}, 2 members`, ms: small.ms },
      large: { input: `${counts.large.toLocaleString('en')} ${noun}, ${MEMBER_COUNT} members`, ms: large.ms },
      inputRatio: (counts.large / counts.small) * (method === 'measureElections' ? MEMBER_COUNT / 2 : 1),
    });
  }
}
