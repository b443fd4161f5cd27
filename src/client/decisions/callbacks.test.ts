import { AsyncLocalStorage } from 'node:async_hooks';
import { once } from 'node:events';
import { afterEach, expect, test, vi } from 'vitest';
import { sleep } from '../../base/clock.ts';
import type { DecisionClient } from './decisions-client.ts';
import { createArbiterFixture, holdLock, trackPromise } from './testing/harness.ts';

const contextStorage = new AsyncLocalStorage();
const spyOnErrorLog = () => vi.spyOn(console, 'error').mockImplementation(() => {});

afterEach(() => vi.restoreAllMocks());

test('each lock routine runs in the async context of its own call, including a locally queued call', async () => {
  const fixture = await createArbiterFixture();
  const { client } = fixture.addMember('a');
  const callerIds = Array.from({ length: 20 }, (_, index) => index || undefined);
  const calls = callerIds.map((id) =>
    contextStorage.run(id, () => client.lock('x', () => contextStorage.getStore())),
  );
  expect(await contextStorage.run('socket', () => fixture.advanceUntilSettled(Promise.all(calls)))).toEqual(
    callerIds,
  );
});

test.each([
  ['a pulse routine', (client: DecisionClient, callback) => client.pulse('x', 100, callback)],
  ['a leader callback', (client: DecisionClient, callback) => client.elect('x', {}, callback)],
  ['a watchDecisions listener', (client: DecisionClient, callback) => client.watchDecisions(callback)],
  [
    'an abort listener of a lock routine',
    (client: DecisionClient, callback) =>
      trackPromise(
        client.lock('x', ({ signal }) => new Promise(() => signal.addEventListener('abort', callback))),
      ),
  ],
  [
    'an abort listener of a leader callback',
    (client: DecisionClient, callback) =>
      client.elect('x', {}, ({ signal }) => signal.addEventListener('abort', callback)),
  ],
])('%s runs in the async context of its caller', async (_, registerCallback) => {
  const fixture = await createArbiterFixture();
  const member = fixture.addMember('a');
  const contexts = new Set();
  contextStorage.run('caller', () =>
    registerCallback(member.client, () => void contexts.add(contextStorage.getStore())),
  );
  await contextStorage.run('socket', () => fixture.clock.advance(500));
  await contextStorage.run('other caller', () => fixture.advanceUntilSettled(member.leave()));
  expect([...contexts]).toEqual(['caller']);
});

test.each([
  ['a lock routine', (client: DecisionClient, routine) => trackPromise(client.lock('x', routine))],
  ['a leader callback', (client: DecisionClient, routine) => client.elect('x', {}, routine)],
])(
  'an error that %s throws after lease expiry is logged, unless the abort caused it',
  async (_, startRoutine) => {
    const errorLog = spyOnErrorLog();
    const cleanupError = new TypeError('cleanup failed');
    for (const throwError of [
      (signal) => signal.throwIfAborted(),
      (signal) => once(new EventTarget(), 'message', { signal }),
      () => Promise.reject(cleanupError),
    ]) {
      const fixture = await createArbiterFixture();
      const member = fixture.addMember('a');
      startRoutine(member.client, ({ signal }) => sleep(fixture.clock, 5_000).then(() => throwError(signal)));
      await fixture.clock.advance(10);
      member.faults.isDisconnected = true;
      await fixture.clock.advance(6_000);
    }
    expect(errorLog.mock.calls.map(([, error]) => error)).toEqual([cleanupError]);
  },
);

test('a listener that throws is logged, and affects neither other listeners nor the claims', async () => {
  const errorLog = spyOnErrorLog();
  const fixture = await createArbiterFixture();
  const { client } = fixture.addMember('a');
  const listenerError = new Error('listener failed');
  const laterListeners = [client.onSlotsChange, client.watchDecisions.bind(client)].map((subscribe) => {
    const listener = vi.fn();
    subscribe(() => {
      throw listenerError;
    });
    subscribe(listener);
    return listener;
  });
  client.slots(2);
  expect(await fixture.advanceUntilSettled(client.lock('x', () => client.slots(2)))).toEqual([0, 1]);
  for (const listener of laterListeners) expect(listener).toHaveBeenCalled();
  expect(new Set(errorLog.mock.calls.map(([, error]) => error))).toEqual(new Set([listenerError]));
});

test('a push whose value fails to serialize has the original error as its cause', async () => {
  const fixture = await createArbiterFixture();
  const lock = holdLock(fixture.addMember('a'));
  await fixture.clock.advance(10);
  const cause = new RangeError('toJSON failed');
  const toJSON = () => {
    throw cause;
  };
  await expect(lock.context.push({ toJSON })).rejects.toMatchObject({ code: 'invalid-argument', cause });
});

test('an exception in the transport is reported as internal-error, not as an unreachable arbiter', async () => {
  const errorLog = spyOnErrorLog();
  const fixture = await createArbiterFixture();
  const member = fixture.addMember('a');
  const lock = holdLock(member);
  await fixture.clock.advance(10);
  const transportError = new TypeError('transport bug');
  member.faults.onSend = ({ op }) => {
    if (op !== 'sync') throw transportError;
  };
  const calls = [lock.context.push(1), member.client.meter('k', 1, { windowMs: 1_000 })].map(trackPromise);
  member.agent.reportDeadPeer('b', 1);
  await fixture.clock.advance(10);
  expect(calls.map(({ error }) => error.code)).toEqual(['internal-error', 'internal-error']);
  expect(errorLog.mock.calls.map(([, error]) => error)).toEqual([transportError]);
  // The failed requests are not retried, so no timer callback throws.
  await fixture.clock.advance(2_000);
  expect(lock.context.signal.aborted).toBe(false);
});
