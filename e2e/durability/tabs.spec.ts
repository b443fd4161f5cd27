import { recordMetric } from '../support/record-metric.ts';
import { Tab } from '../support/tab.ts';
import { createInParallel, expect, test, waitUntil, waitUntilConnected } from '../support/test.ts';
import { auditSpending, getHoldings, startLoads, TOTAL_UNITS, waitForCalls } from './audit.ts';

/** Collects the page's `Worker` instances in the global `workers`, so that a test can terminate them. */
function trackWorkers() {
  globalThis.workers = [];
  globalThis.Worker = class extends Worker {
    constructor(...args) {
      super(...args);
      workers.push(this);
    }
  };
}

for (const [totalReloadCount, tag] of [
  [5, []],
  [20, ['@long']],
]) {
  test(`${totalReloadCount} reloads under load cause no overspend, and leave members and supply unchanged`, {
    tag,
  }, async ({ openTab, openProfile, mockApi }) => {
    const context = await openProfile();
    const [stableTab, reloadingTab] = await createInParallel(2, () => openTab({ context }));
    await startLoads([stableTab, reloadingTab], mockApi);
    for (let reloadCount = 0; reloadCount < totalReloadCount; reloadCount++) {
      await waitForCalls(reloadingTab, mockApi);
      await reloadingTab.reloadPage();
    }
    await waitForCalls(reloadingTab, mockApi, 5, 'rate');
    await waitUntil(() => stableTab.getPeers()).toMatchObject([{ id: reloadingTab.self, state: 'alive' }]);
    expect(recordMetric('units lost', await auditSpending([stableTab, reloadingTab], mockApi))).toBeLessThan(
      100 * totalReloadCount,
    );
  });
}

test('a reload while idle loses no units', { tag: '@timed' }, async ({ openTab, mockApi }) => {
  const tab = await openTab();
  await startLoads([tab], mockApi);
  await waitForCalls(tab, mockApi, 20, 'rate');
  await tab.stopLoad();
  await tab.page.waitForTimeout(1000);
  const originalId = tab.self;
  await tab.reloadPage();
  expect(tab.self).toBe(originalId);
  expect((await tab.getSnapshot('total')).books.inDoubt).toBe(0);
  expect(await auditSpending([tab], mockApi)).toBe(0);
});

test('a duplicate of a tab that holds 40 of 100 is another member, and 100 are spent', async ({
  openTab,
  mockApi,
}) => {
  const [original, otherTab] = await createInParallel(2, () => openTab());
  for (const [tab, units] of [
    [original, 40],
    [otherTab, 60],
  ]) {
    await tab.openBudget('api', { units: 100 });
    await tab.evaluate((units) => budgets.api.advertise('default', units), units);
  }
  await waitUntil(async () => [
    await getHoldings(original, otherTab),
    await getHoldings(otherTab, otherTab),
  ]).toEqual([40, 60]);

  // `window.open` copies `sessionStorage`, as the browser's Duplicate Tab command does.
  const [page] = await Promise.all([
    original.page.waitForEvent('popup'),
    original.evaluate(() => void open('/')),
  ]);
  await page.waitForFunction(() => globalThis.joinCluster);
  const duplicate = await new Tab(page, original.options).join();
  await duplicate.openBudget('api', { units: 100 });
  expect(new Set([original.self, otherTab.self, duplicate.self]).size).toBe(3);

  const tabs = [original, duplicate, otherTab];
  await Promise.all(tabs.map((tab) => tab.startLoad({ url: mockApi.url })));
  for (const tab of tabs) await waitUntil(async () => (await tab.getSnapshot()).books.spent).toBe(100);
  await Promise.all(tabs.map((tab) => tab.stopLoad()));
  expect(mockApi.getTotalCost()).toBe(100);
});

test('a crash puts in doubt at most the open earmarks and 100 ms of work', { tag: '@timed' }, async ({
  openTab,
  openProfile,
  mockApi,
}) => {
  const context = await openProfile();
  const [survivor, failingTab] = await createInParallel(2, () => openTab({ context }));
  await startLoads([survivor, failingTab], mockApi);
  await waitForCalls(failingTab, mockApi, 400);
  await failingTab.crash();

  const calls = mockApi.getCalls({ memberId: failingTab.self, lane: 'total' });
  const lastSecondCalls = calls.filter(({ atMs }) => atMs > calls.at(-1).atMs - 1000);
  const inDoubtUnitsMax = recordMetric('maximum units in doubt', 2 + lastSecondCalls.length / 10);
  await waitUntil(async () => (await survivor.getSnapshot('total')).books.inDoubt).toBeGreaterThan(0);
  expect(recordMetric('in doubt', (await survivor.getSnapshot('total')).books.inDoubt)).toBeLessThanOrEqual(
    inDoubtUnitsMax,
  );
  await waitUntil(() => getHoldings(failingTab, survivor, 'total')).toBe(0);
  expect(recordMetric('units lost', await auditSpending([survivor], mockApi))).toBeLessThanOrEqual(
    inDoubtUnitsMax,
  );
});

test('a worker terminated under load is replaced, with no overspend', async ({
  context,
  openTab,
  mockApi,
}) => {
  await context.addInitScript(trackWorkers);
  const [stableTab, failingTab] = await createInParallel(2, () => openTab());
  await startLoads([stableTab, failingTab], mockApi);
  for (let terminationCount = 0; terminationCount < 3; terminationCount++) {
    await waitForCalls(failingTab, mockApi, 20);
    await failingTab.evaluate(() => workers.at(-1).terminate());
    await waitUntil(() => failingTab.evaluate(() => workers.length)).toBe(terminationCount + 2);
  }
  await waitForCalls(failingTab, mockApi, 5, 'rate');
  expect(await failingTab.evaluate(() => cluster.self)).toBe(failingTab.self);
  expect(recordMetric('units lost', await auditSpending([stableTab, failingTab], mockApi))).toBeLessThan(300);
});

test('50 queued requests survive a worker restart, and the open reservation still holds its slot', async ({
  context,
  openTab,
  mockApi,
}) => {
  await context.addInitScript(trackWorkers);
  const tab = await openTab();
  await tab.openBudget('api', { units: 1, renewAfterMs: 0 });
  await tab.evaluate(async (url) => {
    globalThis.reservation = await budgets.api.reserve('default');
    const limitedFetch = budgets.api.wrapFetch('default');
    const sendRequest = () =>
      limitedFetch(url).then(
        ({ status }) => status,
        ({ code }) => code,
      );
    globalThis.outcomes = Promise.all(Array.from({ length: 50 }, sendRequest));
  }, mockApi.url);
  const getWaitingRequests = async () => (await tab.getSnapshot()).waiting;
  await waitUntil(getWaitingRequests).toMatchObject([{ count: 50 }]);

  await tab.evaluate(
    () =>
      new Promise((resolve) => {
        cluster.onEvent(({ type }) => type === 'WorkerRestarted' && resolve());
        workers[0].terminate();
      }),
  );
  expect(await tab.evaluate(() => budgets.api.tryReserve('default'))).toBeNull();
  expect(mockApi.getTotalCost()).toBe(0);
  await tab.evaluate(() => reservation.complete());
  expect(await tab.evaluate(() => outcomes)).toEqual(Array(50).fill(200));
  expect(mockApi.getTotalCost()).toBe(50);
});

test('clearing site data under load mints no units', async ({
  openTab,
  openProfile,
  spawnPeer,
  site,
  mockApi,
}) => {
  const context = await openProfile();
  const [tab, peer] = await Promise.all([openTab({ context }), spawnPeer()]);
  await waitUntilConnected([tab, peer]);
  await startLoads([tab, peer], mockApi);
  await waitForCalls(tab, mockApi, 50);
  const session = await context.newCDPSession(tab.page);
  const originalId = tab.self;
  await session.send('Storage.clearDataForOrigin', { origin: site.url, storageTypes: 'all' });
  await waitUntil(() => tab.evaluate(() => cluster.self)).not.toBe(originalId);
  await waitForCalls(tab, mockApi, 50);

  // A tab opened after the clearing cannot observe the first tab's Web Locks, but must not take over its
  // identity or units.
  const laterTab = await openTab({ context });
  await startLoads([laterTab], mockApi);
  await waitForCalls(laterTab, mockApi);
  await tab.reloadPage();
  await waitForCalls(tab, mockApi);
  expect([tab.self, laterTab.self]).not.toContain(originalId);
  await waitUntil(async () => (await peer.getPeers()).find(({ id }) => id === originalId)?.state).not.toBe(
    'alive',
  );

  const unspentUnits = await auditSpending([peer, tab, laterTab], mockApi);
  await waitUntil(async () => (await peer.getSnapshot('total')).books).toMatchObject({
    outOfReach: 0,
    stranded: 0,
  });
  expect(unspentUnits).toBeLessThan(TOTAL_UNITS / 1000);
});
