import { Redis } from 'ioredis';
import { RateLimiterRedis, RateLimiterRes } from 'rate-limiter-flexible';
import { sleep } from '../../harness/measure.ts';
import { getEnforcedRequestLimit } from '../provider.ts';
import type { QuotaSpec } from '../quotas.ts';
import { type Limiter, type LimiterOptions, MARGIN_MS } from './limiter.ts';

/** Consumes `points`, and waits for the next window as often as that is refused, unless `signal` has aborted. */
export async function consumePoints(
  limiter: RateLimiterRedis,
  key: string,
  points: number,
  signal?: AbortSignal,
): Promise<void> {
  while (!signal?.aborted) {
    try {
      await limiter.consume(key, points);
      return;
    } catch (rejection) {
      if (!(rejection instanceof RateLimiterRes)) throw rejection;
      await sleep(rejection.msBeforeNext + MARGIN_MS);
    }
  }
}

export async function openFlexible({
  scenario: { provider },
  sharedId,
  redisPort,
}: LimiterOptions): Promise<Limiter> {
  const storeClient = new Redis({ port: redisPort, enableAutoPipelining: true });
  await storeClient.ping();
  const createLimiter = ({ units, windowMs }: QuotaSpec) =>
    new RateLimiterRedis({ storeClient, keyPrefix: sharedId, points: units, duration: windowMs / 1000 });
  const requests = createLimiter(getEnforcedRequestLimit(provider));
  const tokens = provider.tokens && createLimiter(provider.tokens);

  return {
    async schedule({ estimatedTokens }, sendCall) {
      if (tokens) await consumePoints(tokens, 'tokens', estimatedTokens);
      await consumePoints(requests, 'requests', 1);
      const usedTokens = await sendCall();
      if (usedTokens > 0) await tokens?.reward('tokens', estimatedTokens - usedTokens);
    },
  };
}
