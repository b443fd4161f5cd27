import type { Member } from '../support/member.ts';
import { getPeakOverlap, type MockApi } from '../support/mock-api.ts';
import { recordMetric } from '../support/record-metric.ts';
import { createInParallel, expect, test, waitUntil, waitUntilConnected } from '../support/test.ts';
import {
  auditSpending,
  getHoldings,
  getPeerState,
  spendRemainingUnits,
  startLoads,
  TOTAL_UNITS,
  waitForCalls,
} from './audit.ts';
import { FreezableTab, launchFreezableBrowser } from './freezable-tab.ts';

/**
 * Saturates a concurrency limit of 2 with open calls from `holder`, and queues a call from `waiter`. Returns
 * the open responses.
 */
async function saturateConcurrencyLimit(holder: Member, waiter: Member, mockApi: MockApi) {
  const openResponses = [];
  mockApi.intercept = (response, { lane }) =>
    lane === 'default' && openResponses.length < 2 && openResponses.push(response) > 0;
  for (const member of [holder, waiter]) await member.openBudget('api', { units: 2, renewAfterMs: 0 });
  await holder.startLoad({ url: mockApi.url, loopCount: 2, holdMs: 20 });
  await waitUntil(() => openResponses.length).toBe(2);
  await waiter.startLoad({ url: mockApi.url, loopCount: 1, holdMs: 20 });
  await waitUntil(async () => (await waiter.getSnapshot()).waiting).toHaveLength(1);
  return openResponses;
}

async function expectSlotRecovery(waiter: Member, mockApi: MockApi, terminateHolder: () => Promise<void>) {
  const terminatedAtMs = performance.now();
  await terminateHolder();
  await waitUntil(() => mockApi.getTotalCost({ memberId: waiter.self })).toBeGreaterThan(0);
  const [firstCall] = mockApi.getCalls({ memberId: waiter.self });
  expect(recordMetric('ms to recover', firstCall.atMs - terminatedAtMs)).toBeLessThan(2000);
  expect(getPeakOverlap(mockApi.getCalls())).toBe(2);
}

for (const terminationMethod of ['crash', 'close'] as const) {
  test(`after a tab's ${terminationMethod}, its slots are in use again within 2 s`, async ({
    openTab,
    mockApi,
  }) => {
    const [holder, waiter] = await createInParallel(2, () => openTab());
    await saturateConcurrencyLimit(holder, waiter, mockApi);
    await expectSlotRecovery(waiter, mockApi, () => holder[terminationMethod]());
  });
}

test("after a SIGKILL, a process on the same dataDir uses the killed process's slots within 2 s", async ({
  spawnPeer,
  mockApi,
}) => {
  const holder = await spawnPeer();
  const waiter = await spawnPeer({ dataDir: holder.options.dataDir });
  await saturateConcurrencyLimit(holder, waiter, mockApi);
  await expectSlotRecovery(waiter, mockApi, () => holder.kill());
});

test('a frozen tab and an offline tab keep their units after they are marked lost', {
  tag: '@untimed',
}, async ({ server, site, room, mockApi }) => {
  const browser = await launchFreezableBrowser();
  try {
    const options = { room, signaling: server.signalingUrl };
    const tabs = await createInParallel(3, () => FreezableTab.open(browser, site.url, options));
    const [observerTab, frozenTab, offlineTab] = tabs;
    await waitUntilConnected(tabs);
    await startLoads(tabs, mockApi);
    const unreachableTabs = [frozenTab, offlineTab];
    for (const tab of unreachableTabs) {
      await tab.evaluate((units) => budgets.total.advertise('total', units), TOTAL_UNITS / 4);
      await waitUntil(() => getHoldings(tab, observerTab, 'total')).toBeGreaterThan(TOTAL_UNITS / 5);
    }
    const openResponses = await saturateConcurrencyLimit(offlineTab, observerTab, mockApi);

    await frozenTab.setLifecycleState('frozen');
    await offlineTab.setLinkShape({ offline: true });
    for (const tab of unreachableTabs)
      await waitUntil(() => getPeerState(tab, observerTab)).not.toBe('alive');
    const unreachableFromMs = performance.now();
    await spendRemainingUnits(observerTab, mockApi);
    for (const tab of unreachableTabs) {
      await waitUntil(() => getPeerState(tab, observerTab), 40_000).toBe('lost');
      const outcome = await observerTab.evaluate(
        (id) => cluster.recover(id).catch(({ code }) => code),
        tab.self,
      );
      expect(outcome).toBe('not-recoverable');
      expect(await getHoldings(tab, observerTab, 'total')).toBeGreaterThan(TOTAL_UNITS / 5);
    }
    expect(
      mockApi.getTotalCost({ memberId: frozenTab.self, fromMs: unreachableFromMs }),
      'calls from the frozen tab',
    ).toBe(0);
    expect(mockApi.getTotalCost({ memberId: offlineTab.self, fromMs: unreachableFromMs })).toBeGreaterThan(
      100,
    );
    expect(mockApi.getTotalCost({ memberId: observerTab.self, lane: 'default' })).toBe(0);

    await frozenTab.setLifecycleState('active');
    await offlineTab.setLinkShape({});
    for (const response of openResponses) response.end();
    await waitUntilConnected(tabs);
    await waitForCalls(frozenTab, mockApi);
    await waitForCalls(observerTab, mockApi, 1, 'default');
    for (const tab of tabs) expect(await tab.getFailureCounts()).toEqual({});
    for (const tab of unreachableTabs) await tab.evaluate(() => budgets.total.advertise('total', 0));
    expect(await auditSpending(tabs, mockApi)).toBeLessThan(10);
    expect(getPeakOverlap(mockApi.getCalls({ lane: 'default' }))).toBe(2);
  } finally {
    await browser.close();
  }
});
