import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { serializeLedger } from '../node/testing/cluster.ts';
import { Ledger } from './ledger.ts';

const counterArbitrary = fc.nat(9);
const peerIdArbitrary = fc.constantFrom('a', 'b', 'c');
const edgeIdArbitrary = fc.constantFrom('e', 'f', 'g');
const groupArbitrary = fc.constantFrom('root', 'x', 'y');
const ratioArbitrary = fc
  .tuple(counterArbitrary, fc.integer({ min: 1, max: 3 }))
  .map((terms) => terms.join('/'));
const generateEntry = (tag, ...fields) => fc.tuple(fc.constant(tag), ...fields);

/** Generates inconsistent entries too: the merge laws must hold for any input that passes the schema. */
const entryArbitrary = fc.oneof(
  generateEntry(
    'pocket',
    fc.array(edgeIdArbitrary, { maxLength: 2 }),
    counterArbitrary,
    counterArbitrary,
    counterArbitrary,
    counterArbitrary,
  ),
  generateEntry('root', counterArbitrary, counterArbitrary, counterArbitrary, counterArbitrary),
  generateEntry(
    'flow',
    peerIdArbitrary,
    counterArbitrary,
    counterArbitrary,
    counterArbitrary,
    counterArbitrary,
  ),
  generateEntry('quota', peerIdArbitrary, counterArbitrary, counterArbitrary),
  generateEntry(
    'edge',
    edgeIdArbitrary,
    groupArbitrary,
    groupArbitrary,
    fc.integer({ min: 1, max: 2 }),
    fc.nat(3),
  ),
  generateEntry('seat', edgeIdArbitrary, ratioArbitrary, ratioArbitrary),
);
const updatesArbitrary = fc.array(fc.tuple(peerIdArbitrary, entryArbitrary), { maxLength: 25 });

function mergeBatches(...batches): Ledger {
  const ledger = new Ledger('root');
  for (const [peerId, entry] of batches.flat()) ledger.mergeEntries(peerId, [entry]);
  return ledger;
}

const assertProperty = (property) => fc.assert(property, { seed: 1, numRuns: 300 });

describe('mergeEntries', () => {
  test('is commutative', async () => {
    await assertProperty(
      fc.property(
        updatesArbitrary,
        updatesArbitrary,
        (a, b) =>
          void expect(serializeLedger(mergeBatches(a, b))).toEqual(serializeLedger(mergeBatches(b, a))),
      ),
    );
  });

  test('is idempotent, and returns false for a repeated entry', async () => {
    await assertProperty(
      fc.property(updatesArbitrary, (a) => {
        const ledger = mergeBatches(a);
        expect(a.filter(([peerId, entry]) => ledger.mergeEntries(peerId, [entry]))).toEqual([]);
        expect(serializeLedger(ledger)).toEqual(serializeLedger(mergeBatches(a)));
      }),
    );
  });

  test('is associative: rows relayed by a third peer produce the same ledger', async () => {
    const isCounterUpdate = ([, entry]) => ['pocket', 'root', 'flow'].includes(entry[0]);
    const relayBatches = (...batches) => [
      ...[...mergeBatches(...batches).rows.values()].flatMap((row) =>
        row.listCounterEntries().map((entry) => [row.peerId, entry]),
      ),
      ...batches.flat().filter((update) => !isCounterUpdate(update)),
    ];
    await assertProperty(
      fc.property(updatesArbitrary, updatesArbitrary, updatesArbitrary, (a, b, c) => {
        expect(serializeLedger(mergeBatches(relayBatches(a, b), c))).toEqual(
          serializeLedger(mergeBatches(a, relayBatches(b, c))),
        );
      }),
    );
  });
});

describe('validate', () => {
  const createActiveEdgeEntry = (id, parent, child, weight = 1) => ['edge', id, parent, child, weight, 1];
  const validEntries = [
    ['quota', 'a', 10, 0],
    ['root', 10, 0, 0, 0],
    createActiveEdgeEntry('e', 'root', 'x'),
    ['pocket', ['e'], 4, 0, 0, 0],
  ];
  const getConflictTypes = (ledger) => ledger.validate().map(({ type }) => type);
  const createLedger = (...entries) =>
    mergeBatches([...validEntries, ...entries].map((entry) => ['a', entry]));

  test.each([
    [[], []],
    [[['pocket', ['e'], 11, 0, 0, 0]], ['negative-pocket']],
    [[['pocket', ['e'], 4, 0, 5, 0]], ['edge-overdrawn', 'negative-pocket']],
    [[['root', 10, 0, 0, 11]], ['negative-pocket', 'overcharged']],
    [
      [createActiveEdgeEntry('f', 'y', 'z'), createActiveEdgeEntry('g', 'z', 'y')],
      ['cycle', 'cycle'],
    ],
  ])('%j reports %j', (entries, expectedTypes) => {
    expect(getConflictTypes(createLedger(...entries))).toEqual(expectedTypes);
  });

  test.each([
    [createActiveEdgeEntry('e', 'root', 'x', 2), 'duplicate-edge-id'],
    [createActiveEdgeEntry('f', 'root', 'x'), 'two-active-edges'],
  ])('%j reports %s and sets the holdings at the group to 0', (conflictingEntry, type) => {
    const ledger = createLedger(conflictingEntry);
    expect([getConflictTypes(ledger), ledger.holdings('x', 'a')]).toEqual([[type], 0]);
  });

  test("a receiver's row that is merged before the sender's row causes no conflict", () => {
    const receiverEntries = [
      ['flow', 'a', 0, 10, 0, 0],
      ['pocket', ['e'], 10, 0, 10, 0],
    ];
    const ledger = createLedger(['pocket', ['e'], 10, 0, 10, 0]);
    ledger.mergeEntries('b', receiverEntries);
    expect(getConflictTypes(ledger)).toEqual([]);
  });
});
