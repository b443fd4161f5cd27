import { expect, waitUntil } from '../support/test.ts';
import { test, waitForEqualHoldings } from './console-tab.ts';

test('the console displays pooled and reclaimed units, and leaves an application’s spec unchanged', async ({
  server,
  openConsole,
  openTab,
  room,
}) => {
  // The application's budget has the same name as the console's default budget.
  const spec = { units: 100, renewAfterMs: 4_000, leaseMs: 2_000, lanes: { default: 1 } };
  const applicationTab = await openTab();
  await applicationTab.openBudget('playground', spec);
  const tab = await (await openConsole(`${server.url}/#room=${room}`)).waitForBudget();
  await waitUntil(() => tab.readBalances()).toMatchObject({ Pooled: 100, Free: 0 });
  await expect(tab.getCard('Books')).toContainText('This tab only looks on.');

  await test.step('the units of an expired lease are displayed with a countdown, and return to the pool', async () => {
    await applicationTab.evaluate(async () => void (await budgets.playground.reserve('default', 100)));
    await waitUntil(() => tab.readBalances()).toMatchObject({ Earmarked: 100, Pooled: 0 });
    await applicationTab.evaluate(() => cluster.network.shape({ offline: true }));
    await expect(tab.getCard('Books')).toContainText(/Reclaiming: 100 units will be in the pool in \d s/);
    await expect(tab.getCard('Books')).toContainText(/lease expired, reclaimed in \d s/);
    await expect(tab.getCard('Books')).toContainText('Sums to 100');
    await expect(tab.getCard('Latest events')).toContainText('lease on “playground” expired');
    await waitUntil(() => tab.readBalances()).toMatchObject({ Pooled: 100, Reclaiming: 0 });
    await expect(tab.getCard('Latest events')).toContainText(
      '100 units of “playground” returned to the pool',
    );
  });

  await test.step('the spec is unchanged, and a deleted budget is removed from the panels', async () => {
    await applicationTab.evaluate(() => cluster.network.shape({}));
    expect(await applicationTab.evaluate(() => cluster.listBudgets())).toEqual([
      { name: 'playground', spec },
    ]);
    await applicationTab.evaluate(() => cluster.deleteBudget('playground'));
    await expect(tab.getCard('Books')).toContainText('This room has no budget yet.');
    await applicationTab.openBudget('playground', { units: 7 });
    await waitUntil(() => tab.readBalances()).toMatchObject({ Pooled: 7 });
    await expect(tab.page.getByRole('alert')).toHaveCount(0);
  });
});

test('a playground with the default leaseMs becomes infinite, and keeps its size', async ({
  context,
  openConsole,
  openTab,
  room,
}) => {
  await context.addInitScript((secret) => localStorage.setItem('heddle-console/v1/room', secret), room);
  const creatorTab = await openTab();
  await creatorTab.openBudget('playground', { units: 2_000 });
  await creatorTab.evaluate(() => cluster.leave());
  const tabs = [await (await openConsole()).waitForBudget(), await (await openConsole()).waitForBudget()];
  await waitForEqualHoldings(tabs, 2_000);
});
