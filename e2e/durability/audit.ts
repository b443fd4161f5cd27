import type { Member } from '../support/member.ts';
import { getPeakInWindow, type MockApi } from '../support/mock-api.ts';
import { expect, waitUntil } from '../support/test.ts';

export const TOTAL_UNITS = 1_000_000;
const RATE_LIMIT = { units: 20, renewAfterMs: 500 };

/**
 * Starts saturating loads on the fixed budget `total` and the renewing budget `rate`, each in a lane of the
 * same name.
 */
export async function startLoads(members: Member[], { url }: MockApi): Promise<void> {
  for (const member of members) {
    await member.openBudget('total', { units: TOTAL_UNITS, lanes: { total: 1 } });
    await member.openBudget('rate', { ...RATE_LIMIT, lanes: { rate: 1 } });
    await member.startLoad({ url, budget: 'total', lane: 'total', loopCount: 2, holdMs: 5 });
    await member.startLoad({ url, budget: 'rate', lane: 'rate', loopCount: 2 });
  }
}

/** Waits until the mock API has received `callCount` more calls from `member` in `lane`. */
export async function waitForCalls(member: Member, mockApi: MockApi, callCount = 5, lane = 'total') {
  const fromMs = performance.now();
  await waitUntil(() => mockApi.getTotalCost({ memberId: member.self, lane, fromMs })).toBeGreaterThanOrEqual(
    callCount,
  );
}

/** Spends all units of the fixed budget that `member` can obtain, in a few high-cost calls. */
export function spendRemainingUnits(member: Member, { url }: MockApi): Promise<void> {
  return member.evaluate(async (url) => {
    const trySpendUnits = (cost) =>
      budgets.total
        .wrapFetch('total', { cost, maxWaitMs: 300 })(
          `${url}/?lane=total&cost=${cost}&memberId=${cluster.self}`,
        )
        .then(Boolean, (error) => (error.code === 'timeout' ? false : Promise.reject(error)));
    const getBooks = () => budgets.total.snapshot().books;
    // A timeout alone does not show that the budget is exhausted: a grant can take longer on a loaded machine.
    while ((await trySpendUnits(Math.max(1, getBooks().free))) || getBooks().free + getBooks().pooled > 0);
  }, url);
}

/**
 * Stops the loads and exhausts the fixed budget, so that any lost charge causes an overspend, then asserts
 * both limits. Returns the number of fixed units that the mock API never received.
 */
export async function auditSpending(members: Member[], mockApi: MockApi): Promise<number> {
  await Promise.all(members.map((member) => member.stopLoad()));
  await Promise.all(members.slice(0, 1).map((member) => spendRemainingUnits(member, mockApi)));
  await Promise.all(members.slice(1).map((member) => spendRemainingUnits(member, mockApi)));
  const peakCallCount = getPeakInWindow(mockApi.getCalls({ lane: 'rate' }), RATE_LIMIT.renewAfterMs);
  expect(peakCallCount, 'peak calls per window, upper bound').toBeLessThanOrEqual(RATE_LIMIT.units);
  expect(peakCallCount, 'peak calls per window, lower bound').toBeGreaterThan(RATE_LIMIT.units / 2);
  expect(mockApi.getTotalCost({ lane: 'total' }), 'total cost').toBeLessThanOrEqual(TOTAL_UNITS);
  for (const member of members) {
    expect(await member.getSnapshot('total')).toMatchObject({
      supply: TOTAL_UNITS,
      conflicts: [],
      fault: null,
    });
  }
  return TOTAL_UNITS - mockApi.getTotalCost({ lane: 'total' });
}

/** Returns the holdings of `holder` according to the snapshot of `observer`. */
export async function getHoldings(holder: Member, observer: Member, budget = 'api'): Promise<number> {
  const balances = (await observer.getSnapshot(budget)).members.find(({ id }) => id === holder.self);
  return balances ? balances.free + balances.inLanes + balances.earmarked : 0;
}

export async function getPeerState(peer: Member, observer: Member): Promise<string | undefined> {
  return (await observer.getPeers()).find(({ id }) => id === peer.self)?.state;
}
