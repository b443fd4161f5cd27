import { expect, waitUntil } from '../support/test.ts';
import { test } from './console-tab.ts';
import { PANEL_NAMES } from './panel-names.ts';

test.describe('at a higher resolution', () => {
  test.use({ deviceScaleFactor: 1.5 });

  // `console.png` in the output directory is the image in the docs.
  test(
    'a partition, the pool and the spec dialog are captured',
    { tag: '@long' },
    async ({ openCluster, openConsole }, testInfo) => {
      test.slow();
      const [tabA, tabB, tabC] = await openCluster(3);
      const capturePage = (name: string) =>
        tabA.page.screenshot({ path: testInfo.outputPath(`${name}.png`) });
      await tabB.spendUnits(120);
      await tabA.clickButton('Advertise');
      await tabA.spendUnits(40);
      await tabA.clickButton('Reserve');
      await tabC.clickButton('Offline');
      await waitUntil(async () => (await tabA.readBalances())['Out of reach']).toBeGreaterThan(0);
      await expect(tabA.page.locator('.transfer-label')).toHaveCount(0);
      await capturePage('console');

      for (const { page } of [tabB, tabC]) await page.close();
      await tabA.openPanel('Rooms');
      await tabA.clickButton(/^A tab disappears/);
      await expect(tabA.page.getByRole('figure', { name: 'Pool' })).toContainText('8 s leases');
      await tabA.openPanel('Operate');
      const closingTab = await (await openConsole(tabA.page.url())).waitForBudget();
      await closingTab.reserveUnits(200);
      await waitUntil(() => tabA.readBalances()).toMatchObject({ Earmarked: 200 });
      await closingTab.page.close();
      await expect(tabA.getCard('Books')).toContainText(/lease ends in about [1-5] s/);
      await capturePage('pool');
      await tabA.page.setViewportSize({ width: 390, height: 900 });
      await capturePage('pool-390');
      await tabA.clickButton('Edit budget leased');
      await capturePage('spec-390');
    },
  );
});

// The output directory receives every panel for visual review.
test(
  'every panel fits 1440, 700 and 390 px in both colour schemes',
  { tag: '@long' },
  async ({ openCluster }, testInfo) => {
    test.slow();
    const [tabA, tabB, tabC] = await openCluster(3);
    const { page } = tabA;
    await tabA.clickButton('Advertise');
    await tabA.clickButton('Reserve');
    await tabC.clickButton('Offline');
    await tabA.openPanel('Decisions');
    for (const name of ['Acquire', 'Take a share', 'Count', 'Stand', 'Start pulse'])
      await tabA.clickButton(name);
    await tabA.openPanel('Generators');
    await tabA.clickButton('Start');
    await tabB.reserveUnits(1_100);
    for (const width of [1440, 700, 390]) {
      await page.setViewportSize({ width, height: 900 });
      for (const panel of PANEL_NAMES) {
        await tabA.openPanel(panel);
        expect(
          await page.evaluate(() => document.documentElement.scrollWidth),
          `${panel} at ${width}`,
        ).toBeLessThanOrEqual(width);
        for (const colorScheme of ['light', 'dark'] as const) {
          await page.emulateMedia({ colorScheme });
          const path = testInfo.outputPath(`${width}-${colorScheme}-${panel}.png`);
          if (panel !== 'Lanes') await page.locator('.details').screenshot({ path });
          else
            await page.evaluate(() => scrollTo(0, 0)).then(() => page.screenshot({ path, fullPage: true }));
        }
      }
    }
  },
);
