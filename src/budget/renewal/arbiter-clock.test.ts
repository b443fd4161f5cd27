import { expect, test } from 'vitest';
import { buildBudget } from '../testing/builder.ts';

const ARBITER_TIME = { earliestMs: 5000, latestMs: 5020 };

test('extrapolates the last reading, with an uncertainty that grows over time', async () => {
  const { arbiterClock, clock } = buildBudget();
  expect(arbiterClock.readTime()).toBeUndefined();
  arbiterClock.recordTime(ARBITER_TIME);
  expect(arbiterClock.readTime()).toEqual({ wallMs: 0, earliestMs: 4950, latestMs: 5070 });
  await clock.advance(100_000);
  expect(arbiterClock.readTime()).toEqual({ wallMs: 100_000, earliestMs: 104_940, latestMs: 105_080 });
});

test.each([1000, -1000])(
  'a wall clock step of %i ms invalidates the reading until the next one',
  (stepMs) => {
    const { arbiterClock, stepWallClock } = buildBudget();
    arbiterClock.recordTime(ARBITER_TIME);
    stepWallClock(stepMs);
    expect(arbiterClock.readTime()).toBeUndefined();
    arbiterClock.recordTime(ARBITER_TIME);
    expect(arbiterClock.readTime()?.wallMs).toBe(stepMs);
  },
);
