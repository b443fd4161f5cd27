import { expect, waitUntil } from '../support/test.ts';
import { findAxeViolations } from './axe.ts';
import { test } from './console-tab.ts';

const NODE_MEMBER_COUNT = 22;

test(
  'a sharded room displays its own mesh, the totals of the other shards, and balances that add up',
  {
    tag: '@long',
  },
  async ({ server, openConsole, spawnPeer, room }, testInfo) => {
    test.slow();
    const tab = await openConsole(`${server.url}/#room=${room}`);
    await expect(tab.getCard('Mesh')).toContainText('1 member');
    const memberProcess = await spawnPeer({ join: false });
    await memberProcess.evaluate(
      async ({ options, memberCount }) => {
        globalThis.memberBudgets = [];
        while (memberBudgets.length < memberCount) {
          const member = await heddle.joinCluster({ ...options, label: `api-${memberBudgets.length}` });
          const budget = await member.budget('api', { units: 1_000, renewAfterMs: 600_000 });
          await budget.reserve('default', 10);
          memberBudgets.push(budget);
        }
      },
      { options: { room, signaling: server.signalingUrl, dataDir: null }, memberCount: NODE_MEMBER_COUNT },
    );

    const shardSummary = tab.page.getByRole('figure', { name: 'Other shards' });
    await expect(tab.getCard('Mesh')).toContainText('16 members in this shard');
    await expect(shardSummary).toContainText(/\d other shards? 7 holders [\d,]+ units 0 waiting/, {
      timeout: 30_000,
    });
    await waitUntil(() => tab.readBalances()).toMatchObject({ Earmarked: 220 });
    const balances = await tab.readBalances();
    expect(balances['Other shards']).toBeGreaterThan(0);
    expect(Object.values(balances).reduce((sum, units) => sum + units)).toBe(1_000);
    await expect(tab.getCard('Books')).toContainText('Sums to 1,000');

    await memberProcess.evaluate(() => void memberBudgets.at(-1).reserve('default', 900));
    await tab.openPanel('Operate');
    await expect(shardSummary).toContainText('1 waiting', { timeout: 30_000 });
    await expect(tab.getCard('Queues')).toContainText(
      /Other shards have 1.*No member of this shard is waiting/,
    );
    await expect(tab.getRow('Budgets', 'api')).toContainText('220 of 1,000');
    expect(await findAxeViolations(tab.page)).toEqual([]);
    for (const width of [1440, 700, 390]) {
      await tab.page.setViewportSize({ width, height: 900 });
      await waitUntil(() =>
        tab.page.evaluate(() => document.documentElement.scrollWidth),
      ).toBeLessThanOrEqual(width);
      await tab.page.evaluate(() => scrollTo(0, 0));
      await tab.page.screenshot({ path: testInfo.outputPath(`shards-${width}.png`) });
    }
  },
);
