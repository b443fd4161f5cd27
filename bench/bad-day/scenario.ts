import type { QuotaSpec } from '../providers/quotas.ts';
import { PROCESS_COUNT, type Workload } from '../providers/workload.ts';

export const REQUEST_LIMIT: QuotaSpec = { algorithm: 'sliding-window', units: 150, windowMs: 3000 };
/** The mean rate of the Poisson arrivals: 90% of `REQUEST_LIMIT`. */
export const CALLS_PER_SECOND = 45;
export const WORKLOAD: Workload = {
  loopCounts: [],
  estimatedTokens: [500, 1500],
  durationMs: [100, 500],
  usedFraction: [0.5, 1],
  overrunProbability: 0,
};
/** A call that the provider has not accepted after this time is aborted. */
export const CALL_TIMEOUT_MS = 5000;
/** The time between the kill of a process and the start of its replacement. */
export const RESTART_DELAY_MS = 2000;
/** A process receives no new calls for this time before it stops, so that each earlier call can end. */
export const DRAIN_MS = CALL_TIMEOUT_MS + WORKLOAD.durationMs[1];
export const DEPLOYMENT_STEP_MS = 8000;
export const DISTANCE_ROUND_TRIP_MS = 50;

const DEPLOYMENT_START_MS = 20_000;
export const PHASES = {
  steady: { label: 'Steady', fromMs: 0, toMs: 8000 },
  kill: { label: 'Process killed', fromMs: 8000, toMs: DEPLOYMENT_START_MS },
  deployment: {
    label: 'Rolling deployment',
    fromMs: DEPLOYMENT_START_MS,
    toMs: DEPLOYMENT_START_MS + PROCESS_COUNT * DEPLOYMENT_STEP_MS + 2000,
  },
  outage: { label: 'Server or Redis down', fromMs: 46_000, toMs: 66_000 },
  recovery: { label: 'Restarted', fromMs: 66_000, toMs: 76_000 },
  distance: { label: `${DISTANCE_ROUND_TRIP_MS} ms distance`, fromMs: 76_000, toMs: 90_000 },
};
export const DURATION_MS = PHASES.distance.toMs;

export const VARIANT_LABELS = {
  heddle: 'Heddle, data kept',
  'heddle-fresh': 'Heddle, data lost',
  bottleneck: 'Bottleneck',
  flexible: 'rate-limiter-flexible',
};
export type VariantName = keyof typeof VARIANT_LABELS;
export const VARIANT_NAMES = Object.keys(VARIANT_LABELS) as VariantName[];

export interface CallOutcome {
  status: 'useful' | 'rejected' | 'timed-out' | 'killed';
  /** The time until the response headers or the timeout. Absent if the call's process was killed. */
  waitMs?: number;
}

/** `atMs` is the arrival of the call at the load balancer, relative to the start of the run. */
export type CallRecord = CallOutcome & { atMs: number };
export type RecordsByVariant = Record<VariantName, CallRecord[]>;
