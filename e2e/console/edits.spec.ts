import { expect, waitUntil } from '../support/test.ts';
import { test } from './console-tab.ts';

test('concurrent and offline edits are merged, withdrawn or reported', async ({ openCluster }) => {
  const [tabA, tabB] = await openCluster(2);

  await test.step('a rename retains a weight that another tab changed while the dialog was open', async () => {
    await tabA.clickButton('Edit lane batch');
    await tabB.clickButton('Edit lane batch');
    await tabB.submitDialog({ Weight: '9', Maximum: '500' });
    await expect(tabB.getRow('Lanes', 'batch').getByRole('cell').first()).toHaveText('9');
    await tabA.submitDialog({ Name: 'bulk' });
    await expect(tabB.getRow('Lanes', 'bulk').getByRole('cell').first()).toHaveText('9');
    await tabB.clickButton('Edit lane bulk');
    await expect(tabB.getTextbox('Maximum')).toHaveValue('500');
    await tabB.clickButton('Close');
  });

  await test.step('removing a busy lane, or nesting under it, displays a warning first', async () => {
    await tabA.reserveUnits(10);
    await waitUntil(() => tabB.readBalances()).toMatchObject({ Earmarked: 10 });
    await tabB.clickButton('Edit lane interactive');
    await tabB.clickButton('Remove');
    await expect(tabB.page.getByRole('dialog')).toContainText('“interactive” is in use.');
    await expect(tabB.getButton('Remove anyway')).toBeVisible();
    await tabB.clickButton('Close');
    await tabB.clickButton('Add lane');
    await tabB.selectOption('Parent', 'interactive');
    await expect(tabB.page.getByRole('dialog')).toContainText('“interactive” is in use.');
    await tabB.clickButton('Close');
  });

  await test.step('offline edits survive a reload, and each is applied, withdrawn or reported', async () => {
    await tabA.clickButton('Offline');
    for (const name of ['first', 'second', 'third']) {
      await tabA.clickButton('Add lane');
      await tabA.submitDialog({ Name: name });
    }
    await tabA.clickButton('Withdraw: Add lane “second”');
    await tabA.clickButton('Resize');
    await tabA.submitDialog({ 'Size in units': '3000' });
    await tabB.clickButton('Resize');
    await tabB.submitDialog({ 'Size in units': '2000' });
    await expect(tabB.getCard('Books')).toContainText('2,000 in total');
    await tabA.reloadPage();
    await expect(tabA.getCard('Network')).toContainText('offline');
    await tabA.clickButton('Heal');
    await expect(tabA.page.getByRole('alert')).toContainText(
      /Not applied: Resize “playground” to 3,000.*changed units from 1200 to 2000/,
    );
    for (const name of ['first', 'third']) await expect(tabB.getRow('Lanes', name)).toBeVisible();
    await expect(tabB.getRow('Lanes', 'second')).toHaveCount(0);
    await tabA.clickButton(/^Dismiss: Resize/);
    await expect(tabA.page.getByRole('alert')).toHaveCount(0);
  });
});

test('an operator watches, pauses, edits, creates and deletes the budgets of an application', async ({
  server,
  openConsole,
  openTab,
  room,
}) => {
  const tab = await openConsole(`${server.url}/#room=${room}`);
  await expect(tab.getCard('Books')).toContainText('This room has no budget yet.', { timeout: 20_000 });
  const applicationTab = await openTab({ label: 'billing-api-3' });
  await applicationTab.openBudget('api', { units: 10, renewAfterMs: 600_000, leaseMs: Infinity });
  const listBudgets = () => applicationTab.evaluate(() => cluster.listBudgets());
  await tab.waitForBudget();
  await tab.openPanel('Operate');

  await test.step('the usage and the queues of other members are displayed', async () => {
    await applicationTab.evaluate(async () => {
      await budgets.api.run('default', () => {}, { cost: 8 });
      for (let index = 0; index < 3; index++)
        budgets.api.run('default', () => {}, { cost: 5 }).catch(() => {});
    });
    await expect(tab.getRow('Budgets', 'api')).toContainText('8 of 10 in any 10 min');
    await expect(tab.getRow('Queues', 'billing-api-3').getByRole('cell')).toHaveText([
      'default',
      '3',
      '15',
      /^[\d.]+ s$/,
    ]);
  });

  await test.step('a pause and its end reach the application', async () => {
    await tab.clickButton('Pause budget');
    await waitUntil(async () => (await applicationTab.getSnapshot()).paused?.reason).toBe(
      'Paused in the console',
    );
    await tab.clickButton('Resume budget');
    await waitUntil(async () => (await applicationTab.getSnapshot()).paused).toBeNull();
    await expect(tab.getCard('Latest events')).toContainText(
      /The pause of “api” ended.*Budget “api” is paused: Paused in the console/,
    );
  });

  await test.step('spec fields are edited, and the console acquires no units', async () => {
    await tab.clickButton('Edit budget api');
    await tab.submitDialog({ 'Size in units': '100' });
    await waitUntil(() => tab.readBalances()).toMatchObject({ Renewing: 23, Free: 77 });
    expect((await tab.readHoldings())[tab.displayName]).toBe(0);
    await tab.clickButton('Edit budget api');
    await tab.selectOption('Kind of limit', 'Token bucket');
    await tab.clickControl(tab.page.getByRole('dialog').getByRole('switch'));
    const fields = {
      'Window in ms': '5,000',
      Burst: '20',
      'Lease in ms': '9000',
      'Transit margin in ms': '50',
    };
    await tab.submitDialog(fields);
    const spec = {
      units: 100,
      renewAfterMs: 5_000,
      algorithm: 'token-bucket',
      burst: 20,
      leaseMs: 9_000,
      marginMs: 50,
      countFrom: 'start',
      lanes: { default: 1 },
    };
    await waitUntil(listBudgets).toEqual([{ name: 'api', spec }]);
  });

  await test.step('a budget is created, stays selected after a reload, and is deleted', async () => {
    await tab.clickButton('New budget');
    await tab.selectOption('Kind of limit', 'Calendar reset');
    await tab.submitDialog({ Name: 'daily', 'Time zone': 'Europe/Paris' }, 'Create');
    await expect(tab.getCard('Books')).toContainText('100 each day (Europe/Paris)');
    await tab.reloadPage();
    await expect(tab.getCard('Books')).toContainText('100 each day (Europe/Paris)');
    await tab.clickButton('Delete budget daily');
    await tab.clickButton('Delete for everyone');
    await waitUntil(async () => (await listBudgets()).map(({ name }) => name)).toEqual(['api']);
  });

  await test.step('a keyed budget displays its busiest keys', async () => {
    await applicationTab.evaluate(async () => {
      const hosts = await cluster.keyedBudget('hosts', { units: 5, renewAfterMs: 600_000 });
      await hosts.get('example.com').run('default', () => {}, { cost: 5 });
      hosts
        .get('example.com')
        .run('default', () => {})
        .catch(() => {});
    });
    await tab.clickButton('Show hosts');
    await expect(tab.getRow('Keys', 'example.com')).toContainText('5 of 5');
  });

  await test.step('no panel describes a busy keyed budget as idle', async () => {
    await expect(tab.getCard('Queues')).toContainText('a queue for each key');
    await tab.openPanel('Lanes');
    await expect(tab.getRow('Lanes', 'default')).toContainText('100% of each key');
    await expect(tab.getCard('Throughput')).toHaveCount(0);
    await tab.openPanel('Members');
    await expect(tab.getRow('Members', 'billing-api-3').getByRole('cell')).toHaveCount(2);
    await tab.openPanel('Generators');
    await expect(tab.page.getByRole('tabpanel')).toContainText('Generators do not run on a budget with');
  });
});
