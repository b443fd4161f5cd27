import { expect, waitUntil } from '../support/test.ts';
import { discardConnectionErrors, test } from './console-tab.ts';

test('an insecure context displays the HTTPS requirement and the command that enables HTTPS', async ({
  playwright,
  launchOptions,
  server,
  openConsole,
}) => {
  // `laptop.test` resolves to the loopback server, but is not a secure context for the browser.
  const args = [...(launchOptions.args ?? []), '--host-resolver-rules=MAP laptop.test 127.0.0.1'];
  const browser = await playwright.chromium.launch({ ...launchOptions, args });
  try {
    const { page } = await openConsole(`http://laptop.test:${server.port}`, await browser.newContext());
    await expect(page.getByRole('heading', { name: 'Heddle needs HTTPS' })).toBeVisible();
    await expect(page.getByRole('main')).toContainText('heddle serve --host 0.0.0.0 --https');
  } finally {
    await browser.close();
  }
});

test('blocked localStorage displays the required browser setting', async ({ context, openConsole }) => {
  await context.addInitScript(() =>
    Object.defineProperty(window, 'localStorage', {
      get() {
        throw new DOMException('Access is denied for this document.', 'SecurityError');
      },
    }),
  );
  const { page } = await openConsole();
  await expect(page.getByRole('alert')).toContainText('Allow cookies and site data');
});

test('without WebRTC, the console displays a warning and uses relayed links', async ({
  context,
  openCluster,
}) => {
  await context.addInitScript(() => {
    for (const name of ['RTCPeerConnection', 'webkitRTCPeerConnection']) delete window[name];
  });
  const [tabA, tabB] = await openCluster(2);
  await expect(tabA.page.getByRole('main')).toContainText('WebRTC is switched off in this browser');
  await tabA.waitForLinkState([tabB], 'relayed');
});

test('a truncated invite link displays an error and a link to the default room', async ({
  server,
  openConsole,
}) => {
  const tab = await openConsole(`${server.url}/#room=console-4f`);
  await expect(tab.page.getByRole('alert')).toContainText('Copy the link again');
  await tab.page.getByRole('link', { name: 'Go to this browser’s own room' }).click();
  await tab.waitForBudget();
});

test('the console prompts for the access token, and reconnects after a server restart', async ({
  startServer,
  openConsole,
  room,
  pageErrors,
}) => {
  const server = await startServer({ args: ['--token', 'an access token'] });
  const url = `${server.url}/#room=console-${room}`;
  const tabA = await openConsole(url);
  await tabA.page.getByLabel('Access token').fill('a wrong token');
  await tabA.clickButton('Join');
  await expect(tabA.page.getByRole('heading')).toHaveText('The server refused this access token');
  await tabA.page.getByLabel('Access token').fill('an access token');
  await tabA.clickButton('Join');
  await expect(tabA.getCard('Books')).toContainText(/Waiting for the budget|Sums to/);
  await expect(tabA.page.getByRole('alert')).toHaveCount(0);
  const tabB = await (await openConsole(url)).waitForBudget();
  await tabA.waitForBudget();
  await tabA.waitForLinkState([tabB], 'direct');
  await tabA.clickButton('Invite link');
  await expect(tabA.getTextbox('Invite link')).toHaveValue(/&token=an%20access%20token/);
  await tabA.clickButton('Close');
  expect(pageErrors).toEqual([]);

  await server.stop();
  await expect(tabA.page.getByRole('main')).toContainText('The server is out of reach.');
  await tabB.spendUnits(900);
  await waitUntil(() => tabA.readBalances()).toMatchObject({ Spent: 900 });
  await server.start();
  await expect(tabA.page.getByRole('banner')).toContainText('Server connected');
  await expect(tabA.page.getByRole('main')).not.toContainText('The server is out of reach.');
  await expect(tabB.page.getByRole('banner')).toContainText('Server connected');
  await expect(tabA.getCard('Latest events')).toContainText(
    /The server is back after.*The server is out of reach/,
  );
  discardConnectionErrors(pageErrors);
});

test('no default budget is added to a room whose budgets are restored during the grace period', async ({
  startServer,
  openConsole,
  openTab,
  room,
}) => {
  const creatorTab = await openTab();
  await creatorTab.openBudget('api', { units: 100 });
  await creatorTab.page.close();

  const emptyServer = await startServer();
  const consoleTab = await openConsole(`${emptyServer.url}/#room=${room}`);
  await expect(consoleTab.page.getByRole('banner')).toContainText('Server connected');
  const applicationTab = await openTab({ signaling: emptyServer.signalingUrl });
  await applicationTab.openBudget('api', { units: 100 });
  // A new budget is created only after the grace period, so this call waits until it has ended.
  await applicationTab.openBudget('tokens', { units: 9_000 });
  await consoleTab.selectOption('Budget', 'tokens');
  const budgetEntries = await applicationTab.evaluate(() => cluster.listBudgets());
  expect(budgetEntries.map(({ name }) => name)).toEqual(['api', 'tokens']);
});
