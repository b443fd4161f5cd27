import type { Member } from '../support/member.ts';
import { expect, waitUntil } from '../support/test.ts';

/**
 * An interval during which a member held a lock, leadership or slot. All members share the host's wall clock.
 */
export interface HoldInterval {
  resource: string;
  memberId: string;
  /** The lock's grant or the leader's term. */
  fencingToken?: number;
  fromMs: number;
  toMs?: number;
}

/**
 * Installs globals in `member` that acquire locks, leadership and slots, and log each hold in
 * `holdIntervals`.
 */
export async function installTestHooks<MemberType extends Member>(member: MemberType): Promise<MemberType> {
  await member.evaluate(() => {
    globalThis.holdIntervals = [];
    const beginInterval = (resource, fencingToken, signal) => {
      const interval = { resource, memberId: cluster.self, fencingToken, fromMs: Date.now() };
      const endInterval = () => {
        interval.toMs ??= Date.now();
      };
      holdIntervals.push(interval);
      signal?.addEventListener('abort', endInterval);
      return endInterval;
    };

    /**
     * Holds lock `name` for `durationMs`, or until `releaseLock()` if it is omitted. Resolves to the error
     * code, if any.
     */
    globalThis.holdLock = (name, { durationMs, signal } = {}) => {
      const routine = async (context) => {
        const endInterval = beginInterval(`lock ${name}`, context.grant, context.signal);
        globalThis.lockContext = context;
        await new Promise((resolve) => {
          if (durationMs === undefined) globalThis.releaseLock = resolve;
          else setTimeout(resolve, durationMs);
        });
        endInterval();
      };
      return cluster.lock(name, routine, { signal }).catch(({ code }) => code);
    };

    globalThis.startCandidacy = (votes) =>
      cluster.elect('x', { votes }, (context) => {
        globalThis.leaderContext = context;
        beginInterval('leader', context.term, context.signal);
      });

    globalThis.requestSlots = (slotCount) => {
      const endIntervalBySlot = new Map();
      cluster.subscribe(() => {
        const slots = cluster.slots(slotCount) ?? [];
        for (const [slot, endInterval] of endIntervalBySlot)
          if (!slots.includes(slot) && endIntervalBySlot.delete(slot)) endInterval();
        for (const slot of slots)
          if (!endIntervalBySlot.has(slot)) endIntervalBySlot.set(slot, beginInterval(`slot ${slot}`));
      });
      cluster.slots(slotCount);
    };
  });
  return member;
}

/** Returns the intervals of `members` whose resource starts with `resource`, sorted by `fromMs`. */
export async function getHoldIntervals(members: Member[], resource = ''): Promise<HoldInterval[]> {
  const logs = await Promise.all(members.map((member) => member.evaluate(() => holdIntervals)));
  return logs
    .flat()
    .filter((interval) => interval.resource.startsWith(resource))
    .sort((a, b) => a.fromMs - b.fromMs || a.fencingToken - b.fencingToken);
}

/** Waits until `member` holds `resource`, and returns the open interval. */
export async function waitUntilHeld(
  member: Member,
  resource: string,
  timeoutMs?: number,
): Promise<HoldInterval> {
  let openInterval: HoldInterval | undefined;
  await waitUntil(async () => {
    openInterval = (await getHoldIntervals([member], resource)).find(({ toMs }) => toMs === undefined);
    return openInterval;
  }, timeoutMs).toBeDefined();
  return openInterval as HoldInterval;
}

/** Makes `member` request lock `x`, and waits until the arbiter has queued or granted the request. */
export function requestLock(member: Member, durationMs?: number): Promise<void> {
  return member.evaluate((durationMs) => {
    globalThis.lockAbortController = new AbortController();
    globalThis.outcome = holdLock('x', { durationMs, signal: lockAbortController.signal });
    return new Promise((resolve) => {
      const unsubscribe = cluster.watchDecisions(({ locks }) => {
        const lock = locks.find(({ name }) => name === 'x');
        if (lock?.holder === cluster.self || lock?.queue.includes(cluster.self)) resolve(unsubscribe());
      });
    });
  }, durationMs);
}

/** Returns the arbiter's locks and elections, as `member` next receives them. */
export function getDecisions(member: Member) {
  return member.evaluate(async () => {
    const { promise, resolve } = Promise.withResolvers();
    return promise.finally(cluster.watchDecisions(resolve));
  });
}

/** Asserts that no two intervals of a resource overlap, and that its fencing tokens strictly increase. */
export function expectExclusive(holdIntervals: HoldInterval[]): void {
  const lastIntervalByResource = new Map<string, HoldInterval>();
  const violations = holdIntervals.flatMap((interval) => {
    const previousInterval = lastIntervalByResource.get(interval.resource);
    lastIntervalByResource.set(interval.resource, interval);
    const isViolation =
      previousInterval &&
      (!(previousInterval.toMs <= interval.fromMs) || previousInterval.fencingToken >= interval.fencingToken);
    return isViolation ? [[previousInterval, interval]] : [];
  });
  expect(holdIntervals.length).toBeGreaterThan(0);
  expect(violations).toEqual([]);
}
