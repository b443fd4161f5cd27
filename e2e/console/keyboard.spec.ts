import type { Locator, Page } from '@playwright/test';
import { expect, waitUntil } from '../support/test.ts';
import { findAxeViolations } from './axe.ts';
import { test } from './console-tab.ts';
import { PANEL_NAMES } from './panel-names.ts';

const TAB_PRESSES_MAX = 120;

async function focusByKeyboard(control: Locator): Promise<void> {
  const element = await control.elementHandle();
  for (let pressCount = 0; pressCount < TAB_PRESSES_MAX; pressCount++) {
    if (
      await element.evaluate(
        (node) => node.matches(':focus-visible') && getComputedStyle(node).outlineStyle !== 'none',
      )
    )
      return;
    await control.page().keyboard.press('Tab');
  }
  throw new Error(
    `${control} did not receive a visible focus outline within ${TAB_PRESSES_MAX} presses of the Tab key.`,
  );
}

async function activateByKeyboard(control: Locator): Promise<void> {
  await expect(control).toBeEnabled();
  await focusByKeyboard(control);
  await control.page().keyboard.press('Enter');
}

async function openPanelByKeyboard(page: Page, panel: string): Promise<void> {
  const selectedTab = page.getByRole('tab', { selected: true });
  await focusByKeyboard(selectedTab);
  while ((await selectedTab.textContent()) !== panel) {
    const previousPanel = await selectedTab.textContent();
    await page.keyboard.press('ArrowRight');
    await expect(selectedTab).not.toHaveText(previousPanel);
  }
}

/** Returns the HTML of each visible control that the Tab key skips. Arrow keys reach unselected tabs and radio buttons. */
async function findUnreachableControls(page: Page): Promise<string[]> {
  const unreachedControls = await page.evaluateHandle(() => {
    const selector = 'a[href], button, input, select, [role=slider]';
    const controls = new Set(
      [...document.querySelectorAll(selector)].filter(
        (control) =>
          control.checkVisibility() &&
          !control.matches(':disabled, [aria-hidden], [aria-selected=false], [type=radio]:not(:checked)'),
      ),
    );
    addEventListener('focusin', ({ target }) => controls.delete(target as Element));
    return controls;
  });
  for (let pressCount = 0; pressCount < TAB_PRESSES_MAX; pressCount++) await page.keyboard.press('Tab');
  return unreachedControls.evaluate((controls) =>
    [...controls].filter(({ isConnected }) => isConnected).map(({ outerHTML }) => outerHTML),
  );
}

test('the console is operable with the keyboard only', async ({ openCluster }) => {
  const [tabA, tabB] = await openCluster(2);
  const { keyboard } = tabA.page;

  for (const name of ['Advertise', 'Reserve', 'Complete', 'Offline', 'Heal']) {
    await expect(tabA.getButton(name)).toBeEnabled();
    await focusByKeyboard(tabA.getButton(name));
    await keyboard.press('Enter');
    await expect(tabA.getButton(name)).toBeFocused();
  }
  await waitUntil(() => tabB.readBalances()).toMatchObject({ Spent: 40 });

  await focusByKeyboard(tabA.getButton('Add lane'));
  await keyboard.press('Space');
  await keyboard.press('Escape');
  await expect(tabA.page.getByRole('dialog')).toBeHidden();
  await keyboard.press('Space');
  await keyboard.type('typed');
  await keyboard.press('Enter');
  await expect(tabB.getRow('Lanes', 'typed')).toBeVisible();
  await expect(tabA.getButton('Add lane')).toBeFocused();

  await focusByKeyboard(tabA.page.getByRole('tab', { name: 'Lanes' }));
  for (const panel of PANEL_NAMES.slice(1)) {
    await keyboard.press('ArrowRight');
    await expect(tabA.page.getByRole('tabpanel', { name: panel })).toBeVisible();
  }
});

test('the pool, operations, keys, pulses, pending edits and rooms are operable with the keyboard only', {
  tag: '@long',
}, async ({ server, openConsole, openTab, room }) => {
  test.slow();
  const applicationTab = await openTab();
  await applicationTab.openBudget('api', { units: 100, renewAfterMs: 600_000 });
  const tab = await (await openConsole(`${server.url}/#room=${room}`)).waitForBudget();
  const { page } = tab;
  const pressButton = (name: string | RegExp) => activateByKeyboard(tab.getButton(name));
  const submitFirstField = async (text: string): Promise<void> => {
    await expect(page.getByRole('dialog')).toBeVisible();
    for (const key of ['ControlOrMeta+A', ...text, 'Enter']) await page.keyboard.press(key);
    await expect(page.getByRole('dialog')).toBeHidden();
  };

  await test.step('the pool', async () => {
    await pressButton('Reserve');
    await expect(page.getByRole('figure', { name: 'Pool' })).not.toContainText('100');
    await focusByKeyboard(tab.getMeshNode(tab));
    await expect(tab.getMeshNode(tab)).toHaveAccessibleName(/of its lease left/);
    expect(await findAxeViolations(page, '.mesh')).toEqual([]);
  });

  await test.step('operations', async () => {
    await openPanelByKeyboard(page, 'Operate');
    await pressButton('Pause budget');
    await pressButton('Resume budget');
    await expect(tab.getCard('Latest events')).toContainText('The pause of “api” ended');
    await pressButton('Edit budget api');
    await submitFirstField('250');
    await expect(tab.getRow('Budgets', 'api')).toContainText('of 250');
    await pressButton('New budget');
    await submitFirstField('extra');
    await pressButton('Delete budget extra');
    await pressButton('Delete for everyone');
    await expect(tab.getRow('Budgets', 'extra')).toHaveCount(0);
  });

  await test.step('keys', async () => {
    await applicationTab.evaluate(async () => {
      const hosts = await cluster.keyedBudget('hosts', { units: 5, renewAfterMs: 600_000 });
      await hosts.get('example.com').run('default', () => {});
    });
    await pressButton('Show hosts');
    await expect(tab.getRow('Keys', 'example.com')).toBeVisible();
    await focusByKeyboard(page.getByRole('group', { name: 'Keys', exact: true }));
    expect(await findAxeViolations(page)).toEqual([]);
    await pressButton('Show api');
  });

  await test.step('pulses', async () => {
    await openPanelByKeyboard(page, 'Decisions');
    await pressButton('Start pulse');
    await expect(tab.getCard('Pulses')).toContainText('ran it');
    await pressButton('Stop pulse');
    await expect(tab.getButton('Stop pulse')).toHaveCount(0);
  });

  await test.step('pending edits, and the tab order of every panel', async () => {
    await pressButton('Offline');
    await openPanelByKeyboard(page, 'Lanes');
    await pressButton('Add lane');
    await submitFirstField('pending');
    expect(await findAxeViolations(page, '.toast')).toEqual([]);
    for (const panel of PANEL_NAMES) {
      await openPanelByKeyboard(page, panel);
      expect(await findUnreachableControls(page), panel).toEqual([]);
    }
    await tab.getButton('Slow').evaluate((button) => button.setAttribute('tabindex', '-1'));
    expect(await findUnreachableControls(page)).toEqual([expect.stringContaining('Slow')]);
    await pressButton('Withdraw: Add lane “pending”');
    await expect(tab.getButton(/^Withdraw/)).toHaveCount(0);
    await pressButton('Heal');
  });

  await test.step('rooms', async () => {
    await openPanelByKeyboard(page, 'Rooms');
    await pressButton(/^Upload slots/);
    await expect(tab.getCard('Books')).toContainText('6 at a time');
    await openPanelByKeyboard(page, 'Rooms');
    await pressButton(/^Open Room/);
    await expect(page).toHaveTitle(/ · Room · Heddle$/);
    await openPanelByKeyboard(page, 'Rooms');
    await pressButton('Forget Upload slots');
    await expect(tab.getRow('Rooms', 'Upload slots')).toHaveCount(0);
  });
});
