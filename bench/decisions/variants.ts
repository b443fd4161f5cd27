/** Runs all variants of a row in one process, each with its own connection. */
import { Redis } from 'ioredis';
import { RateLimiterRedis } from 'rate-limiter-flexible';
import Redlock from 'redlock';
import type { Cluster, JoinOptions } from '../../src/protocol/client-types.ts';
import { loadHeddle } from '../harness/load-build.ts';
import {
  measureDurationMs,
  type RateSummary,
  runLoad,
  sleep,
  summarizeLatencies,
} from '../harness/measure.ts';

type Lock = (job: () => Promise<void>) => Promise<unknown>;

const LARGE_LIMIT = 2_000_000_000;
const { joinCluster } = await loadHeddle();
const clusters: Cluster[] = [];
const meters: Record<string, (key: string) => Promise<unknown>> = {};
const locks: Record<string, Lock[]> = {};

/** Joins `count` members, and resolves after the server's grace period has ended. */
export async function joinMembers(options: JoinOptions, count: number): Promise<void> {
  while (clusters.length < count) clusters.push(await joinCluster(options));
  const [firstCluster] = clusters as [Cluster];
  const limit = { windowMs: 60_000, limit: LARGE_LIMIT };
  meters.heddle = (key) => firstCluster.meter(key, 1, limit);
  locks.heddle = clusters.map((cluster) => (job) => cluster.lock('bench', job));
  await meters.heddle('ready');
}

export async function openFlexibleLimiter(
  name: string,
  port: number,
  enableAutoPipelining: boolean,
): Promise<void> {
  const storeClient = new Redis({ port, enableAutoPipelining });
  await storeClient.ping();
  const limiter = new RateLimiterRedis({ storeClient, points: LARGE_LIMIT, duration: 60 });
  meters[name] = (key) => limiter.consume(key);
}

export function openRedlock(name: string, port: number, count: number, retryDelay: number): void {
  locks[name] = Array.from({ length: count }, (): Lock => {
    const redlock = new Redlock([new Redis({ port })], {
      retryCount: -1,
      retryDelay,
      retryJitter: retryDelay,
    });
    return async (job) => {
      const lock = await redlock.acquire(['bench'], 5_000);
      await job();
      await lock.release();
    };
  });
}

export function measureMeter(name: string, keyCount: number): Promise<RateSummary> {
  const incrementMeter = meters[name] as (key: string) => Promise<unknown>;
  const names = Array.from({ length: keyCount }, (_, index) => `customer:${index}`);
  let callCount = 0;
  return runLoad(() => incrementMeter(names[callCount++ % keyCount] as string), {
    inFlight: 64,
    durationMs: 300,
  });
}

export interface LockRates extends RateSummary {
  /** Only the acquisitions whose contender differs from the previous holder. */
  handOversPerSecond: number;
}

/** Each contender repeatedly acquires the lock and holds it for `holdMs`. Measures the acquisition latency. */
export async function measureLockContention(
  name: string,
  durationMs: number,
  holdMs: number,
): Promise<LockRates> {
  const waitsMs: number[] = [];
  let handOverCount = 0;
  let lastHolder: Lock | undefined;
  const endMs = performance.now() + durationMs;
  const runLockLoop = async (lock: Lock): Promise<void> => {
    for (let requestedAtMs = performance.now(); requestedAtMs < endMs; requestedAtMs = performance.now()) {
      await lock(() => {
        waitsMs.push(performance.now() - requestedAtMs);
        if (lock !== lastHolder) handOverCount++;
        lastHolder = lock;
        return holdMs > 0 ? sleep(holdMs) : Promise.resolve();
      });
    }
  };
  const elapsedMs = await measureDurationMs(() => Promise.all((locks[name] as Lock[]).map(runLockLoop)));
  return {
    ...summarizeLatencies(waitsMs, elapsedMs),
    handOversPerSecond: (1000 * handOverCount) / elapsedMs,
  };
}

/** Measures the time until `count` slots are evenly distributed among `memberCount` members. */
export async function measureSlotAssignment(memberCount: number, count: number): Promise<{ ms: number }> {
  const participants = clusters.slice(0, memberCount);
  const unsubscribers: (() => void)[] = [];
  const ms = await measureDurationMs(
    () =>
      new Promise<void>((resolve) => {
        const isBalanced = (): boolean =>
          participants.every((cluster) => cluster.slots(count)?.length === count / memberCount);
        for (const cluster of participants) {
          cluster.slots(count);
          unsubscribers.push(cluster.subscribe(() => isBalanced() && resolve()));
        }
      }),
  );
  for (const unsubscribe of unsubscribers) unsubscribe();
  for (const cluster of participants) cluster.releaseSlots(count);
  await flushRequests();
  return { ms };
}

/** Measures the time until each of `count` elections among `memberCount` candidates has a leader. */
export async function measureElections(memberCount: number, count: number): Promise<{ ms: number }> {
  const resignations: (() => void)[] = [];
  const runElection = (index: number) =>
    new Promise((resolve) => {
      for (const [votes, cluster] of clusters.slice(0, memberCount).entries()) {
        resignations.push(cluster.elect(`election ${index}`, { votes, quorum: memberCount }, resolve));
      }
    });
  const ms = await measureDurationMs(() =>
    Promise.all(Array.from({ length: count }, (_, index) => runElection(index))),
  );
  for (const resign of resignations) resign();
  await flushRequests();
  return { ms };
}

/** Makes one arbiter round trip per member, which completes after all of the member's earlier requests. */
function flushRequests(): Promise<unknown> {
  return Promise.all(clusters.map((cluster) => cluster.lock(cluster.self, () => {})));
}
