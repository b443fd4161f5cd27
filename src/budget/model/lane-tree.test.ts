import { expect, test } from 'vitest';
import { CLOSING } from '../../ledger/topology.ts';
import { changeBudgetPage } from '../../protocol/budget-page.ts';
import { buildBudget, listLaneWeights, TestRequest } from '../testing/builder.ts';

test('the target share of a leaf is the product of the weight fractions on its path', () => {
  const { account } = buildBudget({ lanes: { a: 3, 'a/x': 1, 'a/y': 1, b: 1 } });
  expect(Array.from(account.lanes.leaves, ([name, lane]) => [name, lane.targetShare])).toEqual([
    ['a/x', 3 / 8],
    ['a/y', 3 / 8],
    ['b', 1 / 4],
  ]);
});

test('a new weight replaces the edge, and preserves the lane and its queue', () => {
  const { account, page, getLane } = buildBudget();
  const lane = getLane('a');
  const [previousEdge, siblingEdge] = [lane.edge, getLane('b').edge];
  lane.queue.addRequest(new TestRequest());
  const lanes = listLaneWeights({ a: 4, b: 1 });
  expect(account.lanes.applyPage(changeBudgetPage(page, { lanes }, 'self'))).toEqual([]);
  expect(getLane('a')).toBe(lane);
  expect(getLane('b').edge).toBe(siblingEdge);
  expect([lane.edge.weight, lane.queue.requestCount, previousEdge.lifecycle]).toEqual([4, 1, CLOSING]);
});

test('applyPage returns the leaves that were removed or gained children', () => {
  const { account, page } = buildBudget();
  const lanes = listLaneWeights({ a: 1, 'a/x': 1 });
  const removedLeaves = account.lanes.applyPage(changeBudgetPage(page, { lanes }, 'self'));
  expect(removedLeaves.map(({ name }) => name)).toEqual(['a', 'b']);
});
