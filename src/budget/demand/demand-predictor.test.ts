import { expect, test } from 'vitest';
import { buildBudget } from '../testing/builder.ts';

/** The horizon is 40 ms, and the request gap is 5 ms. */
function buildPredictor() {
  const { createPredictor, getLane } = buildBudget({ renewAfterMs: 1000 });
  return { predictor: createPredictor(), lane: getLane('a') };
}

test('predicts nothing for a lane that has never waited', () => {
  const { predictor, lane } = buildPredictor();
  expect(predictor.predictUnits(lane, 3, 0)).toBe(0);
});

test('predicts the waiting units once per job duration within the horizon, until the request gap ends', () => {
  const { predictor, lane } = buildPredictor();
  predictor.recordWait(lane, 0);
  predictor.recordJobDuration(lane, 10);
  expect(predictor.predictUnits(lane, 3, 0)).toBe(12);
  expect([4, 5].map((nowMs) => predictor.predictUnits(lane, 0, nowMs))).toEqual([12, 0]);
});

test('deletes the history of a lane that has not waited for two windows', () => {
  const { predictor, lane } = buildPredictor();
  predictor.recordWait(lane, 0);
  expect([predictor.predictUnits(lane, 3, 2001), predictor.histories.size]).toEqual([0, 0]);
});
