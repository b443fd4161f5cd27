import { resolveBuildPath } from '../support/build.ts';
import { serveDirectory } from '../support/site.ts';
import { createInParallel, expect, waitUntil } from '../support/test.ts';
import { ConsoleTab, DEFAULT_BUDGET_UNITS, test, waitForEqualHoldings } from './console-tab.ts';

/** Init script that appends each data channel created by the page to `globalThis.channels`. */
function recordDataChannels() {
  const { createDataChannel } = RTCPeerConnection.prototype;
  globalThis.channels = [];
  RTCPeerConnection.prototype.createDataChannel = function (...options) {
    const channel = createDataChannel.apply(this, options);
    globalThis.channels.push(channel);
    return channel;
  };
}

test('three tabs form a cluster, spend during a partition, and converge on the same balances', {
  tag: '@timed',
}, async ({ context, openConsole }) => {
  await context.addInitScript(recordDataChannels);
  const tabA = await (await openConsole()).waitForBudget();

  const [tabB, tabC] =
    await test.step('a single tab displays the introduction and opens a second tab', async () => {
      await expect(tabA.getCard('Mesh')).toContainText('One limit, shared by every tab');
      const [newPage] = await Promise.all([
        context.waitForEvent('page'),
        tabA.clickButton('Open another tab'),
      ]);
      return [await new ConsoleTab(newPage).waitForBudget(), await (await openConsole()).waitForBudget()];
    });
  const tabs = [tabA, tabB, tabC];

  await test.step('each tab has a worker and direct data channels, and receives units by transfer', async () => {
    for (const tab of tabs) {
      await tab.waitForLinkState(tabs, 'direct');
      expect(tab.page.workers().filter((worker) => !worker.url().includes('ticker'))).toHaveLength(1);
    }
    const openChannelCounts = tabs.map(({ page }) =>
      page.evaluate(() => channels.filter(({ readyState }) => readyState === 'open').length),
    );
    expect((await Promise.all(openChannelCounts)).reduce((sum, count) => sum + count)).toBeGreaterThanOrEqual(
      3,
    );
    await waitForEqualHoldings(tabs);
    await expect(tabA.getCard('Latest events')).toContainText(/sent \d+ units|transfers moved/);
  });

  await test.step('advertise, reserve and complete succeed with the default input values', async () => {
    for (const name of ['Advertise', 'Reserve', 'Complete', 'Cancel', 'Offline', 'Heal']) {
      await expect(tabA.page.getByRole('button', { name })).toHaveCount(1);
    }
    await tabA.clickButton('Advertise');
    await waitUntil(() => tabB.readBalances()).toMatchObject({ 'In lanes': 100 });
    await expect(tabB.getRow('Lanes', tabA.displayName)).toContainText('100');
    await tabA.clickButton('Reserve');
    await waitUntil(() => tabB.readBalances()).toMatchObject({ Earmarked: 40 });
    await tabA.clickButton('Complete');
    await tabA.getTextbox('Demand').fill('0');
    await tabA.clickButton('Advertise');
    await waitUntil(() => tabC.readBalances()).toMatchObject({
      Free: 1_160,
      'In lanes': 0,
      Earmarked: 0,
      Spent: 40,
    });
  });

  await test.step('an offline tab is marked unresponsive within 2 s', async () => {
    await tabC.clickButton('Offline');
    await Promise.all([
      tabA.waitForLinkState([tabC], 'unresponsive', 2_000),
      tabB.waitForLinkState([tabC], 'unresponsive', 2_000),
    ]);
    await expect(tabA.getCard('Mesh')).toContainText('Partition: 2 here, 1 apart');
    await expect(tabA.getCard('Books')).toContainText(/unresponsive, stale \d/);
    await expect(tabC.page).toHaveTitle(/\(offline\)/);
  });

  const heldUnits =
    await test.step('the offline tab spends at most its holdings while the other tabs continue', async () => {
      await tabC.waitForLinkState([tabA, tabB], '');
      const units = (await tabC.readHoldings())[tabC.displayName];
      expect(units).toBeGreaterThan(300);
      await tabC.spendUnits(units);
      await tabC.reserveUnits(1);
      await expect(tabC.getCard('Work')).toContainText('Waiting: the units are out of reach');
      await expect(tabC.getButton('Complete')).toBeDisabled();
      await tabC.clickButton('Cancel');
      await tabB.spendUnits(200);
      await waitUntil(() => tabC.readBalances()).toMatchObject({ Free: 0, Spent: 40 + units });
      await waitUntil(() => tabA.readBalances()).toMatchObject({ Spent: 240 });
      return units;
    });

  await test.step('the balances of all tabs converge within 1 s of reconnection', async () => {
    const spentUnits = 240 + heldUnits;
    const expectedBalances = {
      Free: DEFAULT_BUDGET_UNITS - spentUnits,
      Spent: spentUnits,
      'Out of reach': 0,
      Stranded: 0,
    };
    await tabC.clickButton('Heal');
    await waitUntil(() => Promise.all(tabs.map((tab) => tab.readBalances())), 1_000).toMatchObject([
      expectedBalances,
      expectedBalances,
      expectedBalances,
    ]);
    await expect(tabA.getCard('Latest events')).toContainText(
      new RegExp(`${tabC.displayName} is back after .* from the heal`),
    );
    await expect(tabB.getCard('Guide').getByRole('img', { name: 'Done' })).toHaveCount(5);
  });

  await test.step('a closed tab is lost, and its units are stranded until they are recovered', async () => {
    await tabC.reserveUnits(50);
    await waitUntil(() => tabA.readBalances()).toMatchObject({ Earmarked: 50 });
    await tabC.page.close();
    await tabA.waitForLinkState([tabC], 'lost', 20_000);
    await waitUntil(async () => (await tabA.readBalances()).Stranded).toBeGreaterThanOrEqual(50);
    await expect(tabA.getCard('Books')).toContainText('Sums to 1,200');
    await tabA.clickButton('Recover');
    await waitUntil(() => tabB.readBalances()).toMatchObject({
      Stranded: 0,
      'Out of reach': 0,
      'In doubt': 50,
    });
    await expect(tabA.getCard('Books')).toContainText('The other 50 may have been used');
    await expect(tabA.getCard('Books')).toBeFocused();
    await expect(tabB.getCard('Latest events')).toContainText(
      `${tabC.displayName} was removed from the room`,
    );
  });

  await test.step('a tab that leaves returns its units to the pool, and the remaining tab acquires them', async () => {
    const { Free } = await tabA.readBalances();
    await tabB.clickButton('Leave');
    await expect(tabB.page.getByRole('heading', { name: 'You have left the room' })).toBeVisible();
    await waitUntil(() => tabA.readHoldings()).toMatchObject({ [tabA.displayName]: Free });
    await tabA.reloadPage();
    await waitUntil(() => tabA.readHoldings()).toEqual({ [tabA.displayName]: Free });
    await expect(tabA.getCard('Books')).not.toContainText('lost');
  });
});

test('twelve concurrently opened tabs create exactly one budget', { tag: '@long' }, async ({
  openConsole,
}) => {
  const tabs = await createInParallel(12, async () => (await openConsole()).waitForBudget());
  for (const tab of tabs) {
    await expect(tab.getCard('Mesh')).toContainText('12 members', { timeout: 20_000 });
    await waitUntil(() => tab.readBalances(), 20_000).toMatchObject({ Free: DEFAULT_BUDGET_UNITS });
    await expect(tab.getCard('Books')).toContainText('Sums to 1,200');
  }
});

test('a new tab recovers the stranded units of closed tabs', async ({ openCluster, openConsole }) => {
  for (const tab of await openCluster(3)) await tab.page.close();
  const tab = await (await openConsole()).waitForBudget();
  await waitUntil(() => tab.readBalances()).toMatchObject({ Free: 400, Stranded: 800 });
  await tab.clickButton('Recover all');
  await waitUntil(() => tab.readBalances()).toMatchObject({ Free: DEFAULT_BUDGET_UNITS });
});

test('the built console runs from a subdirectory of a static host without a signaling server', async ({
  openCluster,
  context,
}) => {
  const host = await serveDirectory(resolveBuildPath('.'));
  const requestUrls: string[] = [];
  context.on('request', (request) => requestUrls.push(request.url()));
  const [tabA, tabB] = await openCluster(2, `${host.url}/console/`);
  await expect(tabA.page.getByRole('banner')).toContainText('This browser only');
  await tabA.spendUnits(700);
  await waitUntil(() => tabB.readBalances()).toMatchObject({ Free: 500, Spent: 700 });

  await tabB.openPanel('Decisions');
  await tabB.clickButton('Acquire');
  await expect(tabA.getCard('Latest events')).toContainText(`${tabB.displayName} holds lock “settlement”`);
  await tabA.clickButton('Invite link');
  await expect(tabA.page.getByRole('dialog')).toContainText('This page has no server');
  expect(
    requestUrls.filter((url) => !url.startsWith(`${host.url}/console/`) && !url.startsWith('data:')),
  ).toEqual([]);
  await host.close();
});
