import * as fc from 'fast-check';
import { expect, test, vi } from 'vitest';
import {
  createArbiterFixture,
  holdLock,
  startCandidacy,
  trackPromise,
} from '../../client/decisions/testing/harness.ts';
import { PAGE_IDLE_TIMEOUT_MS, PAGES_MAX, ROOM_LENGTH_MAX, VALUE_BYTES_MAX } from '../../protocol/limits.ts';
import { createLockPage } from '../pages/lock-page.ts';
import { createArbiter } from './arbiter.ts';
import { createTerms, openBudgetState } from './testing/budget-calls.ts';

const terms = createTerms();
const getStoredPages = (harness) => harness.store.disk.rooms.get('room/room').pages;
const acquireGrant = (member, name = 'x') => member.client.lock(name, ({ grant }) => grant);

test('a member with no claims causes no write, before or after using a lock', async () => {
  const harness = await createArbiterFixture();
  const a = harness.addMember('a');
  a.client.watchDecisions(() => {});
  await harness.clock.advance(10_000);
  expect(harness.store.disk.rooms.size).toBe(0);
  await harness.advanceUntilSettled(acquireGrant(a));
  await harness.clock.advance(100);
  const { revision } = await harness.store.loadRoom('room/room');
  await harness.clock.advance(30_000);
  expect((await harness.store.loadRoom('room/room')).revision).toBe(revision);
});

test('only budget changes and pushed values require a flush', async () => {
  const harness = await createArbiterFixture();
  const { client, agent } = harness.addMember('a');
  const commit = vi.spyOn(harness.store, 'commitRoom');
  const countFlushes = async (call) => {
    commit.mockClear();
    await harness.advanceUntilSettled(call);
    return commit.mock.calls.filter(([, { flush }]) => flush).length;
  };
  expect(await countFlushes(openBudgetState(agent.pages, 'api', terms))).toBe(1);
  expect(await countFlushes(client.lock('x', ({ push }) => push('token')))).toBe(1);
  expect(await countFlushes(client.lock('x', () => client.meter('k', 1, { windowMs: 1 })))).toBe(0);
});

test('idle pages are deleted, also in a room with no session, but genesis, value, grant and term are retained', async () => {
  const harness = await createArbiterFixture();
  const a = harness.addMember('a');
  const { leaderContexts } = startCandidacy(a);
  await harness.advanceUntilSettled(openBudgetState(a.agent.pages, 'api', terms));
  await harness.advanceUntilSettled(a.client.meter('k', 1, { windowMs: 1_000 }));
  await harness.advanceUntilSettled(a.client.lock('token', ({ push }) => push('secret')));
  const grants = [
    await harness.advanceUntilSettled(acquireGrant(a)),
    await harness.advanceUntilSettled(acquireGrant(a)),
  ];
  await harness.advanceUntilSettled(a.leave());
  await harness.clock.advance(8 * PAGE_IDLE_TIMEOUT_MS);
  expect([...getStoredPages(harness).keys()].sort()).toEqual([
    'budget"api"',
    'lock"token"',
    'pool"api"',
    'register""',
  ]);

  const b = harness.addMember('b');
  const laterCandidacy = startCandidacy(b);
  expect(await harness.advanceUntilSettled(acquireGrant(b))).toBeGreaterThan(grants[1]);
  expect(laterCandidacy.leaderContexts[0].term).toBeGreaterThan(leaderContexts[0].term);
});

test.each([
  ['unused locks deletes them for a new lock', null, { value: 8 }],
  ['locks with values rejects a new lock', '1', { error: { code: 'limit-exceeded' } }],
])('a room full of %s', async (_, value, outcome) => {
  const harness = await createArbiterFixture();
  const text = JSON.stringify([1, { ...createLockPage(7, 0), value }]);
  const pages = new Map(Array.from({ length: PAGES_MAX.lock }, (_, index) => [`lock"${index}"`, text]));
  harness.store.disk.rooms.set('room/room', { revision: 1, pages });
  const lockOutcome = trackPromise(acquireGrant(harness.addMember('a')));
  await harness.clock.advance(100);
  expect(lockOutcome).toMatchObject(outcome);
});

test('a room at ROOM_LENGTH_MAX rejects a new page or a longer value, until values are shortened', async () => {
  const harness = await createArbiterFixture();
  const { client } = harness.addMember('a');
  const pushValue = (name, value) =>
    harness.advanceUntilSettled(client.lock(`${name}`, (context) => context.push(value)));
  const largeValue = 'x'.repeat(VALUE_BYTES_MAX - 2);
  const text = JSON.stringify([1, { ...createLockPage(1, 0), value: JSON.stringify(largeValue) }]);
  const pageCount = Math.floor(ROOM_LENGTH_MAX / text.length);
  const pages = new Map(Array.from({ length: pageCount }, (_, index) => [`lock"${index}"`, text]));
  harness.store.disk.rooms.set('room/room', { revision: 1, pages });
  await pushValue('short', 1);
  await pushValue('last', largeValue);
  for (const name of ['short', 'new'])
    await expect(pushValue(name, largeValue)).rejects.toMatchObject({ code: 'limit-exceeded' });
  await pushValue(0, null);
  await pushValue('new', 1);
});

test.each([
  ['storage-version', '[3,{}]'],
  ['storage-corrupt', '[1,{"grant":"seven"}]'],
])('an unreadable page fails requests to its room with %s, and is not overwritten', async (code, text) => {
  const harness = await createArbiterFixture();
  const a = harness.addMember('a');
  await harness.advanceUntilSettled(acquireGrant(a));
  await harness.clock.advance(100);
  getStoredPages(harness).set('lock"x"', text);
  await harness.restartArbiter();
  for (const call of [() => acquireGrant(a), () => openBudgetState(a.agent.pages, 'api', terms)]) {
    await expect(harness.advanceUntilSettled(call())).rejects.toMatchObject({ code });
  }
  expect(getStoredPages(harness).get('lock"x"')).toBe(text);
});

test('malformed messages are dropped and counted at the arbiter, and ignored by a member', async () => {
  const harness = await createArbiterFixture();
  const a = harness.addMember('a');
  const heldLock = holdLock(a);
  await harness.advanceUntilSettled(a.client.meter('k', 1, { windowMs: 60_000 }));
  const onMalformed = vi.fn();
  const send = vi.fn();
  const session = createArbiter({ ...harness, random: Math.random, onMalformed }).connect('room', 'b', send);
  const [syncRequest, meterRequest] = ['sync', 'meter'].map((op) =>
    a.sentRequests.findLast((message) => message.op === op),
  );
  const malformedMessages = [
    ...(await fc.sample(fc.jsonValue(), { numRuns: 200, seed: 1 })),
    { ...syncRequest, beat: -1 },
    { ...syncRequest, claims: [{ ...syncRequest.claims[0], maxHoldMs: 1e12 }] },
    { ...syncRequest, claims: [{ kind: 'slots', id: 1, count: 1e9, round: 0 }] },
    { ...meterRequest, adds: [['k', -1, 60_000, null]] },
    { ...meterRequest, adds: [['k', 0.5, 60_000, null]] },
    { op: 'push', epoch: 1, id: 1, name: 'x', grant: 1, order: 1, value: 'x'.repeat(200_000) },
    {
      op: 'open-budget',
      epoch: 1,
      id: 1,
      name: 'api',
      terms: { ...terms, lanes: [{ lane: 'a/b', weight: 1 }] },
    },
  ];
  for (const message of malformedMessages) {
    session.receive(message);
    a.injectReply(message);
    a.injectReply({ epoch: 1, id: null, nowMs: 0, result: message });
  }
  await harness.clock.advance(100);
  expect([onMalformed.mock.calls.length, send.mock.calls.length]).toEqual([malformedMessages.length, 0]);
  expect(heldLock.context.signal.aborted).toBe(false);
});

test('a transient store error only delays requests, even if the failed commit was applied', async () => {
  const harness = await createArbiterFixture();
  const a = harness.addMember('a');
  const { commitRoom } = harness.store;
  harness.store.commitRoom = (...args) =>
    commitRoom(...args).then(() => Promise.reject(new Error('Injected disk failure')));
  const outcomes = [
    trackPromise(acquireGrant(a)),
    trackPromise(a.client.meter('k', 1, { windowMs: 60_000 })),
  ];
  await harness.clock.advance(2_000);
  expect(outcomes.map(({ state }) => state)).toEqual(['pending', 'pending']);
  expect(await harness.arbiter.isHealthy()).toBe(false);
  harness.store.commitRoom = commitRoom;
  await harness.clock.advance(1_100);
  expect(outcomes.map(({ value }) => value)).toEqual([1, { used: 1, allowed: true }]);
  expect(await harness.arbiter.isHealthy()).toBe(true);
});

test('the host’s meter ignores the grace period, and is separate from the meters of rooms', async () => {
  const harness = await createArbiterFixture({ isInGracePeriod: true });
  const addToMeter = () => harness.arbiter.addToMeter('k', 1, { windowMs: 60_000, limit: 1 });
  expect([(await addToMeter()).allowed, (await addToMeter()).allowed]).toEqual([true, false]);
  expect(
    await harness.advanceUntilSettled(harness.addMember('a').client.meter('k', 0, { windowMs: 60_000 })),
  ).toMatchObject({
    used: 0,
  });
  harness.arbiter.close();
  await expect(addToMeter()).rejects.toMatchObject({ code: 'arbiter-unreachable' });
});
