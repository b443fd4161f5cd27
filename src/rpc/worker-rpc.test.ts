import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import { describe, expect, test, vi } from 'vitest';
import { HeddleError } from '../base/errors.ts';
import { createRpcHarness, getOutcome } from './testing/harness.ts';

const CONCURRENCY_SPEC = { units: 1, renewAfterMs: 0 };

async function createFixture(spec) {
  const harness = await createRpcHarness();
  const cluster = await harness.joinCluster();
  const budget = await harness.waitForResult(cluster.budget('api', spec));
  return { ...harness, harness, cluster, budget };
}

/** Acquires a lock whose routine never returns, and resolves to the routine's signal. */
function holdLock(cluster) {
  return new Promise((resolve) => {
    void getOutcome(cluster.lock('name', ({ signal }) => new Promise(() => resolve(signal))));
  });
}

describe('a running worker', () => {
  test('admits, charges and rejects requests, and terminates on leave', async () => {
    const { cluster, budget, workers, waitForResult, advanceTime } = await createFixture({ units: 10 });
    await waitForResult(budget.run('default', ({ charge }) => charge(3), { cost: 5 }));
    expect(await waitForResult(budget.tryReserve('default', 8))).toBeNull();
    expect(await waitForResult(getOutcome(budget.reserve('missing')))).toBe('unknown-lane');
    expect(await waitForResult(getOutcome(cluster.budget('missing')))).toBe('unknown-budget');
    expect(await waitForResult(cluster.listBudgets())).toMatchObject([{ name: 'api', spec: { units: 10 } }]);
    await advanceTime(200);
    expect(budget.snapshot().books).toMatchObject({ spent: 3, earmarked: 0 });
    await waitForResult(cluster.leave());
    expect(cluster.snapshot()).toMatchObject({ state: 'left', fault: null });
    expect(workers.map(({ signal }) => signal.aborted)).toEqual([true]);
  });

  test('charges nothing for a request that it admits while the withdrawal is in transit', async () => {
    const { budget, workers, waitForResult, advanceTime } = await createFixture({ units: 100 });
    await waitForResult(budget.run('default', () => {}));
    await advanceTime(100);
    const controller = new AbortController();
    const routine = vi.fn();
    let earmarkedAtAbort: number | undefined;
    workers[0].afterBatch = () => {
      earmarkedAtAbort ??= workers[0].member.getBudgetSnapshot('api').books.earmarked;
      controller.abort();
    };
    const pendingRun = budget.run('default', routine, { signal: controller.signal });
    expect(await waitForResult(getOutcome(pendingRun))).toBe('aborted');
    await advanceTime(200);
    expect([earmarkedAtAbort, routine.mock.calls]).toEqual([1, []]);
    expect(budget.snapshot().books).toMatchObject({ spent: 1, earmarked: 0 });
  });

  test('receives the release of its locks before pagehide blocks the thread', async () => {
    const { cluster, environment, workers, waitForResult } = await createFixture(CONCURRENCY_SPEC);
    await waitForResult(holdLock(cluster));
    const postMessage = vi.spyOn(workers[0], 'postMessage');
    const blockThread = vi.spyOn(environment, 'blockThread');
    environment.pageLifecycle.dispatchEvent(new Event('pagehide'));
    expect(postMessage.mock.calls[0][0].at(-1).args).toMatchObject([
      { type: 'claims', claims: [{ state: 'lost' }] },
    ]);
    expect(postMessage).toHaveBeenCalledBefore(blockThread);
  });
});

describe('a replacement worker', () => {
  test('keeps the identity, adopts open reservations, and admits waiting requests after them', async () => {
    const { cluster, budget, workers, waitForResult, advanceTime } = await createFixture(CONCURRENCY_SPEC);
    const expectedId = cluster.self;
    const [routine, eventListener] = [vi.fn(), vi.fn()];
    cluster.onEvent(eventListener);
    const reservation = await waitForResult(budget.reserve('default'));
    const pendingRun = budget.run('default', routine);
    await advanceTime(100);
    workers[0].terminate();
    await advanceTime(3000);
    expect([cluster.self, workers.length, routine.mock.calls]).toEqual([expectedId, 2, []]);
    expect(eventListener.mock.calls).toEqual([[{ type: 'WorkerRestarted' }]]);
    expect(budget.snapshot()).toMatchObject({ books: { earmarked: 1 }, waiting: [{ count: 1 }] });
    reservation.complete();
    await waitForResult(pendingRun);
    expect(routine).toHaveBeenCalledOnce();
  });

  test('receives the settlements and commands that were issued during its startup', async () => {
    const { harness, budget, workers, waitForResult, advanceTime } = await createFixture({ units: 100 });
    const reservation = await waitForResult(budget.reserve('default', 10));
    budget.setAutomatic(false);
    await advanceTime(3000);
    harness.beforeBoot = () => {
      reservation.complete(4);
      budget.pause(60_000, 'during startup');
    };
    workers[0].terminate();
    await advanceTime(3000);
    expect(budget.snapshot()).toMatchObject({
      books: { spent: 4, earmarked: 0 },
      automatic: false,
      paused: { reason: 'during startup' },
    });
  });

  test('applies the remaining timeout of a waiting request', async () => {
    const { budget, environment, workers, waitForResult, advanceTime } =
      await createFixture(CONCURRENCY_SPEC);
    await waitForResult(budget.reserve('default'));
    const startedAtMs = environment.clock.now();
    const pendingOutcome = getOutcome(budget.reserve('default', 1, { maxWaitMs: 5000 }));
    await advanceTime(2000);
    workers[0].terminate();
    expect(await waitForResult(pendingOutcome)).toBe('timeout');
    expect(environment.clock.now() - startedAtMs).toBeGreaterThanOrEqual(5000);
    expect(environment.clock.now() - startedAtMs).toBeLessThan(6000);
  });

  test('repeats a pending openBudget call, but not a pending resize', async () => {
    const { cluster, budget, workers, waitForResult } = await createFixture(CONCURRENCY_SPEC);
    const pendingOutcomes = [budget.resize(2), cluster.budget('other', { units: 1 })].map(getOutcome);
    workers[0].terminate();
    expect(await waitForResult(Promise.all(pendingOutcomes))).toEqual(['worker-failed', 'fulfilled']);
  });
});

describe('startup', () => {
  test.each([
    ['storage-failed', new HeddleError('storage-failed', 'injected')],
    ['unauthorized', new HeddleError('unauthorized', 'injected')],
    ['internal-error', new TypeError('injected')],
  ])('rejects with %s if the worker throws %s', async (code, error) => {
    const harness = await createRpcHarness();
    harness.beforeBoot = () => Promise.reject(error);
    await expect(harness.joinCluster()).rejects.toMatchObject({
      code,
      message: expect.stringContaining('injected'),
    });
    expect(harness.workers.map(({ signal }) => signal.aborted)).toEqual([true]);
  });

  test('rejects if the page cannot acquire its lock', async () => {
    const harness = await createRpcHarness();
    harness.environment.pageLocks.tryAcquireLock = () =>
      Promise.reject(new HeddleError('storage-failed', 'injected'));
    await expect(harness.joinCluster()).rejects.toMatchObject({ code: 'storage-failed' });
  });

  test('rejects after three workers have terminated before starting', async () => {
    const harness = await createRpcHarness();
    harness.beforeBoot = async (worker) => {
      // The page clears `onerror` when it receives `alive`.
      while (worker.onerror) await yieldToEventLoop();
      worker.terminate();
      return new Promise(() => {});
    };
    await expect(harness.joinCluster()).rejects.toMatchObject({ code: 'worker-failed' });
    expect(harness.workers).toHaveLength(3);
  });
});

test.each([
  ['an uncaught exception', (worker) => worker.host.handleUncaughtError(new TypeError('injected'))],
  [
    'an unexpected exception in a request',
    (worker, cluster) => {
      worker.member.listBudgets = () => Promise.reject(new TypeError('injected'));
      void getOutcome(cluster.listBudgets());
    },
  ],
])('%s terminates the worker and rejects calls with internal-error', async (_, injectError) => {
  const { cluster, budget, workers, waitForResult } = await createFixture(CONCURRENCY_SPEC);
  await waitForResult(budget.reserve('default'));
  const lockSignal = await waitForResult(holdLock(cluster));
  const pendingOutcomes = [budget.reserve('default'), cluster.lock('name', () => {})].map(getOutcome);
  injectError(workers[0], cluster);
  expect(await waitForResult(Promise.all(pendingOutcomes))).toEqual(['internal-error', 'internal-error']);
  const expectedFault = { code: 'internal-error', message: expect.stringContaining('TypeError: injected') };
  expect([cluster.snapshot().fault, budget.snapshot().fault]).toEqual([expectedFault, expectedFault]);
  expect(await getOutcome(budget.reserve('default'))).toBe('internal-error');
  expect([lockSignal.aborted, workers.length, workers[0].signal.aborted]).toEqual([true, 1, true]);
});
