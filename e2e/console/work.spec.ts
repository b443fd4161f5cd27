import { expect, waitUntil } from '../support/test.ts';
import { test } from './console-tab.ts';

test('manual work survives double clicks and a reload, and a spent playground can be refilled', async ({
  openCluster,
}) => {
  const [tabA, tabB] = await openCluster(2);
  const guideCard = tabA.getCard('Guide');

  await test.step('a cost belongs to its reservation, and a double click ends only one', async () => {
    await tabA.reserveUnits(40);
    await tabA.getTextbox('Cost').fill('7');
    await tabA.reserveUnits(20);
    await tabA.reserveUnits(90);
    await waitUntil(() => tabB.readBalances()).toMatchObject({ Earmarked: 150 });
    await expect(guideCard.getByRole('img', { name: 'Done' })).toHaveCount(1);
    await tabA.getButton('Complete').dblclick();
    await waitUntil(() => tabB.readBalances()).toMatchObject({ Earmarked: 60, Spent: 90 });
    await expect(guideCard.getByRole('img', { name: 'Done' })).toHaveCount(2);
    await tabA.getButton('Cancel').dblclick();
    await waitUntil(() => tabB.readBalances()).toMatchObject({ Earmarked: 40, Spent: 90 });
    await expect(tabA.getTextbox('Cost')).toHaveValue('7');
  });

  await test.step('the guide is closed and reopened, and Heal restores another tab', async () => {
    await tabA.clickButton('Hide the guide');
    await expect(tabA.page.getByRole('main')).toBeFocused();
    await tabA.clickButton('Show the guide');
    await expect(guideCard).toBeVisible();
    await tabB.clickButton('Offline');
    await expect(tabA.getButton('Restore 1 tab')).toBeVisible();
    await tabA.clickButton('Heal');
    await expect(tabB.getCard('Network')).toContainText('no faults');
  });

  await test.step('a reload retains reservations, demand, link conditions, forms and the panel', async () => {
    await tabB.reserveUnits(40);
    await tabB.selectOption('Lane', 'batch');
    await tabB.clickButton('Advertise');
    await tabB.clickButton('Slow');
    await tabB.openPanel('Decisions');
    await tabB.getTextbox('Lock').fill('typed name');
    for (const panel of ['Lanes', 'Decisions']) await tabB.openPanel(panel);
    await expect(tabB.getTextbox('Lock')).toHaveValue('typed name');
    await expect(tabB.getCard('Work')).toContainText('earmarked');
    await tabB.reloadPage();
    await expect(tabB.getCard('Work')).toContainText('40 units in interactive earmarked');
    await expect(tabB.getCard('Network')).toContainText('150 ms delay');
    await expect(tabB.getTextbox('Lock')).toHaveValue('typed name');
    for (const tab of [tabB, tabA])
      await waitUntil(() => tab.readBalances()).toMatchObject({
        Earmarked: 80,
        'In lanes': 100,
        'In doubt': 0,
      });
    await tabB.clickButton('Heal');
    await tabB.clickButton('Cancel');
    await tabB.getTextbox('Demand').fill('0');
    await tabB.clickButton('Advertise');
  });

  await test.step('a request above the free units states how many are available', async () => {
    await tabB.reserveUnits(1_100);
    await expect(tabB.getCard('Work')).toContainText('it needs 1,100, and only 1,070 are available');
    await tabA.clickButton('Cancel');
    await tabB.clickButton('Complete');
    await tabB.spendUnits(10);
  });

  await test.step('a spent budget offers Resize, which explains its size, and a reset', async () => {
    await tabA.clickButton('Add units');
    await expect(tabA.page.getByRole('dialog')).toContainText('includes the 1,200 units already spent');
    await tabA.clickButton('Close');
    await tabA.clickButton('Reset');
    for (const tab of [tabA, tabB])
      await waitUntil(() => tab.readBalances()).toMatchObject({ Free: 1_200, Spent: 0 });
    await tabB.spendUnits(5);
    await waitUntil(() => tabA.readBalances()).toMatchObject({ Spent: 5 });
    await tabA.openPanel('Generators');
    await tabA.getButton('Start').dblclick();
    await expect(tabA.getRow('Generators', 'Steady')).toHaveCount(1);
  });

  await test.step('a tab reports the reservations that a reset in another tab ended', async () => {
    await tabB.reserveUnits(5);
    await tabA.openPanel('Rooms');
    await tabA.clickButton('Reset the playground');
    await expect(tabB.getCard('Work')).toContainText('“playground” was deleted, which ended 1 reservation.');
    await expect(tabB.getCard('Latest events')).toContainText('Budget “playground” was deleted');
  });
});

test('with manual scheduling, a reload retains an earmark and admits no waiting request', async ({
  openConsole,
}) => {
  const tab = await (await openConsole()).waitForBudget();
  await tab.reserveUnits(40);
  await waitUntil(() => tab.readBalances()).toMatchObject({ Earmarked: 40 });
  await tab.clickControl(tab.getCard('Work').getByRole('switch'));
  await tab.reserveUnits(7);
  await expect(tab.getCard('Work')).toContainText('scheduling is off');
  await tab.reloadPage();
  await expect(tab.getCard('Work')).toContainText(
    /7 units.*scheduling is off.*40 units in interactive earmarked/,
  );
});

test('a reload cancels only the reservations with cancelOnReload', async ({ openTab }) => {
  const tab = await openTab();
  const spec = { units: 100, leaseMs: Infinity };
  await tab.openBudget('api', spec);
  const errorMessage = await tab.evaluate(async () => {
    await budgets.api.reserve('default', 30, { cancelOnReload: true });
    await budgets.api.reserve('default', 5);
    return budgets.api.reserve('default', 1, { cancelOnReload: 'yes' }).catch((error) => error.message);
  });
  expect(errorMessage).toMatch(/cancelOnReload.*yes/);
  const reloadTab = async () => {
    await tab.page.reload();
    await tab.join();
    await tab.openBudget('api', spec);
    return (await tab.getSnapshot()).books;
  };
  expect(await reloadTab()).toMatchObject({ free: 95, earmarked: 0, inDoubt: 5 });
  // The stored record of the first page does not apply to a later epoch.
  await tab.evaluate(async () => void (await budgets.api.reserve('default', 30)));
  expect(await reloadTab()).toMatchObject({ free: 65, inDoubt: 35 });
});
