import { getMeanOverlap } from '../../e2e/support/mock-api.ts';
import { sleep } from '../harness/measure.ts';
import { BUDGETS, LEASE_MS } from './budgets.ts';
import { createFaultPlanner, type Fault, MEMBER_NAMES } from './fault-plan.ts';
import { trySendCall } from './member-routines.ts';
import { getPeakUsage, isStalledCall, type TimedCall } from './overspend.ts';
import { type InjectedBug, SoakTestbed } from './testbed.ts';

/** Covers a reconnection, for which Chromium can wait 7 s, and a restarted arbiter's 5 s without expiry. */
const RECOVERY_MS = 12_000;
/** Longer than every window, so that each member has units to use in it. */
const MEASUREMENT_MS = 7000;
/** A unit is idle for the duration of each call and transfer, so this bound only detects a lasting slowdown. */
const UTILIZATION_MIN = 0.75;

export interface SoakOptions {
  seed: number;
  durationMs: number;
  injectedBug: InjectedBug | undefined;
  logEvent(event: object): void;
}

async function injectFaults(testbed: SoakTestbed, faults: Fault[], { logEvent }: SoakOptions): Promise<void> {
  const startMs = performance.now();
  await Promise.all(
    Map.groupBy(faults, ({ target }) => target)
      .values()
      .map(async (targetFaults) => {
        for (const fault of targetFaults) {
          await sleep(Math.max(0, startMs + fault.offsetMs - performance.now()));
          logEvent({ type: 'fault', ...fault });
          await testbed.injectFault(fault);
          logEvent({ type: 'fault-ended', target: fault.target });
        }
      }),
  );
}

/** Checks that one call for the whole supply is admitted, and that all members then use the budget. */
async function checkNoDecay(
  testbed: SoakTestbed,
  budgetName: string,
  memberName: string,
  { logEvent }: SoakOptions,
): Promise<string[]> {
  const { units, renewAfterMs } = BUDGETS[budgetName];
  const member = testbed.getMember(memberName);
  // One window until lost units are reclaimed, and one to accumulate the units that others used meanwhile.
  const maxWaitMs = RECOVERY_MS + LEASE_MS + 2 * renewAfterMs;
  const requestedAtMs = performance.now();
  const isAdmitted = await member.evaluate(trySendCall, {
    ...testbed.getCallOptions(memberName, budgetName),
    cost: units,
    maxWaitMs,
  });
  if (!isAdmitted) {
    logEvent({ type: 'snapshot', memberName, snapshot: await member.getSnapshot(budgetName) });
    return [
      `Decay: ${memberName} did not obtain all ${units} units of ${budgetName} within ${maxWaitMs} ms.`,
    ];
  }
  const waitMs = Math.round(performance.now() - requestedAtMs);
  await sleep(renewAfterMs);
  const fromMs = performance.now();
  await sleep(MEASUREMENT_MS);
  const calls = testbed.mockApis[budgetName].getCalls({ fromMs: fromMs - renewAfterMs });
  const occupiedIntervals = calls.map((call) => ({
    ...call,
    endMs: Math.max(call.endMs, call.atMs + renewAfterMs),
  }));
  const utilization = getMeanOverlap(occupiedIntervals, fromMs, fromMs + MEASUREMENT_MS) / units;
  logEvent({ type: 'recovery', budgetName, waitMs, utilization });
  return [
    ...(utilization < UTILIZATION_MIN
      ? [`Decay: the utilization of ${budgetName} is ${utilization.toFixed(2)}.`]
      : []),
    ...MEMBER_NAMES.filter(
      (name) => !calls.some(({ memberId, cost }) => memberId === name && cost === 1),
    ).map((name) => `Decay: ${name} made no call in ${budgetName} in ${MEASUREMENT_MS} ms.`),
  ];
}

function checkNoOverspend(
  testbed: SoakTestbed,
  budgetName: string,
  fromMs: number,
  { logEvent }: SoakOptions,
): string[] {
  const budget = BUDGETS[budgetName];
  const calls = testbed.mockApis[budgetName].getCalls({ fromMs: fromMs - MEASUREMENT_MS }) as TimedCall[];
  const peakUnits = getPeakUsage(calls, budget);
  logEvent({ type: 'usage', budgetName, peakUnits, stalledCallCount: calls.filter(isStalledCall).length });
  if (peakUnits <= budget.units) return [];
  logEvent({ type: 'calls', budgetName, calls });
  return [
    `Overspend: the mock API counted ${peakUnits} units of ${budgetName}, whose limit is ${budget.units}.`,
  ];
}

/** Alternates faults and checks for `options.durationMs`. Returns the violations of the first round that has any. */
export async function runRounds(options: SoakOptions): Promise<string[]> {
  const endMs = performance.now() + options.durationMs;
  const planFaults = createFaultPlanner(options.seed);
  const budgetNames = Object.keys(BUDGETS);
  await using testbed = new SoakTestbed(options.injectedBug);
  await testbed.start();
  for (let roundIndex = 0, fromMs = 0; roundIndex === 0 || fromMs < endMs; roundIndex++) {
    const faults = planFaults();
    options.logEvent({ type: 'round', roundIndex });
    await injectFaults(testbed, faults, options);
    const memberName = MEMBER_NAMES[roundIndex % MEMBER_NAMES.length];
    const decayViolations = await Promise.all(
      budgetNames.map((name) => checkNoDecay(testbed, name, memberName, options)),
    );
    await Promise.all(MEMBER_NAMES.map((name) => testbed.collectErrors(name)));
    const violations = [
      ...budgetNames.flatMap((name) => checkNoOverspend(testbed, name, fromMs, options)),
      ...decayViolations.flat(),
      ...testbed.unexpectedErrors,
    ];
    const callCount = Object.values(testbed.mockApis).reduce(
      (sum, api) => sum + api.getCalls({ fromMs }).length,
      0,
    );
    console.log(
      `Round ${roundIndex}: ${faults.length} faults, ${callCount} calls, ${violations.length} violations.`,
    );
    if (violations.length > 0) return violations;
    fromMs = performance.now();
  }
  return [];
}
