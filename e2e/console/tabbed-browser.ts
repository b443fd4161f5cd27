import { type Browser, launch, type Page } from 'puppeteer-core';
import { getProgramPath } from '../../scripts/programs.ts';
import { CHROMIUM_FLAGS } from '../support/chromium.ts';

/**
 * Launches Chromium with background-tab throttling enabled and only the foreground tab visible. It uses
 * Puppeteer because Playwright forces every attached page to be visible.
 */
export function launchTabbedBrowser(): Promise<Browser> {
  return launch({
    executablePath: getProgramPath('chromium'),
    args: [
      ...CHROMIUM_FLAGS,
      '--window-size=1440,1000',
      ...(process.getuid?.() === 0 ? ['--no-sandbox'] : []),
    ],
    ignoreDefaultArgs: ['--disable-background-timer-throttling', '--disable-backgrounding-occluded-windows'],
    defaultViewport: null,
  });
}

/** Opens `url` in a foreground tab, which hides the previous tab, and waits until it displays a budget. */
export async function openForegroundTab(browser: Browser, url: string): Promise<Page> {
  const page = await browser.newPage();
  await page.goto(url);
  await page.waitForSelector('.accounts');
  return page;
}

export function getControl(page: Page, role: string, name: string) {
  return page.locator(`::-p-aria([name="${name}"][role="${role}"])`);
}

/** Starts counting the DOM mutations under `document.body`. Returns a function that reads the count. */
export async function countMutations(page: Page): Promise<() => Promise<number>> {
  await page.evaluate(`
    globalThis.mutations = 0;
    new MutationObserver((records) => { mutations += records.length; })
      .observe(document.body, { subtree: true, childList: true, attributes: true, characterData: true })`);
  return async () => Number(await page.evaluate('mutations'));
}
