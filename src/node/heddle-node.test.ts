import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import {
  createDemand,
  createEdge,
  createStaticCluster,
  getErrorCode,
  serializeLedger,
} from './testing/cluster.ts';

function createFundedCluster(options = {}) {
  const cluster = createStaticCluster({ mint: { a: 100 }, ...options });
  cluster.a.advertise('leaf', createDemand(100));
  cluster.grantCount = cluster.a.schedule('root');
  return cluster;
}

describe('a single node', () => {
  test('earmarks a reservation, and charges only its first completion', () => {
    const { a, grantCount } = createFundedCluster();
    const id = a.reserve('leaf', 10);
    expect([grantCount, a.earmarked('leaf')]).toEqual([10, 10]);
    a.complete(id, 7);
    a.complete(id, 7);
    a.cancel(id);
    a.complete(12345, 1);
    expect([a.ledger.holdings('leaf', 'a'), a.earmarked('leaf')]).toEqual([93, 0]);
    expect(a.ledger.edge('leaf')).toMatchObject({ issued: 100, returned: 0, spent: 7, outstanding: 93 });
  });

  test('never delegates, releases or reserves earmarked units twice', () => {
    const { a } = createFundedCluster();
    const ids = Array.from({ length: 95 }, () => a.reserve('leaf', 1));
    expect([new Set(ids).size, a.reserve('leaf', 6), a.release('leaf', 6), a.release('leaf', 5)]).toEqual([
      95,
      null,
      false,
      true,
    ]);
    for (const id of ids) a.complete(id, 1);
    expect([a.ledger.holdings('root', 'a'), a.ledger.holdings('leaf', 'a')]).toEqual([5, 0]);
  });

  test('drains and retires an edge, and charges the path captured at reserve', () => {
    const { a } = createFundedCluster();
    const id = a.reserve('leaf', 10);
    expect([a.retire('leaf'), a.close('leaf'), a.close('leaf'), a.retire('leaf')]).toEqual([
      false,
      true,
      false,
      false,
    ]);
    const replacementEdge = createEdge('root', 'leaf', 5, 'heavier');
    expect([
      a.prepare(replacementEdge),
      a.prepare(replacementEdge),
      a.activate('heavier'),
      a.activate('leaf'),
    ]).toEqual([true, false, true, false]);
    a.release('leaf', 90);
    a.complete(id, 10);
    expect([a.retire('leaf'), a.ledger.edge('leaf').spent, a.ledger.edge('heavier').spent]).toEqual([
      true,
      10,
      0,
    ]);
    expect(a.ledger.activeChildren('root').map((child) => child.id)).toEqual(['heavier']);
  });

  test.each([
    ['invalid-argument', (a) => a.reserve('leaf', -1)],
    ['invalid-argument', (a) => a.reserve('leaf', 1.5)],
    ['invalid-argument', (a) => a.reserve('leaf', 2 ** 53)],
    ['invalid-argument', (a) => a.release('leaf', Number.NaN)],
    ['invalid-argument', (a) => a.transfer('b', '3')],
    ['invalid-argument', (a) => a.advertise('leaf', createDemand(-1))],
    ['invalid-argument', (a) => a.prepare(createEdge('root', 'x', 0))],
    ['invalid-argument', (a, id) => a.complete(id, -1)],
    ['cost-exceeds-reservation', (a, id) => a.complete(id, 11)],
    ['unknown-lane', (a) => a.reserve('laef', 1)],
    ['unknown-lane', (a) => a.schedule('laef')],
    ['unknown-edge', (a) => a.advertise('laef', createDemand(1))],
    ['invalid-topology', (a) => a.activate('back')],
  ])('invalid input throws %s and leaves the ledger unchanged (%#)', (code, action) => {
    const { a } = createFundedCluster();
    a.prepare(createEdge('leaf', 'root', 1, 'back'));
    const id = a.reserve('leaf', 10);
    const initialState = serializeLedger(a.ledger);
    expect(getErrorCode(() => action(a, id))).toBe(code);
    expect([serializeLedger(a.ledger), a.earmarked('leaf')]).toEqual([initialState, 10]);
  });

  test.each([
    ['invalid-topology', { topology: [createEdge('x', 'y'), createEdge('y', 'x')] }],
    ['invalid-topology', { topology: [createEdge('root', 'x'), createEdge('root', 'x', 1, 'again')] }],
    ['invalid-topology', { topology: [createEdge('nowhere', 'x')] }],
    [
      'invalid-topology',
      {
        topology: Array.from({ length: 200 }, (_, index) =>
          createEdge(index ? `g${index - 1}` : 'root', `g${index}`),
        ),
      },
    ],
    ['overflow', { mint: { a: 2 ** 52, b: 2 ** 52 } }],
    ['unknown-option', { config: { demandTTL: 5 } }],
  ])('invalid options throw %s (%#)', (code, options) => {
    expect(getErrorCode(() => createStaticCluster({ mint: { a: 1 }, ...options }))).toBe(code);
  });

  test('a counter that would overflow throws before it changes', () => {
    const units = 2 ** 52;
    const { a } = createStaticCluster({ mint: { a: units }, quantum: units });
    a.advertise('leaf', createDemand(units));
    a.schedule('root');
    a.release('leaf', units);
    expect([getErrorCode(() => a.schedule('root')), a.ledger.holdings('root', 'a')]).toEqual([
      'overflow',
      units,
    ]);
  });

  test('notifies listeners of changes until they unsubscribe, and throws after dispose', () => {
    const { a } = createFundedCluster();
    let callCount = 0;
    const unsubscribe = a.onLedgerChange(() => callCount++);
    a.complete(a.reserve('leaf', 1), 1);
    unsubscribe();
    a.complete(a.reserve('leaf', 1), 1);
    a.dispose();
    expect([callCount, getErrorCode(() => a.reserve('leaf', 1))]).toEqual([1, 'closed']);
  });
});

test('ledgers stay valid, conserve units and converge under partitions, frame loss and duplication', async () => {
  const topology = [
    createEdge('root', 'x', 3),
    createEdge('x', 'x1'),
    createEdge('x', 'x2', 2),
    createEdge('root', 'y'),
  ];
  const groups = ['root', 'x', 'x1', 'x2', 'y'];
  const ids = ['a', 'b', 'c'];
  const stepArbitrary = fc.tuple(
    fc.nat(9),
    fc.constantFrom(...ids),
    fc.nat(59),
    fc.integer({ min: 1, max: 25 }),
  );
  let totalChargedUnits = 0;
  const property = fc.asyncProperty(
    fc.nat(),
    fc.array(stepArbitrary, { minLength: 40, maxLength: 90 }),
    async (seed, steps) => {
      const { clock, network, nodes } = createStaticCluster({
        mint: { a: 100, b: 50, c: 0 },
        topology,
        seed,
        quantum: 7,
      });
      network.setConditions({ jitterMs: 80, lossRate: 0.2, duplicateRate: 0.2 });
      const reservations = [];
      let chargedUnits = 0;
      for (const [operation, id, selector, units] of steps) {
        const node = nodes[id];
        const selectItem = (items) => items[selector % items.length];
        if (operation < 2)
          for (const { id: edgeId } of topology) node.advertise(edgeId, createDemand(units + selector));
        if (operation < 3) for (const parent of ['root', 'x']) node.schedule(parent);
        if (operation === 3 || operation === 4)
          reservations.push({ node, units, id: node.reserve(selectItem(['x1', 'x2', 'y']), units) });
        const reservation = operation >= 4 && operation <= 6 && selectItem(reservations);
        if (reservation?.id) {
          reservation.node.complete(reservation.id, Math.min(units, reservation.units));
          if (!reservation.isCompleted) chargedUnits += Math.min(units, reservation.units);
          reservation.isCompleted = true;
        }
        if (operation === 7) node.release(selectItem(topology).id, units);
        if (operation === 8) node.transfer(selectItem(ids), units);
        if (operation === 9) network.partition(selectItem([[['a']], [['b']], [['a'], ['b']], []]));
        await clock.advance(units * 4);
        for (const peerNode of Object.values(nodes)) expect(peerNode.ledger.validate()).toEqual([]);
      }
      network.heal();
      network.setConditions({});
      await clock.advance(2000);
      const { ledger } = nodes.c;
      const heldUnits = ids
        .flatMap((id) => groups.map((name) => ledger.holdings(name, id)))
        .reduce((sum, units) => sum + units);
      expect([heldUnits + chargedUnits, ledger.unrenewed()]).toEqual([150, chargedUnits]);
      for (const peerNode of Object.values(nodes))
        expect([serializeLedger(peerNode.ledger), peerNode.droppedFrames]).toEqual([
          serializeLedger(ledger),
          0,
        ]);
      totalChargedUnits += chargedUnits;
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 40 });
  expect(totalChargedUnits).toBeGreaterThan(400);
});
