import { expect, test } from 'vitest';
import { systemClock } from '../../base/clock.ts';
import { CLAIMS_MAX, VALUE_BYTES_MAX } from '../../protocol/limits.ts';
import { deriveRoomKeys } from '../../protocol/room-keys.ts';
import {
  type ArbiterFixture,
  connectMember,
  createArbiterFixture,
  holdLock,
  trackPromise,
} from './testing/harness.ts';

type Contention = Awaited<ReturnType<typeof createContention>>;

/** Creates a fixture in which `memberA` holds the lock and `memberB` is queued for it. */
async function createContention(options = {}, existingFixture?: ArbiterFixture) {
  const fixture = existingFixture ?? (await createArbiterFixture());
  const [memberA, memberB] = [fixture.addMember('a', options), fixture.addMember('b')];
  const firstCall = holdLock(memberA);
  await fixture.clock.advance(10);
  const secondCall = holdLock(memberB);
  await fixture.clock.advance(10);
  return { fixture, memberA, memberB, firstCall, secondCall };
}

test('a lock is held while its routine runs, and the next holder receives its value', async () => {
  const { fixture, firstCall, secondCall } = await createContention();
  await fixture.advanceUntilSettled(firstCall.context.push({ token: 'é' }));
  await fixture.clock.advance(60_000);
  expect([firstCall.context.signal.aborted, secondCall.context]).toEqual([false, undefined]);
  firstCall.release('result');
  await fixture.clock.advance(10);
  expect(firstCall.outcome.value).toBe('result');
  expect(firstCall.context).toMatchObject({ grant: 1, value: undefined, predecessor: 'none' });
  expect(secondCall.context).toMatchObject({ grant: 2, value: { token: 'é' }, predecessor: 'finished' });
  await expect(firstCall.context.push(1)).rejects.toMatchObject({ code: 'lease-lost' });
});

test('a routine that throws releases the lock, after its unawaited push completes', async () => {
  const fixture = await createArbiterFixture();
  const { client } = fixture.addMember('a');
  const throwingCall = client.lock('x', ({ push }) => {
    push(5);
    throw new Error('routine failed');
  });
  const nextCall = client.lock('x', ({ value }) => value);
  await expect(fixture.advanceUntilSettled(throwingCall)).rejects.toThrow('routine failed');
  expect(await fixture.advanceUntilSettled(nextCall)).toBe(5);
});

test('100 calls of one member are granted in order, regardless of the Unicode normalization of the name', async () => {
  const fixture = await createArbiterFixture();
  const { client } = fixture.addMember('a');
  const calls = Array.from({ length: 100 }, (_, index) =>
    client.lock(index % 2 ? 'é' : 'e\u0301', ({ grant }) => grant),
  );
  expect(await fixture.advanceUntilSettled(Promise.all(calls))).toEqual(calls.map((_, index) => index + 1));
});

test.each([
  ['with no restart', () => {}],
  ['across a restart', (fixture: ArbiterFixture) => fixture.restartArbiter({ downtimeMs: 1_000 })],
  [
    'across a restart with the store lost',
    (fixture: ArbiterFixture) => fixture.restartArbiter({ erasesStore: true }),
  ],
])(
  'calls 1, 2 and 5 are granted in order when call 3 aborts and member 4 disconnects, %s',
  async (_, injectRestart) => {
    const fixture = await createArbiterFixture();
    const abortController = new AbortController();
    const members = [5, 4, 3, 2, 1].map((index) => fixture.addMember(`m${index}`)).reverse();
    const calls = [];
    for (const [callIndex, member] of members.entries()) {
      calls.push(holdLock(member, 'x', callIndex === 2 ? { signal: abortController.signal } : {}));
      await fixture.clock.advance(10);
    }
    abortController.abort();
    members[3].faults.isDisconnected = true;
    await injectRestart(fixture);
    for (const callIndex of [0, 1]) {
      expect(calls.slice(callIndex + 1).map(({ context }) => context)).toEqual(
        Array(4 - callIndex).fill(undefined),
      );
      calls[callIndex].release();
      await fixture.clock.advance(6_000);
    }
    expect(calls[2].outcome.error.code).toBe('aborted');
    const grants = calls.map(({ context }) => context?.grant);
    expect(grants.map(Boolean)).toEqual([true, true, false, false, true]);
    expect(grants[0] < grants[1] && grants[1] < grants[4]).toBe(true);
  },
);

test('an unresponsive queue head is skipped after its acquisition window, and retains its queue position', async () => {
  const { fixture, memberB, firstCall, secondCall } = await createContention();
  const thirdCall = holdLock(fixture.addMember('c'));
  memberB.faults.isDisconnected = true;
  await fixture.clock.advance(200);
  firstCall.release();
  await fixture.clock.advance(990);
  expect(thirdCall.context).toBeUndefined();
  await fixture.clock.advance(30);
  memberB.faults.isDisconnected = false;
  thirdCall.release();
  await fixture.clock.advance(1_100);
  expect([thirdCall.context.grant, secondCall.context.grant]).toEqual([2, 3]);
});

test('a disconnected holder is aborted before its successor starts, which is within 6 s', async () => {
  const { fixture, memberA, firstCall, secondCall } = await createContention();
  memberA.faults.isDisconnected = true;
  const pushOutcome = trackPromise(firstCall.context.push(1));
  await fixture.clock.advance(4_600);
  expect([firstCall.outcome.error.code, pushOutcome.error.code]).toEqual(['lease-lost', 'lease-lost']);
  expect([firstCall.context.signal.aborted, secondCall.context]).toEqual([true, undefined]);
  await fixture.clock.advance(500);
  expect(secondCall.context).toMatchObject({ grant: 2, predecessor: 'expired' });
});

test.each([
  ['leave()', ({ memberA }: Contention) => memberA.leave()],
  ['a dead-peer report', ({ memberB }: Contention) => memberB.agent.reportDeadPeer('a', 1)],
  ['a higher epoch', ({ fixture }: Contention) => fixture.addMember('a', { epoch: 2 })],
])('%s ends the lease immediately and permanently', async (_, endLease) => {
  const contention = await createContention();
  endLease(contention);
  await contention.fixture.clock.advance(20);
  expect(contention.secondCall.context).toMatchObject({ grant: 2, predecessor: 'expired' });
  const staleSession = contention.fixture.arbiter.connect('room', 'a', () => {});
  staleSession.receive({
    ...contention.memberA.sentRequests.find(({ claims }) => claims?.length),
    beat: 1_000,
  });
  contention.secondCall.release();
  expect(
    await contention.fixture.advanceUntilSettled(
      contention.memberB.client.lock('x', ({ grant }) => grant),
      100,
    ),
  ).toBe(3);
});

test('neither a reconnection nor a dead-peer report for an earlier epoch ends a lease', async () => {
  const { fixture, memberA, memberB, firstCall } = await createContention({ epoch: 2 });
  memberA.reconnect();
  memberB.agent.reportDeadPeer('a', 1);
  await fixture.clock.advance(10_000);
  expect(firstCall.context.signal.aborted).toBe(false);
});

test('the lease of a blocked page expires, its signal is aborted and its push is rejected', async () => {
  const { fixture, memberA, firstCall, secondCall } = await createContention();
  memberA.blockPage();
  await fixture.clock.advance(10_000);
  expect(secondCall.context.grant).toBe(2);
  expect(() => firstCall.context.signal.throwIfAborted()).toThrow(/lease/);
  await expect(firstCall.context.push(1)).rejects.toMatchObject({ code: 'lease-lost' });
  memberA.agent.handleCommand({ type: 'push', id: 99, name: 'x', grant: 1, order: 1, value: '1' });
  await fixture.clock.advance(10);
  secondCall.release();
  memberA.unblockPage();
  expect(await fixture.advanceUntilSettled(memberA.client.lock('x', ({ value }) => value))).toBeUndefined();
});

test('after a sleep with the monotonic clock stopped, the grant is expired and the lock can be reacquired', async () => {
  const fixture = await createArbiterFixture();
  let sleptMs = 0;
  const clock = { ...fixture.clock, wall: () => fixture.clock.wall() + sleptMs };
  const { memberA, firstCall, secondCall } = await createContention({ clock }, fixture);
  memberA.faults.isDisconnected = true;
  sleptMs = 600_000;
  expect([firstCall.context.signal.aborted, memberA.client.slots(1)]).toEqual([true, null]);
  memberA.faults.isDisconnected = false;
  secondCall.release();
  expect(await fixture.advanceUntilSettled(memberA.client.lock('x', ({ grant }) => grant))).toBe(3);
});

test.each([600_000, -600_000])(
  'a step of %d ms in the arbiter’s clock neither shortens nor extends a lease',
  async (stepMs) => {
    const { fixture, memberA, firstCall, secondCall } = await createContention();
    memberA.faults.isDisconnected = true;
    fixture.skew.ms = stepMs;
    await fixture.clock.advance(4_400);
    expect([firstCall.context.signal.aborted, secondCall.context]).toEqual([false, undefined]);
    await fixture.clock.advance(6_000);
    expect(secondCall.context.grant).toBe(2);
  },
);

test.each([300, 12_000])('maxHoldMs of %d ends the hold', async (maxHoldMs) => {
  const fixture = await createArbiterFixture();
  const [firstCall, secondCall] = [
    holdLock(fixture.addMember('a'), 'x', { maxHoldMs }),
    holdLock(fixture.addMember('b')),
  ];
  await fixture.clock.advance(maxHoldMs * 0.85);
  expect(firstCall.context.signal.aborted).toBe(false);
  await fixture.clock.advance(maxHoldMs * 0.15 + 10);
  expect([firstCall.outcome.error.message, secondCall.context.predecessor]).toEqual([
    expect.stringMatching(/maxHoldMs/),
    'expired',
  ]);
});

test('aborting options.signal rejects queued calls, but a running routine holds the lock until it returns', async () => {
  const fixture = await createArbiterFixture();
  const memberA = fixture.addMember('a');
  const controller = new AbortController();
  const [runningCall, ...queuedCalls] = Array.from({ length: 40 }, () =>
    holdLock(memberA, 'x', { signal: controller.signal }),
  );
  const lastCall = holdLock(memberA);
  await fixture.clock.advance(10);
  controller.abort();
  await fixture.clock.advance(10);
  expect(queuedCalls.map(({ outcome }) => outcome.error.code)).toEqual(Array(39).fill('aborted'));
  expect([runningCall.context.signal.aborted, lastCall.context]).toEqual([true, undefined]);
  runningCall.release();
  await fixture.clock.advance(10);
  expect(lastCall.context.grant).toBe(2);
});

test('after a store loss the value is restored, and grants exceed those of a member that has left', async () => {
  const fixture = await createArbiterFixture();
  const [memberA, memberB] = [fixture.addMember('a'), fixture.addMember('b')];
  await fixture.advanceUntilSettled(memberA.client.lock('x', ({ push }) => push('token')));
  const lostGrant = await fixture.advanceUntilSettled(memberB.client.lock('x', ({ grant }) => grant));
  await fixture.advanceUntilSettled(memberB.leave());
  fixture.store.eraseData();
  const nextCall = holdLock(fixture.addMember('new-member'));
  await fixture.clock.advance(4_900);
  expect(nextCall.context).toBeUndefined();
  await fixture.clock.advance(200);
  expect(nextCall.context.grant).toBeGreaterThan(lostGrant);
  expect(nextCall.context).toMatchObject({ value: 'token', predecessor: 'expired' });
});

test('a worker restart expires the held grant and resubmits the queued call', async () => {
  const fixture = await createArbiterFixture();
  const memberA = fixture.addMember('a');
  const [heldCall, queuedCall] = [holdLock(memberA), holdLock(memberA)];
  await fixture.clock.advance(10);
  memberA.restartWorker();
  await fixture.clock.advance(20);
  expect([heldCall.outcome.error.code, queuedCall.context.grant]).toEqual(['lease-lost', 2]);
});

test('a suspended client releases its lock immediately, and resubmits its queued call when it resumes', async () => {
  const { fixture, memberA, firstCall, secondCall } = await createContention();
  const queuedCall = holdLock(memberA);
  memberA.client.suspendClaims();
  await fixture.clock.advance(20);
  expect([firstCall.outcome.error.code, secondCall.context.grant]).toEqual(['lease-lost', 2]);
  secondCall.release();
  await fixture.clock.advance(3_000);
  expect(queuedCall.context).toBeUndefined();
  memberA.client.resumeClaims();
  await fixture.clock.advance(20);
  expect(queuedCall.context.grant).toBe(3);
});

test('leave() rejects pending and subsequent calls', async () => {
  const fixture = await createArbiterFixture();
  const memberA = fixture.addMember('a');
  const calls = Array.from({ length: 30 }, () => holdLock(memberA));
  await fixture.clock.advance(10);
  await fixture.advanceUntilSettled(memberA.leave());
  calls.push(holdLock(memberA));
  await fixture.clock.advance(0);
  expect(calls.map(({ outcome }) => outcome.error.code)).toEqual(Array(31).fill('closed'));
});

test('values are encrypted before they are sent to the arbiter', async () => {
  const { arbiter, store } = await createArbiterFixture();
  const room = await deriveRoomKeys('a secret of sixteen characters');
  const [memberA, memberB] = ['a', 'b'].map((memberId) =>
    connectMember(memberId, { host: () => arbiter, clock: systemClock, room }),
  );
  const largestValue = 'hunter2'.padEnd(VALUE_BYTES_MAX - 2, '!');
  await memberA.client.lock('x', ({ push }) => push(largestValue));
  expect(await memberB.client.lock('x', ({ value }) => value)).toBe(largestValue);
  expect(JSON.stringify([memberA.sentRequests, await store.loadRoom('room/room')])).not.toContain('hunter2');
  await Promise.all([memberA.leave(), memberB.leave()]);
});

test('an invalid argument or value is rejected with its name, and has no effect', async () => {
  const { fixture, memberA, firstCall } = await createContention();
  const expectRejection = (promise, message) => expect(promise).rejects.toThrow(message);
  const routine = () => {};
  await expectRejection(memberA.client.lock('', routine), /^name must/);
  await expectRejection(memberA.client.lock('y', 'routine'), /^routine must/);
  await expectRejection(memberA.client.lock('y', routine, { maxHoldMs: 25 * 3_600_000 }), /^maxHoldMs must/);
  await expectRejection(memberA.client.lock('y', routine, { maxHold: 1 }), /no option "maxHold"/);
  await expectRejection(memberA.client.lock('y', routine, { signal: AbortSignal.abort() }), /aborted/);
  await expectRejection(firstCall.context.push(1n), /^value must/);
  await expectRejection(firstCall.context.push('é'.repeat(VALUE_BYTES_MAX / 2)), /over 65536 bytes/);
  const calls = Array.from({ length: CLAIMS_MAX }, (_, index) => holdLock(memberA, `${index}`));
  await fixture.clock.advance(10);
  expect(calls.filter(({ context }) => context)).toHaveLength(CLAIMS_MAX - 1);
  expect([calls.at(-1).outcome.error.code, firstCall.context.signal.aborted]).toEqual([
    'limit-exceeded',
    false,
  ]);
});
