import { expect, test } from 'vitest';
import { createPool } from '../../protocol/budget-pool.ts';
import { applyHolderRequest, mergeObservedRows } from './pool-exchange.ts';
import { openGeneration } from './pool-page.ts';

/** A fixed total of 30 units, in whose superseded generation the members a, b and c hold 10 units each. */
function createSupersededPool() {
  const terms = { units: 30, renewAfterMs: null, leaseMs: 2000 };
  const pool = createPool(terms, 1);
  const sendExchange = (memberId, sequence, exchange, summary = {}) =>
    applyHolderRequest(
      pool,
      memberId,
      {
        generationId: 1,
        sequence,
        summary: { chargedUnits: 0, sentUnits: 0, heldUnits: 0, unrenewedUnits: 0, ...summary },
        exchange: { requestedUnits: 0, returnedUnits: 0, returnedCharges: [], peers: [], ...exchange },
      },
      10,
    );
  for (const memberId of 'abc') sendExchange(memberId, 1, { kind: 'join', requestedUnits: 10 });
  openGeneration(pool, terms, 10);
  return { pool, sendExchange };
}

test('units in flight between two reporters return to the pool, although a third holder never reports', () => {
  const { pool, sendExchange } = createSupersededPool();
  sendExchange(
    'a',
    2,
    {
      kind: 'report',
      transfers: [
        ['b', 6, 0],
        ['c', 1, 0],
      ],
    },
    { heldUnits: 3 },
  );
  expect(pool.freeUnits).toBe(0);
  sendExchange(
    'b',
    2,
    {
      kind: 'report',
      transfers: [
        ['a', 0, 2],
        ['c', 0, 0],
      ],
    },
    { heldUnits: 12 },
  );
  expect([pool.freeUnits, ...pool.generations.map(({ units }) => units)]).toEqual([4, 11, 15]);
});

test.each(['before', 'after'])(
  'charges that a peer forwards %s the report of a stale copy are kept',
  (order) => {
    const { pool, sendExchange } = createSupersededPool();
    const summary = { chargedUnits: 2, sentUnits: 0, heldUnits: 8, unrenewedUnits: 2 };
    const steps = [
      () => mergeObservedRows(pool, { generationId: 1, peers: [['a', summary]] }),
      () => sendExchange('a', 2, { kind: 'report' }, { heldUnits: 10 }),
    ];
    for (const runStep of order === 'before' ? steps : steps.toReversed()) runStep();
    expect(pool.holders[0].summary.chargedUnits).toBe(2);
  },
);
