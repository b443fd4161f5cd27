import { expect, test } from 'vitest';
import { buildBudget } from '../testing/builder.ts';

function buildRebalancer() {
  const budget = buildBudget();
  const { host, rebalancer } = budget.createRebalancer();
  const remote = budget.createRemoteState({ peer: 0 });
  return {
    ...budget,
    host,
    rebalancer,
    fillShortfalls: (surpluses: Record<string, number>, prefetchPeerIds: string[] = []) =>
      rebalancer.fillShortfalls(new Map(Object.entries(surpluses)), new Set(prefetchPeerIds), remote),
    /** Returns the local free units afterwards. */
    equalizeFreeUnits(isParticipant: boolean): number {
      rebalancer.recordActivity(false, budget.clock.now());
      rebalancer.equalizeFreeUnits(remote, isParticipant);
      return budget.account.freeUnits;
    },
  };
}

test.each([
  [[], 90],
  [['peer'], 45],
])('fills a shortfall of 10, and with prefetchPeerIds %j retains %i', (prefetchPeerIds, expectedUnits) => {
  const { account, host, fillShortfalls } = buildRebalancer();
  fillShortfalls({ self: 100, peer: -10 }, prefetchPeerIds);
  expect([account.freeUnits, host.onTransfer.mock.calls]).toEqual([expectedUnits, [['peer']]]);
});

test('fills a shortfall that the plan assigns to another member only after the stall timeout', async () => {
  const { account, clock, host, fillShortfalls } = buildRebalancer();
  const surpluses = { other: 50, peer: -10, self: 100 };
  fillShortfalls(surpluses);
  expect(account.freeUnits).toBe(100);
  await clock.advance(host.scheduleCycle.mock.calls[0][0]);
  fillShortfalls(surpluses);
  expect(account.freeUnits).toBe(90);
});

test('equalizes free units after idlePeriodMs without contention', async () => {
  const { clock, tuning, rebalancer, equalizeFreeUnits } = buildRebalancer();
  rebalancer.recordActivity(true, 0);
  await clock.advance(tuning.idlePeriodMs - 1);
  expect(equalizeFreeUnits(true)).toBe(100);
  await clock.advance(1);
  expect(equalizeFreeUnits(true)).toBe(50);
});

test('an observer transfers all its units after observerRetentionMs', async () => {
  const { clock, tuning, equalizeFreeUnits } = buildRebalancer();
  expect(equalizeFreeUnits(false)).toBe(100);
  await clock.advance(tuning.observerRetentionMs);
  expect(equalizeFreeUnits(false)).toBe(0);
});
