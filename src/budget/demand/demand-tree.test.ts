import { expect, test } from 'vitest';
import { buildBudget } from '../testing/builder.ts';
import { DemandTree } from './demand-tree.ts';

test('member shares follow the weights of the lanes that have demand', () => {
  const { createDemand, getLane } = buildBudget({ lanes: { a: 3, 'a/x': 1, 'a/y': 5, b: 1, c: 9 } });
  const tree = new DemandTree([createDemand('p', 'a/x'), createDemand('q', 'a/x'), createDemand('q', 'b')]);
  expect(['p', 'q', 'idle'].map((peerId) => tree.getMemberShare(peerId))).toEqual([3 / 8, 5 / 8, 0]);
  expect(['a', 'a/x', 'b'].every((name) => tree.hasDemand(getLane(name)))).toBe(true);
  expect(['a/y', 'c'].some((name) => tree.hasDemand(getLane(name)))).toBe(false);
});

test.each([
  ['another member of the lane', 'a'],
  ['a sibling lane', 'b'],
])('the lead over %s may reach half of the slack', (_, competitorLane) => {
  const { account, createDemand, getLane, chargeUnits } = buildBudget();
  const tree = new DemandTree([createDemand('peer', competitorLane)]);
  chargeUnits(10);
  expect(tree.exceedsSlack(getLane('a'), account.row, 20)).toBe(false);
  chargeUnits(1);
  expect(tree.exceedsSlack(getLane('a'), account.row, 20)).toBe(true);
});

test('a lead ends when the sibling lane receives service', () => {
  const { account, createDemand, getLane, chargeUnits } = buildBudget();
  const tree = new DemandTree([createDemand('peer', 'b')]);
  chargeUnits(30);
  expect(tree.exceedsSlack(getLane('a'), account.row, 20)).toBe(true);
  chargeUnits(20, 'b');
  expect(tree.exceedsSlack(getLane('a'), account.row, 20)).toBe(false);
});
