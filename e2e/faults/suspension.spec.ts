import { expect, test, waitUntil, waitUntilConnected } from '../support/test.ts';

declare global {
  var admissionCount: number;
}

const HOUR_MS = 3_600_000;

test('a pause ends during a longer device sleep, and a joining member does not adopt it', {
  tag: '@untimed',
}, async ({ spawnPeer }) => {
  const suspendedPeer = await spawnPeer();
  await suspendedPeer.openBudget('api', { units: 10 });
  await suspendedPeer.evaluate((durationMs) => {
    budgets.api.pause(durationMs, 'rate limited');
    globalThis.admissionCount = 0;
    void budgets.api.run('default', () => admissionCount++);
  }, HOUR_MS);
  await waitUntil(async () => (await suspendedPeer.getSnapshot()).waiting).toMatchObject([
    { reason: 'paused' },
  ]);

  // A device sleep advances the wall clock, but not the monotonic clock.
  await suspendedPeer.evaluate((sleepMs) => {
    const readWallClock = Date.now;
    Date.now = () => readWallClock() + sleepMs;
  }, 8 * HOUR_MS);
  const joiningPeer = await spawnPeer();
  await joiningPeer.openBudget('api');
  await waitUntilConnected([suspendedPeer, joiningPeer]);
  expect((await joiningPeer.getSnapshot()).paused).toBeNull();
  await joiningPeer.evaluate(() => budgets.api.run('default', () => {}, { maxWaitMs: 10_000 }));
  await waitUntil(() => suspendedPeer.evaluate(() => admissionCount)).toBe(1);
  expect((await suspendedPeer.getSnapshot()).paused).toBeNull();
});
