import { describe, expect, test, vi } from 'vitest';
import { createRpcHarness, getOutcome } from './testing/harness.ts';

const LEASE_MS = 4000;
const CONCURRENCY_SPEC = { units: 4, renewAfterMs: 0, leaseMs: LEASE_MS };
const RATE_SPEC = { units: 100, renewAfterMs: 1000, leaseMs: LEASE_MS };

/** Opens budgets `api` and `other`, and advertises demand in each so that the member holds a lease and units. */
async function createFixture(joinMethod, spec) {
  const harness = await createRpcHarness();
  const cluster = await harness[joinMethod]();
  const budgets = [];
  for (const name of ['api', 'other']) {
    const budget = await harness.waitForResult(cluster.budget(name, spec));
    budget.advertise('default', 1);
    budgets.push(budget);
  }
  await harness.advanceTime(200);
  // Under a concurrency limit, recent usage raises the stored ceiling, so the next request needs no write.
  await harness.waitForResult(Promise.all(budgets.map((budget) => budget.run('default', () => {}))));
  return { ...harness, harness, cluster, budget: budgets[0], otherBudget: budgets[1] };
}

/** Starts a routine that never returns, and resolves to its context. */
const startEndlessRoutine = (run) =>
  new Promise((resolve) => void run((context) => new Promise(() => resolve(context))));

/** Each entry calls `startWork` at the point where a caller would use the units. */
const CALLS = {
  run: ({ budget }, startWork, options) => budget.run('default', startWork, options),
  reserve: ({ budget }, startWork, options) =>
    budget.reserve('default', 1, options).then((reservation) => reservation.complete(startWork())),
  wrapFetch: ({ budget }, startWork, options) =>
    budget.wrapFetch('default', { ...options, fetch: async () => new Response(startWork()) })(
      'http://api.invalid/',
    ),
  'cluster.run': ({ cluster, budget, otherBudget }, startWork, options) =>
    cluster.run(
      [
        { budget, lane: 'default' },
        { budget: otherBudget, lane: 'default' },
      ],
      startWork,
      options,
    ),
};

describe.each(['joinCluster', 'joinClusterInProcess'])('with %s', (joinMethod) => {
  /** Ends the lease on the wall clock without the scheduler noticing before its next admission. */
  function endLeaseAtAdmission({ harness, workers }) {
    harness.isArbiterOnline = false;
    const stepWallClock = () => {
      harness.wallOffsetMs = LEASE_MS;
    };
    if (workers[0]) workers[0].afterBatch = stepWallClock;
    else stepWallClock();
  }

  test.each(Object.keys(CALLS))(
    '%s starts no work after the deadline, and resumes after a renewal',
    async (call) => {
      const fixture = await createFixture(joinMethod, CONCURRENCY_SPEC);
      const { harness, budget, advanceTime, waitForResult } = fixture;
      const startWork = vi.fn();
      endLeaseAtAdmission(fixture);
      const pendingCall = CALLS[call](fixture, startWork);
      await advanceTime(1000);
      expect(startWork).not.toHaveBeenCalled();
      expect(budget.snapshot()).toMatchObject({
        charged: 1,
        waiting: [{ reason: 'lease-expired' }],
      });
      harness.isArbiterOnline = true;
      await waitForResult(pendingCall);
      await advanceTime(200);
      expect([startWork.mock.calls.length, budget.snapshot().charged]).toEqual([1, 2]);
    },
  );

  test.each(Object.keys(CALLS))('%s times out with the reason lease-expired', async (call) => {
    const fixture = await createFixture(joinMethod, CONCURRENCY_SPEC);
    endLeaseAtAdmission(fixture);
    await expect(
      fixture.waitForResult(CALLS[call](fixture, vi.fn(), { maxWaitMs: 500 })),
    ).rejects.toMatchObject({
      code: 'timeout',
      reason: 'lease-expired',
    });
  });

  test('a request whose lease ends during its write is listed as waiting', async () => {
    const fixture = await createFixture(joinMethod, RATE_SPEC);
    const { budget, advanceTime } = fixture;
    budget.advertise('default', 80);
    await advanceTime(2000);
    endLeaseAtAdmission(fixture);
    void budget.run('default', () => {}, { cost: 80 });
    await advanceTime(1000);
    expect(budget.snapshot()).toMatchObject({
      books: { earmarked: 80 },
      waiting: [{ count: 1, reason: 'lease-expired' }],
    });
  });

  test('tryReserve resolves to null after the deadline', async () => {
    const fixture = await createFixture(joinMethod, CONCURRENCY_SPEC);
    endLeaseAtAdmission(fixture);
    expect(await fixture.waitForResult(fixture.budget.tryReserve('default'))).toBeNull();
  });

  test('lease expiry aborts only the routines that run under a concurrency limit', async () => {
    const { harness, cluster, budget, waitForResult, advanceTime } = await createFixture(
      joinMethod,
      CONCURRENCY_SPEC,
    );
    const rateBudget = await waitForResult(cluster.budget('rate', RATE_SPEC));
    const needs = [budget, rateBudget].map((budget) => ({ budget, lane: 'default' }));
    const contexts = await waitForResult(
      Promise.all([
        startEndlessRoutine((routine) => budget.run('default', routine)),
        startEndlessRoutine((routine) => cluster.run(needs, routine)),
        startEndlessRoutine((routine) => rateBudget.run('default', routine)),
      ]),
    );
    const contextWithUnreadSignal = await waitForResult(
      startEndlessRoutine((routine) => budget.run('default', routine)),
    );
    const signals = contexts.map(({ signal }) => signal);
    await advanceTime(2 * LEASE_MS);
    expect(signals.map(({ aborted }) => aborted)).toEqual([false, false, false]);

    harness.isArbiterOnline = false;
    await advanceTime(LEASE_MS);
    expect(signals.map(({ reason }) => reason?.code)).toEqual(['lease-lost', 'lease-lost', undefined]);
    expect(contextWithUnreadSignal.signal.reason.code).toBe('lease-lost');
    harness.isArbiterOnline = true;
    expect(await waitForResult(budget.run('default', ({ signal }) => signal.aborted))).toBe(false);
  });

  test('a multi-budget run keeps its units when it waits for longer than the lease', async () => {
    const fixture = await createFixture(joinMethod, CONCURRENCY_SPEC);
    const { otherBudget, waitForResult, advanceTime } = fixture;
    const reservation = await waitForResult(otherBudget.reserve('default', CONCURRENCY_SPEC.units));
    const pendingRun = CALLS['cluster.run'](fixture, ({ signal }) => signal.aborted);
    await advanceTime(2 * LEASE_MS);
    reservation.complete();
    expect(await waitForResult(pendingRun)).toBe(false);
  });
});

describe('a page', () => {
  const getDeadlineMessages = (postSpy) =>
    postSpy.mock.calls.flatMap(([{ data }]) => data).filter(({ type }) => type === 'lease-deadline');

  test('that is frozen after an admission checks its monotonic clock, and retries with the remaining maxWaitMs', async () => {
    const { harness, budget, environment, workers, waitForResult, advanceTime } = await createFixture(
      'joinCluster',
      RATE_SPEC,
    );
    const { onmessage } = workers[0];
    const undeliveredEvents = [];
    workers[0].onmessage = (event) => undeliveredEvents.push(event);
    harness.isArbiterOnline = false;
    const routine = vi.fn();
    const startedAtMs = environment.clock.now();
    const pendingOutcome = getOutcome(budget.run('default', routine, { maxWaitMs: LEASE_MS + 1000 }));
    await advanceTime(LEASE_MS);
    expect(workers[0].member.getBudgetSnapshot('api').books.earmarked).toBe(1);
    harness.wallOffsetMs = -LEASE_MS;
    workers[0].onmessage = onmessage;
    for (const event of undeliveredEvents) onmessage(event);
    expect([await waitForResult(pendingOutcome), routine.mock.calls]).toEqual(['timeout', []]);
    expect(environment.clock.now() - startedAtMs).toBeGreaterThanOrEqual(LEASE_MS + 1000);
    expect(environment.clock.now() - startedAtMs).toBeLessThan(LEASE_MS + 1200);
  });

  test('receives at most one deadline for a batch of admissions', async () => {
    const { budget, workers, waitForResult, advanceTime } = await createFixture('joinCluster', RATE_SPEC);
    budget.advertise('default', 50);
    await advanceTime(1000);
    const onmessage = vi.spyOn(workers[0], 'onmessage');
    await waitForResult(Promise.all(Array.from({ length: 20 }, () => budget.run('default', () => {}))));
    expect(getDeadlineMessages(onmessage)).toHaveLength(1);
  });

  test('whose worker has failed aborts a running routine when the lease ends', async () => {
    const { budget, workers, waitForResult, advanceTime } = await createFixture(
      'joinCluster',
      CONCURRENCY_SPEC,
    );
    const { signal } = await waitForResult(startEndlessRoutine((routine) => budget.run('default', routine)));
    workers[0].host.handleUncaughtError(new TypeError('injected'));
    await advanceTime(LEASE_MS / 2);
    expect(signal.aborted).toBe(false);
    await advanceTime(LEASE_MS / 2);
    expect(signal.reason?.code).toBe('lease-lost');
  });

  test('reports its visibility at startup, on each change, and to a replacement worker', async () => {
    const harness = await createRpcHarness();
    const { environment, workers, advanceTime } = harness;
    const getHiddenState = () => workers.at(-1).member.budgets.isHidden;
    const isHidden = vi.spyOn(environment, 'isHidden').mockReturnValue(true);
    await harness.joinCluster();
    await advanceTime(100);
    expect(getHiddenState()).toBe(true);
    workers[0].terminate();
    await advanceTime(1000);
    expect([workers.length, getHiddenState()]).toEqual([2, true]);
    isHidden.mockReturnValue(false);
    environment.pageLifecycle.dispatchEvent(new Event('visibilitychange'));
    await advanceTime(100);
    expect(getHiddenState()).toBe(false);
  });

  test.each([
    [true, undefined],
    [false, 'lease-lost'],
  ])(
    'whose worker restarts with isArbiterOnline %s gives a running routine the abort code %s',
    async (isOnline, expectedCode) => {
      const { harness, budget, workers, waitForResult, advanceTime } = await createFixture(
        'joinCluster',
        CONCURRENCY_SPEC,
      );
      const { signal } = await waitForResult(
        startEndlessRoutine((routine) => budget.run('default', routine)),
      );
      harness.isArbiterOnline = isOnline;
      workers[0].terminate();
      await advanceTime(LEASE_MS);
      expect(signal.reason?.code).toBe(expectedCode);
    },
  );
});
