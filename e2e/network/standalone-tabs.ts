import { randomUUID } from 'node:crypto';
import { chromium } from '@playwright/test';
import { getProgramPath } from '../../scripts/programs.ts';
import { CHROMIUM_FLAGS } from '../support/chromium.ts';
import { Tab } from '../support/tab.ts';

/**
 * For scripts that run without the test runner. Opens `pageUrl` in two tabs, with one Chromium per entry of
 * `executables`, and spends 80 of 100 shared units in the second tab. Returns each tab's link type.
 */
export async function shareBudget(
  pageUrl: string,
  signaling: string,
  executables = [getProgramPath('chromium')],
) {
  const browsers = await Promise.all(
    executables.map((executablePath) => chromium.launch({ executablePath, args: CHROMIUM_FLAGS })),
  );
  try {
    const room = randomUUID();
    const tabs: Tab[] = [];
    for (const browser of [browsers[0], browsers.at(-1)]) {
      const page = await browser.newPage({ ignoreHTTPSErrors: true });
      await page.goto(pageUrl);
      tabs.push(await new Tab(page, { room, signaling }).join());
    }
    for (const tab of tabs) await tab.openBudget('api', { units: 100 });
    await tabs[1].evaluate(() => budgets.api.run('default', () => {}, { cost: 80 }));
    await tabs[0].page.waitForFunction(() => budgets.api.snapshot().books.spent === 80);
    // Allows 2 s for WebRTC to establish a direct link; a timeout leaves the link relayed.
    const waitForDirectLink = ({ page }: Tab) =>
      page.waitForFunction(() => cluster.peers()[0].link === 'direct', null, { timeout: 2_000 });
    await Promise.allSettled(tabs.map(waitForDirectLink));
    return await Promise.all(tabs.map((tab) => tab.evaluate(() => cluster.peers()[0].link)));
  } finally {
    await Promise.all(browsers.map((browser) => browser.close()));
  }
}
