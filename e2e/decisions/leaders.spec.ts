import { createInParallel, expect, test, waitUntil } from '../support/test.ts';
import {
  expectExclusive,
  getDecisions,
  getHoldIntervals,
  installTestHooks,
  requestLock,
  waitUntilHeld,
} from './hold-intervals.ts';

test('a leader whose main thread blocks for two leases is replaced, aborted and fenced', async ({
  openTab,
  spawnPeer,
  mockApi,
}) => {
  const [blockedTab, otherPeer] = await Promise.all([
    openTab().then(installTestHooks),
    spawnPeer().then(installTestHooks),
  ]);
  for (const member of [blockedTab, otherPeer]) {
    await member.evaluate(() => void startCandidacy(1));
    await requestLock(member);
    // Both candidates have one vote, so the second stands only after the first is elected.
    await waitUntilHeld(blockedTab, 'leader');
  }
  const { fencingToken: term } = await waitUntilHeld(blockedTab, 'leader');
  await waitUntilHeld(blockedTab, 'lock x');

  const stateAfterBlock = await blockedTab.evaluate(async (url) => {
    // A synchronous request blocks the main thread without using a CPU.
    const request = new XMLHttpRequest();
    request.open('GET', `${url}/?holdMs=10000`, false);
    request.send();
    const abortedFlags = [leaderContext.signal.aborted, lockContext.signal.aborted];
    return {
      atMs: Date.now(),
      aborted: abortedFlags,
      push: await lockContext.push('stale').catch(({ code }) => code),
    };
  }, mockApi.url);
  expect(stateAfterBlock).toMatchObject({ aborted: [true, true], push: 'lease-lost' });
  const successor = await waitUntilHeld(otherPeer, 'leader');
  expect(successor.fencingToken).toBeGreaterThan(term);
  expect(successor.fromMs).toBeLessThan(stateAfterBlock.atMs);
  await waitUntilHeld(otherPeer, 'lock x');
  await otherPeer.evaluate(() => releaseLock());
  expect(await blockedTab.evaluate(() => cluster.lock('x', ({ value }) => value))).toBeUndefined();
});

test('twelve tabs opened concurrently without a server have one budget and one leader', async ({
  openTab,
}) => {
  const tabs = await createInParallel(12, () => openTab({ signaling: undefined, join: false }));
  await Promise.all(
    tabs.map(async (tab, index) => {
      await (await installTestHooks(await tab.join())).evaluate(() => void startCandidacy(1));
      await tab.openBudget('api', { units: 100 + index });
    }),
  );
  // Each declared spec is new to the room, so all tabs converge on the one that the arbiter received last.
  const getUnitCounts = () => Promise.all(tabs.map(async (tab) => (await tab.getSnapshot()).spec.units));
  await waitUntil(async () => new Set(await getUnitCounts()).size).toBe(1);
  await waitUntil(async () => (await getDecisions(tabs[0])).elections[0]?.voters ?? []).toHaveLength(12);
  await waitUntil(async () => (await getHoldIntervals(tabs)).filter(({ toMs }) => !toMs)).toHaveLength(1);
  expectExclusive(await getHoldIntervals(tabs));
});
