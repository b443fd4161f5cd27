import { expect, test } from 'vitest';
import { buildBudget } from '../testing/builder.ts';

test('retains the record with the latest deadline, after subtracting its age', async () => {
  const { clock, createPause } = buildBudget();
  const pause = createPause();
  expect(pause.mergeRecord(['first', 1000, 'first reason'], 0)).toBe(true);
  expect(pause.mergeRecord(['expired', 1500, ''], 600)).toBe(false);
  expect(pause.mergeRecord(['longer', 3000, 'second reason'], 1000)).toBe(true);
  await clock.advance(1999);
  expect(pause.getRecord()).toEqual(['longer', 1, 'second reason', 0, 0]);
  await clock.advance(1);
  expect(pause.getRecord()).toBeUndefined();
});

test('a republished record does not extend the pause', async () => {
  const { clock, createPause } = buildBudget();
  const pause = createPause();
  pause.mergeRecord(['id', 1000, ''], 0);
  await clock.advance(400);
  expect([pause.mergeRecord(['id', 1000, ''], 0), pause.getRemainingMs()]).toEqual([false, 600]);
});

test('a forward step of the wall clock counts once as elapsed time, and a backward step is ignored', () => {
  const { stepWallClock, createPause } = buildBudget();
  const pause = createPause();
  pause.mergeRecord(['id', 10_000, ''], 0);
  const remainingDurations = [3000, 0, -60_000, 2000, 60_000].map((stepMs) => {
    stepWallClock(stepMs);
    return pause.getRemainingMs();
  });
  expect(remainingDurations).toEqual([7000, 7000, 7000, 5000, 0]);
});

test('a device sleep before a pause does not shorten it', () => {
  const { stepWallClock, createPause } = buildBudget();
  const pause = createPause();
  stepWallClock(60_000);
  pause.mergeRecord(['id', 10_000, ''], 0);
  expect(pause.getRemainingMs()).toBe(10_000);
});

test('a resume ends earlier pauses in either order of arrival, and keeps a later, shorter one', () => {
  const records = [
    ['earlier', 60_000, '', 100, 0],
    ['version-1', 90_000, ''],
    ['later', 1000, '', 200, 0],
    ['resumed', 0, '', 0, 200],
  ];
  for (const orderedRecords of [records, records.toReversed()]) {
    const pause = buildBudget().createPause();
    for (const record of orderedRecords) pause.mergeRecord(record, 0);
    expect(pause.getRecord()).toEqual(['later', 1000, '', 200, 200]);
  }
});

test('causal order takes precedence over the timestamps of a wrong clock', () => {
  const pause = buildBudget().createPause();
  pause.startPause('first', 1000, '', 9000);
  pause.endPause(50);
  expect(pause.getRemainingMs()).toBe(0);
  pause.startPause('second', 500, '', 40);
  expect(pause.getRemainingMs()).toBe(500);
});
