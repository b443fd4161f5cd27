import { readFile } from 'node:fs/promises';
import { expect, waitUntil } from '../support/test.ts';
import { type ConsoleTab, test } from './console-tab.ts';
import { countMutations, getControl, launchTabbedBrowser, openForegroundTab } from './tabbed-browser.ts';

async function downloadJson(tab: ConsoleTab, buttonName: string) {
  const [download] = await Promise.all([tab.page.waitForEvent('download'), tab.clickButton(buttonName)]);
  return JSON.parse(await readFile(await download.path(), 'utf8'));
}

test('the Work and Lanes panels reserve units and edit the budget', async ({ openCluster }) => {
  const [tabA, tabB] = await openCluster(2);
  const workCard = tabA.getCard('Work');

  await test.step('a number field accepts formatted input and displays validation errors inline', async () => {
    for (const [input, expectedError] of [
      ['2.5', 'Use a whole number.'],
      ['-3', 'Use 1 or more.'],
      ['5,000', 'Use 1,200 or less.'],
    ]) {
      await tabA.getTextbox('Units').fill(input);
      await tabA.clickButton('Reserve');
      await expect(tabA.getTextbox('Units')).toHaveAccessibleDescription(expectedError);
    }
    await tabA.getTextbox('Units').fill(' 1,000 ');
    await tabA.clickButton('Reserve');
    await waitUntil(() => tabB.readBalances()).toMatchObject({ Earmarked: 1_000 });
  });

  await test.step('a repeated completion is charged once, and a cancellation is not charged', async () => {
    await tabA.getTextbox('Cost').fill('1001');
    await tabA.clickButton('Complete');
    await expect(tabA.getTextbox('Cost')).toHaveAccessibleDescription('Use 1,000 or less.');
    await tabA.getTextbox('Cost').fill('25');
    await tabA.clickButton('Complete');
    await tabA.clickButton('Send again');
    await expect(workCard).toContainText('Delivered 2 times, charged once');
    await tabA.reserveUnits(10);
    await waitUntil(() => tabB.readBalances()).toMatchObject({ Earmarked: 10, Spent: 25 });
    await tabA.clickButton('Cancel');
    await waitUntil(() => tabB.readBalances()).toMatchObject({ Free: 1_175, Spent: 25 });
  });

  await test.step('automatic scheduling can be disabled, and Step runs one cycle', async () => {
    await tabA.clickControl(workCard.getByRole('switch'));
    await expect(workCard.getByRole('switch')).not.toBeChecked();
    await tabA.selectOption('Lane', 'batch');
    await tabA.clickButton('Advertise');
    await expect(tabB.getRow('Lanes', 'batch').getByRole('cell').nth(1)).toHaveText('100');
    expect(await tabA.readBalances()).toMatchObject({ 'In lanes': 0 });
    await tabA.clickButton('Step');
    await waitUntil(async () => (await tabB.readBalances())['In lanes']).toBeGreaterThan(0);
    await tabA.clickControl(workCard.getByRole('switch'));
  });

  await test.step('the previous edge drains after a lane’s weight changes', async () => {
    await tabA.reserveUnits(30);
    await waitUntil(() => tabB.readBalances()).toMatchObject({ Earmarked: 30 });
    await tabB.clickButton('Edit lane batch');
    await tabB.getTextbox('Weight').fill('4');
    await tabB.clickButton('Save');
    await expect(tabA.getRow('Lanes', 'batch')).toContainText('target 100%');
    await expect(tabA.getRow('Lanes', 'batch').getByRole('cell').first()).toHaveText('4');
    await expect(tabB.getCard('Lane tree')).toContainText('batch (weight 2) still holds 30 units');
    await tabA.clickButton('Complete');
    await expect(tabB.getCard('Lane tree')).not.toContainText('draining');
  });

  await test.step('lanes are added, moved and removed, and HTML in their names is escaped', async () => {
    const name = '<img src=x onerror=alert(1)>';
    await tabB.clickButton('Add lane');
    await tabB.getTextbox('Name').fill('batch');
    await tabB.clickButton('Save');
    await expect(tabB.page.getByRole('dialog')).toContainText('“batch” exists already');
    await tabB.getTextbox('Name').fill(name);
    await expect(tabB.page.getByRole('dialog')).not.toContainText('exists already');
    await tabB.clickButton('Save');
    await tabA.clickButton(`Edit lane ${name}`);
    await tabA.selectOption('Parent', 'background');
    await tabA.clickButton('Save');
    await expect(tabB.getButton(`Edit lane background/${name}`)).toBeVisible();
    await tabB.clickButton('Edit lane background');
    await tabB.clickButton('Remove with its lanes');
    await expect(tabA.getRow('Lanes', name)).toHaveCount(0);
  });

  await test.step('resizing the budget updates the Members table', async () => {
    await tabB.clickButton('Resize');
    await tabB.getTextbox('Size in units').fill('2 000');
    await tabB.clickButton('Save');
    await expect(tabA.getCard('Books')).toContainText('Sums to 2,000');
    await tabA.openPanel('Members');
    await expect(tabA.getRow('Members', tabB.displayName)).toContainText('direct');
    await expect(tabA.getRow('Members', tabA.displayName).getByRole('cell').nth(5)).toHaveText('55');
  });
});

test('the Network panel impairs links, and the Timeline panel records the outages', async ({
  openCluster,
  openConsole,
  browser,
}) => {
  const [tabA, tabB, tabC] = await openCluster(3);

  await test.step('one tab sets the link conditions of another tab', async () => {
    await tabA.clickControl(tabA.getMeshNode(tabB));
    await tabA.clickButton('Slow');
    await tabC.waitForLinkState([tabB], 'direct, slow');
    await tabA.clickButton('Lossy');
    await expect(tabB.getCard('Network')).toContainText('20% loss');
    await tabA.clickButton('Heal');
    await tabA.openPanel('Network');
    await tabA.page.getByRole('slider', { name: 'Delay' }).press('ArrowRight');
    await tabA.page.getByRole('slider', { name: 'Bandwidth limit' }).press('ArrowRight');
    await expect(tabB.getCard('Network')).toContainText('10 ms delay, 1,000 kB/s');
    await tabA.clickButton('Restore all');
  });

  await test.step('the cluster is partitioned and reconnected', async () => {
    await tabA.getRow('Tabs of this browser', tabB.displayName).getByRole('radio', { name: 'B' }).check();
    await tabA.getRow('Tabs of this browser', tabC.displayName).getByRole('radio', { name: 'B' }).check();
    await tabA.clickButton('Split');
    await expect(tabA.getCard('Mesh')).toContainText('Partition: 1 here, 2 apart');
    await expect(tabB.getCard('Mesh')).toContainText('Partition: 2 here, 1 apart');
    await waitUntil(() => tabA.readBalances()).toMatchObject({ Free: 400, 'Out of reach': 800 });
    await tabA.clickButton('Restore all');
    await waitUntil(() => tabA.readBalances()).toMatchObject({ Free: 1_200 });
  });

  await test.step('the timeline is filtered, replayed and exported', async () => {
    await tabA.openPanel('Timeline');
    await tabA.page.getByRole('radio', { name: 'Partitions' }).check();
    await tabA.page.getByRole('searchbox').fill(`${tabC.displayName} is back`.toUpperCase());
    await expect(tabA.getRow('Events', 'Peer')).toHaveCount(1);
    await expect(tabA.getRow('Events', 'PeerRecovered').getByRole('cell').last()).toHaveText(/\d+ m?s/);
    await expect(
      tabA.page.getByRole('img', { name: /alive for .*, then unresponsive for .*, then alive/ }),
    ).toHaveCount(2);
    expect((await downloadJson(tabA, 'Export timeline')).events).toEqual(
      expect.arrayContaining([
        expect.objectContaining({ type: 'PeerRecovered', recoveryMs: expect.any(Number) }),
        expect.objectContaining({ type: 'LinkShaped' }),
      ]),
    );

    await tabA.clickButton('Pause');
    await tabB.spendUnits(10);
    await waitUntil(() => tabC.readBalances()).toMatchObject({ Spent: 10 });
    await waitUntil(async () => {
      await tabA.page.getByRole('slider', { name: 'Moment' }).press('ArrowLeft');
      return tabA.readBalances();
    }).toMatchObject({ 'Out of reach': 800, Spent: 0 });
    await expect(tabA.getRow('Events', 'PeerRecovered')).toHaveCount(0);
    await tabA.clickButton('Back to live');
    await waitUntil(() => tabA.readBalances()).toMatchObject({ 'Out of reach': 0, Spent: 10 });
  });

  await test.step('an invited browser joins, and network commands do not affect it', async () => {
    await tabA.clickButton('Invite link');
    await expect(tabA.page.getByRole('img', { name: 'QR code of the invite link' })).toBeVisible();
    const link = await tabA.getTextbox('Invite link').inputValue();
    await tabA.clickButton('Close');
    const remoteContext = await browser.newContext();
    const remoteTab = await (await openConsole(link, remoteContext)).waitForBudget();
    await tabA.waitForLinkState([remoteTab], 'direct');
    await tabA.selectOption('Tab to shape', 'All 3 tabs');
    await tabA.clickButton('Offline');
    await expect(tabC.page).toHaveTitle(/offline/);
    await expect(remoteTab.getCard('Network')).toContainText('no faults');
    await remoteContext.close();
  });
});

test('the Decisions panel operates locks, slots, meters and elections', async ({ openCluster }) => {
  const [tabA, tabB] = await openCluster(2);
  for (const tab of [tabA, tabB]) await tab.openPanel('Decisions');

  await test.step('a lock queues requests and passes the pushed value to the next holder', async () => {
    const lockItem = tabB.page.getByRole('article', { name: 'Lock settlement' });
    await tabA.clickButton('Acquire');
    await expect(lockItem).toContainText(new RegExp(`Holder${tabA.displayName}Lease.*ends in`));
    await tabB.clickButton('Acquire');
    await expect(lockItem).toContainText(`1. ${tabB.displayName}`);
    await tabB.clickButton('Withdraw');
    await expect(lockItem).toContainText('Queueempty');
    await tabB.clickButton('Acquire');
    await tabA.getTextbox('Value for the next holder').fill('batch 7');
    await tabA.clickButton('Push');
    await expect(tabA.getCard('Locks')).toContainText('Pushed.');
    await tabA.clickButton('Release');
    await expect(lockItem).toContainText('The last holder finished and left "batch 7"');
    await expect(lockItem.getByText('The last holder')).toHaveCSS('white-space', 'normal');
  });

  await test.step('slots are divided equally and reassigned after a release', async () => {
    for (const tab of [tabA, tabB]) await tab.clickButton('Take a share');
    await expect(tabA.getCard('Slots')).toContainText(`${tabB.displayName} 16 slots`);
    await tabB.clickButton('Give back');
    await expect(tabB.getCard('Slots')).toContainText(`${tabA.displayName} 32 slots`);
  });

  await test.step('a meter enforces one limit across all members', async () => {
    for (const tab of [tabA, tabB]) await tab.getTextbox('Amount').fill('6');
    await tabA.clickButton('Count');
    await expect(tabB.getCard('Meters')).toContainText('6 of 10 in 60 s');
    await tabB.clickButton('Count');
    await expect(tabB.getCard('Meters')).toContainText('Refused: 6 of 10 used.');
  });

  await test.step('an election requires its quorum and elects the candidate with the most votes', async () => {
    for (const tab of [tabA, tabB]) await tab.getTextbox('Quorum').fill('2');
    await tabA.clickButton('Stand');
    await expect(tabB.getCard('Elections')).toContainText(/1 voter, quorum 2.*No leader/);
    await tabB.getTextbox('Votes').fill('5');
    await tabB.clickButton('Stand');
    await expect(tabA.getCard('Elections')).toContainText(`${tabB.displayName} 5 votes leads`);
    await tabB.clickButton('Resign');
    await expect(tabA.getCard('Elections')).toContainText('No leader');
  });

  await test.step('a pulse runs on one tab, and moves when that tab stops it', async () => {
    for (const tab of [tabA, tabB]) await tab.getTextbox('Period in ms').fill('200');
    await tabA.clickButton('Start pulse');
    await expect(tabB.getCard('Pulses')).toContainText(new RegExp(`${tabA.displayName} \\d+ runs? ran it`));
    await tabB.clickButton('Start pulse');
    await tabA.clickButton('Stop pulse');
    await expect(tabA.getCard('Pulses')).toContainText(new RegExp(`${tabB.displayName} \\d+ runs? ran it`));
  });

  await test.step('a replay displays the lock holder of that moment', async () => {
    await tabA.openPanel('Timeline');
    await tabA.page.getByRole('slider', { name: 'Moment' }).press('Home');
    await tabA.openPanel('Decisions');
    await expect(tabA.getCard('Locks')).toContainText('No lock is in use.');
    await tabA.clickButton('Back to live');
    await expect(tabA.getCard('Locks')).toContainText(`Holder${tabB.displayName}`);
  });

  await test.step('an offline tab displays no holder, leader or earlier success', async () => {
    await tabB.clickButton('Stand');
    await expect(tabB.getCard('Elections')).toContainText('leads');
    await expect(tabA.getCard('Latest events')).toContainText(
      /leads “socket”, term 2.*has no leader.*leads “socket”, term 1/,
    );
    await tabB.getTextbox('Amount').fill('1');
    await tabB.clickButton('Count');
    await expect(tabB.getCard('Meters')).toContainText('Allowed');
    await tabB.clickButton('Push');
    await expect(tabB.getCard('Locks')).toContainText('Pushed.');
    await tabB.clickButton('Offline');
    await tabB.clickButton('Push');
    await tabB.clickButton('Count');
    await expect(tabB.getCard('Locks')).toContainText('Holderunknown');
    expect(await tabB.page.getByRole('tabpanel').textContent()).not.toMatch(/Pushed|Allowed|leads,/);
  });
});

test('the Rooms panel creates rooms, and the Generators panel generates load', async ({ openConsole }) => {
  const tabA = await (await openConsole()).waitForBudget();
  await tabA.openPanel('Rooms');

  await test.step('a preset creates a room in which other tabs are participants', async () => {
    await tabA.clickButton(/^API rate limit/);
    await expect(tabA.getCard('Books')).toContainText('100 in any 1 s');
    await tabA.waitForBudget();
  });
  const tabB = await (await openConsole(tabA.page.url())).waitForBudget();

  await test.step('generators run in another tab, and queued requests display their wait reason', async () => {
    await waitUntil(() => tabA.readHoldings()).toMatchObject({ [tabB.displayName]: 50 });
    for (const tab of [tabA, tabB]) await tab.openPanel('Generators');
    await tabA.selectOption('Run in', tabB.displayName);
    for (const kind of ['Large jobs', 'Bursty', 'Steady']) {
      await tabA.page.getByRole('radio', { name: kind }).check();
      await tabA.clickButton('Start');
    }
    for (const kind of ['Large jobs', 'Bursty', 'Steady']) {
      await expect(tabA.getRow('Generators', kind).getByRole('cell').nth(2)).toHaveText(/^[1-9]/, {
        timeout: 20_000,
      });
    }
    await expect(tabB.getCard('Waiting in this tab')).toContainText(
      /no units are free|owed their share|available/,
    );
    await tabA.openPanel('Lanes');
    await expect(tabA.getRow('Lanes', 'hobby')).toContainText(/\d%target 25%/);
    await expect(tabA.getCard('Throughput')).toContainText(/acme [1-9]/);
    await tabB.clickButton('Stop all');
    await expect(tabB.getCard('Waiting in this tab')).toContainText('No request is waiting.');
  });

  await test.step('a budget file with a BOM, CRLF and NFD text is imported and exported', async () => {
    const budgets = {
      'quota café': { units: 50, leaseMs: null, lanes: { réseau: 2, été: 1 } },
      slots: { units: 4, renewAfterMs: 0, leaseMs: 5_000, lanes: { default: 1 } },
      tokens: { units: 900, lanes: { default: 1 } },
    };
    const uploadBudgetFile = (text: string) =>
      tabA.page
        .getByLabel('From a budget file')
        .setInputFiles({ name: 'budgets.json', mimeType: 'application/json', buffer: Buffer.from(text) });
    await tabA.openPanel('Rooms');
    await uploadBudgetFile('{ "budgets": { "api": { "units": 2.5 } } }');
    await expect(tabA.getCard('Start a new room')).toContainText(
      /budgets\.json: Budget "api": .*units must be an integer/,
    );
    await uploadBudgetFile(
      `\uFEFF${JSON.stringify({ budgets }, null, 2).normalize('NFD').replaceAll('\n', '\r\n')}`,
    );
    await tabA.selectOption('Budget', 'quota café');
    await tabA.openPanel('Lanes');
    await expect(tabA.getRow('Lanes', 'réseau')).toContainText('target 67%');
    await tabA.openPanel('Operate');
    await expect(tabA.getRow('Budgets', 'at a time')).toBeVisible();
    await expect(tabA.getRow('Budgets', 'tokens')).toBeVisible();
    await tabA.openPanel('Rooms');
    expect(await downloadJson(tabA, 'Export budget file')).toEqual({ version: 2, budgets });
  });
});

test('in an application’s room, the console lists all budgets and holds no units until it reserves', async ({
  openConsole,
  openTab,
  room,
}) => {
  const applicationTab = await openTab();
  const apiSpec = { units: 100, leaseMs: Infinity };
  await applicationTab.openBudget('api', apiSpec);
  await applicationTab.openBudget('tokens', { units: 9_000, renewAfterMs: 60_000 });
  const tab = await (await openConsole()).waitForBudget();
  await tab.openPanel('Rooms');
  await tab
    .getTextbox('Or open a room by its link or secret')
    .fill(` https://elsewhere.example/#room=${room} `);
  await tab.clickButton('Open room');
  await tab.selectOption('Budget', 'tokens');
  await expect(tab.getCard('Books')).toContainText('9,000 in any 60 s');
  await tab.selectOption('Budget', 'api');
  await tab.waitForBudget();

  // A second participant receives half of the units, and the observing console receives none.
  await (await openTab()).openBudget('api', apiSpec);
  await waitUntil(async () => Object.values(await tab.readHoldings()).filter(Boolean)).toEqual([50, 50]);
  expect((await tab.readHoldings())[tab.displayName] ?? 0).toBe(0);
  expect(await applicationTab.evaluate(() => cluster.snapshot().budgets.toSorted())).toEqual([
    'api',
    'tokens',
  ]);
  await tab.spendUnits(5);
  await waitUntil(async () => (await applicationTab.getSnapshot()).books.spent).toBe(5);
});

test('a hidden tab runs its generator and renders nothing', async ({ server }) => {
  const browser = await launchTabbedBrowser();
  const readSpentUnits = (page) =>
    page.$eval('.accounts div:nth-child(5) dd', (element) => Number(element.textContent));
  try {
    const hiddenTab = await openForegroundTab(browser, server.url);
    await getControl(hiddenTab, 'tab', 'Generators').click();
    await getControl(hiddenTab, 'textbox', 'Requests a second').fill('60');
    await getControl(hiddenTab, 'button', 'Start').click();
    const foregroundTab = await openForegroundTab(browser, server.url);
    expect(await hiddenTab.evaluate('document.visibilityState')).toBe('hidden');

    const readMutationCount = await countMutations(hiddenTab);
    const expectedMinimum = (await readSpentUnits(foregroundTab)) + 90;
    await waitUntil(() => readSpentUnits(foregroundTab)).toBeGreaterThan(expectedMinimum);
    expect(await readMutationCount()).toBe(0);

    await hiddenTab.bringToFront();
    await waitUntil(() => readSpentUnits(hiddenTab)).toBeGreaterThan(expectedMinimum);
    expect(await readMutationCount()).toBeGreaterThan(0);
  } finally {
    await browser.close();
  }
});
