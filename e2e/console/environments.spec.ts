import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { launch } from 'puppeteer-core';
import { getProgramPath } from '../../scripts/programs.ts';
import { createNetworkNamespace, HOST_ADDRESS } from '../network/network-namespace.ts';
import { BUILD_ENTRIES, resolveBuildPath } from '../support/build.ts';
import { createTempDirectory, terminateProcess } from '../support/processes.ts';
import { expect, waitUntil } from '../support/test.ts';
import { discardConnectionErrors, test, waitForEqualHoldings } from './console-tab.ts';

test('direct links carry work through a server outage, and a preset and edits wait for its end', {
  tag: '@long',
}, async ({ startServer, openConsole, pageErrors }) => {
  test.slow();
  const server = await startServer({ args: ['--token', 'an access token'] });
  const tabA = await (await openConsole(`${server.url}/#token=an%20access%20token`)).waitForBudget();
  const [tabB, tabC] = [
    await (await openConsole(server.url)).waitForBudget(),
    await (await openConsole(server.url)).waitForBudget(),
  ];
  await waitForEqualHoldings([tabA, tabB, tabC]);
  await tabA.waitForLinkState([tabB, tabC], 'direct');
  await server.stop();
  await expect(tabA.page.getByRole('main')).toContainText('The server is out of reach.');
  await tabB.spendUnits(1_000);
  await waitUntil(() => tabA.readBalances()).toMatchObject({ Spent: 1_000 });
  for (const name of ['first', 'second']) {
    await tabA.clickButton('Add lane');
    await tabA.submitDialog({ Name: name });
  }
  await tabC.openPanel('Rooms');
  await tabC.clickButton(/^Upload slots/);
  await expect(tabC.page.getByRole('alert')).toContainText('Opening a room needs the server.', {
    timeout: 20_000,
  });

  await server.start();
  await tabC.waitForBudget();
  await expect(tabC.getCard('Books')).toContainText('6 at a time');
  for (const name of ['first', 'second'])
    await expect(tabB.getRow('Lanes', name)).toBeVisible({ timeout: 20_000 });
  discardConnectionErrors(pageErrors);
});

test('the main story runs in Firefox', { tag: '@long' }, async ({ server }) => {
  test.slow();
  const firefox = await launch({ browser: 'firefox', executablePath: getProgramPath('firefox') });
  const clickButton = async (page, name: string) => {
    await page.bringToFront();
    await page.locator(`::-p-xpath(//button[normalize-space()="${name}" and not(@aria-disabled)])`).click();
  };
  const waitForText = async (page, pattern: RegExp) => {
    await page.bringToFront();
    await waitUntil(() => page.evaluate('document.body.textContent'), 20_000).toMatch(pattern);
  };
  try {
    const [pageA, pageB] = [await firefox.newPage(), await firefox.newPage()];
    for (const page of [pageA, pageB]) await page.goto(server.url);
    await waitForText(pageA, /600 held.*600 held/);
    await clickButton(pageA, 'Advertise');
    await clickButton(pageA, 'Reserve');
    await waitForText(pageA, /in interactive earmarked/);
    await pageA.reload();
    await waitForText(pageA, /In lanes60Earmarked40Renewing0Spent0In doubt0/);
    await clickButton(pageA, 'Complete');
    await clickButton(pageB, 'Offline');
    await waitForText(pageA, /Partition: 1 here, 1 apart/);
    for (const name of ['Reserve', 'Complete', 'Heal']) await clickButton(pageB, name);
    for (const page of [pageA, pageB]) await waitForText(page, /Spent80In doubt0Out of reach0Stranded0/);
  } finally {
    await firefox.close();
  }
});

test('an invite link joins two network namespaces over HTTPS', { tag: '@long' }, async ({
  playwright,
  launchOptions,
  openConsole,
}) => {
  await using resources = new AsyncDisposableStack();
  const contexts = [];
  for (const subnetIndex of [1, 2]) {
    const { launcherPath } = resources.use(await createNetworkNamespace(subnetIndex));
    const browser = resources.use(
      await playwright.chromium.launch({ ...launchOptions, executablePath: launcherPath }),
    );
    contexts.push(await browser.newContext({ ignoreHTTPSErrors: true }));
  }
  const token = randomUUID();
  const serveArguments = [
    'serve',
    '--host',
    HOST_ADDRESS,
    '--port',
    '0',
    '--https',
    '--token',
    token,
    '--data',
    createTempDirectory(),
  ];
  const server = spawn(process.execPath, [resolveBuildPath(BUILD_ENTRIES.command), ...serveArguments]);
  resources.defer(() => terminateProcess(server, 'SIGKILL'));
  let output = '';
  server.stdout.on('data', (text) => {
    output += text;
  });
  await waitUntil(() => output).toMatch(/https:\/\/[\d.]+:\d+\D/);
  const [origin] = output.match(/https:\/\/[\d.]+:\d+/);

  const hostTab = await (await openConsole(`${origin}/#token=${token}`, contexts[0])).waitForBudget();
  await hostTab.clickButton('Invite link');
  const invitedTab = await (
    await openConsole(await hostTab.getTextbox('Invite link').inputValue(), contexts[1])
  ).waitForBudget();
  await waitForEqualHoldings([hostTab, invitedTab]);
  await invitedTab.spendUnits(900);
  await waitUntil(() => hostTab.readBalances()).toMatchObject({ Spent: 900 });
});
