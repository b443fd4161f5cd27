import type { Bench } from './harness/bench.ts';
import type { LimiterName } from './providers/limiters/limiter.ts';
import { reportCalendarReset, reportScenario } from './providers/report.ts';
import {
  CALENDAR_SCENARIO_NAME,
  createCalendarScenario,
  SCENARIOS,
  type Scenario,
} from './providers/scenarios.ts';
import { type Services, Testbed } from './providers/testbed.ts';

const DEFAULT_LIMITER_NAMES: LimiterName[] = ['heddle', 'bottleneck', 'flexible', 'p-throttle'];
/** The number of scenarios that run concurrently, each with all of its limiters. */
const BATCH_SIZE = 2;
/** The offset between the starts of concurrent runs, so that their bursts do not compete for the CPU. */
const START_OFFSET_MS = 370;
const MINUTE_MS = 60_000;

/** Runs `routine` on new processes, and kills them afterwards with the calls that are still queued. */
async function runOnTestbed(bench: Bench, services: Services, routine: (testbed: Testbed) => Promise<void>) {
  const scope = bench.createScope();
  const testbed = new Testbed(scope, services);
  await testbed.warmUp();
  await routine(testbed);
  await scope.close();
}

function selectLimiterNames(
  { options }: Bench,
  { limiterNames = DEFAULT_LIMITER_NAMES }: Scenario,
): LimiterName[] {
  return limiterNames.filter((name) => options.limiter?.includes(name) ?? true);
}

async function runBatch(bench: Bench, testbed: Testbed, scenarios: Scenario[]): Promise<void> {
  const runs = await Promise.all(
    scenarios.flatMap((scenario) =>
      selectLimiterNames(bench, scenario).map(async (name) => ({
        scenario,
        name,
        startRun: await testbed.prepareRun(scenario, name),
      })),
    ),
  );
  const nowMs = Date.now();
  const completedRuns = await Promise.all(
    runs.map(async (run, runIndex) => {
      const startAtMs = nowMs + (runIndex + 1) * START_OFFSET_MS;
      return { ...run, result: await run.startRun(startAtMs, startAtMs + run.scenario.durationMs) };
    }),
  );
  for (const [scenario, scenarioRuns] of Map.groupBy(completedRuns, ({ scenario }) => scenario)) {
    reportScenario(bench, scenario, new Map(scenarioRuns.map(({ name, result }) => [name, result])));
  }
}

async function runCalendarScenario(bench: Bench, testbed: Testbed): Promise<void> {
  // At least 15 s remain to join the room and exhaust the quota.
  const resetAtMs = Math.ceil((Date.now() + 15_000) / MINUTE_MS) * MINUTE_MS;
  const scenario = createCalendarScenario(resetAtMs);
  const startRun = await testbed.prepareRun(scenario, 'heddle');
  const startAtMs = Date.now();
  const { arrivals } = await startRun(startAtMs, resetAtMs + 5000, resetAtMs);
  reportCalendarReset(bench, scenario, arrivals, resetAtMs - startAtMs);
}

export default async function (bench: Bench): Promise<void> {
  const [{ signalingUrl }, redis] = await Promise.all([bench.startServer(), bench.startRedis()]);
  const services = { signalingUrl, redisPort: redis.port };
  const { scenario: scenarioNames = [...Object.keys(SCENARIOS), CALENDAR_SCENARIO_NAME], limiter } =
    bench.options;
  const scenarios = scenarioNames
    .flatMap((name) => SCENARIOS[name] ?? [])
    .filter((scenario) => selectLimiterNames(bench, scenario).length > 0);
  const hasCalendarScenario =
    scenarioNames.includes(CALENDAR_SCENARIO_NAME) && (limiter?.includes('heddle') ?? true);

  async function runBatches(): Promise<void> {
    while (scenarios.length > 0) {
      await runOnTestbed(bench, services, (testbed) =>
        runBatch(bench, testbed, scenarios.splice(0, BATCH_SIZE)),
      );
    }
  }
  // The calendar scenario is idle until the next whole minute, so it runs concurrently with the others.
  await Promise.all([
    runBatches(),
    hasCalendarScenario && runOnTestbed(bench, services, (testbed) => runCalendarScenario(bench, testbed)),
  ]);
}
