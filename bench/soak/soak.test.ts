import { expect, test } from 'vitest';
import { LEASE_MS } from './budgets.ts';
import { createFaultPlanner } from './fault-plan.ts';
import { getPeakUsage } from './overspend.ts';

const createCall = (atMs, transitMs = 1) => ({ atMs, endMs: atMs + 100, cost: 1, transitMs });

test.each([1000, 0])(
  'a call counts at its arrival, or at its admission if it stalled (renewAfterMs %i)',
  (renewAfterMs) => {
    const getPeak = (lastCall) => getPeakUsage([createCall(0), createCall(9000), lastCall], { renewAfterMs });
    expect(getPeak(createCall(9050))).toBe(2);
    expect(getPeak(createCall(9050, LEASE_MS))).toBe(1);
    expect(getPeak(createCall(LEASE_MS + 50, LEASE_MS))).toBe(2);
  },
);

test('the faults depend only on the seed and the round', () => {
  const planRounds = (seed) => Array.from({ length: 2 }, createFaultPlanner(seed));
  expect(planRounds(1)).toEqual(planRounds(1));
  expect(planRounds(2)).not.toEqual(planRounds(1));
  expect(planRounds(1)[1]).not.toEqual(planRounds(1)[0]);
});
