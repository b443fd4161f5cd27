import type { Member } from '../support/member.ts';
import { expect, test, waitUntil, waitUntilConnected } from '../support/test.ts';

export const DAY_MS = 86_400_000;
/** The wall clock of every process when it started to write the fixtures. */
export const WRITTEN_AT_MS = Date.UTC(2100, 0, 1);
export const PAUSE_MS = 1000 * DAY_MS;
/** Upper bound of the time that the pause had run when it was stored, plus the duration of a test. */
const PAUSE_TOLERANCE_MS = 120_000;

export const BUDGET_SPECS = {
  fixed: { units: 1000, lanes: { acme: { weight: 3, lanes: { chat: 3, batch: 1 } }, hobby: 2 } },
  renewing: { units: 200, renewAfterMs: 365 * DAY_MS, lanes: { default: 1 } },
  concurrency: { units: 4, renewAfterMs: 0, lanes: { default: 1 } },
  shrinking: { units: 20, lanes: { default: 1 } },
  paused: { units: 10, lanes: { default: 1 } },
  transfer: { units: 60, lanes: { default: 1 } },
};
const BUDGET_NAMES = Object.keys(BUDGET_SPECS);

/** The totals while only the second member has upgraded. The first member's units are stranded until it reports. */
const SECOND_ONLY_TOTALS = {
  fixed: { supply: 1000, charged: 126, free: 430, spent: 118, inDoubt: 8, stranded: 444 },
  renewing: { supply: 200, charged: 68, free: 63, renewing: 24, inDoubt: 4, stranded: 109 },
  concurrency: { supply: 4, charged: expect.any(Number), free: 2, stranded: 2 },
  // Its 50 units repay part of the shrink. Its replica predates the first member's burn of the other 50.
  shrinking: { supply: 50, pendingBurn: 30, stranded: 50 },
  paused: { supply: 10, free: 5, stranded: 5 },
  transfer: { supply: 60, stranded: 60 },
};

/** The first member's balances in the second member's cache, which predates the first member's transfer and crash. */
const CACHED_FIRST_BALANCES = {
  fixed: { free: 444, spent: 82 },
  renewing: { free: 69, renewing: 40 },
  concurrency: { free: 2 },
  shrinking: { free: 50 },
  paused: { free: 5 },
  transfer: { free: 60 },
};

/** The totals while only the first member has upgraded. */
export const FIRST_ONLY_TOTALS = {
  // The second member's 8 units in doubt count as spent, because a report lists only the sum of a peer's charges.
  fixed: { supply: 1000, charged: 140, free: 430, spent: 126, inDoubt: 14, stranded: 430 },
  renewing: { supply: 200, charged: 74, free: 63, renewing: 40, inDoubt: 6, stranded: 91 },
  concurrency: { supply: 4, free: 2, stranded: 2 },
  shrinking: { supply: 50, pendingBurn: 30, stranded: 50 },
  paused: { supply: 10, free: 5, stranded: 5 },
  transfer: { supply: 60, free: 36, stranded: 24 },
};

/** The totals that both members report once their ledgers have converged. */
const CONVERGED_TOTALS = {
  fixed: { supply: 1000, charged: 140, free: 860, spent: 118, inDoubt: 22 },
  renewing: { supply: 200, charged: 74, free: 126, renewing: 64, inDoubt: 10 },
  // After a crash, the `charged` total of a concurrency limit is only approximate.
  concurrency: { supply: 4, charged: expect.any(Number), free: 4 },
  shrinking: { supply: 20, free: 20 },
  paused: { supply: 10, free: 10 },
  transfer: { supply: 60, free: 60 },
};

/** Starts the first (0) or second (1) member of a fixture on its restored storage, and joins. */
type StartMember = (memberIndex: 0 | 1) => Promise<{ member: Member; terminate(): Promise<void> }>;

function pickNonzeroNumbers(fields: object) {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => typeof value === 'number' && value));
}

export async function openBudgets(member: Member): Promise<void> {
  // Without a spec, a budget that the fixture has lost is an error instead of being created again.
  await Promise.all(BUDGET_NAMES.map((name) => member.openBudget(name)));
}

async function mapBudgets(member: Member, selectValue: (snapshot) => unknown) {
  const entries = BUDGET_NAMES.map(async (name) => [name, selectValue(await member.getSnapshot(name))]);
  return Object.fromEntries(await Promise.all(entries));
}

/** The nonzero balances of `memberId` in each budget, as `observer` reports them. */
export function getBalances(observer: Member, memberId: string) {
  return mapBudgets(observer, ({ members }) => {
    const { free, inLanes, earmarked, renewing, spent, inDoubt } =
      members.find(({ id }) => id === memberId) ?? {};
    return pickNonzeroNumbers({ free, inLanes, earmarked, renewing, spent, inDoubt });
  });
}

/** The nonzero totals of each budget. `free` includes `pooled`, because an idle member returns its units at any time. */
export function getTotals(observer: Member) {
  return mapBudgets(observer, ({ supply, pendingBurn, charged, books: { pooled, ...books } }) =>
    pickNonzeroNumbers({ supply, pendingBurn, charged, ...books, free: books.free + pooled }),
  );
}

export async function expectSpecs(member: Member): Promise<void> {
  await waitUntil(() => mapBudgets(member, ({ spec }) => spec)).toEqual(BUDGET_SPECS);
  expect(await mapBudgets(member, ({ revision }) => revision)).toEqual({
    fixed: 2,
    renewing: 1,
    concurrency: 1,
    shrinking: 2,
    paused: 1,
    transfer: 1,
  });
}

export async function expectPause(member: Member, remainingMs = PAUSE_MS): Promise<void> {
  const { paused } = await member.getSnapshot('paused');
  expect(paused?.reason).toBe('maintenance');
  expect(Math.abs(paused.forMs - remainingMs)).toBeLessThan(PAUSE_TOLERANCE_MS);
}

export async function expectConvergedState(member: Member): Promise<void> {
  await waitUntil(() => getTotals(member)).toEqual(CONVERGED_TOTALS);
  for (const name of BUDGET_NAMES) {
    expect(await member.getSnapshot(name), name).toMatchObject({ fault: null, conflicts: [], draining: [] });
  }
}

/** A member counts the lane charges of earlier generations only until it restarts. */
async function expectLaneCharges(member: Member): Promise<void> {
  const { lanes } = await member.getSnapshot('fixed');
  expect(Object.fromEntries(lanes.map(({ lane, charged }) => [lane, charged]))).toEqual({
    acme: 12,
    'acme/chat': 12,
    'acme/batch': 0,
    hobby: 6,
  });
}

/** Reserves every free unit of a budget in one request, then checks that no further unit is admitted. */
async function expectExactCapacity(members: Member[], name: string, lane: string): Promise<void> {
  const request = { name, lane, cost: CONVERGED_TOTALS[name].free };
  await members[0].evaluate(async ({ name, lane, cost }) => {
    await budgets[name].reserve(lane, cost, { maxWaitMs: 10_000 });
  }, request);
  for (const member of members) {
    expect(
      await member.evaluate(({ name, lane }) => budgets[name].tryReserve(lane), request),
      name,
    ).toBeNull();
  }
}

async function expectLockAndMeter(member: Member): Promise<void> {
  const { grant, ...lockState } = await member.evaluate(() =>
    cluster.lock('token', ({ grant, value, predecessor }) => ({ grant, value, predecessor })),
  );
  expect(lockState).toEqual({ value: { accessToken: 'example-ü', serial: 3 }, predecessor: 'finished' });
  expect(grant).toBeGreaterThan(3);

  const addToMeter = (amount: number) =>
    member.evaluate(({ amount, windowMs }) => cluster.meter('requests', amount, { windowMs, limit: 20 }), {
      amount,
      windowMs: 366 * DAY_MS,
    });
  expect(await addToMeter(9)).toEqual({ used: 12, allowed: false, retryAfterMs: expect.any(Number) });
  expect(await addToMeter(8)).toEqual({ used: 20, allowed: true });
}

/** Checks every value of a fixture. The second member upgrades first, and the first member reports late. */
export async function expectRestoredState(memberIds: [string, string], startMember: StartMember) {
  const [firstId, secondId] = memberIds;
  const startSecondMember = async () => {
    const { member, terminate } = await startMember(1);
    expect(member.self).toBe(secondId);
    await openBudgets(member);
    await expectSpecs(member);
    await waitUntil(() => getTotals(member)).toEqual(SECOND_ONLY_TOTALS);
    expect(await getBalances(member, firstId)).toEqual(CACHED_FIRST_BALANCES);
    await expectPause(member);
    return { member, terminate };
  };

  await test.step('the second member reports its own balances and its cached replicas', async () => {
    const { member, terminate } = await startSecondMember();
    await expectLaneCharges(member);
    await terminate();
  });
  const { member: second } = await test.step('it restarts from the migrated records', startSecondMember);

  const { member: first } = await startMember(0);
  await test.step("the first member's report completes the transfer and the shrink", async () => {
    expect(first.self).toBe(firstId);
    await openBudgets(first);
    await expectSpecs(first);
    await expectPause(first);
    await waitUntilConnected([first, second]);
    await Promise.all([first, second].map(expectConvergedState));
    await expectLaneCharges(first);
  });

  await test.step('exactly the free units can be reserved', async () => {
    await Promise.all([
      expectExactCapacity([first, second], 'fixed', 'acme/batch'),
      ...['renewing', 'concurrency', 'shrinking', 'transfer'].map((name) =>
        expectExactCapacity([second, first], name, 'default'),
      ),
    ]);
    expect(await first.evaluate(() => budgets.paused.tryReserve('default'))).toBeNull();
  });

  await test.step('the lock value and the meter are restored', () => expectLockAndMeter(second));
}
