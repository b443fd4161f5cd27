import { expect, test } from 'vitest';
import { createRpcHarness } from './testing/harness.ts';

test('a replacement worker keeps the open reservation of a key, and continues its waiting calls', async () => {
  const harness = await createRpcHarness();
  const { waitForResult, advanceTime } = harness;
  const cluster = await harness.joinCluster();
  const hosts = await waitForResult(cluster.keyedBudget('hosts', { units: 1, renewAfterMs: 0 }));
  const reservation = await waitForResult(hosts.get('a').reserve('default'));
  let isAdmitted = false;
  void hosts.get('a').run('default', () => (isAdmitted = true));
  await advanceTime(100);
  harness.workers[0].terminate();
  await advanceTime(3000);
  expect(isAdmitted).toBe(false);
  expect(await waitForResult(hosts.get('b').tryReserve('default'))).not.toBeNull();
  reservation.complete();
  await advanceTime(100);
  expect(isAdmitted).toBe(true);
});
