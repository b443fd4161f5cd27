import type { Scenario } from '../scenarios.ts';
import type { Call } from '../workload.ts';

export const LIMITER_LABELS = {
  heddle: 'Heddle',
  bottleneck: 'Bottleneck',
  'bottleneck-reservoir': 'Bottleneck, paced by a reservoir',
  flexible: 'rate-limiter-flexible',
  'p-throttle': 'p-throttle',
};
export type LimiterName = keyof typeof LIMITER_LABELS;

/** The peers add this to each window for network jitter. It equals Heddle's default `marginMs` for these windows. */
export const MARGIN_MS = 100;

export interface LimiterOptions {
  scenario: Scenario;
  /** Equal in the processes that share a limit: Heddle's room secret, or a Redis key prefix. */
  sharedId: string;
  signalingUrl: string;
  redisPort: number;
  dataDir: string;
}

/** A limiter wraps either the SDK's `fetch` or the SDK call. */
export interface Limiter {
  getFetch?(lane: Call['lane']): typeof fetch;
  /** `sendCall` resolves to the tokens used, which are 0 after a 429. */
  schedule?(call: Pick<Call, 'lane' | 'estimatedTokens'>, sendCall: () => Promise<number>): Promise<unknown>;
}
