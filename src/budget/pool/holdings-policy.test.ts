import { expect, test } from 'vitest';
import { buildBudget } from '../testing/builder.ts';
import { type HoldingsInput, HoldingsPolicy } from './holdings-policy.ts';

const DAY_MS = 86_400_000;

function buildPolicy(options: Parameters<typeof buildBudget>[0] = {}) {
  const budget = buildBudget({ units: 1000, renewAfterMs: 1000, leaseMs: 10_000, heldUnits: 0, ...options });
  const { account, clock, tuning } = budget;
  const lease = budget.createLease();
  const policy = new HoldingsPolicy(account, lease, tuning);
  function planExchange(overrides: Partial<HoldingsInput> = {}, demandUnits = 0) {
    const flags = {
      isParticipant: true,
      isLeaving: false,
      borrowableUnits: 0,
      isHidden: false,
      publishesRow: false,
      hasFreshReply: false,
      getMemberCount: () => 1,
      hasArbiterTime: () => true,
    };
    const demand = { hasDemand: demandUnits > 0, getDemandUnits: () => demandUnits };
    return policy.planExchange({ ...flags, ...demand, ...overrides }, clock.now());
  }
  /** Charges 1 unit, and completes each planned exchange. Returns the number of exchanges. */
  function chargeUnit(): number {
    const plan = planExchange({}, account.freeUnits > 0 ? 0 : 1);
    if (plan) {
      const grantedUnits = Math.min(plan.requestedUnits ?? 0, lease.pool.freeUnits);
      lease.beginExchange(plan);
      lease.applyReply({ generation: account.generation, grantedUnits, isRenewed: true });
      budget.updatePool(lease, { freeUnits: lease.pool.freeUnits - grantedUnits });
    }
    budget.chargeUnits(1);
    return plan ? 1 : 0;
  }
  return { ...budget, lease, planExchange, chargeUnit };
}

test.each([1000, DAY_MS, null])(
  'with renewAfterMs %s, a member holds nothing until its first call',
  (renewAfterMs) => {
    const { planExchange } = buildPolicy({ renewAfterMs });
    expect(planExchange({ hasFreshReply: true })).toBeUndefined();
    expect(planExchange({}, 1)).toMatchObject({ requestedUnits: 2 });
  },
);

test("the charges of a long window move to the pool only once the arbiter's time is known", () => {
  const { chargeUnit, planExchange } = buildPolicy({ renewAfterMs: DAY_MS });
  chargeUnit();
  expect(planExchange({ hasFreshReply: true, hasArbiterTime: () => false }, 100)).toBeUndefined();
  expect(planExchange({ hasFreshReply: true }, 100)).toMatchObject({ returnsCharges: true });
});

test('a member with demand joins an empty pool, so that peers can transfer to it', () => {
  const { lease, planExchange, updatePool } = buildPolicy();
  updatePool(lease, { freeUnits: 0 });
  expect(planExchange({}, 1)).toMatchObject({ requestedUnits: 0 });
});

test('a member that publishes a row joins without units, so that its expiry removes the row', () => {
  expect(buildPolicy().planExchange({ publishesRow: true })).toMatchObject({ requestedUnits: 0 });
});

test('with an infinite lease, a participant acquires every free unit, and an observer none', () => {
  const { planExchange } = buildPolicy({ leaseMs: null });
  expect([planExchange()?.requestedUnits, planExchange({ isParticipant: false })]).toEqual([1000, undefined]);
});

test('in a short window, batches grow with usage, and are prefetched before the units run out', () => {
  const { account, chargeUnit } = buildPolicy();
  let exchangeCount = 0;
  for (let index = 0; index < 400; index++) {
    exchangeCount += chargeUnit();
    if (index > 4) expect(account.freeUnits).toBeGreaterThan(0);
  }
  expect(exchangeCount).toBeLessThan(20);
});

test.each([DAY_MS, null])(
  'with renewAfterMs %s, a member owns at most 2% of the supply, and can use all of it',
  (renewAfterMs) => {
    const { account, chargeUnit } = buildPolicy({ renewAfterMs });
    for (let index = 0; index < 1000; index++) {
      chargeUnit();
      expect(account.freeUnits).toBeGreaterThanOrEqual(0);
      expect(account.row.heldUnits + account.row.unrenewedUnits).toBeLessThanOrEqual(20);
    }
    expect([account.row.chargedUnits, account.row.heldUnits]).toEqual([1000, 0]);
  },
);

test('an idle member returns its free units only just after a reply', async () => {
  const { clock, tuning, planExchange } = buildPolicy({ heldUnits: 40 });
  planExchange();
  await clock.advance(tuning.returnIdleMs - 1);
  expect(planExchange({ hasFreshReply: true })).toBeUndefined();
  await clock.advance(1);
  expect([planExchange(), planExchange({ hasFreshReply: true })?.returnedUnits]).toEqual([undefined, 40]);
});

test('a hidden page returns its free units after hiddenIdleMs, unless it has demand', async () => {
  const { clock, tuning, planExchange } = buildPolicy({ heldUnits: 40 });
  planExchange();
  await clock.advance(tuning.hiddenIdleMs);
  expect(planExchange({ isHidden: true }, 1)).toBeUndefined();
  expect(planExchange({ isHidden: true })).toMatchObject({ returnedUnits: 40 });
});

test.each([
  [1000, undefined],
  [DAY_MS, true],
])('with renewAfterMs %i, returnsCharges after a reply is %s', (renewAfterMs, returnsCharges) => {
  const { chargeUnits, planExchange } = buildPolicy({ renewAfterMs, heldUnits: 5 });
  chargeUnits(1);
  expect(planExchange({ hasFreshReply: true })?.returnsCharges).toBe(returnsCharges);
});

test('the pool’s debt is repaid from units that are not earmarked', () => {
  const { lease, earmarkUnits, planExchange, updatePool } = buildPolicy({ heldUnits: 40 });
  earmarkUnits(30);
  updatePool(lease, { freeUnits: -25 });
  expect(planExchange({}, 5)).toMatchObject({ requestedUnits: 0, returnedUnits: 10 });
});

test('a holder of a superseded generation reports, even with nothing to exchange', () => {
  const { lease, planExchange, updatePool, listSupersedingGenerations } = buildPolicy({ heldUnits: 40 });
  expect(planExchange()).toBeUndefined();
  updatePool(lease, { generations: listSupersedingGenerations() });
  expect(planExchange()).toMatchObject({ requestedUnits: 0, returnedUnits: 0 });
});

test('a leaving member returns its free units immediately, and closes when its earmarks end', () => {
  const { account, lease, earmarkUnits, planExchange } = buildPolicy({ heldUnits: 40 });
  const request = earmarkUnits(10);
  const plan = planExchange({ isLeaving: true });
  expect(plan).toEqual({ returnedUnits: 30, returnsCharges: true, isFinal: false });
  lease.beginExchange(plan);
  lease.applyReply({ generation: account.generation, grantedUnits: 0, isRenewed: true });
  expect(planExchange({ isLeaving: true })).toBeUndefined();
  account.settleRequest(request, 4);
  expect(planExchange({ isLeaving: true })).toEqual({
    returnedUnits: 6,
    returnsCharges: true,
    isFinal: true,
  });
});
