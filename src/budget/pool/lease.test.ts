import * as v from 'valibot';
import { expect, test } from 'vitest';
import { createLegacyHolder } from '../../protocol/legacy-budget.ts';
import { BudgetRecordSchema } from '../model/record.ts';
import { sumCharges } from '../snapshot/balance-summary.ts';
import { buildBudget } from '../testing/builder.ts';
import { getGenerationTerms, Lease } from './lease.ts';

function buildLease(options: Parameters<typeof buildBudget>[0] = {}) {
  const budget = buildBudget({ renewAfterMs: 1000, leaseMs: 10_000, heldUnits: 40, ...options });
  const lease = budget.createLease();
  return {
    ...budget,
    lease,
    supersedeGeneration: () => budget.updatePool(lease, { generations: budget.listSupersedingGenerations() }),
    createReply: (grantedUnits = 0) => ({
      generation: getGenerationTerms(lease.pool),
      grantedUnits,
      isRenewed: true,
    }),
  };
}

test('a member without a lease sends no request, follows the current generation, and joins it', () => {
  const { account, lease, supersedeGeneration, createReply } = buildLease({ heldUnits: 0 });
  expect([lease.createRequest(), lease.canTransfer]).toEqual([null, false]);
  supersedeGeneration();
  lease.followPool();
  lease.beginExchange({ requestedUnits: 10 });
  expect(lease.createRequest()).toMatchObject({ generationId: 2, sequence: 1, exchange: { kind: 'join' } });
  lease.applyReply(createReply(7));
  expect([account.freeUnits, lease.canTransfer]).toEqual([7, true]);
});

test('the reply to a renewal does not credit the last grant again', () => {
  const { account, lease, createReply } = buildLease();
  lease.beginExchange({ requestedUnits: 5 });
  for (const reply of [createReply(5), createReply(5)]) lease.applyReply(reply);
  expect(account.freeUnits).toBe(45);
});

test('returned units and charges leave the account before the request is sent', async () => {
  const { account, lease, clock, chargeUnits } = buildLease();
  chargeUnits(10);
  await clock.advance(600);
  lease.beginExchange({ returnedUnits: 25, returnsCharges: true });
  expect(lease.createRequest()).toMatchObject({
    summary: { chargedUnits: 10, heldUnits: 5, unrenewedUnits: 0 },
    exchange: { kind: 'update', returnedUnits: 25, returnedCharges: [[400, 10, 0]] },
  });
  await clock.advance(400);
  account.renewDueCharges();
  expect(account.ownedUnits).toBe(5);
});

test('a report fences transfers, omits units in flight, and keeps the balance usable', () => {
  const { account, lease, chargeUnits, supersedeGeneration, createReply } = buildLease();
  account.ledger.mergeEntries('peer', [
    ['root', 9, 0, 0, 0],
    ['flow', 'self', 6, 0, 0, 0],
  ]);
  supersedeGeneration();
  lease.beginExchange({});
  chargeUnits(10);
  expect(lease.canTransfer).toBe(false);
  expect(lease.createRequest()).toMatchObject({
    summary: { heldUnits: 30, unrenewedUnits: 10 },
    exchange: { kind: 'report', peers: [['peer', { heldUnits: 3, sentUnits: 6 }]] },
  });
  expect(lease.applyReply(createReply())).toBe(false);
  account.acceptTransfers();
  expect([account.generation.id, account.ownedUnits, lease.canTransfer]).toEqual([2, 40, true]);
});

test('a null reply revokes the units of a holder, but not those that a close has returned', () => {
  const [revokedFixture, closedFixture] = [buildLease(), buildLease()];
  revokedFixture.supersedeGeneration();
  closedFixture.lease.beginExchange({ returnedUnits: 40, isFinal: true });
  expect([revokedFixture, closedFixture].map(({ lease }) => lease.applyReply(null))).toEqual([true, false]);
  for (const { account, lease } of [revokedFixture, closedFixture])
    expect([account.ownedUnits, lease.createRequest()]).toEqual([0, null]);
});

test('a restart from the stored record repeats the pending report', () => {
  const { account, lease, createAccount, supersedeGeneration } = buildLease();
  supersedeGeneration();
  lease.beginExchange({ returnedUnits: 15 });
  const record = v.parse(BudgetRecordSchema, lease.createRecord(account.createRecord(0, undefined).record));
  const restoredAccount = createAccount();
  restoredAccount.restoreRecord(record, []);
  const restoredLease = new Lease(restoredAccount, record.pool, record);
  expect([restoredLease.createRequest(), restoredLease.canTransfer]).toEqual([lease.createRequest(), false]);
});

test('the pool’s debt is withheld from the free units, and a pending return counts against it once', () => {
  const { account, lease, pool, updatePool } = buildLease();
  updatePool(lease, { freeUnits: -25 });
  expect(account.freeUnits).toBe(15);
  lease.beginExchange({ returnedUnits: 20 });
  expect(account.freeUnits).toBe(15);
  updatePool(lease, {
    freeUnits: -5,
    holders: [{ ...createLegacyHolder('self'), generationId: 1, sequence: 1 }],
  });
  lease.mergePool(pool);
  expect(account.freeUnits).toBe(15);
});

test.each([
  ['the same counters', {}, {}, false],
  ['a later sequence', { sequence: 1 }, {}, true],
  ['more charges', {}, { chargedUnits: 1 }, true],
  ['more transfers', {}, { sentUnits: 1 }, true],
  ['more transfers in another generation', { generationId: 2 }, { sentUnits: 1 }, false],
])('if the pool records %s, the account is a stale copy: %j %j %s', (_, fields, counters, isStaleCopy) => {
  const { account, lease, updatePool } = buildLease();
  const summary = { ...lease.createRequest()?.summary, ...counters };
  updatePool(lease, { holders: [{ ...createLegacyHolder('self'), generationId: 1, summary, ...fields }] });
  expect(account.isStaleCopy).toBe(isStaleCopy);
});

test('a member without a lease counts and stores the charges that it has yet to forward after a rollover', () => {
  const { account, lease, supersedeGeneration } = buildLease({ heldUnits: 0 });
  account.ledger.mergeEntries('peer', [['root', 9, 0, 0, 0]]);
  account.ledger.rows.get('peer').chargedUnits = 3;
  supersedeGeneration();
  lease.pool.holders = [{ ...createLegacyHolder('peer'), generationId: account.generation.id }];
  lease.followPool();
  expect([account.generation.id, sumCharges(account, lease)]).toEqual([2, 3]);
  expect(sumCharges(account, new Lease(account, lease.pool, lease.createRecord({})))).toBe(3);
});
