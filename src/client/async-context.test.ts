import { AsyncLocalStorage } from 'node:async_hooks';
import { expect, test } from 'vitest';
import { Simulation } from '../sim/simulation.ts';

const contextStorage = new AsyncLocalStorage();

/** Returns a simulated member with two concurrency limits of 1, and a record of the context of each callback. */
async function createFixture() {
  const simulation = await Simulation.create(1);
  const { cluster } = await simulation.runUntilSettled(simulation.openTab());
  const openBudget = (name) =>
    simulation.runUntilSettled(cluster.budget(name, { units: 1, renewAfterMs: 0 }));
  const contextByCallback = {};
  const recordContext = (callbackName) => {
    contextByCallback[callbackName] = contextStorage.getStore();
  };
  const [budget, otherBudget] = [await openBudget('api'), await openBudget('tokens')];
  return { simulation, cluster, budget, otherBudget, contextByCallback, recordContext };
}

test('a routine or fetch that waited runs in the async context of its caller', async () => {
  const { simulation, cluster, budget, otherBudget, contextByCallback, recordContext } =
    await createFixture();
  const reservation = await simulation.runUntilSettled(budget.reserve('default'));
  const budgetRequests = [budget, otherBudget].map((budget) => ({ budget, lane: 'default' }));
  const limitedFetch = budget.wrapFetch('default', {
    cost: () => recordContext('cost') ?? 1,
    fetch: async () => recordContext('fetch') ?? new Response(),
  });
  const pendingCalls = [
    contextStorage.run('run', () => budget.run('default', () => recordContext('run'))),
    contextStorage.run('multi', () => cluster.run(budgetRequests, () => recordContext('multi'))),
    contextStorage.run('fetch', () => limitedFetch('http://localhost/')),
  ];
  await simulation.clock.advance(10);
  contextStorage.run('previous holder', () => reservation.complete());
  await simulation.runUntilSettled(Promise.all(pendingCalls));
  expect(contextByCallback).toEqual({ run: 'run', multi: 'multi', cost: 'fetch', fetch: 'fetch' });
});

test('a listener runs in the async context in which it was added', async () => {
  const { simulation, cluster, budget, contextByCallback, recordContext } = await createFixture();
  contextStorage.run('cluster', () => cluster.subscribe(() => recordContext('cluster')));
  contextStorage.run('event', () => cluster.onEvent(() => recordContext('event')));
  contextStorage.run('budget', () => budget.subscribe(() => recordContext('budget')));
  await simulation.runUntilSettled(contextStorage.run('resize', () => budget.resize(2)));
  await simulation.runUntilSettled(simulation.openTab());
  await simulation.clock.advance(1000);
  expect(contextByCallback).toEqual({ cluster: 'cluster', event: 'event', budget: 'budget' });
});

test("an abort listener of a routine's signal runs in the routine's async context", async () => {
  const { simulation, cluster, budget, contextByCallback, recordContext } = await createFixture();
  const waitForAbort = ({ signal }) =>
    new Promise((resolve) => signal.addEventListener('abort', () => resolve(recordContext('abort'))));
  const pendingRun = contextStorage.run('routine', () => budget.run('default', waitForAbort));
  await simulation.clock.advance(1000);
  await simulation.runUntilSettled(
    Promise.all([pendingRun, contextStorage.run('leave', () => cluster.leave())]),
  );
  expect(contextByCallback).toEqual({ abort: 'routine' });
});
