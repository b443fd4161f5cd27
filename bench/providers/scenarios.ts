import type { LimiterName } from './limiters/limiter.ts';
import type { ProviderSpec } from './provider.ts';
import type { QuotaSpec } from './quotas.ts';
import type { Workload } from './workload.ts';

export interface Scenario {
  label: string;
  provider: ProviderSpec;
  workload: Workload;
  /** The limit whose utilization is reported. */
  bindingLimit: 'requests' | 'tokens';
  /** A multiple of the binding limit's `windowMs`. */
  durationMs: number;
  /** Heddle's target for the utilization of the binding limit. */
  minUsedPercent?: number;
  /** Default: Heddle and the three peers. */
  limiterNames?: LimiterName[];
  /** Set for a calendar quota: the time zone whose midnight resets it. */
  timeZone?: string;
}

const LLM_WORKLOAD: Workload = {
  loopCounts: [35, 35, 35],
  estimatedTokens: [500, 1500],
  durationMs: [900, 3000],
  usedFraction: [0.5, 1],
  overrunProbability: 0.2,
};

const createLimits = (
  algorithm: QuotaSpec['algorithm'],
  windowMs: number,
  requestCount: number,
  tokenCount: number,
): ProviderSpec => ({
  requests: { algorithm, windowMs, units: requestCount },
  tokens: { algorithm, windowMs, units: tokenCount },
});

const REQUESTS_BIND: Scenario = {
  label: 'Requests bind, sliding window',
  provider: createLimits('sliding-window', 3000, 60, 120_000),
  workload: LLM_WORKLOAD,
  bindingLimit: 'requests',
  durationMs: 21_000,
  minUsedPercent: 97,
};

const LLM_SCENARIOS: Record<string, Scenario> = {
  requests: REQUESTS_BIND,
  'tokens-sliding': {
    ...REQUESTS_BIND,
    label: 'Tokens bind, sliding window',
    provider: createLimits('sliding-window', 3000, 60, 30_000),
    bindingLimit: 'tokens',
    minUsedPercent: 86,
  },
  'tokens-bucket': {
    ...REQUESTS_BIND,
    label: 'Tokens bind, token bucket',
    provider: createLimits('token-bucket', 3000, 60, 30_000),
    bindingLimit: 'tokens',
  },
  skewed: {
    ...REQUESTS_BIND,
    label: 'Requests bind, one busy process',
    workload: { ...LLM_WORKLOAD, loopCounts: [103, 1, 1] },
  },
};

/** Returns `scenario` with estimates that are upper bounds of the real usage. */
function removeOverruns(scenario: Scenario): Scenario {
  return {
    ...scenario,
    label: `${scenario.label}, upper bounds`,
    workload: { ...scenario.workload, overrunProbability: 0 },
    // Unused estimates occupy the token limit until their calls end, so the ideal limiter is the reference.
    minUsedPercent: scenario.bindingLimit === 'tokens' ? undefined : scenario.minUsedPercent,
  };
}

export const SCENARIOS: Record<string, Scenario> = {
  ...Object.fromEntries(
    Object.entries(LLM_SCENARIOS).flatMap(([name, scenario]) => [
      [name, scenario],
      [`${name}-bounded`, removeOverruns(scenario)],
    ]),
  ),
  'per-second': {
    label: '100 requests in 5 s, enforced as 20 a second',
    provider: { ...createLimits('sliding-window', 5000, 100, 500_000), enforcementPeriodMs: 1000 },
    workload: { ...LLM_WORKLOAD, loopCounts: [40, 15, 5], durationMs: [200, 2000], overrunProbability: 0 },
    bindingLimit: 'requests',
    durationMs: 20_000,
  },
  'fixed-window': {
    label: '30 requests in a fixed window of 2 s, short calls',
    provider: { requests: { algorithm: 'fixed-window', windowMs: 2000, units: 30 } },
    workload: { ...LLM_WORKLOAD, loopCounts: [8, 8, 8], durationMs: [50, 400], overrunProbability: 0 },
    bindingLimit: 'requests',
    durationMs: 20_000,
  },
  'large-costs': {
    label: '100,000 tokens in a bucket of 5 s, costs of 200 to 8,000',
    provider: createLimits('token-bucket', 5000, 500, 100_000),
    workload: {
      loopCounts: [20, 10, 5],
      estimatedTokens: [200, 8000],
      durationMs: [200, 2000],
      usedFraction: [0.2, 1],
      overrunProbability: 0,
    },
    bindingLimit: 'tokens',
    durationMs: 20_000,
  },
  'one-per-second': {
    label: 'One request a second, 1.5 s responses',
    provider: { requests: { algorithm: 'sliding-window', windowMs: 1000, units: 1 } },
    workload: { ...LLM_WORKLOAD, loopCounts: [2, 2, 2], durationMs: [1500, 1500], overrunProbability: 0 },
    bindingLimit: 'requests',
    durationMs: 21_000,
    minUsedPercent: 90,
  },
  chat: {
    ...REQUESTS_BIND,
    label: 'p95 wait of a chat call behind a batch backlog in another process',
    workload: { ...LLM_WORKLOAD, loopCounts: [100, 0, 0], overrunProbability: 0, chatIntervalMs: [200, 600] },
    limiterNames: ['heddle', 'bottleneck', 'bottleneck-reservoir'],
  },
};

export const CALENDAR_SCENARIO_NAME = 'calendar';

/**
 * Returns a daily quota that resets at `resetAtMs`, a whole minute. Its time zone is the UTC offset at which
 * that minute is midnight, so no clock is mocked.
 */
export function createCalendarScenario(resetAtMs: number): Scenario {
  const dayMs = 86_400_000;
  return {
    label: 'A daily quota of 30',
    provider: { requests: { algorithm: 'fixed-window', windowMs: dayMs, units: 30 } },
    workload: { ...LLM_WORKLOAD, loopCounts: [12, 12, 12], durationMs: [50, 200], overrunProbability: 0 },
    bindingLimit: 'requests',
    durationMs: dayMs,
    timeZone: `-${new Date(resetAtMs).toISOString().slice(11, 16)}`,
  };
}
