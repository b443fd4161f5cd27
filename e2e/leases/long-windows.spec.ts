import type { BudgetSpec } from '../../src/protocol/budget-types.ts';
import type { Member } from '../support/member.ts';
import type { MockApi } from '../support/mock-api.ts';
import { recordMetric } from '../support/record-metric.ts';
import { expect, test, waitUntil } from '../support/test.ts';

const UNITS = 500;
const LOST_FRACTION_MAX = 0.02;
const BUDGET_SPECS: Record<string, BudgetSpec> = {
  'a daily limit': { units: UNITS, renewAfterMs: 86_400_000, leaseMs: 2000 },
  'a fixed total': { units: UNITS, leaseMs: 2000 },
};

/**
 * Makes sequential calls until `callCount` have completed or one times out. The first `expectedCallCount` may
 * each wait for 10 s, and later ones for 1 s.
 */
function makeCalls(
  member: Member,
  { url }: MockApi,
  expectedCallCount: number,
  callCount = Number.POSITIVE_INFINITY,
): Promise<void> {
  return member.evaluate(
    async ({ url, expectedCallCount, callCount }) => {
      try {
        for (let index = 0; index < callCount; index++) {
          const limitedFetch = budgets.api.wrapFetch('default', {
            maxWaitMs: index < expectedCallCount ? 10_000 : 1000,
          });
          await (await limitedFetch(`${url}/?memberId=${cluster.self}`)).text();
        }
      } catch (error) {
        if (error.code !== 'timeout') throw error;
      }
    },
    { url, expectedCallCount, callCount },
  );
}

for (const [description, spec] of Object.entries(BUDGET_SPECS)) {
  test(`members that are never online together use all of ${description}`, { tag: '@untimed' }, async ({
    spawnPeer,
    openTab,
    mockApi,
  }) => {
    const sessions = [
      { startMember: spawnPeer, callCount: 300 },
      { startMember: openTab, callCount: 50 },
      { startMember: spawnPeer, callCount: UNITS - 351 },
      { startMember: spawnPeer, callCount: Number.POSITIVE_INFINITY },
    ];
    for (const { startMember, callCount } of sessions) {
      const expectedCallCount = Math.min(callCount, UNITS - mockApi.getTotalCost());
      const member = await startMember();
      await member.openBudget('api', spec);
      await makeCalls(member, mockApi, expectedCallCount, callCount);
      expect(mockApi.getTotalCost({ memberId: member.self })).toBe(expectedCallCount);
      await member.evaluate(() => cluster.leave());
    }
    expect(mockApi.getTotalCost()).toBe(UNITS);
  });

  test(`a member that is killed under load costs at most 2% of ${description}`, { tag: '@untimed' }, async ({
    spawnPeer,
    mockApi,
  }) => {
    const killedPeer = await spawnPeer();
    await killedPeer.openBudget('api', spec);
    // The kill occurs during a call, after the member's batches have reached their maximum size.
    mockApi.intercept = () => mockApi.getTotalCost() === UNITS / 2;
    await killedPeer.startLoad({ url: mockApi.url, loopCount: 1 });
    await waitUntil(() => mockApi.getTotalCost()).toBe(UNITS / 2);
    await killedPeer.kill();

    const successor = await spawnPeer();
    await successor.openBudget('api', spec);
    await makeCalls(successor, mockApi, UNITS / 2 - LOST_FRACTION_MAX * UNITS);
    const lostUnits = recordMetric('units lost', UNITS - mockApi.getTotalCost());
    expect(lostUnits).toBeGreaterThanOrEqual(0);
    expect(lostUnits).toBeLessThanOrEqual(LOST_FRACTION_MAX * UNITS);
  });
}
