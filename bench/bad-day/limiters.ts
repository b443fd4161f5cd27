/** The limiters of the bad-day row, each configured to continue while its server is down. */
import Bottleneck from 'bottleneck';
import { Redis } from 'ioredis';
import { RateLimiterMemory, RateLimiterRedis } from 'rate-limiter-flexible';
import { loadHeddle } from '../harness/load-build.ts';
import { waitUntil } from '../harness/measure.ts';
import { SPACING_FACTOR } from '../providers/limiters/bottleneck.ts';
import { consumePoints } from '../providers/limiters/flexible.ts';
import type { LimiterOptions } from '../providers/limiters/limiter.ts';
import { PROCESS_COUNT } from '../providers/workload.ts';
import { REQUEST_LIMIT, type VariantName } from './scenario.ts';

export type ConnectionOptions = Omit<LimiterOptions, 'scenario'>;

/** Limits calls either in `fetch` or in `waitForAdmission`. */
export interface ResilientLimiter {
  fetch?: typeof fetch;
  waitForAdmission?(signal: AbortSignal): Promise<unknown>;
  close(): unknown;
}

const { units, windowMs } = REQUEST_LIMIT;
/** ioredis emits an error for each failed connection attempt, and Bottleneck for each failed heartbeat. */
const ignoreConnectionError = (): void => {};

async function openHeddle({ sharedId, signalingUrl, dataDir }: ConnectionOptions): Promise<ResilientLimiter> {
  const { joinCluster } = await loadHeddle();
  const cluster = await joinCluster({ room: sharedId, signaling: signalingUrl, dataDir });
  const budget = await cluster.budget('requests', { units, renewAfterMs: windowMs, countFrom: 'start' });
  return { fetch: budget.wrapFetch('default'), close: () => cluster.leave() };
}

/** Bottleneck has no fallback, so a local limiter with this process's part of the rate replaces it without Redis. */
async function openBottleneck({ sharedId, redisPort }: ConnectionOptions): Promise<ResilientLimiter> {
  const client = new Redis({ port: redisPort, maxRetriesPerRequest: 0 });
  const connection = new Bottleneck.IORedisConnection({ client });
  connection.on('error', ignoreConnectionError);
  const spacingMs = (SPACING_FACTOR * windowMs) / units;
  const sharedLimiter = new Bottleneck({ id: sharedId, connection, minTime: Math.round(spacingMs) });
  sharedLimiter.on('error', ignoreConnectionError);
  const localLimiter = new Bottleneck({ minTime: Math.round(spacingMs * PROCESS_COUNT) });
  await sharedLimiter.ready();
  const waitForLimiter = (limiter: Bottleneck) => limiter.schedule(async () => {});
  return {
    waitForAdmission: () =>
      client.status === 'ready'
        ? waitForLimiter(sharedLimiter).catch(() => waitForLimiter(localLimiter))
        : waitForLimiter(localLimiter),
    close: () => sharedLimiter.disconnect(),
  };
}

async function openFlexible({ sharedId, redisPort }: ConnectionOptions): Promise<ResilientLimiter> {
  const storeClient = new Redis({ port: redisPort, enableOfflineQueue: false, maxRetriesPerRequest: 0 });
  storeClient.on('error', ignoreConnectionError);
  await waitUntil('the connection to Redis', () => storeClient.status === 'ready');
  const duration = windowMs / 1000;
  const limiter = new RateLimiterRedis({
    storeClient,
    keyPrefix: sharedId,
    points: units,
    duration,
    insuranceLimiter: new RateLimiterMemory({ points: units / PROCESS_COUNT, duration }),
  });
  return {
    waitForAdmission: (signal) => consumePoints(limiter, 'requests', 1, signal),
    close: () => storeClient.disconnect(),
  };
}

export const LIMITER_FACTORIES: Record<
  VariantName,
  (options: ConnectionOptions) => Promise<ResilientLimiter>
> = {
  heddle: openHeddle,
  'heddle-fresh': openHeddle,
  bottleneck: openBottleneck,
  flexible: openFlexible,
};
