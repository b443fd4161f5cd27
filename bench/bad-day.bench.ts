import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { startHeddleServer } from '../e2e/support/server.ts';
import { ROOT } from '../scripts/paths.ts';
import { startRedis } from '../signaling/stores/testing/redis-server.ts';
import { createSeededRandom } from '../src/base/random.ts';
import { LEASE_MS } from '../src/protocol/limits.ts';
import { renderChart } from './bad-day/chart.ts';
import { Fleet } from './bad-day/fleet.ts';
import {
  CALLS_PER_SECOND,
  DEPLOYMENT_STEP_MS,
  DISTANCE_ROUND_TRIP_MS,
  DURATION_MS,
  PHASES,
  REQUEST_LIMIT,
  RESTART_DELAY_MS,
  type RecordsByVariant,
  VARIANT_LABELS,
  VARIANT_NAMES,
  type VariantName,
  WORKLOAD,
} from './bad-day/scenario.ts';
import { summarizeCalls } from './bad-day/summary.ts';
import type { Bench } from './harness/bench.ts';
import { startDelayProxy } from './harness/delay-proxy.ts';
import { sleep } from './harness/measure.ts';
import { createCallGenerator, PROCESS_COUNT } from './providers/workload.ts';

const CHART_PATH = join(ROOT, 'docs/bad-day.svg');

type WaitForOffset = (offsetMs: number) => Promise<void>;

async function mapVariants<Value>(getValue: (name: VariantName) => Promise<Value>) {
  const entries = await Promise.all(VARIANT_NAMES.map(async (name) => [name, await getValue(name)]));
  return Object.fromEntries(entries) as Record<VariantName, Value>;
}

/** Sends the same Poisson arrivals to every limiter, whether or not earlier calls have ended. */
async function runLoad(fleet: Fleet, seed: number, waitForOffset: WaitForOffset): Promise<RecordsByVariant> {
  const random = createSeededRandom(seed);
  const generateCall = createCallGenerator(WORKLOAD, seed, 0);
  const sampleIntervalMs = () => (-1000 * Math.log(1 - random())) / CALLS_PER_SECOND;
  const pendingCalls = [];
  for (let offsetMs = 0; offsetMs < DURATION_MS; offsetMs += sampleIntervalMs()) {
    await waitForOffset(offsetMs);
    const [call, routingKey, atMs] = [generateCall(), random(), offsetMs];
    pendingCalls.push(
      mapVariants(async (name) => ({ atMs, ...(await fleet.routeCall(name, call, routingKey)) })),
    );
  }
  const calls = await Promise.all(pendingCalls);
  return mapVariants(async (name) => calls.map((records) => records[name]));
}

function reportResults(bench: Bench, recordsByVariant: RecordsByVariant): void {
  const bestPeerLostCount = Math.min(
    ...[recordsByVariant.bottleneck, recordsByVariant.flexible].map(
      (records) => summarizeCalls(records).lostCount,
    ),
  );
  for (const name of VARIANT_NAMES) {
    const records = recordsByVariant[name];
    const { usefulPercent, lostCount, rejectedCount, p99WaitMs } = summarizeCalls(records);
    const lostCountsByPhase = Object.values(PHASES).map((phase) => summarizeCalls(records, phase).lostCount);
    const isHeddle = name.startsWith('heddle');
    for (const metric of [
      { label: 'useful calls', value: usefulPercent, unit: '%' },
      {
        label: `lost calls (by phase: ${lostCountsByPhase.join(', ')})`,
        value: lostCount,
        unit: '',
        atMost: isHeddle ? bestPeerLostCount / 2 : undefined,
      },
      { label: '429s', value: rejectedCount, unit: '', atMost: isHeddle ? 0 : undefined },
      { label: 'p99 added latency', value: p99WaitMs, unit: 'ms' },
    ]) {
      bench.recordMetric({ ...metric, label: `A bad day, ${VARIANT_LABELS[name]}: ${metric.label}` });
    }
  }
}

export default async function (bench: Bench): Promise<void> {
  const [server, redis] = await Promise.all([startHeddleServer(), startRedis({ persistent: true })]);
  bench.addCleanup(() => Promise.all([server.stop('SIGKILL'), redis.stop()]));
  let oneWayMs = 0;
  const [serverPort, redisPort] = await Promise.all(
    [server, redis].map(({ port }) => startDelayProxy(port, () => oneWayMs)),
  );
  const mockServer = bench.forkModule(new URL('./providers/mock-server.ts', import.meta.url));
  const startProvider = (): Promise<string> =>
    mockServer.call('startProvider', { requests: REQUEST_LIMIT }, 0);
  const fleet = new Fleet(bench, {
    services: { signalingUrl: `ws://127.0.0.1:${serverPort}/signal`, redisPort },
    providerUrls: await mapVariants(startProvider),
    warmUpProviderUrl: await startProvider(),
  });
  const processIndexes = Array.from({ length: PROCESS_COUNT }, (_, processIndex) => processIndex);
  await Promise.all(processIndexes.map((processIndex) => fleet.startProcess(processIndex)));
  // A new store makes no decision in its grace period. That is the cost of an installation, not of this day.
  await sleep(LEASE_MS);

  const startMs = performance.now();
  const waitForOffset: WaitForOffset = (offsetMs) =>
    sleep(Math.max(0, startMs + offsetMs - performance.now()));
  async function injectFaults(): Promise<void> {
    await waitForOffset(PHASES.kill.fromMs);
    await fleet.killProcess(0);
    await sleep(RESTART_DELAY_MS);
    await fleet.startProcess(0);
    for (const processIndex of processIndexes) {
      await waitForOffset(PHASES.deployment.fromMs + processIndex * DEPLOYMENT_STEP_MS);
      await fleet.replaceProcess(processIndex);
    }
    await waitForOffset(PHASES.outage.fromMs);
    await Promise.all([server.stop('SIGKILL'), redis.kill()]);
    await waitForOffset(PHASES.outage.toMs);
    await Promise.all([server.start(), redis.start()]);
    await waitForOffset(PHASES.distance.fromMs);
    oneWayMs = DISTANCE_ROUND_TRIP_MS / 2;
  }
  const [recordsByVariant] = await Promise.all([
    runLoad(fleet, bench.options.seed, waitForOffset),
    injectFaults(),
  ]);
  reportResults(bench, recordsByVariant);
  writeFileSync(CHART_PATH, renderChart(recordsByVariant));
}
