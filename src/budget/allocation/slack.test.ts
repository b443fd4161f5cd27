import { expect, test } from 'vitest';
import { DemandTree } from '../demand/demand-tree.ts';
import { buildBudget } from '../testing/builder.ts';

test('the slack of a rate limit grows with the propagation delay, and is 1 for a large request', () => {
  const { createSlack, createDemand } = buildBudget({ units: 1000, renewAfterMs: 1000 });
  const slack = createSlack();
  function computeSlackUnits(propagationDelayMs: number, nextShortfall: number): number {
    const demands = [createDemand('p', 'a'), createDemand('q', 'a', { nextShortfall })];
    slack.updateSlack(0, propagationDelayMs, 1000, demands);
    return slack.units;
  }
  expect([computeSlackUnits(0, 1), computeSlackUnits(100, 1), computeSlackUnits(100, 600)]).toEqual([
    40, 190, 1,
  ]);
});

test('the slack of a fixed total follows the measured rate', () => {
  const { createSlack, chargeUnits } = buildBudget({ units: 1000 });
  const slack = createSlack();
  slack.updateSlack(0, 0, 1000, []);
  expect(slack.units).toBe(1);
  chargeUnits(500);
  slack.updateSlack(1000, 0, 500, []);
  expect([slack.units, slack.lookaheadFactor]).toEqual([20, 0]);
});

test.each([
  [100, true],
  [200, false],
])(
  'with fast renewal, owning 100 of %i units and leading by 5 gives isExhausted %s',
  (reachableUnits, expected) => {
    const { createSlack, createDemand, getLane, chargeUnits } = buildBudget({ renewAfterMs: 10 });
    const slack = createSlack();
    const demands = [createDemand('self', 'a'), createDemand('peer', 'a')];
    chargeUnits(5);
    slack.updateSlack(0, 0, reachableUnits, demands);
    expect(slack.isExhausted(getLane('a'), new DemandTree(demands))).toBe(expected);
  },
);
