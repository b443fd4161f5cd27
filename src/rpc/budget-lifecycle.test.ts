import { describe, expect, test, vi } from 'vitest';
import { createRpcHarness, getOutcome } from './testing/harness.ts';

const SPEC = { units: 2, renewAfterMs: 0 };

async function createFixture(joinMethod) {
  const harness = await createRpcHarness();
  const cluster = await harness[joinMethod]();
  const budget = await harness.waitForResult(cluster.budget('api', SPEC));
  return { ...harness, harness, cluster, budget };
}

/** Resolves to the outcome of each kind of call on `budget`. */
function getCallOutcomes(cluster, budget) {
  const calls = [
    () => budget.run('default', () => {}),
    () => budget.tryReserve('default'),
    () => budget.update({ units: 9 }),
    () => budget.advertise('default', 1),
    () => cluster.run([{ budget, lane: 'default' }], () => {}),
  ];
  return Promise.all(calls.map((call) => getOutcome(Promise.try(call)))).then(
    (outcomes) => new Set(outcomes),
  );
}

describe.each(['joinCluster', 'joinClusterInProcess'])('with %s', (joinMethod) => {
  test('update changes only the given fields, and rejects invalid ones', async () => {
    const { budget, waitForResult } = await createFixture(joinMethod);
    await waitForResult(budget.update({ renewAfterMs: 5000, leaseMs: Number.POSITIVE_INFINITY }));
    const expectedSpec = {
      units: 2,
      renewAfterMs: 5000,
      leaseMs: Number.POSITIVE_INFINITY,
      lanes: { default: 1 },
    };
    expect(budget.snapshot().spec).toEqual(expectedSpec);
    await expect(budget.update({ leaseMs: 1999 })).rejects.toThrow(/leaseMs.*1999/);
    await expect(budget.update({ unit: 1 })).rejects.toMatchObject({ code: 'unknown-option' });
    await expect(budget.update({})).rejects.toMatchObject({ code: 'invalid-argument' });
  });

  test('budget warns only if the declared spec is not in effect', async () => {
    const { cluster, budget, logWarning, waitForResult } = await createFixture(joinMethod);
    const laterSpec = { ...SPEC, units: 5 };
    await waitForResult(cluster.budget('api', laterSpec));
    expect([budget.snapshot().spec.units, logWarning.mock.calls]).toEqual([5, []]);
    await waitForResult(budget.resize(7));
    await waitForResult(cluster.budget('api', laterSpec));
    expect(logWarning.mock.calls).toEqual([
      [expect.stringMatching(/not in effect.*7 in the room, and 5 here/)],
    ]);
  });

  test.each([
    [undefined, 'arbiter-unreachable', 15_000],
    [{ maxWaitMs: 300 }, 'timeout', 300],
    [{ maxWaitMs: 20_000 }, 'timeout', 20_000],
  ])(
    'budget with options %j and no arbiter rejects with %s after %d ms',
    async (options, expectedCode, expectedMs) => {
      const { harness, cluster, environment, waitForResult } = await createFixture(joinMethod);
      harness.isArbiterOnline = false;
      const startedAtMs = environment.clock.now();
      expect(await waitForResult(getOutcome(cluster.budget('other', SPEC, options)))).toBe(expectedCode);
      expect(environment.clock.now() - startedAtMs).toBeGreaterThanOrEqual(expectedMs);
      expect(environment.clock.now() - startedAtMs).toBeLessThan(expectedMs + 200);
    },
  );

  test('budget opens a known budget with no arbiter, whatever maxWaitMs is', async () => {
    const { harness, cluster, budget, waitForResult } = await createFixture(joinMethod);
    harness.isArbiterOnline = false;
    expect(await waitForResult(cluster.budget('api', undefined, { maxWaitMs: 0 }))).toBe(budget);
  });

  test('budget rejects when its signal aborts, and creates nothing if it was already aborted', async () => {
    const { harness, cluster, waitForResult } = await createFixture(joinMethod);
    expect(await getOutcome(cluster.budget('other', SPEC, { signal: AbortSignal.abort() }))).toBe('aborted');
    expect(await getOutcome(cluster.budget('other', SPEC, { timeout: 1 }))).toBe('unknown-option');
    expect(await waitForResult(cluster.listBudgets())).toHaveLength(1);
    harness.isArbiterOnline = false;
    const controller = new AbortController();
    const pendingOutcome = getOutcome(cluster.budget('other', SPEC, { signal: controller.signal }));
    controller.abort();
    expect(await pendingOutcome).toBe('aborted');
  });

  test('evict rejects a live or unknown member', async () => {
    const { cluster, joinClusterInProcess, waitForResult } = await createFixture(joinMethod);
    const peer = await joinClusterInProcess();
    await waitForResult(peer.budget('api'));
    const outcomes = [peer.self, cluster.self, 'unknown', 7].map((id) => getOutcome(cluster.evict(id)));
    expect(await waitForResult(Promise.all(outcomes))).toEqual([
      'refused',
      'refused',
      'invalid-argument',
      'invalid-argument',
    ]);
  });

  test('the handle of a deleted budget rejects calls, also after the name is created again', async () => {
    const { cluster, budget, waitForResult, advanceTime } = await createFixture(joinMethod);
    const reservation = await waitForResult(budget.reserve('default', 2));
    const waitingOutcome = getOutcome(budget.reserve('default'));
    const listener = vi.fn();
    budget.subscribe(listener);
    await waitForResult(cluster.deleteBudget('api'));
    expect(await waitForResult(waitingOutcome)).toBe('budget-deleted');
    expect(await getCallOutcomes(cluster, budget)).toEqual(new Set(['budget-deleted']));
    expect(await waitForResult(getOutcome(cluster.deleteBudget('api')))).toBe('unknown-budget');

    const newBudget = await waitForResult(cluster.budget('api', { units: 50 }));
    await waitForResult(newBudget.reserve('default', 3));
    reservation.complete();
    budget.pause(60_000);
    expect(await getCallOutcomes(cluster, budget)).toEqual(new Set(['budget-deleted']));
    await advanceTime(200);
    expect(listener.mock.lastCall[0]).toMatchObject({ spec: SPEC, fault: { code: 'budget-deleted' } });
    expect(budget.snapshot()).toBe(listener.mock.lastCall[0]);
    expect(newBudget.snapshot()).toMatchObject({
      charged: 0,
      books: { earmarked: 3 },
      paused: null,
      fault: null,
    });
  });
});

describe('a replacement worker', () => {
  test('does not create a budget that the page has deleted, or apply its settings to a new one', async () => {
    const { cluster, budget, workers, waitForResult, advanceTime } = await createFixture('joinCluster');
    budget.setAutomatic(false);
    await waitForResult(cluster.deleteBudget('api'));
    workers[0].terminate();
    await advanceTime(3000);
    expect(await waitForResult(cluster.listBudgets())).toEqual([]);
    const newBudget = await waitForResult(cluster.budget('api', SPEC));
    workers[1].terminate();
    await advanceTime(3000);
    expect(newBudget.snapshot()).toMatchObject({ automatic: true, fault: null });
  });

  test.each([[[]], [[{ units: 50 }]]])(
    'keeps a budget deleted during its startup, with the later specs %j',
    async (laterSpecs) => {
      const { harness, cluster, budget, workers, waitForResult, advanceTime } =
        await createFixture('joinCluster');
      const peer = await harness.joinClusterInProcess();
      const reservation = await waitForResult(budget.reserve('default', 2));
      const waitingOutcome = getOutcome(budget.reserve('default'));
      harness.beforeBoot = async () => {
        await peer.deleteBudget('api');
        for (const spec of laterSpecs) await peer.budget('api', spec);
      };
      workers[0].terminate();
      expect(await waitForResult(waitingOutcome)).toBe('budget-deleted');
      reservation.complete();
      await advanceTime(3000);
      expect(await waitForResult(peer.listBudgets())).toMatchObject(laterSpecs.map((spec) => ({ spec })));
      expect([cluster.snapshot().fault, budget.snapshot().fault?.code]).toEqual([null, 'budget-deleted']);
    },
  );

  test('does not repeat a pending deleteBudget call', async () => {
    const { cluster, workers, waitForResult } = await createFixture('joinCluster');
    const pendingOutcome = getOutcome(cluster.deleteBudget('api'));
    workers[0].terminate();
    expect(await waitForResult(pendingOutcome)).toBe('worker-failed');
  });
});
