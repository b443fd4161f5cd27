import { expect, test, vi } from 'vitest';
import { createRpcHarness, getOutcome } from './testing/harness.ts';

async function createFixture(spec) {
  const harness = await createRpcHarness();
  const cluster = await harness.joinCluster();
  const budget = await harness.waitForResult(cluster.budget('api', spec));
  const countRunningWorkers = () => harness.workers.filter(({ signal }) => !signal.aborted).length;
  return { harness, cluster, budget, countRunningWorkers };
}

test('an open slot stays taken through two clearings, and a waiting call receives it afterwards', async () => {
  const spec = { units: 1, renewAfterMs: 0, leaseMs: 4000 };
  const { harness, cluster, budget, countRunningWorkers } = await createFixture(spec);
  const reservation = await harness.waitForResult(budget.reserve('default'));
  const routine = vi.fn();
  const waitingCall = budget.run('default', routine);
  const memberIds = new Set([cluster.self]);
  for (let clearCount = 0; clearCount < 2; clearCount++) {
    harness.clearStorage();
    await harness.advanceTime(10_000);
    memberIds.add(cluster.self);
  }
  expect([memberIds.size, routine.mock.calls.length, countRunningWorkers()]).toEqual([3, 0, 2]);
  reservation.complete();
  await harness.waitForResult(waitingCall);
  await harness.advanceTime(3000);
  expect(countRunningWorkers()).toBe(1);
});

test.each([
  ['burst', { units: 100, renewAfterMs: 1000, burst: 1 }],
  ['a lane max', { units: 100, renewAfterMs: 1000, lanes: { default: { weight: 1, max: 1 } } }],
])('calls that wait for %s continue within that limit', async (_, spec) => {
  const { harness, budget } = await createFixture(spec);
  const startTimesMs = [];
  const calls = Array.from({ length: 8 }, () =>
    budget.run('default', () => void startTimesMs.push(harness.environment.clock.now())),
  );
  await harness.waitForResult(calls[0]);
  harness.clearStorage();
  await harness.waitForResult(Promise.all(calls));
  expect(new Set(startTimesMs).size).toBe(8);
});

test('units that are held while the arbiter is unreachable return once it is reachable', async () => {
  const { harness, budget } = await createFixture({ units: 100, leaseMs: Number.POSITIVE_INFINITY });
  await harness.waitForResult(budget.run('default', () => {}, { cost: 10 }));
  harness.isArbiterOnline = false;
  harness.clearStorage();
  await harness.advanceTime(10_000);
  const timedCall = getOutcome(budget.run('default', () => {}, { maxWaitMs: 100 }));
  expect(await harness.waitForResult(timedCall)).toBe('timeout');
  harness.isArbiterOnline = true;
  await harness.waitForResult(budget.run('default', () => {}, { cost: 90 }));
  expect(await harness.waitForResult(budget.tryReserve('default'))).toBeNull();
});

test("a routine is aborted when the previous identity's lease expires", async () => {
  const { harness, budget } = await createFixture({ units: 2, renewAfterMs: 0, leaseMs: 4000 });
  const signal = await harness.waitForResult(
    new Promise((resolve) => void budget.run('default', ({ signal }) => new Promise(() => resolve(signal)))),
  );
  harness.clearStorage();
  await harness.advanceTime(6000);
  expect(signal.aborted).toBe(false);
  harness.isArbiterOnline = false;
  await harness.advanceTime(4000);
  expect(signal.aborted).toBe(true);
});

test('a pause outlasts the identity that created it', async () => {
  const { harness, budget } = await createFixture({ units: 100, renewAfterMs: 1000 });
  budget.pause(30_000);
  await harness.advanceTime(200);
  harness.clearStorage();
  await harness.advanceTime(10_000);
  expect(budget.snapshot().paused?.forMs).toBeGreaterThan(15_000);
});

test('leave() during the replacement terminates both workers', async () => {
  const { harness, cluster, countRunningWorkers } = await createFixture({ units: 100 });
  harness.clearStorage();
  await harness.advanceTime(40);
  await harness.waitForResult(cluster.leave());
  expect([harness.workers.length, countRunningWorkers()]).toEqual([2, 0]);
});
