import { expect, test } from 'vitest';
import { createBudgetPage } from '../../protocol/budget-page.ts';
import { computeEdgeKey } from '../../protocol/lane-charges.ts';
import { mergeLaneReport, sumLaneCharges } from './lane-history.ts';

const PAGE = createBudgetPage(
  { units: 100, renewAfterMs: null, leaseMs: null, lanes: [{ lane: 'web', weight: 1 }] },
  'genesis',
);
const EDGE_KEY = computeEdgeKey('web@1');

function mergeReports(reports, edgeKey = EDGE_KEY) {
  return reports.reduce(
    (history, [memberId, generationId, ownUnits, ledgerUnits]) =>
      mergeLaneReport(history, PAGE, memberId, {
        generationId,
        edges: [[edgeKey, ownUnits, ledgerUnits, 0]],
      }),
    undefined,
  );
}

test('sums the charges of members that did not see each other, and ignores a retransmission', () => {
  const history = mergeReports([
    ['a', 1, 3, 3],
    ['b', 1, 5, 5],
    ['b', 1, 5, 5],
  ]);
  expect(sumLaneCharges(history, 2)).toEqual([[EDGE_KEY, 8]]);
  expect(sumLaneCharges(history, 1)).toEqual([]);
});

test('retires old generations, and does not count a late report of one twice', () => {
  const reports = Array.from({ length: 20 }, (_, index) => ['a', index + 1, 1, 2]);
  const history = mergeReports([...reports, ['b', 3, 1, 2]]);
  expect(history.generations).toHaveLength(4);
  expect(sumLaneCharges(history, 21)).toEqual([[EDGE_KEY, 40]]);
});

test('stores no edge that the page lacks', () => {
  expect(sumLaneCharges(mergeReports([['a', 1, 3, 3]], computeEdgeKey('web@2')), 2)).toEqual([]);
});
