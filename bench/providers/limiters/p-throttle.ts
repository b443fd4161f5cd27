import pThrottle from 'p-throttle';
import { getEnforcedRequestLimit } from '../provider.ts';
import type { QuotaSpec } from '../quotas.ts';
import { PROCESS_COUNT } from '../workload.ts';
import { type Limiter, type LimiterOptions, MARGIN_MS } from './limiter.ts';

/** p-throttle shares no state between processes, so each has an equal part of the rate. */
function createThrottle({ units, windowMs }: QuotaSpec) {
  const limit = Math.max(1, Math.floor(units / PROCESS_COUNT));
  const interval = windowMs * Math.max(1, (limit * PROCESS_COUNT) / units) + MARGIN_MS;
  const throttle = pThrottle({ limit, interval, strict: true, weight: (cost: number) => cost });
  return throttle((_cost: number) => {});
}

export function openPThrottle({ scenario: { provider } }: LimiterOptions): Limiter {
  const waitForRequests = createThrottle(getEnforcedRequestLimit(provider));
  const waitForTokens = provider.tokens && createThrottle(provider.tokens);
  return {
    async schedule({ estimatedTokens }, sendCall) {
      await waitForTokens?.(estimatedTokens);
      await waitForRequests(1);
      return sendCall();
    },
  };
}
