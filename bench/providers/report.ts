import type { Bench } from '../harness/bench.ts';
import { getQuantile } from '../harness/measure.ts';
import type { QuotaUsage } from '../harness/results.ts';
import { simulateIdealLimiter } from './ideal-limiter.ts';
import { LIMITER_LABELS, type LimiterName } from './limiters/limiter.ts';
import type { Arrival } from './provider.ts';
import { getCapacity, type QuotaSpec } from './quotas.ts';
import type { Scenario } from './scenarios.ts';
import type { RunResult } from './testbed.ts';

/** The target where estimates are not upper bounds. Where they are, it is 0. */
const OVERRUN_REJECTED_FRACTION_MAX = 1 / 500;

function summarizeArrivals(
  { provider, bindingLimit, durationMs }: Scenario,
  arrivals: Arrival[],
): QuotaUsage {
  const acceptedCalls = arrivals.filter(({ isAccepted }) => isAccepted);
  const usedUnits = acceptedCalls.reduce(
    (sum, { usedTokens }) => sum + (bindingLimit === 'tokens' ? usedTokens : 1),
    0,
  );
  const usedPercent = (100 * usedUnits) / getCapacity(provider[bindingLimit] as QuotaSpec, durationMs);
  const rejectedCount = arrivals.length - acceptedCalls.length;
  const rejectedPercent = (100 * rejectedCount) / Math.max(1, arrivals.length);
  return {
    usedPercent,
    callCount: arrivals.length,
    rejectedCount,
    lossPercent: Math.max(0, 100 - usedPercent) + rejectedPercent,
  };
}

function reportUtilization(bench: Bench, scenario: Scenario, results: Map<LimiterName, RunResult>): void {
  const { heddle, ...peers } = Object.fromEntries(
    results.entries().map(([name, { arrivals }]) => [name, summarizeArrivals(scenario, arrivals)]),
  );
  bench.recordUtilization({
    label: scenario.label,
    heddle,
    peers: Object.entries(peers).map(([name, usage]) => ({
      label: LIMITER_LABELS[name as LimiterName],
      ...usage,
    })),
    ideal: summarizeArrivals(scenario, simulateIdealLimiter(scenario, bench.options.seed)),
    minUsedPercent: scenario.minUsedPercent,
    maxRejectedFraction: scenario.workload.overrunProbability > 0 ? OVERRUN_REJECTED_FRACTION_MAX : 0,
  });
}

function reportChatWaits(bench: Bench, scenario: Scenario, results: Map<LimiterName, RunResult>): void {
  const measureWait = ({ chatWaitsMs }: RunResult) => ({ value: getQuantile(chatWaitsMs, 0.95) });
  const heddleResult = results.get('heddle');
  for (const [name, result] of results) {
    const label = LIMITER_LABELS[name];
    const { usedPercent, rejectedCount } = summarizeArrivals(scenario, result.arrivals);
    bench.recordMetric({ label: `Chat and batch, ${label}: limit used`, value: usedPercent, unit: '%' });
    bench.recordMetric({
      label: `Chat and batch, ${label}: 429s`,
      value: rejectedCount,
      unit: '',
      atMost: name === 'heddle' ? 0 : undefined,
    });
    if (!heddleResult || results.size === 1) {
      bench.recordMetric({ label: `${scenario.label}, ${label}`, ...measureWait(result), unit: 'ms' });
    } else if (name !== 'heddle') {
      bench.recordComparison({
        label: scenario.label,
        baselineLabel: `${label}, with priorities`,
        unit: 'ms',
        better: 'lower',
        heddle: measureWait(heddleResult),
        peer: measureWait(result),
        target: name === 'bottleneck' ? 10 : undefined,
      });
    }
  }
}

export function reportScenario(bench: Bench, scenario: Scenario, results: Map<LimiterName, RunResult>): void {
  (scenario.workload.chatIntervalMs ? reportChatWaits : reportUtilization)(bench, scenario, results);
}

/** `resetAtMs` is relative to the first call, as the times of `arrivals` are. */
export function reportCalendarReset(
  bench: Bench,
  { label, provider }: Scenario,
  arrivals: Arrival[],
  resetAtMs: number,
): void {
  const { units } = provider.requests;
  const acceptedCalls = arrivals.filter(({ isAccepted }) => isAccepted);
  const callsAfterReset = acceptedCalls.filter(({ atMs }) => atMs >= resetAtMs);
  bench.recordMetric({
    label: `${label}: calls accepted before its reset`,
    value: acceptedCalls.length - callsAfterReset.length,
    unit: '',
    atLeast: units,
  });
  bench.recordMetric({
    label: `${label}: time from its reset until all of it is used again`,
    value: (callsAfterReset[units - 1]?.atMs ?? Number.POSITIVE_INFINITY) - resetAtMs,
    unit: 'ms',
    atMost: 2000,
  });
  bench.recordMetric({
    label: `${label}: 429s`,
    value: arrivals.length - acceptedCalls.length,
    unit: '',
    atMost: 0,
  });
}
