import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { buildBudget } from '../testing/builder.ts';
import { computeSurpluses, planGrants, planTransfers } from './plan.ts';

const sumUnits = (values: Iterable<number>): number => [...values].reduce((sum, units) => sum + units, 0);

test('planGrants allocates the lesser of supply and demand, and exceeds no demand', () => {
  const { createDemand } = buildBudget({ lanes: { a: 3, b: 1 } });
  const positiveArbitrary = fc.integer({ min: 1, max: 20 });
  const backlogArbitrary = fc.tuple(
    fc.constantFrom('a', 'b'),
    positiveArbitrary,
    positiveArbitrary,
    fc.nat(50),
  );
  const backlogsArbitrary = fc.array(backlogArbitrary, { maxLength: 5 });
  const property = fc.property(backlogsArbitrary, fc.nat(400), fc.nat(3), (backlogs, freeUnits, factor) => {
    const demands = backlogs.map(([lane, cost, requestCount, service], index) =>
      createDemand(`peer${index}`, lane, {
        nextShortfall: cost,
        requestCount,
        units: cost * requestCount,
        service,
      }),
    );
    const grants = planGrants(demands, freeUnits, factor, 16);
    expect(sumUnits(grants.values())).toBe(Math.min(freeUnits, sumUnits(demands.map(({ units }) => units))));
    for (const [demand, units] of grants) expect(Number.isInteger(units) && units <= demand.units).toBe(true);
  });
  fc.assert(property, { seed: 1, numRuns: 100 });
});

test('planGrants accumulates units for a large request that lags', () => {
  const { createDemand } = buildBudget();
  const largeDemand = createDemand('p', 'a', { nextShortfall: 50, requestCount: 1, units: 50 });
  const grants = planGrants([largeDemand, createDemand('q', 'a', { service: 100 })], 30, 0, 16);
  expect(Array.from(grants, ([{ peerId }, units]) => [peerId, units])).toEqual([['p', 30]]);
});

test('the transfers that members plan independently equalize their free units', () => {
  const property = fc.property(fc.array(fc.nat(100), { minLength: 1, maxLength: 6 }), (holdings) => {
    const holders = holdings.map((freeUnits, index) => ({ id: `${index}`, freeUnits, isParticipant: true }));
    const surpluses = computeSurpluses(holders);
    const balances = [...holdings];
    for (const { id } of holders) {
      for (const [recipientId, units] of planTransfers(surpluses, id)) {
        balances[Number(id)] -= units;
        balances[Number(recipientId)] += units;
      }
    }
    expect(Math.max(...balances) - Math.min(...balances)).toBeLessThanOrEqual(1);
  });
  fc.assert(property, { seed: 1, numRuns: 100 });
});

test('all free units of an observer are surplus', () => {
  const holders = [
    { id: 'observer', freeUnits: 7, isParticipant: false },
    { id: 'participant', freeUnits: 1, isParticipant: true },
  ];
  expect(Object.fromEntries(computeSurpluses(holders))).toEqual({ observer: 7, participant: -7 });
});
