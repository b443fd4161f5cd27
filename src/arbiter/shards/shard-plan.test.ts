import { expect, test } from 'vitest';
import { createSeededRandom } from '../../base/random.ts';
import { planFreeUnits, planScarceUnits } from './shard-plan.ts';
import { ShardShares } from './shard-shares.ts';

function createClaim({ issuedUnits = 0, waitingUnits = 0, nextCost = 0, memberFreeUnits = 0, ...fields }) {
  const load = { issuedUnits, waitingUnits, nextCost, memberFreeUnits };
  return { load, freeUnits: 0, allocatedUnits: 0, capUnits: nextCost > 0 ? 1e6 : 0, lagUnits: 0, ...fields };
}

const BACKLOG = { waitingUnits: 1000, nextCost: 1 };
const summarizePlans = (plans) => plans.map(({ freeUnits, recalledUnits }) => [freeUnits, recalledUnits]);

test('lanes share by weight, members equally within a lane, and unused units go to the others', () => {
  const createLoad = (lanes) => ({
    lanes: new Map(
      Object.entries(lanes).map(([lane, [memberCount, capUnits]]) => [lane, { memberCount, capUnits }]),
    ),
  });
  const loads = new Map([
    [0, createLoad({ 'a/x': [1, 1000], b: [1, 1000] })],
    [1, createLoad({ 'a/x': [2, 1000], removed: [1, 1000] })],
    [2, createLoad({ c: [1, 20] })],
  ]);
  const shares = new ShardShares(loads, new Map(Object.entries({ a: 3, 'a/x': 1, b: 1, c: 4 })), 100);
  expect([0, 1, 2].map((shardId) => shares.getShardTotals(shardId).units)).toEqual([40, 40, 20]);
  expect(shares.listLaneFractions(0)).toEqual([
    ['a', 0.333],
    ['a/x', 0.333],
  ]);
});

test('free units go to a deficit before any is recalled', () => {
  const claims = [
    createClaim({ ...BACKLOG, allocatedUnits: 50, issuedUnits: 70, freeUnits: 30 }),
    createClaim({ ...BACKLOG, allocatedUnits: 50 }),
  ];
  expect(summarizePlans(planScarceUnits(claims, 1))).toEqual([
    [0, 20],
    [30, 0],
  ]);
});

test('accounts within the tolerance of their allocations do not change', () => {
  const claims = [49, 51].map((issuedUnits) => createClaim({ ...BACKLOG, allocatedUnits: 50, issuedUnits }));
  expect(summarizePlans(planScarceUnits(claims, 1))).toEqual([
    [0, 0],
    [0, 0],
  ]);
});

test('coarse requests receive whole costs by deadline, and the first that does not fit receives the rest', () => {
  const claims = [-10, 30, 10].map((lagUnits) =>
    createClaim({ waitingUnits: 60, nextCost: 60, allocatedUnits: 30, lagUnits }),
  );
  claims[0].freeUnits = 90;
  expect(summarizePlans(planScarceUnits(claims, 1))).toEqual([
    [0, Number.POSITIVE_INFINITY],
    [60, 0],
    [30, 0],
  ]);
});

test('no plan creates or destroys a unit, or puts a pool in debt', () => {
  const random = createSeededRandom(1);
  const drawUnits = () => Math.floor(random() ** 4 * 200) * Number(random() < 0.7);
  for (let runIndex = 0; runIndex < 3000; runIndex++) {
    const claims = Array.from({ length: 1 + (runIndex % 6) }, () => {
      const allocatedUnits = drawUnits() * random();
      return createClaim({
        issuedUnits: drawUnits(),
        waitingUnits: drawUnits(),
        nextCost: allocatedUnits && drawUnits(),
        memberFreeUnits: drawUnits(),
        freeUnits: drawUnits() * (random() < 0.1 ? -1 : 1),
        allocatedUnits,
        capUnits: allocatedUnits * (1 + drawUnits()),
        lagUnits: (random() - 0.5) * drawUnits(),
      });
    });
    for (const plans of [
      planScarceUnits(claims, 1 + drawUnits()),
      planFreeUnits(claims, claims[0], drawUnits()),
    ]) {
      const isValid = ({ claim, freeUnits, recalledUnits }) =>
        Number.isInteger(freeUnits) &&
        freeUnits >= Math.min(0, claim.freeUnits) &&
        (recalledUnits === Number.POSITIVE_INFINITY ||
          (Number.isInteger(recalledUnits) && recalledUnits >= 0));
      expect(plans.filter((plan) => !isValid(plan))).toEqual([]);
      expect(plans.reduce((sum, { claim, freeUnits }) => sum + freeUnits - claim.freeUnits, 0)).toBe(0);
    }
  }
});
