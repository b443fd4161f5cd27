import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { buildBudget, TestRequest } from '../testing/builder.ts';

test('is FIFO, except that a request above the reachable units is deferred until they suffice', () => {
  const { queue } = buildBudget().getLane('a');
  const requests = [50, 2, 1].map((cost) => new TestRequest(cost));
  for (const request of requests) queue.addRequest(request);
  expect(queue.selectNextRequest(10)).toBe(requests[1]);
  expect(queue.getContendingTotals(requests[1])).toEqual([2, 3]);
  expect(queue.selectNextRequest(50)).toBe(requests[0]);
  expect(queue.getContendingTotals(requests[0])).toEqual([3, 53]);
});

test('matches a list model under any sequence of additions, selections and removals', () => {
  const { getLane } = buildBudget();
  const stepArbitrary = fc.tuple(fc.constantFrom('add', 'select', 'remove'), fc.integer({ min: 1, max: 9 }));
  const property = fc.property(fc.array(stepArbitrary, { minLength: 20, maxLength: 60 }), (steps) => {
    const { queue } = getLane('a');
    const model: TestRequest[] = [];
    for (const [operation, value] of steps) {
      if (operation === 'add') queue.addRequest(model[model.push(new TestRequest(value)) - 1]);
      else if (operation === 'select') {
        const request = queue.selectNextRequest(value);
        if (request) expect(request.cost <= value && model.includes(request as TestRequest)).toBe(true);
        else expect(model.filter(({ cost }) => cost <= value)).toEqual([]);
      } else if (model.length > 0) queue.removeRequest(model.splice(value % model.length, 1)[0]);
    }
    expect(queue.requestCount).toBe(model.length);
    expect(queue.totalUnits).toBe(model.reduce((sum, { cost }) => sum + cost, 0));
    expect(new Set(queue.listRequests()).symmetricDifference(new Set(model)).size).toBe(0);
    for (const request of model) queue.removeRequest(request);
    expect(queue.countByCost.size).toBe(0);
  });
  fc.assert(property, { seed: 1, numRuns: 50 });
});
