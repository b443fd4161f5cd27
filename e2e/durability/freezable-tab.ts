import puppeteer, { type Browser, type Page } from 'puppeteer-core';
import { getProgramPath } from '../../scripts/programs.ts';
import type { JoinOptions } from '../../src/protocol/client-types.ts';
import { CHROMIUM_FLAGS } from '../support/chromium.ts';
import { type LoadOptions, Member } from '../support/member.ts';

/**
 * Launches Chromium through Puppeteer: Chromium freezes only hidden pages, and Playwright forces its pages to
 * be visible.
 */
export function launchFreezableBrowser(): Promise<Browser> {
  const sandboxFlags = process.getuid?.() === 0 ? ['--no-sandbox'] : [];
  return puppeteer.launch({
    executablePath: getProgramPath('chromium'),
    args: [...CHROMIUM_FLAGS, ...sandboxFlags],
  });
}

export class FreezableTab extends Member {
  private readonly page: Page;

  constructor(page: Page, options: JoinOptions) {
    super(options);
    this.page = page;
  }

  static async open(browser: Browser, url: string, options: JoinOptions): Promise<FreezableTab> {
    const page = await browser.newPage();
    await page.goto(url);
    return new FreezableTab(page, options).join();
  }

  evaluate<Result, Argument>(routine: (argument: Argument) => Result | Promise<Result>, argument?: Argument) {
    return this.page.evaluate(routine as (argument: unknown) => Result, argument as unknown);
  }

  /**
   * Sets `skipBody`: in Chromium, independently of Heddle, a body read that is pending at a freeze may never
   * complete.
   */
  startLoad(load: LoadOptions): Promise<void> {
    return super.startLoad({ ...load, skipBody: true });
  }

  /** Crashes the renderer process, so that the page receives no unload event, and then closes the tab. */
  async crash(): Promise<void> {
    const session = await this.page.createCDPSession();
    const crashPromise = new Promise((resolve) => this.page.once('error', resolve));
    // The crashed renderer never replies to this command.
    session.send('Page.crash').catch(() => {});
    await crashPromise;
    await this.close();
  }

  close(): Promise<void> {
    return this.page.close();
  }

  /** Makes this tab visible and the browser's other tabs hidden. */
  bringToFront(): Promise<void> {
    return this.page.bringToFront();
  }

  async setLifecycleState(state: 'frozen' | 'active'): Promise<void> {
    const session = await this.page.createCDPSession();
    await session.send('Page.setWebLifecycleState', { state });
  }
}
