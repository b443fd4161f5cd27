import { expect, test } from 'vitest';
import { buildBudget } from '../testing/builder.ts';

/** Charges 1 unit per millisecond until 200 ms, and stores a ceiling every 20 ms. */
function buildLoadedCeiling() {
  const budget = buildBudget({ units: 1000 });
  const ceiling = budget.createCeiling();
  ceiling.markStored(ceiling.proposeLimit(0, false, false));
  for (let nowMs = 20; nowMs <= 200; nowMs += 20) {
    budget.chargeUnits(20);
    ceiling.markStored(ceiling.proposeLimit(nowMs, false, false));
  }
  return { ...budget, ceiling };
}

test('a single earmark adds no headroom, and is covered only when the limit is stored', () => {
  const { createCeiling, earmarkUnits } = buildBudget();
  const ceiling = createCeiling();
  earmarkUnits(10);
  const proposal = ceiling.proposeLimit(0, false, false);
  expect([proposal.limit, ceiling.coversUsage()]).toEqual([10, false]);
  ceiling.markStored(proposal);
  expect(ceiling.coversUsage()).toBe(true);
});

test('a steady load has headroomMs of headroom, and needs a refill after half of it', () => {
  const { ceiling, tuning, chargeUnits } = buildLoadedCeiling();
  const states = [tuning.headroomMs / 2, tuning.headroomMs / 2, 1].map((cost) => {
    chargeUnits(cost);
    return { isCovered: ceiling.coversUsage(), needsRefill: ceiling.needsRefill() };
  });
  expect(states).toEqual([
    { isCovered: true, needsRefill: false },
    { isCovered: true, needsRefill: true },
    { isCovered: false, needsRefill: true },
  ]);
});

test('the limit falls to the usage after ceilingIdleMs, and applies before it is stored', () => {
  const { ceiling, tuning, earmarkUnits } = buildLoadedCeiling();
  expect(ceiling.proposeLimit(200 + tuning.ceilingIdleMs, false, false).limit).toBe(200);
  earmarkUnits(1);
  expect(ceiling.coversUsage()).toBe(false);
});

test('credits that are not stored do not cover an earmark', () => {
  const { account, createCeiling, earmarkUnits } = buildBudget({
    units: 10,
    renewAfterMs: 0,
  });
  const ceiling = createCeiling();
  earmarkUnits(10);
  ceiling.markStored(ceiling.proposeLimit(0, false, false));
  account.acceptPoolUnits(10);
  expect([ceiling.hasUnstoredCredits(), ceiling.coversUsage()]).toEqual([true, true]);
  earmarkUnits(1);
  expect(ceiling.coversUsage()).toBe(false);
});

test.for([
  ['a backlog and slow writes', 1000, true, 20, 100],
  ['no backlog', 1000, false, 20, 0],
  ['fast writes', 1000, true, 2, 0],
  ['a long window', 3000, true, 200, 0],
])(
  'the headroom of an exhausted member with %s',
  ([, renewAfterMs, hasWaitingRequests, writeLatencyMs, expected]) => {
    const { createCeiling, chargeUnits } = buildBudget({ units: 100, renewAfterMs });
    chargeUnits(100);
    expect(createCeiling().proposeLimit(0, hasWaitingRequests, false, writeLatencyMs).limit - 100).toBe(
      expected,
    );
  },
);
