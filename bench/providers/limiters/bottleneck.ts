import Bottleneck from 'bottleneck';
import { getEnforcedRequestLimit } from '../provider.ts';
import type { QuotaSpec } from '../quotas.ts';
import type { Workload } from '../workload.ts';
import type { Limiter, LimiterOptions } from './limiter.ts';

/** Requests are spaced this much wider than the limit requires, to absorb timer and network jitter. */
export const SPACING_FACTOR = 1.03;
/** Refunds overstate the room in a window, where the refunded debit expires anyway, so the refill is slower. */
const WINDOW_REFILL_FRACTION = 0.85;
/** On Redis an idle reservoir rises only at a heartbeat, whose default interval is 5 s. */
const REFILL_INTERVAL_MS = 50;
const PRIORITIES = { chat: 0, batch: 9 };

function createReservoirOptions(intervalMs: number, amount: number, maximum: number) {
  return {
    reservoir: maximum,
    reservoirIncreaseMaximum: maximum,
    reservoirIncreaseAmount: amount,
    reservoirIncreaseInterval: intervalMs,
    heartbeatInterval: REFILL_INTERVAL_MS,
  };
}

function createTokenOptions({ algorithm, units, windowMs }: QuotaSpec, workload: Workload) {
  const amount = (units * REFILL_INTERVAL_MS) / windowMs;
  // A full reservoir and its refill would together exceed a window, so there it holds two of the largest calls.
  return algorithm === 'token-bucket'
    ? createReservoirOptions(REFILL_INTERVAL_MS, Math.floor(amount), Math.floor(units - amount))
    : createReservoirOptions(
        REFILL_INTERVAL_MS,
        Math.floor(amount * WINDOW_REFILL_FRACTION),
        2 * workload.estimatedTokens[1],
      );
}

/**
 * `pacing` selects how requests are spaced. `minTime` is exact, but assigns a start time to every queued call
 * at once, so a later call cannot overtake them. A `reservoir` keeps them queued.
 */
export async function openBottleneck(
  { scenario: { provider, workload }, sharedId, redisPort }: LimiterOptions,
  pacing: 'minTime' | 'reservoir',
): Promise<Limiter> {
  const connection = new Bottleneck.IORedisConnection({ clientOptions: { port: redisPort } });
  const { units, windowMs } = getEnforcedRequestLimit(provider);
  const spacingMs = Math.round((SPACING_FACTOR * windowMs) / units);
  const requests = new Bottleneck({
    id: `${sharedId}-requests`,
    connection,
    ...(pacing === 'minTime' ? { minTime: spacingMs } : createReservoirOptions(spacingMs, 1, 2)),
  });
  const tokens =
    provider.tokens &&
    new Bottleneck({
      id: `${sharedId}-tokens`,
      connection,
      ...createTokenOptions(provider.tokens, workload),
    });
  await Promise.all([requests.ready(), tokens?.ready()]);

  return {
    async schedule({ lane, estimatedTokens }, sendCall) {
      const priority = PRIORITIES[lane];
      const scheduleRequest = () => requests.schedule({ priority }, sendCall);
      if (!tokens) return void (await scheduleRequest());
      const usedTokens = await tokens.schedule({ priority, weight: estimatedTokens }, scheduleRequest);
      // A rejected call is not refunded, or the next call would be sent at once and be rejected too.
      if (usedTokens > 0) await tokens.incrementReservoir(estimatedTokens - usedTokens);
    },
  };
}
