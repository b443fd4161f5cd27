import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { createRatio } from '../ledger/ratio.ts';
import { createDemand, createEdge, createStaticCluster } from '../node/testing/cluster.ts';
import { type EevdfEntry, EevdfQueue } from './eevdf-queue.ts';
import { limitDenominator } from './virtual-time.ts';

const createFraction = (numerator, denominator = 1) => [BigInt(numerator), BigInt(denominator)];
const addFractions = ([a, b], [c, d]) => [a * d + c * b, b * d];
const divideFraction = ([numerator, denominator], divisor) => [numerator, denominator * BigInt(divisor)];
const compareFractions = ([a, b], [c, d]) => Math.sign(Number(a * d - c * b));

/** The reference implementation of EEVDF: exact fractions, and a scan of all entries for each grant. */
function getReferenceOrder(siblings) {
  let queuedEntries = siblings.map((sibling) => ({
    ...sibling,
    totalService: addFractions(createFraction(...sibling.baseTerms), createFraction(sibling.service)),
  }));
  const getDeadline = ({ totalService, grantUnits, weight }) =>
    divideFraction(addFractions(totalService, createFraction(grantUnits)), weight);
  const selectedIds = [];
  while (queuedEntries.length > 0) {
    const totalWeight = queuedEntries.reduce((sum, { weight }) => sum + BigInt(weight), 0n);
    const serviceSum = queuedEntries.map(({ totalService }) => totalService).reduce(addFractions);
    const virtualTime = divideFraction(serviceSum, totalWeight);
    const [selectedEntry] = queuedEntries
      .filter(
        ({ totalService, weight }) =>
          compareFractions(divideFraction(totalService, weight), virtualTime) <= 0,
      )
      .sort((a, b) => compareFractions(getDeadline(a), getDeadline(b)) || (a.id < b.id ? -1 : 1));
    selectedIds.push(selectedEntry.id);
    selectedEntry.totalService = addFractions(
      selectedEntry.totalService,
      createFraction(selectedEntry.grantUnits),
    );
    selectedEntry.remainingGrants--;
    queuedEntries = queuedEntries.filter(({ remainingGrants }) => remainingGrants > 0);
  }
  return selectedIds;
}

interface TestEntry extends EevdfEntry {
  remainingGrants: number;
}

function getQueueOrder(siblings) {
  const entries: TestEntry[] = siblings.map(
    ({ baseTerms, grantUnits, id, weight, service, remainingGrants }): TestEntry => ({
      id,
      weight,
      service,
      remainingGrants,
      grantUnits,
      baseService: createRatio(BigInt(baseTerms[0]), BigInt(baseTerms[1])),
    }),
  );
  const queue = new EevdfQueue(entries);
  const selectedIds = [];
  for (let entry = queue.selectNext(); entry; entry = queue.selectNext()) {
    selectedIds.push(entry.id);
    queue.recordService(entry.grantUnits, --entry.remainingGrants > 0 ? entry.grantUnits : 0);
  }
  return selectedIds;
}

const generatePositive = (max) => fc.integer({ min: 1, max });
const generateNearMax = (max) => fc.integer({ min: max - 3, max });
const generateSiblings = (fields) =>
  fc
    .array(fc.record({ ...fields, remainingGrants: generatePositive(6) }), { minLength: 1, maxLength: 9 })
    .map((siblings) => siblings.map((sibling, index) => ({ ...sibling, id: `e${(index * 7) % 11}` })));

describe('the EEVDF queue selects entries in the same order as the reference implementation', () => {
  test.each([
    [
      'with many ties',
      {
        weight: generatePositive(3),
        service: fc.nat(4),
        grantUnits: generatePositive(2),
        baseTerms: fc.tuple(fc.nat(3), fc.constant(1)),
      },
    ],
    [
      'with fractional base service',
      {
        weight: generatePositive(7),
        service: fc.nat(20),
        grantUnits: generatePositive(9),
        baseTerms: fc.tuple(fc.nat(30), generatePositive(9)),
      },
    ],
    [
      'with differences below float precision',
      {
        weight: generateNearMax(2 ** 40),
        service: generateNearMax(2 ** 52),
        grantUnits: generatePositive(3),
        baseTerms: fc.tuple(fc.nat(3), fc.constantFrom(1, 3, 2 ** 50)),
      },
    ],
  ])('%s', async (_, fields) => {
    await fc.assert(
      fc.property(
        generateSiblings(fields),
        (siblings) => void expect(getQueueOrder(siblings)).toEqual(getReferenceOrder(siblings)),
      ),
      { seed: 1, numRuns: 600 },
    );
  });
});

describe('Scheduler', () => {
  const createTwoLaneNode = (config) =>
    createStaticCluster({
      mint: { a: 1000 },
      topology: [createEdge('root', 'x'), createEdge('root', 'y')],
      quantum: 1,
      config,
    }).a;
  const getHoldings = (node) => ['x', 'y'].map((group) => node.ledger.holdings(group, 'a'));

  test.each([
    [0, [950, 50]],
    [20, [940, 60]],
  ])('a lane whose demand resumes receives its share plus a wake credit of %i', (sleeperCredit, expected) => {
    const node = createTwoLaneNode({ policy: { quantum: 1, sleeperCredit } });
    node.advertise('x', createDemand(900));
    node.schedule('root');
    node.advertise('x', createDemand(2000));
    node.advertise('y', createDemand(2000));
    node.schedule('root');
    expect(getHoldings(node)).toEqual(expected);
  });

  test('no child receives more than perChildOutstandingCap', () => {
    const node = createTwoLaneNode({ policy: { quantum: 4, perChildOutstandingCap: 10 } });
    node.advertise('x', createDemand(100));
    expect([node.schedule('root'), getHoldings(node)]).toEqual([3, [10, 0]]);
  });
});

test('limitDenominator rounds up to a denominator of at most 2^32, and keeps a small ratio exact', () => {
  const value = createRatio(10n ** 30n + 1n, 10n ** 29n + 7n);
  const { numerator, denominator } = limitDenominator(value);
  expect(denominator <= 2n ** 32n && numerator * value.denominator >= value.numerator * denominator).toBe(
    true,
  );
  expect(limitDenominator(createRatio(1n, 3n))).toEqual(createRatio(1n, 3n));
});
