import { expect, test } from 'vitest';
import type { PathBalance } from '../../ledger/row.ts';
import { changeBudgetPage } from '../../protocol/budget-page.ts';
import { buildBudget, listLaneWeights } from '../testing/builder.ts';
import type { BudgetAccount } from './account.ts';
import { EarmarkForwarding } from './earmark-forwarding.ts';

function startNextGeneration(account: BudgetAccount, keepsBalance = true, terms = {}): void {
  account.startGeneration({ ...account.generation, id: account.generation.id + 1, ...terms }, keepsBalance);
}

test('a new generation keeps holdings, earmarks and due times, on a ledger without other rows', async () => {
  const { account, clock, chargeUnits, earmarkUnits } = buildBudget({ renewAfterMs: 1000 });
  chargeUnits(30);
  earmarkUnits(10);
  account.node.transferUnits('peer', 5);
  await clock.advance(600);
  startNextGeneration(account);
  expect([account.freeUnits, account.usedUnits, account.ownedUnits]).toEqual([55, 40, 95]);
  expect([[...account.ledger.rows.keys()], account.renewals?.nextDueAtMs]).toEqual([['self'], 1000]);
});

test('a reservation settles in the current ledger after several generations and the removal of its lane', () => {
  const { account, page, earmarkUnits } = buildBudget();
  const requests = [earmarkUnits(10)];
  startNextGeneration(account);
  requests.push(earmarkUnits(20));
  account.applyPage(changeBudgetPage(page, { lanes: listLaneWeights({ b: 1 }) }));
  for (const _ of [1, 2]) startNextGeneration(account);
  for (const request of requests) account.settleRequest(request, 4);
  expect([account.freeUnits, account.usedUnits, account.node.earmarkedUnits]).toEqual([92, 8, 0]);
});

test('a revocation keeps only the cumulative charges, and a revoked reservation then settles for nothing', async () => {
  const { account, clock, chargeUnits, earmarkUnits } = buildBudget({ renewAfterMs: 1000 });
  chargeUnits(30);
  const request = earmarkUnits(10);
  startNextGeneration(account);
  startNextGeneration(account, false);
  account.acceptPoolUnits(5);
  account.settleRequest(request, 2);
  await clock.advance(1000);
  account.renewDueCharges();
  expect([account.freeUnits, account.ownedUnits, account.usedUnits]).toEqual([5, 5, 30]);
});

test.each([
  [1000, 5000, 5000],
  [1000, 700, 700],
  [1000, 0, 600],
  [null, 5000, 5600],
  [1000, null, undefined],
])(
  'when renewAfterMs changes from %s to %s after 600 ms, a charge is due at %s',
  async (from, to, dueAtMs) => {
    const { account, clock, chargeUnits } = buildBudget({ renewAfterMs: from });
    chargeUnits(30);
    await clock.advance(600);
    startNextGeneration(account, true, { renewAfterMs: to });
    expect([account.renewals?.nextDueAtMs, account.freeUnits, account.row.unrenewedUnits]).toEqual([
      dueAtMs,
      70,
      30,
    ]);
  },
);

test('the record of a new generation restores the same balance, including its units in doubt', () => {
  const { account, chargeUnits, createAccount } = buildBudget();
  chargeUnits(30);
  const [restartedAccount, restoredAccount] = [createAccount(), createAccount()];
  restartedAccount.restoreRecord(account.createRecord(35, undefined).record, []);
  startNextGeneration(restartedAccount);
  restoredAccount.restoreRecord(restartedAccount.createRecord(35, undefined).record, []);
  expect([restoredAccount.freeUnits, restoredAccount.usedUnits, restoredAccount.inDoubtUnits]).toEqual([
    65, 35, 5,
  ]);
});

test('EarmarkForwarding resolves a chain to its last balance, and deletes an entry with its last earmark', () => {
  const [first, second, third] = [3, 5, 5].map(
    (earmarkedUnits, id) => ({ id, earmarkedUnits }) as unknown as PathBalance,
  );
  const forwarding = new EarmarkForwarding();
  forwarding.replaceBalance(first, second);
  forwarding.replaceBalance(second, third);
  const earmarks = [
    [first, 1],
    [second, 2],
    [first, 2],
    [first, 1],
    [second, 1],
  ] as const;
  expect(earmarks.map(([balance, units]) => forwarding.resolveEarmark(balance, units))).toEqual([
    third,
    third,
    third,
    first,
    second,
  ]);
});
