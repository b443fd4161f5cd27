import { expect, test } from 'vitest';
import { captureState, createTerms, openBudgetState } from '../../arbiter/service/testing/budget-calls.ts';
import {
  type ArbiterFixture,
  createArbiterFixture,
  trackPromise,
} from '../../client/decisions/testing/harness.ts';
import type { BudgetPage } from '../../protocol/budget-page.ts';
import type { BudgetChange } from '../../protocol/budget-terms.ts';
import { PAGES_MAX } from '../../protocol/limits.ts';

const terms = createTerms();

const changeBudgetState = (pages, page: BudgetPage, change: BudgetChange) =>
  captureState(pages, 'api', () => pages.changeBudget('api', page, change));

test('twelve concurrent opens on an empty store wait for the grace period, and create one budget', async () => {
  const fixture = await createArbiterFixture({ isInGracePeriod: true });
  const openOutcomes = Array.from({ length: 12 }, (_, index) =>
    trackPromise(openBudgetState(fixture.addMember(`m${index}`).agent.pages, 'api', terms)),
  );
  await fixture.clock.advance(4_900);
  expect(openOutcomes.map(({ state }) => state)).toEqual(Array(12).fill('pending'));
  await fixture.clock.advance(200);
  expect(new Set(openOutcomes.map(({ value }) => value.page.genesis)).size).toBe(1);
  expect(openOutcomes[0].value.page.units).toBe(100);
});

test('opening an unknown budget without terms rejects, after onState has reported the existing budgets', async () => {
  const fixture = await createArbiterFixture();
  await fixture.advanceUntilSettled(openBudgetState(fixture.addMember('a').agent.pages, 'api', terms));
  const { pages } = fixture.addMember('b').agent;
  const names = new Set();
  pages.onState((name) => names.add(name));
  await expect(fixture.advanceUntilSettled(openBudgetState(pages, 'other', undefined))).rejects.toMatchObject(
    {
      code: 'unknown-budget',
    },
  );
  expect([...names]).toEqual(['api']);
});

test('exactly one of two changes to a base revision is applied, despite message loss and duplication', async () => {
  const fixture = await createArbiterFixture();
  const members = [fixture.addMember('a'), fixture.addMember('b')];
  for (const { faults } of members)
    Object.assign(faults, { lossRate: 0.3, duplicateRate: 0.5, jitterMs: 400 });
  const [{ page }] = await fixture.advanceUntilSettled(
    Promise.all(members.map(({ agent }) => openBudgetState(agent.pages, 'api', terms))),
  );
  for (let baseRevision = 1; baseRevision <= 10; baseRevision++) {
    const changes = members.map(({ agent }, index) =>
      changeBudgetState(
        agent.pages,
        { ...page, revision: baseRevision },
        { units: 100 + baseRevision + index },
      ),
    );
    const outcomes = await fixture.advanceUntilSettled(Promise.allSettled(changes));
    const fulfilledOutcomes = outcomes.filter(({ status }) => status === 'fulfilled');
    expect(fulfilledOutcomes.map(({ value }) => value.page.revision)).toEqual([baseRevision + 1]);
    expect(outcomes.find(({ reason }) => reason).reason.code).toBe('conflict');
  }
});

test.each([
  ['while the arbiter is running', (fixture: ArbiterFixture) => fixture.store.eraseData()],
  [
    'across a restart',
    (fixture: ArbiterFixture) => fixture.restartArbiter({ erasesStore: true, downtimeMs: 8_000 }),
  ],
])('after a store loss %s, the budget is restored instead of created again', async (_, eraseStore) => {
  const fixture = await createArbiterFixture();
  const { pages } = fixture.addMember('a').agent;
  const { page } = await fixture.advanceUntilSettled(openBudgetState(pages, 'api', terms));
  const state = await fixture.advanceUntilSettled(changeBudgetState(pages, page, { units: 40 }));
  await eraseStore(fixture);
  expect(
    await fixture.advanceUntilSettled(
      openBudgetState(fixture.addMember('new-member').agent.pages, 'api', terms),
      2_000,
    ),
  ).toEqual(state);
});

test('a cached page is restored instead of created', async () => {
  const originalFixture = await createArbiterFixture();
  const state = await originalFixture.advanceUntilSettled(
    openBudgetState(originalFixture.addMember('a').agent.pages, 'api', terms),
  );
  const fixture = await createArbiterFixture();
  const { pages } = fixture.addMember('a').agent;
  pages.cacheState('api', state);
  expect(await fixture.advanceUntilSettled(openBudgetState(pages, 'api', { ...terms, units: 5 }))).toEqual(
    state,
  );
});

test('a change that was not restored in the grace period is superseded at both members when the one that cached it reconnects', async () => {
  const fixture = await createArbiterFixture();
  const [memberA, memberB] = [fixture.addMember('a'), fixture.addMember('b')];
  const [{ page }] = await fixture.advanceUntilSettled(
    Promise.all([memberA, memberB].map(({ agent }) => openBudgetState(agent.pages, 'api', terms))),
  );
  memberB.faults.isDisconnected = true;
  await fixture.advanceUntilSettled(memberA.agent.pages.changeBudget('api', page, { units: 150 }));
  [memberA.faults.isDisconnected, memberB.faults.isDisconnected] = [true, false];
  fixture.store.eraseData();
  await fixture.advanceUntilSettled(memberB.agent.pages.changeBudget('api', page, { units: 110 }));
  memberA.faults.isDisconnected = false;
  const receivedPages = [];
  for (const [index, { agent }] of [memberA, memberB].entries())
    agent.pages.onState((_, state) => {
      receivedPages[index] = [state.page.revision, state.page.units];
    });
  await fixture.clock.advance(2_000);
  expect(receivedPages).toEqual([
    [3, 110],
    [3, 110],
  ]);
});

test("each round trip bounds the arbiter's clock", async () => {
  const fixture = await createArbiterFixture();
  fixture.skew.ms = 30_000;
  const member = fixture.addMember('a');
  Object.assign(member.faults, { latencyMs: 20, jitterMs: 300, duplicateRate: 0.5 });
  const bounds = [];
  member.agent.pages.onArbiterTime((time) => bounds.push({ ...time, nowMs: fixture.store.now() }));
  await fixture.clock.advance(10_000);
  expect(bounds.length).toBeGreaterThan(5);
  expect(bounds.filter(({ earliestMs, latestMs, nowMs }) => earliestMs > nowMs || latestMs < nowMs)).toEqual(
    [],
  );
});

test('lanes that exceed the message size are rejected immediately', async () => {
  const fixture = await createArbiterFixture();
  const lanes = Array.from({ length: 4_000 }, (_, index) => ({
    lane: `${index}`.padEnd(250, 'x'),
    weight: 1,
  }));
  await expect(
    openBudgetState(fixture.addMember('a').agent.pages, 'api', { ...terms, lanes }),
  ).rejects.toMatchObject({
    code: 'limit-exceeded',
  });
});

test('a budget beyond the room’s limit is rejected, until another is deleted', async () => {
  const fixture = await createArbiterFixture();
  const { pages } = fixture.addMember('a').agent;
  const [{ page }] = await fixture.advanceUntilSettled(
    Promise.all(
      Array.from({ length: PAGES_MAX.budget }, (_, index) => openBudgetState(pages, `${index}`, terms)),
    ),
  );
  await expect(fixture.advanceUntilSettled(openBudgetState(pages, 'another', terms))).rejects.toMatchObject({
    code: 'limit-exceeded',
  });
  await fixture.advanceUntilSettled(pages.deleteBudget('0', page.genesis));
  expect(await fixture.advanceUntilSettled(openBudgetState(pages, 'another', terms))).toMatchObject({
    page: { units: 100 },
  });
});
