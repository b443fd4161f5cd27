import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { buildBudget } from '../testing/builder.ts';
import { LaneQueue } from './lane-queue.ts';

test('backlogged leaves receive service in proportion to their target shares', () => {
  const weightArbitrary = fc.integer({ min: 1, max: 9 });
  const lanesArbitrary = fc.record({
    a: weightArbitrary,
    'a/x': weightArbitrary,
    'a/y': weightArbitrary,
    b: weightArbitrary,
  });
  const property = fc.property(lanesArbitrary, (lanes) => {
    const { createDemand } = buildBudget({ lanes });
    const demands = ['a/x', 'a/y', 'b'].map((lane) => createDemand('self', lane));
    const queue = new LaneQueue(demands, () => 1);
    const selections = Array.from({ length: 200 }, () => {
      const entry = queue.selectEntry();
      queue.recordService(1, 1);
      return entry?.demand;
    });
    for (const demand of demands) {
      const service = selections.filter((selection) => selection === demand).length;
      expect(Math.abs(service - 200 * demand.lane.targetShare)).toBeLessThanOrEqual(2);
    }
  });
  fc.assert(property, { seed: 1, numRuns: 20 });
});

test.each([
  [0, ['p', 'q', undefined]],
  [1, ['q', 'p', undefined]],
])('with lookaheadFactor %i, members are selected and removed in the order %j', (factor, expectedIds) => {
  const { createDemand } = buildBudget();
  const demands = [createDemand('p', 'a', { unitsInUse: 20 }), createDemand('q', 'a', { service: 10 })];
  const queue = new LaneQueue(demands, () => 1, factor);
  for (const expectedId of expectedIds) {
    expect(queue.selectEntry()?.demand.peerId).toBe(expectedId);
    if (expectedId) queue.recordService(1, 0);
  }
});
