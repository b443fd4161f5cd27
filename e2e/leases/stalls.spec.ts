import { setTimeout as delay } from 'node:timers/promises';
import type { BudgetSpec } from '../../src/protocol/budget-types.ts';
import { FreezableTab, launchFreezableBrowser } from '../durability/freezable-tab.ts';
import type { Member } from '../support/member.ts';
import { getPeakOverlap, type MockApi } from '../support/mock-api.ts';
import { expect, test, waitUntil, waitUntilConnected } from '../support/test.ts';

const UNITS = 1000;
const BLOCKED_MS = 4000;
/** The lease of `expiring` ends while the event loop is blocked. */
const BUDGET_SPECS: Record<string, BudgetSpec> = {
  infinite: { units: UNITS, leaseMs: Number.POSITIVE_INFINITY },
  fixed: { units: UNITS },
  expiring: { units: UNITS, renewAfterMs: 0, leaseMs: 2000 },
};

/** Makes one call of `cost`. Rejects with `timeout` if it is not admitted within 10 s. */
function makeCall(member: Member, { url }: MockApi, budget = 'api', cost = 1): Promise<void> {
  return member.evaluate(
    async ({ url, budget, cost }) => {
      const limitedFetch = budgets[budget].wrapFetch('default', { cost, maxWaitMs: 10_000 });
      await (await limitedFetch(`${url}/?memberId=${cluster.self}&lane=${budget}&cost=${cost}`)).text();
    },
    { url, budget, cost },
  );
}

test("no unit is stranded when members join and leave while another member's event loop is blocked", {
  tag: '@untimed',
}, async ({ spawnPeer, mockApi }) => {
  const openBudgets = (member: Member) =>
    Promise.all(Object.entries(BUDGET_SPECS).map(([name, spec]) => member.openBudget(name, spec)));
  const blockedPeer = await spawnPeer();
  await openBudgets(blockedPeer);

  for (let round = 0; round < 3; round++) {
    const transientPeer = await spawnPeer({ join: false });
    for (const name of Object.keys(BUDGET_SPECS)) await makeCall(blockedPeer, mockApi, name);
    const unblocked = blockedPeer.evaluate(
      (durationMs) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, durationMs),
      BLOCKED_MS,
    );
    await openBudgets(await transientPeer.join());
    // The delay lets the transient member publish its rows, which the blocked member reads after the departure.
    await delay(500);
    await transientPeer.evaluate(() => cluster.leave());
    await unblocked;
  }

  for (const [name, { renewAfterMs }] of Object.entries(BUDGET_SPECS)) {
    const spentUnits = renewAfterMs === undefined ? mockApi.getTotalCost({ lane: name }) : 0;
    await makeCall(blockedPeer, mockApi, name, UNITS - spentUnits);
    expect(mockApi.getCalls({ lane: name }).at(-1).cost).toBe(UNITS - spentUnits);
    expect((await blockedPeer.getSnapshot(name)).books.stranded, name).toBe(0);
  }
});

test('under a concurrency limit of 1, a frozen idle tab does not block another tab', {
  tag: '@untimed',
}, async ({ server, site, room, mockApi }) => {
  const browser = await launchFreezableBrowser();
  try {
    const openTab = () => FreezableTab.open(browser, site.url, { room, signaling: server.signalingUrl });
    const [idleTab, activeTab] = [await openTab(), await openTab()];
    const tabs = [idleTab, activeTab];
    await waitUntilConnected(tabs);
    for (const tab of tabs) {
      await tab.openBudget('long', { units: 1, renewAfterMs: 0 });
      await tab.openBudget('short', { units: 1, renewAfterMs: 0, leaseMs: 2000 });
    }

    await test.step('a hidden tab returns its slot, so the other tab does not wait for the default lease', async () => {
      await idleTab.bringToFront();
      await makeCall(idleTab, mockApi, 'long');
      await activeTab.bringToFront();
      await waitUntil(() => idleTab.evaluate(() => document.visibilityState)).toBe('hidden');
      // A visible tab returns its slot only after 10 s without a call.
      await waitUntil(async () => (await activeTab.getSnapshot('long')).books.pooled, 5000).toBe(1);
      await idleTab.setLifecycleState('frozen');
      await makeCall(activeTab, mockApi, 'long');
      await idleTab.setLifecycleState('active');
    });

    await test.step('a tab that is frozen before it returns its slot loses it when its lease ends', async () => {
      await idleTab.bringToFront();
      await makeCall(idleTab, mockApi, 'short');
      await idleTab.setLifecycleState('frozen');
      await makeCall(activeTab, mockApi, 'short');
      await idleTab.setLifecycleState('active');
      await makeCall(idleTab, mockApi, 'short');
    });

    const callerIds = mockApi.getCalls().map(({ memberId }) => memberId);
    expect(callerIds).toEqual([...tabs, ...tabs, idleTab].map(({ self }) => self));
    expect(getPeakOverlap(mockApi.getCalls())).toBe(1);
  } finally {
    await browser.close();
  }
});
