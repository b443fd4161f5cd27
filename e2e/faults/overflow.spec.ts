import { createInParallel, expect, test, waitUntil, waitUntilConnected } from '../support/test.ts';

const UNITS = 2 ** 50;

test('after a counter overflow, the store opens and the peer has dropped no frame', {
  tag: '@untimed',
}, async ({ spawnPeer }) => {
  const [spendingPeer, peer] = await createInParallel(2, () => spawnPeer());
  await spendingPeer.openBudget('api', { units: UNITS, renewAfterMs: 20, lanes: { a: 1, b: 1 } });
  await peer.openBudget('api');
  await waitUntilConnected([spendingPeer, peer]);

  const outcomes = await spendingPeer.evaluate(async (cost) => {
    const results: string[] = [];
    for (let index = 0; index < 12; index++) {
      const run = budgets.api.run(index % 2 ? 'a' : 'b', () => 'admitted', { cost });
      results.push(await run.catch(({ code }) => code));
    }
    return results;
  }, UNITS);
  expect.soft(outcomes).toEqual([...Array(7).fill('admitted'), ...Array(5).fill('overflow')]);
  const getChargedUnits = async () => (await peer.getSnapshot()).charged;
  await waitUntil(getChargedUnits).toBe(7 * UNITS);

  await spendingPeer.restart();
  // Units that the SIGKILL left in doubt are charged, which can exhaust the rest of the counter's range.
  const outcome = await spendingPeer.evaluate(() =>
    budgets.api.run('a', () => 'admitted').catch(({ code }) => code),
  );
  expect(['admitted', 'overflow']).toContain(outcome);
  await waitUntil(getChargedUnits).toBeGreaterThan(7 * UNITS);
  expect(await peer.evaluate(() => cluster.snapshot().droppedFrames)).toBe(0);
});
