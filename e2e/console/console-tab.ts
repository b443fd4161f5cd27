import type { BrowserContext, Locator, Page } from '@playwright/test';
import { test as base, createInParallel, expect, waitUntil } from '../support/test.ts';

/** Page object for one console tab. Locates controls by ARIA role and accessible name. */
export class ConsoleTab {
  /** The member's display name, set by `waitForBudget`. */
  displayName = '';
  readonly page: Page;

  constructor(page: Page) {
    this.page = page;
  }

  /** Waits until the Books panel displays a budget, then reads `displayName` from the page title. */
  async waitForBudget(): Promise<this> {
    await waitUntil(() => this.page.locator('.accounts').count(), 30_000).toBe(1);
    this.displayName = (await this.page.title()).replace(/( \(.*\))? · .*$/, '');
    return this;
  }

  getCard(name: string): Locator {
    return this.page.getByRole('region', { name, exact: true });
  }

  getButton(name: string | RegExp, scope: Page | Locator = this.page): Locator {
    return scope.getByRole('button', { name, exact: true });
  }

  /**
   * Activates the page first: Chromium may throttle a background page to 1 frame/s, and a click waits for 2
   * frames.
   */
  async clickControl(control: Locator): Promise<void> {
    await this.page.bringToFront();
    await control.click();
  }

  clickButton(name: string | RegExp): Promise<void> {
    return this.clickControl(this.getButton(name));
  }

  getTextbox(name: string): Locator {
    return this.page.getByRole('textbox', { name, exact: true });
  }

  async selectOption(name: string, label: string): Promise<void> {
    await this.page.getByRole('combobox', { name, exact: true }).selectOption({ label });
  }

  openPanel(panel: string): Promise<void> {
    return this.clickControl(this.page.getByRole('tab', { name: panel }));
  }

  getRow(table: string, text: string): Locator {
    return this.page
      .getByRole('table', { name: table, exact: true })
      .getByRole('row')
      .filter({ hasText: text });
  }

  /** Returns the mesh node of `peer`. Its accessible name ends with the link state. */
  getMeshNode(peer: { displayName: string }): Locator {
    return this.getButton(new RegExp(`^${peer.displayName}: `), this.getCard('Mesh'));
  }

  /** Waits until the mesh node of each of `peers`, except this tab, reports the link `state`. */
  async waitForLinkState(
    peers: readonly { displayName: string }[],
    state: string,
    timeoutMs?: number,
  ): Promise<void> {
    for (const peer of peers.filter((candidate) => candidate !== this)) {
      await waitUntil(() => this.getMeshNode(peer).first().getAttribute('aria-label'), timeoutMs).toContain(
        `: ${state}`,
      );
    }
  }

  /** Returns the account totals of the Books panel, keyed by label. */
  readBalances(): Promise<Record<string, number>> {
    return this.page
      .locator('.accounts > div')
      .evaluateAll((accounts) =>
        Object.fromEntries(
          accounts.map(({ children: [label, amount] }) => [
            label.textContent,
            Number(amount.textContent.replaceAll(',', '')),
          ]),
        ),
      );
  }

  /** Returns the held units that this tab displays, keyed by member display name. */
  readHoldings(): Promise<Record<string, number>> {
    return this.page
      .locator('.member-balances li')
      .evaluateAll((rows) =>
        Object.fromEntries(
          rows.map((getRow) => [
            getRow.querySelector('.member-name').textContent,
            Number(getRow.querySelector('.held-units b').textContent.replaceAll(',', '')),
          ]),
        ),
      );
  }

  async readInviteLink(): Promise<string> {
    await this.clickButton('Invite link');
    const inviteLink = await this.getTextbox('Invite link').inputValue();
    await this.clickButton('Close');
    return inviteLink;
  }

  async reserveUnits(units: number): Promise<void> {
    await this.getTextbox('Units').fill(`${units}`);
    await this.clickButton('Reserve');
  }

  async reloadPage(): Promise<void> {
    await this.page.reload();
    await this.waitForBudget();
  }

  /** Fills the open dialog's text boxes, keyed by label, and clicks `buttonName`. */
  async submitDialog(textByLabel: Record<string, string>, buttonName = 'Save'): Promise<void> {
    for (const [label, text] of Object.entries(textByLabel)) await this.getTextbox(label).fill(text);
    await this.clickButton(buttonName);
    await expect(this.page.getByRole('dialog')).toBeHidden();
  }

  async spendUnits(units: number): Promise<void> {
    await this.reserveUnits(units);
    await this.clickButton('Complete');
  }
}

interface ConsoleFixtures {
  /**
   * The console errors and uncaught exceptions of all tabs. The test fails unless this is empty at teardown.
   */
  pageErrors: string[];
  /** Opens `url`, by default the shared server's root, without waiting for a budget. */
  openConsole(url?: string, context?: BrowserContext): Promise<ConsoleTab>;
  /** Opens `tabCount` tabs concurrently, and waits until each holds an equal share of the default budget. */
  openCluster(tabCount: number, url?: string): Promise<ConsoleTab[]>;
}

export const DEFAULT_BUDGET_UNITS = 1_200;

export const test = base.extend<ConsoleFixtures>({
  viewport: { width: 1440, height: 900 },
  // biome-ignore lint/correctness/noEmptyPattern: Playwright parses fixture dependencies from this pattern
  pageErrors: async ({}, use) => {
    const pageErrors: string[] = [];
    await use(pageErrors);
    expect(pageErrors, 'console errors').toEqual([]);
  },
  openConsole: ({ context: sharedContext, server, pageErrors }, use) =>
    use(async (url = server.url, context = sharedContext) => {
      const page = await context.newPage();
      page.on('console', (message) => message.type() === 'error' && pageErrors.push(message.text()));
      page.on('pageerror', (error) => pageErrors.push(`${error}`));
      await page.goto(url);
      return new ConsoleTab(page);
    }),
  openCluster: ({ openConsole }, use) =>
    use(async (tabCount, url) => {
      const tabs = await createInParallel(tabCount, async () => (await openConsole(url)).waitForBudget());
      await waitForEqualHoldings(tabs);
      return tabs;
    }),
});

/** Removes the console error that Chromium logs for each failed connection. */
export function discardConnectionErrors(pageErrors: string[]): void {
  pageErrors.push(
    ...pageErrors
      .splice(0)
      .filter((message) => !/^WebSocket connection|ERR_CONNECTION_REFUSED/.test(message)),
  );
}

export async function waitForEqualHoldings(
  tabs: readonly ConsoleTab[],
  units = DEFAULT_BUDGET_UNITS,
): Promise<void> {
  const expectedHoldings = tabs.map(() => units / tabs.length);
  for (const tab of tabs) {
    await waitUntil(async () => Object.values(await tab.readHoldings()), 20_000).toEqual(expectedHoldings);
  }
}
