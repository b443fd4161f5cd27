import { describe, expect, test, vi } from 'vitest';
import { createRpcHarness, getOutcome } from './testing/harness.ts';

async function createFixture(joinMethod, specs) {
  const harness = await createRpcHarness();
  const cluster = await harness[joinMethod]();
  const budgets = {};
  for (const [name, spec] of Object.entries(specs))
    budgets[name] = await harness.waitForResult(cluster.budget(name, spec));
  const needs = Object.values(budgets).map((budget) => ({ budget, lane: 'default' }));
  return { ...harness, cluster, needs, ...budgets };
}

const TWO_LIMITS = { requests: { units: 10, renewAfterMs: 5000 }, tokens: { units: 1, renewAfterMs: 5000 } };
const noop = () => {};

describe.each(['joinCluster', 'joinClusterInProcess'])('with %s', (joinMethod) => {
  test('a running call renews after its start, and its excess is still charged', async () => {
    const { api, waitForResult, advanceTime } = await createFixture(joinMethod, {
      api: { units: 10, renewAfterMs: 1000, countFrom: 'start' },
    });
    const reservation = await waitForResult(api.reserve('default', 10));
    const routine = vi.fn();
    void api.run('default', routine);
    await advanceTime(1050);
    expect(routine).not.toHaveBeenCalled();
    await advanceTime(100);
    expect(routine).toHaveBeenCalledOnce();
    reservation.complete(14);
    await advanceTime(100);
    expect(api.snapshot()).toMatchObject({ charged: 15, books: { renewing: 5, earmarked: 0 } });
  });

  test('tryReserve succeeds on the first call under a burst, and then follows it', async () => {
    const { api, waitForResult, advanceTime } = await createFixture(joinMethod, {
      api: { units: 60, renewAfterMs: 60_000, burst: 1 },
    });
    (await waitForResult(api.tryReserve('default'))).complete();
    expect(await waitForResult(api.tryReserve('default'))).toBeNull();
    await advanceTime(1100);
    expect(await waitForResult(api.tryReserve('default'))).not.toBeNull();
  });

  test('waiting joint requests show in each budget, hold no units, and end on abort', async () => {
    const { cluster, needs, requests, tokens, waitForResult, advanceTime } = await createFixture(
      joinMethod,
      TWO_LIMITS,
    );
    await waitForResult(cluster.run(needs, noop));
    const controller = new AbortController();
    const outcomes = [1, 2, 3].map(() => getOutcome(cluster.run(needs, noop, { signal: controller.signal })));
    await advanceTime(200);
    for (const budget of [requests, tokens])
      expect(budget.snapshot()).toMatchObject({
        books: { earmarked: 0 },
        waiting: [{ count: 3, reason: 'no-units' }],
      });
    controller.abort();
    expect(await waitForResult(Promise.all(outcomes))).toEqual(['aborted', 'aborted', 'aborted']);
    await advanceTime(6000);
    expect([requests.snapshot().waiting, requests.snapshot().charged]).toEqual([[], 1]);
  });

  test.each([
    ['budget-deleted', ({ cluster }) => cluster.deleteBudget('requests')],
    ['lane-removed', ({ requests }) => requests.reshape({ other: 1 })],
    ['closed', ({ cluster }) => cluster.leave()],
  ])(
    'joint requests that wait for one budget reject with %s from another',
    async (expectedCode, changeRoom) => {
      const fixture = await createFixture(joinMethod, TWO_LIMITS);
      const { cluster, needs, waitForResult, advanceTime } = fixture;
      await waitForResult(cluster.run(needs, noop));
      const outcomes = [1, 2].map(() => getOutcome(cluster.run(needs, noop)));
      await advanceTime(200);
      await waitForResult(changeRoom(fixture));
      await advanceTime(100);
      expect(await Promise.all(outcomes)).toEqual([expectedCode, expectedCode]);
    },
  );

  test('a pause stops a request that waits for a burst', async () => {
    const { api, waitForResult, advanceTime } = await createFixture(joinMethod, {
      api: { units: 60, renewAfterMs: 60_000, burst: 1 },
    });
    const routine = vi.fn();
    await waitForResult(api.run('default', noop));
    void api.run('default', routine);
    api.pause(3000);
    await advanceTime(2900);
    expect([routine.mock.calls, api.snapshot().waiting[0].reason]).toEqual([[], 'paused']);
    await advanceTime(300);
    expect(routine).toHaveBeenCalledOnce();
  });
});

test('a replacement worker admits a waiting joint request as one', async () => {
  const { cluster, needs, requests, workers, waitForResult, advanceTime } = await createFixture(
    'joinCluster',
    TWO_LIMITS,
  );
  await waitForResult(cluster.run(needs, noop));
  const pendingRun = cluster.run(needs, () => 'admitted');
  await advanceTime(200);
  workers[0].terminate();
  await advanceTime(3000);
  expect(requests.snapshot()).toMatchObject({ books: { earmarked: 0 }, waiting: [{ count: 1 }] });
  expect(await waitForResult(pendingRun)).toBe('admitted');
});

test("a replacement worker counts an open reservation against its lane's max", async () => {
  const { api, workers, waitForResult, advanceTime } = await createFixture('joinCluster', {
    api: { units: 4, renewAfterMs: 0, lanes: { batch: { max: 1 }, chat: 1 } },
  });
  const reservation = await waitForResult(api.reserve('batch'));
  const routine = vi.fn();
  const pendingRun = api.run('batch', routine);
  workers[0].terminate();
  await advanceTime(3000);
  expect(routine).not.toHaveBeenCalled();
  reservation.complete();
  await waitForResult(pendingRun);
  expect(routine).toHaveBeenCalledOnce();
});
