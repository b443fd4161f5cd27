/** Benchmark operations common to tabs and Node processes. Each instance of this module is one member. */
import type { BudgetSpec } from '../../src/protocol/budget-types.ts';
import type { Budget, Cluster } from '../../src/protocol/client-types.ts';
import type { LinkShape } from '../../src/seam/seam.ts';
import {
  type LoadOptions,
  measureDurationMs,
  type RateSummary,
  runLoad,
  sleep,
  summarizeLatencies,
} from '../harness/measure.ts';

/** Runs `job` after the limiter admits it. */
export type Limiter = (job: () => unknown) => Promise<unknown>;

export const limiters: Record<string, Limiter> = {};
export let cluster: Cluster;
export let budget: Budget;
let unresponsiveEventCount = 0;

export async function initializeMember(
  clusterPromise: Promise<Cluster>,
  spec: BudgetSpec,
  lane = 'default',
): Promise<string> {
  cluster = await clusterPromise;
  cluster.onEvent(({ type }) => {
    if (type === 'PeerUnresponsive') unresponsiveEventCount++;
  });
  budget = await cluster.budget('bench', spec);
  limiters.heddle = (job) => budget.run(lane, job);
  return cluster.self;
}

/** Adds the limiter `heddleInfiniteLease`: a second budget with the same `spec`, whose leases never expire. */
export async function openInfiniteLeaseBudget(spec: BudgetSpec): Promise<void> {
  const secondBudget = await cluster.budget('infinite', { ...spec, leaseMs: Number.POSITIVE_INFINITY });
  limiters.heddleInfiniteLease = (job) => secondBudget.run('default', job);
}

export const leaveCluster = (): Promise<void> => cluster.leave();
export const getShardId = (): number => cluster.snapshot().shardId;
export const setLinkShape = (link: LinkShape): void => cluster.network.shape(link);
export const getUnresponsiveEventCount = (): number => unresponsiveEventCount;
export const advertiseDemand = (lanes: string[], units: number): void => {
  for (const lane of lanes) budget.advertise(lane, units);
};

export function countAlivePeers(link?: 'direct'): number {
  return cluster.peers().filter((peer) => peer.state === 'alive' && (!link || peer.link === link)).length;
}

const noop = (): void => {};

export function saturateLimiter(name: string, load: LoadOptions & { jobMs?: number }): Promise<RateSummary> {
  const { jobMs } = load;
  const limiter = limiters[name] as Limiter;
  const job = jobMs ? () => sleep(jobMs) : noop;
  return runLoad(() => limiter(job), load);
}

/**
 * Makes `callCount` open-loop calls, one per `intervalMs`, and measures the time from each call to the start
 * of its job.
 */
export async function measureAdmissions(
  name: string,
  callCount: number,
  intervalMs: number,
): Promise<RateSummary> {
  const waitsMs: number[] = [];
  const calls: Promise<unknown>[] = [];
  const elapsedMs = await measureDurationMs(async () => {
    while (calls.length < callCount) {
      await sleep(intervalMs);
      const calledAtMs = performance.now();
      calls.push((limiters[name] as Limiter)(() => waitsMs.push(performance.now() - calledAtMs)));
    }
    await Promise.all(calls);
  });
  return summarizeLatencies(waitsMs, elapsedMs);
}

/** Baseline for `measureQueue` without a limiter: an array with one promise per request. */
export async function measurePromiseQueue(
  requestCount: number,
  repeatCount: number,
): Promise<{ microseconds: number }> {
  const elapsedMs = await measureDurationMs(async () => {
    for (let iteration = 0; iteration < repeatCount; iteration++) {
      const resolvers: ((value?: unknown) => void)[] = [];
      const pendingRequests = Array.from({ length: requestCount }, () =>
        new Promise((resolve) => resolvers.push(resolve)).then(noop),
      );
      for (const resolve of resolvers) resolve();
      await Promise.all(pendingRequests);
    }
  });
  return { microseconds: (1000 * elapsedMs) / (requestCount * repeatCount) };
}

/**
 * Queues `requestCount` requests behind a reservation of all units, then cancels it. Repeats `repeatCount`
 * times.
 */
export async function measureQueue(
  requestCount: number,
  repeatCount: number,
): Promise<{ microseconds: number }> {
  let elapsedMs = 0;
  for (let iteration = 0; iteration < repeatCount; iteration++) {
    const blockingReservation = await budget.reserve('default', budget.snapshot().supply);
    elapsedMs += await measureDurationMs(() => {
      const pendingRequests = Array.from({ length: requestCount }, () => budget.run('default', noop));
      blockingReservation.cancel();
      return Promise.all(pendingRequests);
    });
  }
  return { microseconds: (1000 * elapsedMs) / (requestCount * repeatCount) };
}

/** Saturates the budget with jobs of `jobMs`, and returns the wall-clock time at which each job started. */
export async function recordAdmissionTimes(load: LoadOptions & { jobMs: number }): Promise<number[]> {
  const admittedAtMs: number[] = [];
  const runJob = (): Promise<void> => {
    admittedAtMs.push(Date.now());
    return sleep(load.jobMs);
  };
  await runLoad(() => (limiters.heddle as Limiter)(runJob), load);
  return admittedAtMs;
}
