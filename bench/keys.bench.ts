import { Redis } from 'ioredis';
import type { Bench } from './harness/bench.ts';
import { interleaveRuns, sleep, waitUntil } from './harness/measure.ts';
import type { KeyLimiterName } from './keys/client.ts';
import { getPeakPerKey, type KeyLoad, type KeyRun, LIMIT, PROCESS_COUNT } from './keys/workload.ts';
import { callAllMembers, type Member } from './variants/rooms.ts';

const CONCURRENCY = 256;
const ROUND_COUNT = 3;
const WARM_UP_LOAD = { distribution: 'skewed', durationMs: 1500, keyPrefix: 'warm-' } as const;
const LOADS = {
  skewed: { distribution: 'skewed', durationMs: 4000 },
  cold: { distribution: 'cold', durationMs: 6000 },
} as const;

function runKeyLoad(clients: Member[], load: Omit<KeyLoad, 'concurrency'>): Promise<KeyRun[]> {
  return Promise.all(
    clients.map(({ call }, index) => call('runKeyLoad', { ...load, concurrency: CONCURRENCY }, index)),
  );
}

function computeRate(runs: KeyRun[]): number {
  const admissionCount = runs.reduce((sum, { timesMs }) => sum + timesMs.length, 0);
  return (1000 * admissionCount) / Math.max(...runs.map(({ elapsedMs }) => elapsedMs));
}

/** Starts the services and the client processes of one limiter, and warms them up. */
async function startLimiter(bench: Bench, name: KeyLimiterName, usesRedisStore = false) {
  const { url, port: redisPort } = await bench.startRedis();
  const server =
    name === 'heddle' ? await bench.startServer(...(usesRedisStore ? ['--redis', url] : [])) : undefined;
  const options = { signalingUrl: server?.signalingUrl, redisPort, sharedId: bench.createRoomSecret() };
  const clients = await Promise.all(
    Array.from({ length: PROCESS_COUNT }, async () => {
      const dataDir = bench.createTempDirectory();
      const client = bench.forkModule(new URL('./keys/client.ts', import.meta.url));
      await client.call('openLimiter', name, { ...options, dataDir });
      return client;
    }),
  );
  await runKeyLoad(clients, WARM_UP_LOAD);
  return { clients, redisPort };
}

/** Waits until the arbiter has deleted every key. Returns the largest member heap, and the length of all pages in Redis. */
async function measureIdleSize(clients: Member[], redisPort: number) {
  // The summary of the keys is up to a second old.
  await sleep(1500);
  const isIdle = async () => (await callAllMembers(clients, 'getKeyCount')).every((count) => count === 0);
  await waitUntil('the deletion of idle keys', isIdle, { everyMs: 200 });
  const redis = new Redis({ port: redisPort });
  let storedBytes = 0;
  for await (const keys of redis.scanStream({ type: 'hash' }))
    for (const key of keys) storedBytes += JSON.stringify(await redis.hgetall(key)).length;
  redis.disconnect();
  return { heapBytes: Math.max(...(await callAllMembers(clients, 'measureHeapBytes'))), storedBytes };
}

export default async function (bench: Bench): Promise<void> {
  let runCount = 0;
  /** Each run has new keys, and ends when the limiter has deleted them, so that it does not slow the next one. */
  const measureLoads = async (clients: Member[], waitUntilIdle: () => Promise<unknown>) => {
    const skewedRuns = await runKeyLoad(clients, { ...LOADS.skewed, keyPrefix: `${runCount++}-` });
    const coldRuns = await runKeyLoad(clients, { ...LOADS.cold, keyPrefix: `${runCount++}-` });
    await waitUntilIdle();
    return {
      skewed: computeRate(skewedRuns),
      cold: computeRate(coldRuns),
      peakCount: getPeakPerKey(skewedRuns),
    };
  };
  const startHeddle = async (storeName: string) => {
    const { clients, redisPort } = await startLimiter(bench, 'heddle', storeName === 'Redis');
    const sizes = [await measureIdleSize(clients, redisPort)];
    const peakCounts: number[] = [];
    const measure = async () => {
      const sample = await measureLoads(clients, async () =>
        sizes.push(await measureIdleSize(clients, redisPort)),
      );
      peakCounts.push(sample.peakCount);
      return sample;
    };
    return { label: `100,000 keys, 3 processes, ${storeName} store`, sizes, peakCounts, measure };
  };
  // Each of its keys has timers that use the CPU while it is idle, so it runs alone.
  const scope = bench.createScope();
  const bottleneckRates = await measureLoads((await startLimiter(scope, 'bottleneck')).clients, () =>
    scope.close(),
  );
  const [flexible, embedded, redis] = await Promise.all([
    startLimiter(bench, 'flexible'),
    startHeddle('embedded'),
    startHeddle('Redis'),
  ]);
  const rates = await interleaveRuns(
    {
      flexible: () => measureLoads(flexible.clients, () => sleep(1.5 * LIMIT.renewAfterMs)),
      embedded: embedded.measure,
      redis: redis.measure,
    },
    ROUND_COUNT,
  );
  const peers = [
    { label: 'rate-limiter-flexible on Redis', rates: rates.flexible, skewed: 2, cold: 1 },
    { label: 'Bottleneck Group on Redis', rates: bottleneckRates, skewed: 20, cold: undefined },
  ];
  for (const [name, { label, sizes, peakCounts }] of [
    ['embedded', embedded],
    ['redis', redis],
  ] as const) {
    for (const distribution of ['skewed', 'cold'] as const)
      for (const peer of peers)
        bench.recordComparison({
          label: `${label}: ${distribution}`,
          baselineLabel: peer.label,
          unit: 'admissions/s',
          heddle: { value: rates[name][distribution] },
          peer: { value: peer.rates[distribution] },
          better: 'higher',
          target: peer[distribution],
        });
    const recordMaximum = (description: string, value: number, unit: string, atMost: number): void =>
      bench.recordMetric({ label: `${label}: ${description}`, value, unit, atMost });
    const getGrowth = (field: 'heapBytes' | 'storedBytes'): number =>
      (sizes.at(-1)?.[field] as number) - (sizes[0]?.[field] as number);
    recordMaximum('peak of one key in 1 s', Math.max(...peakCounts), '', LIMIT.units);
    recordMaximum('member heap growth when idle', getGrowth('heapBytes') / 2 ** 20, 'MB', 1);
    if (name === 'redis') recordMaximum('store growth when idle', getGrowth('storedBytes') / 1024, 'kB', 1);
  }
}
