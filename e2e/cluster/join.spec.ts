import { createInParallel, test, waitUntil, waitUntilConnected } from '../support/test.ts';

/** Only an infinite lease distributes free units equally among idle members. */
const BUDGET_SPEC = { units: 90, leaseMs: Number.POSITIVE_INFINITY };

const getFreeUnitsPerMember = async (member) =>
  (await member.getSnapshot()).members.map(({ free }) => free).sort();

test('tabs and a Node peer share one budget, and a tab that leaves returns its units', {
  tag: '@untimed',
}, async ({ openTab, spawnPeer }) => {
  const [remainingTab, leavingTab] = await createInParallel(2, () => openTab());
  const node = await spawnPeer();
  await waitUntilConnected([remainingTab, leavingTab, node], 'direct');
  for (const member of [remainingTab, leavingTab, node]) await member.openBudget('api', BUDGET_SPEC);
  await waitUntil(() => getFreeUnitsPerMember(leavingTab)).toEqual([30, 30, 30]);

  await leavingTab.evaluate(async () => {
    globalThis.reservation = await budgets.api.reserve('default', 80);
  });
  await waitUntil(async () => (await remainingTab.getSnapshot()).books.earmarked).toBe(80);
  await leavingTab.evaluate(() => {
    reservation.complete(70);
    reservation.complete(70);
  });
  await leavingTab.evaluate(() => cluster.leave());
  await waitUntil(async () => (await remainingTab.getSnapshot()).books).toMatchObject({
    free: 20,
    spent: 70,
    stranded: 0,
  });
  await waitUntil(async () => (await node.getPeers()).map(({ id }) => id)).toEqual([remainingTab.self]);
});

test('with no server, the tabs of one browser share one budget with no grace period', async ({ openTab }) => {
  const tabs = await createInParallel(3, () => openTab({ signaling: undefined }));
  await Promise.all(tabs.map((tab) => tab.openBudget('api', BUDGET_SPEC)));
  await waitUntil(() => getFreeUnitsPerMember(tabs[0]), 3000).toEqual([30, 30, 30]);
});
