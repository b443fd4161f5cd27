import { AsyncLocalStorage } from 'node:async_hooks';
import { describe, expect, test } from 'vitest';
import { createSeededRandom } from '../base/random.ts';
import { QUEUE_LENGTH_MAX } from '../budget/admission/admission-errors.ts';
import { getWaitReasons, noop, openRoom, trackPromise } from './testing/room.ts';

describe('budget calls', () => {
  test('charge the amount that the routine sets, or the full cost if it throws or is aborted', async () => {
    const { simulation, tabs } = await openRoom(1, { units: 100 });
    const [{ api }] = tabs;
    const abortController = new AbortController();
    const measureCharge = async (routine, signal) => {
      const spentBefore = api.snapshot().books.spent;
      const outcome = trackPromise(api.run('default', routine, { cost: 10, signal }));
      await simulation.clock.advance(10);
      return [outcome.state, api.snapshot().books.spent - spentBefore];
    };
    expect(await measureCharge(noop)).toEqual(['resolved', 10]);
    expect(await measureCharge(async ({ charge }) => charge(3))).toEqual(['resolved', 3]);
    expect(await measureCharge(({ charge }) => charge(11))).toEqual(['resolved', 11]);
    expect(await measureCharge(({ charge }) => Promise.reject(new Error(`${charge(1)}`)))).toEqual([
      'rejected',
      10,
    ]);
    const chargeAndAbort = ({ charge, signal }) => {
      charge(1);
      abortController.abort();
      expect(signal.aborted).toBe(true);
    };
    expect(await measureCharge(chargeAndAbort, abortController.signal)).toEqual(['resolved', 10]);
  });

  test('run a queued routine in the async context of its caller', async () => {
    const { simulation, tabs } = await openRoom(1, { units: 1, renewAfterMs: 100 });
    const context = new AsyncLocalStorage();
    const callers = ['a', 'b', 'c'];
    const runs = callers.map((caller) =>
      context.run(caller, () => tabs[0].api.run('default', () => context.getStore())),
    );
    expect(await simulation.runUntilSettled(Promise.all(runs))).toEqual(callers);
  });

  test('remove their demand on timeout, and reject invalid arguments immediately', async () => {
    const { simulation, clock, tabs } = await openRoom(2, { units: 5, lanes: { a: { lanes: { b: 1 } } } });
    const [{ api }, peer] = tabs;
    await simulation.runUntilSettled(api.run('a/b', noop, { cost: 5 }));
    const lateCall = trackPromise(api.run('a/b', noop, { maxWaitMs: 500 }));
    await clock.advance(490);
    expect([lateCall.state, getWaitReasons(tabs[0]), peer.api.snapshot().lanes[0].demand]).toEqual([
      'pending',
      ['no-units'],
      1,
    ]);
    await clock.advance(100);
    expect([lateCall.state, getWaitReasons(tabs[0]), peer.api.snapshot().lanes[0].demand]).toEqual([
      'timeout',
      [],
      0,
    ]);
    await expect(api.run('a/b', noop, { cost: 6 })).rejects.toMatchObject({ code: 'cost-exceeds-budget' });
    await expect(api.run('a/b', noop, { maxWait: 5 })).rejects.toThrow(/"maxWait"/);
    await expect(api.run('a', noop)).rejects.toThrow(/use one of: a\/b/);
    await expect(api.tryReserve('c', 1)).rejects.toMatchObject({ code: 'unknown-lane' });
    for (const cost of [0, -1, 1.5, '1', Number.NaN, null])
      await expect(api.reserve('a/b', cost)).rejects.toThrow(/^cost must be/);
    const { cluster } = tabs[0];
    await expect(cluster.budget('team 😀'.slice(0, 6), { units: 1 })).rejects.toThrow(/unpaired surrogate/);
    await expect(cluster.budget('x', { units: 1, renewAfterMs: 2 ** 53 - 1 })).rejects.toThrow(
      /^renewAfterMs must/,
    );
    expect(() => api.advertise('c', 1)).toThrow(/does not exist/);
  });

  test('that share a signal are rejected immediately on abort, with no charge', async () => {
    const { simulation, clock, tabs } = await openRoom(1, { units: 1, renewAfterMs: 0 });
    const [{ api }] = tabs;
    const reservation = await simulation.runUntilSettled(api.reserve('default'));
    const abortController = new AbortController();
    const abortedCalls = Array.from({ length: 10 }, () =>
      trackPromise(api.run('default', noop, { signal: abortController.signal })),
    );
    const nextCall = trackPromise(api.run('default', noop));
    abortController.abort();
    const lateCall = trackPromise(api.run('default', noop, { signal: abortController.signal }));
    await clock.advance(0);
    expect(new Set([...abortedCalls, lateCall].map(({ state }) => state))).toEqual(new Set(['aborted']));
    reservation.cancel();
    await clock.advance(5);
    expect([nextCall.state, api.snapshot().charged]).toEqual(['resolved', 1]);
  });

  test.each([
    ['closed', (tab) => tab.cluster.leave()],
    ['lane-removed', (tab) => tab.api.reshape({ other: 1 })],
    ['cost-exceeds-budget', (tab) => tab.api.resize(1)],
  ])('that are waiting reject with %s', async (code, triggerRejection) => {
    const { simulation, tabs } = await openRoom(1, { units: 2 });
    await simulation.runUntilSettled(tabs[0].api.run('default', noop));
    const waiters = Array.from({ length: 50 }, () => trackPromise(tabs[0].api.reserve('default', 2)));
    await simulation.runUntilSettled(triggerRejection(tabs[0]));
    expect(new Set(waiters.map(({ state }) => state))).toEqual(new Set([code]));
  });

  test('reject with queue-full beyond QUEUE_LENGTH_MAX', async () => {
    const { simulation, tabs } = await openRoom(1, { units: 1 });
    await simulation.runUntilSettled(tabs[0].api.run('default', noop));
    for (let count = 0; count < QUEUE_LENGTH_MAX; count++) void tabs[0].api.run('default', noop);
    await expect(tabs[0].api.run('default', noop)).rejects.toMatchObject({ code: 'queue-full' });
  });

  test('all settle and release their units, over a million jobs with cancellations, timeouts and exceptions', async () => {
    const { simulation, tabs } = await openRoom(2, { units: 5000, renewAfterMs: 0 });
    const random = createSeededRandom(1);
    const jobError = new Error('The job failed.');
    const outcomes = {};
    const countOutcome = (outcome) => {
      outcomes[outcome] = (outcomes[outcome] ?? 0) + 1;
    };
    const startJob = (api, signal) => {
      const randomValue = random();
      if (randomValue < 0.005) return api.run('default', noop, { signal });
      if (randomValue < 0.01) return api.run('default', noop, { maxWaitMs: 0 });
      if (randomValue < 0.1) return api.reserve('default').then((reservation) => reservation.cancel());
      return api.run('default', randomValue < 0.2 ? () => Promise.reject(jobError) : noop);
    };
    for (let round = 0; round < 100; round++) {
      const abortController = new AbortController();
      const jobs = Array.from({ length: 10_000 }, (_, index) =>
        startJob(tabs[index % 2].api, abortController.signal),
      );
      abortController.abort();
      await simulation.runUntilSettled(
        Promise.all(
          jobs.map((jobPromise) =>
            jobPromise.then(
              () => countOutcome('done'),
              ({ code }) => countOutcome(code ?? 'threw'),
            ),
          ),
        ),
      );
    }
    await simulation.clock.advance(200);
    expect(Object.keys(outcomes).sort()).toEqual(['aborted', 'done', 'threw', 'timeout']);
    expect(Object.values(outcomes).reduce((sum, outcomeCount) => sum + outcomeCount)).toBe(1_000_000);
    expect(tabs[0].api.snapshot()).toMatchObject({ books: { free: 5000, earmarked: 0 }, waiting: [] });
  });
});
