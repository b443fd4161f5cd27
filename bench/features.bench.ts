import type { LaneSpec } from '../src/protocol/lanes.ts';
import type { Bench } from './harness/bench.ts';
import { loadHeddle } from './harness/load-build.ts';
import { interleaveRuns, measureDurationMs, sleep, waitUntil } from './harness/measure.ts';
import { NODE_MEMBER_MODULE } from './variants/rooms.ts';

const { joinCluster } = await loadHeddle();

const SMALL_LANE_COUNT = 10;
const LARGE_LANE_COUNT = 1000;
const BUDGET_UNITS = 1_000_000;

/**
 * Returns one function per feature, which performs its setup and returns the duration of one operation in ms.
 */
async function createFeatureBenchmarks(bench: Bench, signaling: string, laneCount: number) {
  const laneNames = Array.from({ length: laneCount }, (_, index) => `lane${index}`);
  const createLanes = (weight: number): LaneSpec =>
    Object.fromEntries(laneNames.map((name) => [name, weight]));
  const room = bench.createRoomSecret();
  const sharedDirectoryOptions = {
    signaling,
    room,
    dataDir: bench.createTempDirectory(),
    recover: 'manual' as const,
  };
  const separateDirectoryOptions = { signaling, room, dataDir: bench.createTempDirectory() };

  const cluster = await joinCluster(sharedDirectoryOptions);
  const budget = await cluster.budget('bench', { units: BUDGET_UNITS, lanes: createLanes(1) });
  // Runs one call per lane, so that the ledger has an entry for every lane.
  await Promise.all(laneNames.map((name) => budget.run(name, () => {})));
  let revision = 1;

  return {
    async measureResize() {
      const units = BUDGET_UNITS + (++revision % 2 === 0 ? revision : -revision);
      return measureDurationMs(async () => {
        await budget.resize(units);
        await waitUntil('the new supply', () => budget.snapshot().supply === units, { everyMs: 1 });
      });
    },
    async measureReshape() {
      const weight = ++revision;
      return measureDurationMs(async () => {
        await budget.reshape(createLanes(weight));
        await Promise.all(laneNames.map((name) => budget.run(name, () => {})));
      });
    },
    async measureSnapshot() {
      const { charged } = budget.snapshot();
      await budget.run(laneNames[0], () => {});
      // Measures only the call that builds a new snapshot, not the calls that return the cached one.
      for (;;) {
        const startMs = performance.now();
        if (budget.snapshot().charged > charged) return performance.now() - startMs;
        await sleep(1);
      }
    },
    async measureStartup() {
      const { spec } = budget.snapshot();
      const startMs = performance.now();
      const joiningCluster = await joinCluster(separateDirectoryOptions);
      await (await joiningCluster.budget('bench', spec)).run(laneNames[0], () => {});
      const elapsedMs = performance.now() - startMs;
      await joiningCluster.leave();
      return elapsedMs;
    },
    async measureRecovery() {
      const { call, pid } = bench.forkModule(NODE_MEMBER_MODULE);
      const killedMemberId = await call('joinRoom', sharedDirectoryOptions, budget.snapshot().spec);
      const getHeldUnits = () =>
        budget.snapshot().members.find(({ id }) => id === killedMemberId)?.inLanes ?? 0;
      await call('advertiseDemand', laneNames, 1);
      await waitUntil('units in every lane', () => getHeldUnits() === laneCount);
      process.kill(pid, 'SIGKILL');
      await waitUntil('the killed member to become recoverable', () =>
        cluster.snapshot().recoverable.includes(killedMemberId),
      );
      return measureDurationMs(async () => {
        await cluster.recover(killedMemberId);
        await waitUntil('the recovered units', () => getHeldUnits() === 0, { everyMs: 1 });
      });
    },
  };
}

const FEATURE_LABELS = {
  measureResize: '`resize`, until the supply has changed',
  measureReshape: '`reshape` of every lane, and a call in each',
  measureSnapshot: '`snapshot` after a change',
  measureStartup: 'Start-up in Node, from `joinCluster` to the first call',
  measureRecovery: '`recover` of a member with units in every lane',
};

export default async function (bench: Bench): Promise<void> {
  const { signalingUrl } = await bench.startServer();
  const smallBenchmarks = await createFeatureBenchmarks(bench, signalingUrl, SMALL_LANE_COUNT);
  const largeBenchmarks = await createFeatureBenchmarks(bench, signalingUrl, LARGE_LANE_COUNT);
  for (const name of Object.keys(FEATURE_LABELS) as (keyof typeof FEATURE_LABELS)[]) {
    const { small, large } = await interleaveRuns(
      {
        small: async () => ({ ms: await smallBenchmarks[name]() }),
        large: async () => ({ ms: await largeBenchmarks[name]() }),
      },
      name === 'measureRecovery' ? 3 : 5,
    );
    bench.recordScaling({
      label: FEATURE_LABELS[name],
      small: { input: `${SMALL_LANE_COUNT} lanes`, ...small },
      large: { input: `${LARGE_LANE_COUNT.toLocaleString('en')} lanes`, ...large },
      inputRatio: LARGE_LANE_COUNT / SMALL_LANE_COUNT,
    });
  }
}
