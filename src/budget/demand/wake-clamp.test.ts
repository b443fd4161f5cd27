import { expect, test } from 'vitest';
import { buildBudget } from '../testing/builder.ts';
import { DemandTree } from './demand-tree.ts';
import { applyWakeClamp } from './wake-clamp.ts';

test.each([
  [0, 50],
  [10, 40],
  [80, 0],
])('with a credit of %i, a waking member that lags by 50 is raised by %i', (credit, expectedService) => {
  const { account, getLane, createDemand } = buildBudget();
  const existingDemand = new DemandTree([createDemand('peer', 'a', { service: 50 })]);
  applyWakeClamp(account.node, [getLane('a')], existingDemand, () => credit);
  expect([getLane('a').getMemberService(account.row), account.freeUnits]).toEqual([expectedService, 100]);
});

test('a waking lane is raised to the virtual time of its active sibling', () => {
  const { account, getLane, createDemand, chargeUnits } = buildBudget();
  chargeUnits(60, 'b');
  const isSiblingAhead = () =>
    new DemandTree([createDemand('peer', 'a')]).exceedsSlack(getLane('b'), account.row, 0);
  expect(isSiblingAhead()).toBe(true);
  const existingDemand = new DemandTree([createDemand('peer', 'b')]);
  applyWakeClamp(account.node, [getLane('a')], existingDemand, () => 0);
  expect([isSiblingAhead(), existingDemand.exceedsSlack(getLane('a'), account.row, 0)]).toEqual([
    false,
    false,
  ]);
});
