import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { createRenewalQueue } from '../testing/builder.ts';

const WINDOW_MS = 60_000;

test('no unit renews early or is lost, also after an export and an import', () => {
  const chargeArbitrary = fc.tuple(fc.nat(3000), fc.integer({ min: 1, max: 9 }));
  const chargesArbitrary = fc.array(chargeArbitrary, { minLength: 1, maxLength: 40, size: 'max' });
  const property = fc.property(chargesArbitrary, fc.nat(WINDOW_MS), (charges, elapsedMs) => {
    const queue = createRenewalQueue(WINDOW_MS);
    let nowMs = 0;
    const exactCharges = charges.map(([gapMs, units]) => {
      nowMs += gapMs;
      queue.addCharge(nowMs, units, 0);
      return { dueAtMs: nowMs + WINDOW_MS, units };
    });
    const sumUnitsDueBy = (timeMs: number): number =>
      exactCharges.reduce((sum, { dueAtMs, units }) => sum + (dueAtMs <= timeMs ? units : 0), 0);
    const importedQueue = createRenewalQueue(WINDOW_MS);
    importedQueue.importSchedule(nowMs, queue.exportSchedule(nowMs), null);
    for (const checkedQueue of [queue, importedQueue]) {
      const renewedUnits = checkedQueue.removeDueUnits(nowMs + elapsedMs);
      expect(renewedUnits).toBeLessThanOrEqual(sumUnitsDueBy(nowMs + elapsedMs));
      expect(renewedUnits).toBeGreaterThanOrEqual(sumUnitsDueBy(nowMs + elapsedMs - WINDOW_MS / 20));
      expect(renewedUnits + checkedQueue.removeDueUnits(Infinity)).toBe(sumUnitsDueBy(Infinity));
    }
  });
  fc.assert(property, { seed: 1, numRuns: 60 });
});

test('a new charge does not delay restored charges that have a similar due time', () => {
  const queue = createRenewalQueue(WINDOW_MS);
  queue.importSchedule(0, [[WINDOW_MS, 40, 0]], [0, 0]);
  queue.addCharge(0, 6, 6);
  queue.confirmElapsedTime(0, { wallMs: WINDOW_MS, earliestMs: WINDOW_MS, latestMs: WINDOW_MS });
  expect([queue.removeDueUnits(0), queue.removeDueUnits(WINDOW_MS)]).toEqual([40, 6]);
});

test('removeOldestUnits splits a batch, and removes its units in doubt first', () => {
  const queue = createRenewalQueue(1000);
  queue.addCharge(0, 10, 4);
  queue.addCharge(500, 10, 10);
  queue.removeOldestUnits(6);
  expect([queue.inDoubtUnits, ...queue.exportSchedule(500)]).toEqual([10, [500, 4, 0], [1000, 10, 10]]);
});

test.each([
  ['both clocks', 40_000, 40_000, 20_000],
  ['only the wall clock', 40_000, 0, WINDOW_MS],
  ['only the arbiter clock', 0, 40_000, WINDOW_MS],
])('credits elapsed time only if both clocks show it: %s', (_, wallMs, arbiterMs, expectedDueAtMs) => {
  const queue = createRenewalQueue(WINDOW_MS);
  queue.importSchedule(0, [[WINDOW_MS, 1, 0]], [0, 0]);
  queue.confirmElapsedTime(0, { wallMs, earliestMs: arbiterMs, latestMs: arbiterMs });
  expect(queue.nextDueAtMs).toBe(expectedDueAtMs);
});
