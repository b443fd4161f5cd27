import Bottleneck from 'bottleneck';
import { Redis } from 'ioredis';
import { RateLimiterRedis } from 'rate-limiter-flexible';
import type { BudgetSpec } from '../../src/protocol/budget-types.ts';
import type { JoinOptions } from '../../src/protocol/client-types.ts';
import { loadHeddle } from '../harness/load-build.ts';
import { initializeMember, limiters } from './member.ts';

export * from './member.ts';

const { joinCluster } = await loadHeddle();

export const joinRoom = (options: JoinOptions, spec: BudgetSpec) =>
  initializeMember(joinCluster(options), spec);

/**
 * Opens one limiter with auto-pipelining and one without, because it helps only under load. Rows report the
 * faster one.
 */
export async function openFlexibleLimiter(
  port: number,
  { units, renewAfterMs }: Required<BudgetSpec>,
): Promise<void> {
  for (const name of ['flexible', 'flexiblePipelined']) {
    const storeClient = new Redis({ port, enableAutoPipelining: name === 'flexiblePipelined' });
    await storeClient.ping();
    const limiter = new RateLimiterRedis({ storeClient, points: units, duration: renewAfterMs / 1000 });
    limiters[name] = (job) => limiter.consume('bench').then(job);
  }
}

export async function openBottleneck(port: number, { units, renewAfterMs }: BudgetSpec): Promise<void> {
  const limit = renewAfterMs
    ? { reservoir: units, reservoirRefreshAmount: units, reservoirRefreshInterval: renewAfterMs }
    : { maxConcurrent: units };
  const limiter = new Bottleneck({ id: 'bench', datastore: 'ioredis', clientOptions: { port }, ...limit });
  await limiter.ready();
  limiters.bottleneck = (job) => limiter.schedule(async () => job());
}
