import { setTimeout as delay } from 'node:timers/promises';
import { recordMetric } from '../support/record-metric.ts';
import { createInParallel, expect, test, waitUntil, waitUntilConnected } from '../support/test.ts';

declare global {
  var admissionTimesMs: number[];
}

/** Exceeds the heartbeat timeout, so the other processes continue without the suspended one. */
const SUSPENSION_MS = 6000;
const MEASUREMENT_MS = 5000;

test('backlogged processes receive equal shares after SIGSTOP and SIGCONT of one', { tag: '@long' }, async ({
  spawnPeer,
}) => {
  const peers = await createInParallel(3, () => spawnPeer());
  for (const peer of peers) await peer.openBudget('api', { units: 100, renewAfterMs: 1000 });
  await waitUntilConnected(peers);
  await Promise.all(
    peers.map((peer) =>
      peer.evaluate(() => {
        globalThis.admissionTimesMs = [];
        async function runRequestLoop(): Promise<never> {
          for (;;) await budgets.api.run('default', () => admissionTimesMs.push(Date.now()));
        }
        for (let index = 0; index < 200; index++) void runRequestLoop();
      }),
    ),
  );
  const getAdmissionTimes = () => Promise.all(peers.map((peer) => peer.evaluate(() => admissionTimesMs)));
  await waitUntil(async () => (await getAdmissionTimes()).every(({ length }) => length > 50)).toBe(true);

  peers[0].child.kill('SIGSTOP');
  await delay(SUSPENSION_MS);
  const resumedAtMs = Date.now();
  peers[0].child.kill('SIGCONT');
  await delay(MEASUREMENT_MS);

  const admissionCounts = (await getAdmissionTimes()).map(
    (timesMs) =>
      timesMs.filter((timeMs) => timeMs >= resumedAtMs && timeMs < resumedAtMs + MEASUREMENT_MS).length,
  );
  const totalCount = admissionCounts.reduce((sum, count) => sum + count);
  const deviation = Math.max(...admissionCounts.map((count) => Math.abs(count - totalCount / 3)));
  // Of the 500 units, up to 2 windows can be lost while the resumed process waits for retransmitted frames.
  expect(totalCount).toBeGreaterThanOrEqual(300);
  expect(recordMetric('largest deviation from an equal share', deviation), `${admissionCounts}`).toBeLessThan(
    25,
  );
});
