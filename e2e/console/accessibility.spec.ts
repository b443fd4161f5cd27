import { expect } from '../support/test.ts';
import { findAxeViolations } from './axe.ts';
import { test } from './console-tab.ts';
import { PANEL_NAMES } from './panel-names.ts';

test('axe reports no violation in any panel or colour scheme during a partition', async ({ openConsole }) => {
  test.slow();
  const tabA = await (await openConsole()).waitForBudget();
  expect(await findAxeViolations(tabA.page)).toEqual([]);

  const tabB = await (await openConsole()).waitForBudget();
  await tabA.clickButton('Advertise');
  await tabA.clickButton('Reserve');
  await tabA.openPanel('Decisions');
  for (const name of ['Acquire', 'Take a share', 'Count', 'Stand', 'Start pulse'])
    await tabA.clickButton(name);
  await tabA.openPanel('Generators');
  await tabA.clickButton('Start');
  await tabB.clickButton('Offline');
  await expect(tabA.getCard('Mesh')).toContainText('Partition');
  await tabA.reserveUnits(1_100);
  expect(await findAxeViolations(tabA.page)).toEqual([]);
  for (const panel of PANEL_NAMES) {
    await tabA.openPanel(panel);
    expect(await findAxeViolations(tabA.page, '.details'), panel).toEqual([]);
  }
  for (const [panel, buttonName] of [
    ['Operate', 'New budget'],
    ['Lanes', 'Edit lane batch'],
  ]) {
    await tabA.openPanel(panel);
    await tabA.clickButton(buttonName);
    expect(await findAxeViolations(tabA.page, 'dialog'), buttonName).toEqual([]);
    await tabA.clickButton('Close');
  }
  await tabA.clickButton('Invite link');
  expect(await findAxeViolations(tabA.page, 'dialog')).toEqual([]);

  await tabA.page.getByRole('dialog').evaluate((dialog) => dialog.append(document.createElement('button')));
  expect((await findAxeViolations(tabA.page, 'dialog')).join()).toContain('button-name');
});

test('transfer animations respect prefers-reduced-motion, and no panel overflows the viewport width', async ({
  openCluster,
}) => {
  const [tabA, tabB] = await openCluster(2);
  for (const [reducedMotion, isAnimated] of [
    ['reduce', false],
    ['no-preference', true],
  ] as const) {
    await tabA.page.emulateMedia({ reducedMotion });
    const animationResult = tabA.page.waitForFunction(
      () => document.querySelector('.transfer-label') && [document.getAnimations().length > 0],
    );
    await (isAnimated ? tabB : tabA).reserveUnits(900);
    expect(await (await animationResult).jsonValue()).toEqual([isAnimated]);
    await (isAnimated ? tabB : tabA).clickButton('Cancel');
  }

  await tabA.page.evaluate(() => scrollTo(0, 0));
  for (const card of ['Mesh', 'Books', 'Work', 'Network', 'Latest events'])
    await expect(tabA.getCard(card)).toBeInViewport({ ratio: 1 });
  for (const width of [700, 390]) {
    await tabA.page.setViewportSize({ width, height: 900 });
    for (const panel of PANEL_NAMES) {
      await tabA.openPanel(panel);
      expect(
        await tabA.page.evaluate(() => document.documentElement.scrollWidth),
        `${panel} at ${width}`,
      ).toBeLessThanOrEqual(width);
    }
  }
  await tabA.openPanel('Generators');
  await tabA.selectOption('Lanes to load', 'batch');
  await tabA.clickButton('Start');
  await expect(
    tabA.getRow('Generators', 'Steady').getByText('playground, batch').filter({ visible: true }),
  ).toHaveCount(1);
  await tabA.openPanel('Decisions');
  await tabA.clickButton('Stand');
  await expect(tabA.getCard('Elections')).toContainText(/leads, term \d/);
  // A term can have 16 digits.
  await tabA.page.getByText(/^leads, term/).evaluate((chip) => chip.append('0'.repeat(15)));
  expect(await tabA.page.evaluate(() => document.documentElement.scrollWidth)).toBeLessThanOrEqual(390);
  await tabA.openPanel('Lanes');
  const laneTable = tabA.page.getByRole('group', { name: 'Lanes', exact: true });
  await expect(laneTable).toContainText('target');
  expect(await laneTable.evaluate((element) => element.scrollWidth - element.clientWidth)).toBe(0);
  await tabA.reserveUnits(1_200);
  for (const panel of ['Lanes', 'Operate']) {
    await tabA.openPanel(panel);
    const { width } = await tabA.page.getByRole('tabpanel').locator('.member-name').first().boundingBox();
    expect(width, `member name width in ${panel}`).toBeGreaterThan(25);
  }
  for (const card of ['Mesh', 'Books', 'Work']) {
    const { width } = await tabA.getCard(card).boundingBox();
    expect(width, `${card} width at a viewport width of 390`).toBeGreaterThan(350);
  }
});
