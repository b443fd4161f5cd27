import { afterEach, describe, expect, test, vi } from 'vitest';
import { createTestRoom } from './index.ts';

const noop = () => {};
const DAY_MS = 86_400_000;

afterEach(() => vi.useRealTimers());

describe.each(['real', 'fake'])('with %s timers', (timerKind) => {
  async function createFixture(memberCount, spec) {
    if (timerKind === 'fake') vi.useFakeTimers({ toNotFake: ['nextTick'] });
    const room = createTestRoom();
    const clusters = [];
    while (clusters.length < memberCount)
      clusters.push(await room.join({ label: `member ${clusters.length}` }));
    const budgets = await Promise.all(clusters.map((cluster) => cluster.budget('api', spec)));
    return { room, clusters, budgets };
  }

  test.each([
    { units: 60 },
    { units: 60, renewAfterMs: 60_000 },
    { units: 60, renewAfterMs: 60_000, algorithm: 'token-bucket', countFrom: 'start' },
    { units: 60, resetEvery: 'day', leaseMs: Number.POSITIVE_INFINITY },
    { units: 90, renewAfterMs: 1000, lanes: { default: { max: 60 }, other: 1 } },
  ])('three members use all of %j in turn while no time passes', async (spec) => {
    const { room, budgets } = await createFixture(3, spec);
    const startMs = room.now();
    for (let callIndex = 0; callIndex < 60; callIndex++)
      await budgets[(callIndex * callIndex) % 3].run('default', async () => {});
    for (const budget of budgets) expect(await budget.tryReserve('default')).toBeNull();
    expect(room.now()).toBe(startMs);
  });

  test('a call waits exactly until its units renew', async () => {
    const { room, budgets } = await createFixture(2, { units: 1, renewAfterMs: 60_000 });
    await budgets[0].run('default', noop);
    const routine = vi.fn();
    void budgets[1].run('default', routine);
    await room.advance(59_999);
    expect(routine).not.toHaveBeenCalled();
    await room.advance(1);
    expect(routine).toHaveBeenCalledOnce();
  });

  test('a month passes quickly, and admits one call a day', async () => {
    const { room, budgets } = await createFixture(2, { units: 1, resetEvery: 'day' });
    const dayIndexes = new Set();
    for (let count = 0; count < 40; count++)
      void budgets[count % 2].run('default', () => dayIndexes.add(Math.floor(room.now() / DAY_MS)));
    await room.advance(30 * DAY_MS);
    expect([dayIndexes.size, budgets[0].snapshot().charged]).toEqual([31, 31]);
  });

  test('locks, meters, updates, subscriptions and leave need no advance', async () => {
    const { clusters, budgets } = await createFixture(2, { units: 2, renewAfterMs: 0 });
    const listener = vi.fn();
    budgets[1].subscribe(listener);
    await Promise.all(
      clusters.map((cluster) => cluster.lock('count', ({ value = 0, push }) => push(value + 1))),
    );
    expect(await clusters[0].lock('count', ({ value }) => value)).toBe(2);
    expect(await clusters[0].meter('key', 3, { windowMs: 1000 })).toEqual({ used: 3, allowed: true });
    await budgets[0].resize(5);
    await clusters[0].leave();
    await budgets[1].run('default', noop, { cost: 5 });
    expect(listener).toHaveBeenCalled();
  });

  test('tryLock runs its routine only if the lock is free, and maxWaitMs ends a wait', async () => {
    const { room, clusters } = await createFixture(2, { units: 1 });
    const routine = vi.fn(() => 'ran');
    await clusters[0].lock('job', async () => {
      for (const cluster of clusters) expect(await cluster.tryLock('job', routine)).toBeNull();
      const outcome = clusters[1].lock('job', routine, { maxWaitMs: 500 }).catch(({ code }) => code);
      await room.advance(500);
      expect(await outcome).toBe('timeout');
    });
    expect(routine).not.toHaveBeenCalled();
    await room.advance(0);
    expect(await clusters[1].tryLock('job', routine)).toBe('ran');
  });

  test('a refused meter says when the amount fits', async () => {
    const { room, clusters } = await createFixture(1, { units: 1 });
    const addAmount = (amount) => clusters[0].meter('key', amount, { windowMs: 10_000, limit: 10 });
    await addAmount(4);
    await room.advance(3000);
    await addAmount(6);
    expect(await addAmount(4)).toEqual({ used: 10, allowed: false, retryAfterMs: 7000 });
    expect(await addAmount(5)).toMatchObject({ retryAfterMs: 10_000 });
    expect(await addAmount(11)).toEqual({ used: 10, allowed: false });
    await room.advance(7000);
    expect(await addAmount(4)).toMatchObject({ allowed: true });
  });

  test("each member sees the others' labels, queue lengths and waits", async () => {
    const { room, clusters, budgets } = await createFixture(2, { units: 2, renewAfterMs: 60_000, burst: 1 });
    for (let count = 0; count < 4; count++) void budgets[0].run('default', noop);
    await room.advance(10_000);
    expect(clusters[1].peers()).toMatchObject([{ id: clusters[0].self, label: 'member 0' }]);
    const figures = { waitingCount: 3, oldestWaitMs: expect.closeTo(9500, -3.2) };
    for (const budget of budgets)
      expect(budget.snapshot().lanes).toMatchObject([
        { ...figures, members: [{ id: clusters[0].self, ...figures }] },
      ]);
  });
});
