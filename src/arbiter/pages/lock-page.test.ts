import { expect, test } from 'vitest';
import { ACQUISITION_WINDOW_MS, PETITIONS_MAX } from '../../protocol/limits.ts';
import { createLockPage, saveLock } from './lock-page.ts';

const [a, b, c] = ['a', 'b', 'c'].map((member) => ({ member, claim: 1 }));
const createPetition = (by, ticket = null) => ({ type: 'petition', by, maxHoldMs: 8_000, ticket });
const createAcquire = (by, floor = 0) => ({ type: 'acquire', by, leaseEndsAtMs: 5_000, floor, openAtMs: 0 });
const createHeartbeat = (by) => ({ type: 'heartbeat', by, leaseEndsAtMs: 9_000 });
const createPush = (member, grant, order = 1) => ({ type: 'push', member, grant, order, value: 'v' });
const applyEdit = (page, edit, nowMs = 0) => saveLock(page, { base: page.revision, ...edit }, nowMs);
const applyEdits = (page, ...edits) =>
  edits.reduce((currentPage, edit) => applyEdit(currentPage, edit), page);

const queuedPage = applyEdits(createLockPage(6, 0), createPetition(a), createPetition(b), createPetition(c));
const heldPage = applyEdits(queuedPage, createAcquire(a));
const pushedPage = applyEdits(heldPage, createPush('a', 7));

test('acquiring writes the holder, the next grant, its time and its expiry', () => {
  expect(applyEdit(queuedPage, createAcquire(a), 100)).toMatchObject({
    grant: 7,
    holder: { ...a, grantedAtMs: 100, expiresAtMs: 5_000 },
    queue: [b, c],
  });
  expect(applyEdit(queuedPage, createAcquire(a, 1_000)).grant).toBe(1_001);
});

test('each unresponsive waiter has one acquisition window before the next may acquire', () => {
  const canAcquire = (by, nowMs) => applyEdit(queuedPage, createAcquire(by), nowMs) !== 'out-of-order';
  expect([canAcquire(b, ACQUISITION_WINDOW_MS - 1), canAcquire(b, ACQUISITION_WINDOW_MS)]).toEqual([
    false,
    true,
  ]);
  expect([canAcquire(c, ACQUISITION_WINDOW_MS), canAcquire(c, 2 * ACQUISITION_WINDOW_MS)]).toEqual([
    false,
    true,
  ]);
});

test('a petition recovers its queue index from its ticket', () => {
  const requeuedPage = applyEdits(
    queuedPage,
    { type: 'withdraw', by: b },
    createPetition(b, queuedPage.queue[1].ticket),
  );
  expect(requeuedPage.queue).toEqual(queuedPage.queue);
});

test('a heartbeat extends the expiry no further than maxHoldMs from the grant', () => {
  expect(applyEdit(heldPage, createHeartbeat(a)).holder.expiresAtMs).toBe(8_000);
});

test('a push writes the value and the badge, and predecessor records how the grant ended', () => {
  expect([heldPage.badge, pushedPage.badge, pushedPage.value]).toEqual([0, 7, 'v']);
  expect(applyEdit(pushedPage, { type: 'release', by: a })).toMatchObject({
    holder: null,
    predecessor: 'finished',
  });
  expect(applyEdit(pushedPage, { type: 'expire' }, 5_000)).toMatchObject({
    value: 'v',
    predecessor: 'expired',
  });
  expect(applyEdit(heldPage, { type: 'forfeit', by: a, unused: true }).predecessor).toBe('none');
});

const fullPage = { ...queuedPage, queue: Array(PETITIONS_MAX).fill(queuedPage.queue[0]) };

test.each([
  ['stale-revision', queuedPage, { ...createAcquire(a), base: queuedPage.revision - 1 }],
  ['held', heldPage, createAcquire(b)],
  ['out-of-order', queuedPage, createAcquire(b)],
  ['not-queued', queuedPage, createAcquire({ member: 'a', claim: 2 })],
  ['not-queued', heldPage, { type: 'withdraw', by: a }],
  ['already-queued', queuedPage, createPetition(b)],
  ['already-queued', heldPage, createPetition(a)],
  ['queue-full', fullPage, createPetition(b)],
  ['not-holder', heldPage, createHeartbeat(b)],
  ['hold-limit', applyEdits(heldPage, createHeartbeat(a)), createHeartbeat(a)],
  ['stale-grant', heldPage, createPush('a', 6)],
  ['not-holder', heldPage, createPush('b', 7)],
  ['stale-push', pushedPage, createPush('a', 7, 1)],
  ['not-pushed', heldPage, { type: 'release', by: a }],
  ['not-holder', pushedPage, { type: 'release', by: b }],
  ['not-holder', heldPage, { type: 'forfeit', by: b, unused: false }],
  ['not-expired', heldPage, { type: 'expire' }],
  ['held', heldPage, { type: 'restore', grant: 9, value: 'v' }],
  ['stale-grant', queuedPage, { type: 'restore', grant: 6, value: 'v' }],
])('rejects with %s (%#)', (reason, page, edit) => {
  const originalPage = structuredClone(page);
  expect(applyEdit(page, edit)).toBe(reason);
  expect(page).toEqual(originalPage);
});
