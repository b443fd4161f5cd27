import { expect, test } from 'vitest';
import { LEGACY_GENERATION_ID } from '../../protocol/budget-pool.ts';
import { migrateLegacyPage } from '../../protocol/legacy-budget.ts';
import { applyHolderRequest } from './pool-exchange.ts';
import { advancePool } from './pool-page.ts';

const createSummary = (heldUnits) => ({ chargedUnits: 0, sentUnits: 0, heldUnits, unrenewedUnits: 0 });

/** Migrates a fixed total of 0.1.0 in which each member of `mintQuotas` may mint that many units. */
function buildPool(mintQuotas: Record<string, number>) {
  const quotas = Object.entries(mintQuotas).map(([peer, mint]) => ({ peer, mint, burn: 0 }));
  const { page, pool } = migrateLegacyPage({
    genesis: 'g',
    revision: 1,
    renewAfterMs: null,
    lanes: [],
    quotas,
  });
  const time = { eraId: 'era', nowMs: 1000, clockOffsetMs: 0 };
  advancePool(pool, page, time);
  const sendReport = (
    memberId,
    heldUnits,
    { owners = {}, transfers = [], knownQuotas = mintQuotas } = {},
  ) => {
    const exchange = {
      kind: 'report',
      requestedUnits: 0,
      returnedUnits: 0,
      returnedCharges: [],
      peers: Object.entries(owners).map(([id, units]) => [id, createSummary(units)]),
      legacyTotals: {
        burnedUnits: 0,
        departedCharges: 0,
        mintQuotas: Object.entries(knownQuotas),
        transfers,
      },
    };
    const request = {
      generationId: LEGACY_GENERATION_ID,
      sequence: 1,
      summary: createSummary(heldUnits),
      exchange,
    };
    applyHolderRequest(pool, memberId, request, time.nowMs);
    advancePool(pool, page, time);
  };
  const listUnreportedIds = () =>
    pool.holders.filter(({ generationId }) => generationId === LEGACY_GENERATION_ID).map(({ id }) => id);
  return { pool, sendReport, listUnreportedIds };
}

test.each(['sender', 'receiver'])('units in flight become free if the %s reports first', (firstRole) => {
  const { pool, sendReport } = buildPool({ a: 100 });
  const reports = [
    () => sendReport('a', 60, { owners: { b: 40 }, transfers: [['b', 40, 0]] }),
    () => sendReport('b', 10, { owners: { a: 90 }, transfers: [['a', 0, 10]] }),
  ];
  for (const runReport of firstRole === 'sender' ? reports : reports.toReversed()) runReport();
  expect(pool).toMatchObject({ freeUnits: 30, spentUnits: 0, generations: [{ units: 70 }] });
});

test('a minter whose quota the reporter has not seen keeps its units', () => {
  const { pool, sendReport, listUnreportedIds } = buildPool({ a: 100, b: 50 });
  sendReport('a', 100, { knownQuotas: { a: 100 } });
  expect([listUnreportedIds(), pool.freeUnits, pool.spentUnits]).toEqual([['b'], 0, 0]);
});

test('a quota that its minter has not seen becomes free', () => {
  const { pool, sendReport } = buildPool({ a: 150 });
  sendReport('a', 100, { knownQuotas: { a: 100 } });
  expect(pool).toMatchObject({ freeUnits: 50, spentUnits: 0 });
});

test('no stale row is waited for once all units are reported', () => {
  const { sendReport, listUnreportedIds } = buildPool({ a: 100 });
  sendReport('a', 100, { owners: { departed: 50 } });
  expect(listUnreportedIds()).toEqual([]);
});
