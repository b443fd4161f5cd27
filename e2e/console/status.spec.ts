import { expect, waitUntil } from '../support/test.ts';
import { discardConnectionErrors, test, waitForEqualHoldings } from './console-tab.ts';

test('members with one label get distinct names in the mesh, their avatars and the events', async ({
  server,
  openConsole,
  openTab,
  room,
}) => {
  const tab = await openConsole(`${server.url}/#room=${room}`);
  await expect(tab.getCard('Mesh')).toContainText('1 member');
  for (const { self } of [await openTab({ label: 'worker' }), await openTab({ label: 'worker' })]) {
    const meshNode = tab.getMeshNode({ displayName: `worker ${self.slice(0, 3)}\\w*` }).first();
    await expect(meshNode.locator('.avatar')).toHaveAttribute('data-initials', `W${self[0].toUpperCase()}`);
    await expect(tab.getCard('Latest events')).toContainText(
      new RegExp(`worker ${self.slice(0, 3)}\\w* joined`),
    );
  }
});

test('an offline tab stays unresponsive through a reload', async ({ openCluster }) => {
  const [tabA, tabB] = await openCluster(2);
  await tabB.clickButton('Offline');
  await tabA.waitForLinkState([tabB], 'unresponsive');
  await tabB.reloadPage();
  await expect(tabB.getCard('Mesh')).toContainText('Partition');
  await expect(tabA.getCard('Latest events')).not.toContainText('is back');
  await tabB.clickButton('Heal');
  await expect(tabA.getCard('Latest events')).toContainText('is back');
});

test('shares restart after a weight changes, and a generator follows a renamed lane', {
  tag: '@long',
}, async ({ openConsole }) => {
  const tab = await (await openConsole()).waitForBudget();
  await tab.openPanel('Rooms');
  await tab.clickButton(/^API rate limit/);
  await expect(tab.getCard('Books')).toContainText('100 in any 1 s');
  await tab.openPanel('Generators');
  await tab.clickButton('Start');
  await waitUntil(async () =>
    Number.parseInt(await tab.getRow('Generators', 'Steady').getByRole('cell').nth(2).textContent(), 10),
  ).toBeGreaterThan(500);
  await tab.openPanel('Lanes');
  const laneRow = tab.getRow('Lanes', 'hobby');
  await expect(laneRow).toContainText(/[23]\d%target 25%/);
  await tab.clickButton('Edit lane hobby');
  await tab.submitDialog({ Weight: '27' });
  // A window that included the previous weight would start below 50%.
  const firstShare = laneRow.locator('.share-gauge', { hasText: /%target 90%/ }).locator('b');
  expect(Number.parseFloat(await firstShare.textContent())).toBeGreaterThan(50);

  await tab.clickButton('Edit lane hobby');
  await tab.submitDialog({ Name: 'personal' });
  await tab.openPanel('Generators');
  await expect(tab.getCard('Waiting in this tab')).toContainText('personal');
  expect(await tab.getRow('Generators', 'Steady').textContent()).not.toContain('hobby');
});

test('the eviction dialog withdraws its button when the member returns', { tag: '@long' }, async ({
  browser,
  openConsole,
}) => {
  const tab = await (await openConsole()).waitForBudget();
  await using invitedContext = await browser.newContext();
  const invitedTab = await (await openConsole(await tab.readInviteLink(), invitedContext)).waitForBudget();
  await waitForEqualHoldings([tab, invitedTab]);
  await invitedTab.clickButton('Offline');
  await tab.clickButton('Evict');
  await expect(tab.getButton('It has stopped: evict')).toBeVisible();
  await invitedTab.clickButton('Heal');
  await expect(tab.page.getByRole('dialog')).toContainText('there is nothing to evict');
  await expect(tab.getButton('It has stopped: evict')).toHaveCount(0);
});

test('a server outage reports expired leases and failed actions, and its end a new term', {
  tag: '@long',
}, async ({ startServer, openConsole, pageErrors }) => {
  const server = await startServer();
  const tab = await (await openConsole(server.url)).waitForBudget();
  await tab.openPanel('Rooms');
  await tab.clickButton(/^A tab disappears/);
  await expect(tab.getCard('Books')).toContainText('in any 4 s');
  await tab.openPanel('Decisions');
  for (const name of ['Reserve', 'Acquire', 'Stand']) await tab.clickButton(name);
  await expect(tab.getCard('Latest events')).toContainText('leads “socket”, term 1');
  await expect(tab.getCard('Locks')).toContainText('grant 1');

  await server.stop();
  await tab.clickButton('Count');
  await expect(tab.getCard('Meters')).toContainText('The arbiter did not reply.');
  await expect(tab.getCard('Locks')).toContainText('This tab’s lease ended');
  await expect(tab.getCard('Books')).toContainText('This tab’s lease has expired.');
  await server.start();
  await expect(tab.getCard('Books')).not.toContainText('This tab’s lease has expired.', { timeout: 20_000 });
  await expect(tab.getCard('Latest events')).toContainText('leads “socket”, term 2', { timeout: 20_000 });
  discardConnectionErrors(pageErrors);
});

test('a server that starts to require a token leads to the token prompt, which retains a preset', {
  tag: '@long',
}, async ({ startServer, openConsole, pageErrors }) => {
  const serverOptions = { args: [] };
  const server = await startServer(serverOptions);
  const tab = await (await openConsole(server.url)).waitForBudget();
  await server.stop();
  serverOptions.args.push('--token', 'an access token');
  await server.start();
  await expect(tab.page.getByRole('alert')).toContainText('Reload to enter it.', { timeout: 20_000 });
  await tab.openPanel('Rooms');
  await tab.clickButton(/^Upload slots/);
  await tab.page.getByLabel('Access token').fill('an access token');
  await tab.clickButton('Join');
  await expect(tab.getCard('Books')).toContainText('6 at a time', { timeout: 20_000 });
  discardConnectionErrors(pageErrors);
});
