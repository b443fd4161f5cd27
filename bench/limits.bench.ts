import type { BudgetSpec } from '../src/protocol/budget-types.ts';
import type { Bench } from './harness/bench.ts';
import { loadHeddle } from './harness/load-build.ts';
import { interleaveRuns, measureDurationMs } from './harness/measure.ts';

const { joinCluster } = await loadHeddle();

const SMALL_CALL_COUNT = 500;
const LARGE_CALL_COUNT = 50_000;
const BASE_SPEC = { units: 1e9, renewAfterMs: 1000 };
const CONCURRENCY_SPEC = { units: 64, renewAfterMs: 0 };

/** A call takes units from each listed budget. Only the concurrency limits make calls wait. */
const SPECS_BY_LABEL: Record<string, BudgetSpec[]> = {
  'a sliding window': [BASE_SPEC],
  "`countFrom: 'start'`": [{ ...BASE_SPEC, countFrom: 'start' }],
  'a token bucket': [{ ...BASE_SPEC, algorithm: 'token-bucket', countFrom: 'start' }],
  'a calendar day': [{ units: 1e9, resetEvery: 'day' }],
  '`burst` and `max`': [{ ...BASE_SPEC, burst: 1e8, lanes: { default: { max: 1e8 } } }],
  'two budgets, one a full concurrency limit': [BASE_SPEC, CONCURRENCY_SPEC],
};

export default async function (bench: Bench): Promise<void> {
  const { signalingUrl: signaling } = await bench.startServer();
  const cluster = await joinCluster({
    signaling,
    room: bench.createRoomSecret(),
    dataDir: bench.createTempDirectory(),
  });
  const runJob = (): Promise<void> => new Promise((resolve) => setImmediate(resolve));
  for (const [label, specs] of Object.entries(SPECS_BY_LABEL)) {
    const budgets = await Promise.all(specs.map((spec, index) => cluster.budget(`${label} ${index}`, spec)));
    const needs = budgets.map((budget) => ({ budget, lane: 'default' }));
    const runCall = () => (needs.length > 1 ? cluster.run(needs, runJob) : budgets[0].run('default', runJob));
    const measureCalls = async (callCount: number) => ({
      ms: await measureDurationMs(() => Promise.all(Array.from({ length: callCount }, runCall))),
    });
    const { small, large } = await interleaveRuns(
      { small: () => measureCalls(SMALL_CALL_COUNT), large: () => measureCalls(LARGE_CALL_COUNT) },
      3,
    );
    bench.recordScaling({
      label: `Concurrent Node calls under ${label}`,
      small: { input: `${SMALL_CALL_COUNT} calls`, ...small },
      large: { input: `${LARGE_CALL_COUNT.toLocaleString('en')} calls`, ...large },
      inputRatio: LARGE_CALL_COUNT / SMALL_CALL_COUNT,
    });
  }
  await cluster.leave();
}
