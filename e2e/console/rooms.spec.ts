import { expect, waitUntil } from '../support/test.ts';
import { test, waitForEqualHoldings } from './console-tab.ts';

test('rooms are listed and named, and a preset shows the units of a closed tab returning', async ({
  openConsole,
}) => {
  const tabA = await (await openConsole()).waitForBudget();
  await tabA.openPanel('Rooms');
  await tabA.getButton(/^A tab disappears/).dblclick();
  await expect(tabA.page).toHaveTitle(/ · A tab disappears · Heddle$/);
  await expect(tabA.page.getByRole('banner')).toContainText('A tab disappears');
  await tabA.waitForBudget();
  const pool = tabA.page.getByRole('figure', { name: 'Pool' });
  await expect(pool).toContainText('1,200');

  const tabB = await (await openConsole(tabA.page.url())).waitForBudget();
  await tabB.reserveUnits(400);
  await expect(tabA.getMeshNode(tabB)).toHaveAccessibleName(/100% of its lease left/);
  await tabB.page.close();
  await expect(tabA.getCard('Books')).toContainText(/lease ends in about \d s/);
  await expect(tabA.getMeshNode(tabB)).toHaveAccessibleName(/ \d\d?% of its lease left/);
  await expect(pool).toContainText(/\+[\d,]+ in \d s/, { timeout: 20_000 });
  await expect(pool).toContainText('1,200');
  await expect(tabA.getCard('Guide').getByRole('img', { name: 'Done' })).toHaveCount(5);
  await expect(tabA.getCard('Mesh')).toContainText('1 member');

  await tabA.openPanel('Rooms');
  await expect(tabA.getRow('Rooms', 'A tab disappears')).toHaveCount(1);
  await tabA.clickButton('Open Playground');
  await expect(tabA.page).toHaveTitle(/ · Playground · Heddle$/);
  await tabA.clickButton('Forget A tab disappears');
  await expect(tabA.getRow('Rooms', 'A tab disappears')).toHaveCount(0);
});

test('an invited browser that closes permanently is evicted', async ({ browser, openConsole }) => {
  const tab = await (await openConsole()).waitForBudget();
  const inviteLink = await tab.readInviteLink();
  const invitedContext = await browser.newContext();
  await waitForEqualHoldings([tab, await (await openConsole(inviteLink, invitedContext)).waitForBudget()]);
  await invitedContext.close();
  await expect(tab.getCard('Books')).toContainText('If it is gone for good, evict it.', { timeout: 20_000 });
  await tab.clickButton('Evict');
  await tab.clickButton('It has stopped: evict');
  await waitUntil(() => tab.readBalances()).toMatchObject({ Stranded: 0, 'In doubt': 600 });
  await expect(tab.getCard('Mesh')).not.toContainText('Partition');
  await expect(tab.getCard('Latest events')).toContainText('Applied: Evict');
});

test('the Token allowance preset reaches its target shares', { tag: '@long' }, async ({ openConsole }) => {
  const tab = await (await openConsole()).waitForBudget();
  await tab.openPanel('Rooms');
  await tab.clickButton(/^Token allowance/);
  await expect(tab.getCard('Books')).toContainText('90,000');
  await tab.openPanel('Generators');
  await tab.clickButton('Start');
  await tab.openPanel('Lanes');
  await expect(tab.getRow('Lanes', 'chat')).toContainText(/(5[6-9]|6[0-4])%target 60%/, { timeout: 20_000 });
  await expect(tab.getRow('Lanes', 'indexing')).toContainText(/([89]\.\d|1[0-2])%target 10%/);
});
