import { expect, test } from 'vitest';
import { createLegacyHolder } from '../../protocol/legacy-budget.ts';
import { buildBudget, IDLE_STATUS } from '../testing/builder.ts';
import { computeBooks } from './balance-summary.ts';

function summarizeBalances(
  { account, multiplexer, createLease }: ReturnType<typeof buildBudget>,
  earmarked = 0,
) {
  const getStatus = () => ({ ...IDLE_STATUS, earmarked });
  return computeBooks({ account, lease: createLease(), multiplexer, getStatus, roomTimeMs: 0 });
}

test.each([
  [null, { spent: 30, renewing: 0 }],
  [1000, { spent: 0, renewing: 30 }],
])('with renewAfterMs %s, charges count as %j', (renewAfterMs, expectedCharges) => {
  const budget = buildBudget({ renewAfterMs });
  budget.chargeUnits(30);
  budget.earmarkUnits(10);
  expect(summarizeBalances(budget, 10).books).toMatchObject({ free: 60, earmarked: 10, ...expectedCharges });
});

test('units in flight to an absent member are stranded', () => {
  const budget = buildBudget();
  budget.account.node.transferUnits('peer', 40);
  const { books, members } = summarizeBalances(budget);
  expect(books).toMatchObject({ free: 60, stranded: 40 });
  expect(members).toContainEqual(expect.objectContaining({ id: 'peer', state: 'lost', free: 40 }));
});

test('with an infinite lease, issued units that no known row holds are stranded, not pooled', () => {
  const budget = buildBudget({ heldUnits: 30 });
  const { pool } = budget;
  pool.holders = ['self', 'peer'].map((id) => ({ ...createLegacyHolder(id), generationId: 1 }));
  pool.generations[0].units += 60;
  pool.freeUnits -= 60;
  expect(summarizeBalances(budget).books).toMatchObject({ free: 30, stranded: 60, pooled: 10 });
});

test('units that a stale row still holds count once, for their recipient', () => {
  const { account: sender } = buildBudget();
  const recipientBudget = buildBudget({ peerId: 'peer' });
  const observerBudget = buildBudget({ peerId: 'observer' });
  const exportRow = (account: typeof sender) => account.createRecord(0, undefined).record.row;
  observerBudget.account.ledger.mergeEntries('self', exportRow(sender));
  sender.node.transferUnits('peer', 40);
  recipientBudget.account.ledger.mergeEntries('self', exportRow(sender));
  recipientBudget.account.acceptTransfers();
  observerBudget.account.ledger.mergeEntries('peer', exportRow(recipientBudget.account));
  const { books, members } = summarizeBalances(observerBudget);
  expect(Object.fromEntries(members.map(({ id, free }) => [id, free]))).toEqual({
    observer: 0,
    self: 60,
    peer: 40,
  });
  expect(books.stranded).toBe(100);
});
