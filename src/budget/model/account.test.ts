import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { buildBudget, TestRequest } from '../testing/builder.ts';

test.each([
  [null, [70, 70]],
  [0, [100, 100]],
  [1000, [70, 100]],
])('with renewAfterMs %s, the free units at 999 and 1000 ms are %j', async (renewAfterMs, expected) => {
  const { account, clock, chargeUnits } = buildBudget({ renewAfterMs });
  chargeUnits(30);
  for (const [index, durationMs] of [999, 1].entries()) {
    await clock.advance(durationMs);
    account.renewDueCharges();
    expect(account.freeUnits).toBe(expected[index]);
  }
});

test('a restore charges every unit below the ceiling, and frees every unit above it', () => {
  const costArbitrary = fc.integer({ min: 1, max: 40 });
  const property = fc.property(costArbitrary, costArbitrary, fc.nat(100), (charge, earmark, headroom) => {
    const { account, chargeUnits, earmarkUnits, createAccount } = buildBudget();
    chargeUnits(charge);
    earmarkUnits(earmark);
    const ceiling = account.usedUnits + headroom;
    const restoredAccount = createAccount();
    restoredAccount.restoreRecord(account.createRecord(ceiling, undefined).record, []);
    expect(restoredAccount.usedUnits).toBe(Math.min(100, ceiling));
    expect(restoredAccount.freeUnits).toBe(Math.max(0, 100 - ceiling));
  });
  fc.assert(property, { seed: 1, numRuns: 30 });
});

test('a request that is still open after a restore is earmarked instead of charged in doubt', () => {
  const { account, earmarkUnits, createAccount } = buildBudget();
  earmarkUnits(10);
  const restoredAccount = createAccount();
  const request = new TestRequest(10);
  restoredAccount.restoreRecord(account.createRecord(15, undefined).record, [request]);
  restoredAccount.settleRequest(request, 2);
  expect([restoredAccount.usedUnits, restoredAccount.freeUnits]).toEqual([7, 93]);
});

test('the detection of a stale copy survives a restore', () => {
  const { account, chargeUnits, createAccount } = buildBudget();
  const backup = structuredClone(account.createRecord(0, undefined).record);
  chargeUnits(10);
  const copy = createAccount();
  copy.restoreRecord(backup, []);
  expect(copy.detectStaleCopy(backup.row)).toBe(false);
  expect(copy.detectStaleCopy(account.createRecord(10, undefined).record.row)).toBe(true);
  const restartedCopy = createAccount();
  restartedCopy.restoreRecord(copy.createRecord(0, undefined).record, []);
  expect(restartedCopy.detectStaleCopy([])).toBe(true);
});
