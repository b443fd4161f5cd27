import { mkdtempDisposable } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { openEmbeddedStore } from '../../../signaling/stores/embedded.ts';
import { sleep, systemClock } from '../../base/clock.ts';
import { createArbiterFixture, holdLock, trackPromise } from '../../client/decisions/testing/harness.ts';
import { LEASE_MS, PAGE_IDLE_TIMEOUT_MS, VALUE_IDLE_TIMEOUT_MS } from '../../protocol/limits.ts';
import { createArbiter } from './arbiter.ts';

const HOUR_MS = 3_600_000;
const STEPS_MS = [-HOUR_MS, HOUR_MS];

/** A harness whose store clock is far enough from 0 to step back. */
async function createHarness() {
  const harness = await createArbiterFixture();
  harness.skew.ms = Date.UTC(2026, 0);
  await harness.restartArbiter();
  await harness.clock.advance(LEASE_MS);
  return harness;
}

/** Adds 1 to a meter that allows 1 in 10 s, and returns whether it was allowed. */
async function tryAddToMeter(harness, { client }) {
  return (await harness.advanceUntilSettled(client.meter('k', 1, { windowMs: 10_000, limit: 1 }))).allowed;
}

/** Asserts that a meter which was filled just now is still full, and has capacity after its window. */
async function expectFullForOneWindow(harness, ...members) {
  for (const member of members) expect(await tryAddToMeter(harness, member)).toBe(false);
  await harness.clock.advance(9_000);
  for (const member of members) expect(await tryAddToMeter(harness, member)).toBe(false);
  await harness.clock.advance(1_200);
  expect(await tryAddToMeter(harness, members.at(-1))).toBe(true);
  expect(await tryAddToMeter(harness, members[0])).toBe(false);
}

/** Starts another arbiter on the store. As with Redis, its `now()` reflects a step only after a store call. */
function startSecondArbiter({ store, clock, skew }) {
  let skewMs = skew.ms;
  const refreshSkewAfter =
    (call) =>
    async (...args) => {
      const result = await call(...args);
      skewMs = skew.ms;
      return result;
    };
  const remoteStore = {
    ...store,
    now: () => clock.wall() + skewMs,
    loadRoom: refreshSkewAfter(store.loadRoom),
    commitRoom: refreshSkewAfter(store.commitRoom),
  };
  return createArbiter({ store: remoteStore, clock, random: Math.random });
}

test('a meter below its limit allows every call after the clock steps back', async () => {
  const harness = await createHarness();
  const { client } = harness.addMember('a');
  let allowedCount = 0;
  for (let index = 0; index < 30; index++) {
    if (index === 1) harness.skew.ms -= HOUR_MS;
    allowedCount += (await harness.advanceUntilSettled(client.meter('k', 1, { windowMs: 1_000, limit: 5 })))
      .allowed;
    await harness.clock.advance(500);
  }
  expect(allowedCount).toBe(30);
});

describe.each(STEPS_MS)('after a clock step of %d ms', (stepMs) => {
  async function fillMeter() {
    const harness = await createHarness();
    const member = harness.addMember('a');
    expect(await tryAddToMeter(harness, member)).toBe(true);
    return { harness, member };
  }

  test('a meter counts an amount for one window', async () => {
    const { harness, member } = await fillMeter();
    harness.skew.ms += stepMs;
    await expectFullForOneWindow(harness, member);
  });

  test('a meter counts for one window across a later restart', async () => {
    const { harness, member } = await fillMeter();
    harness.skew.ms += stepMs;
    expect(await tryAddToMeter(harness, member)).toBe(false);
    await harness.restartArbiter();
    await expectFullForOneWindow(harness, member);
  });

  test('a meter counts for one window in a room that had no session', async () => {
    const { harness, member } = await fillMeter();
    await harness.advanceUntilSettled(member.leave());
    harness.skew.ms += stepMs;
    await expectFullForOneWindow(harness, harness.addMember('b'));
  });

  test('the offset of a room with no session is stored before a restart', async () => {
    const { harness, member } = await fillMeter();
    await harness.advanceUntilSettled(member.leave());
    harness.skew.ms += stepMs;
    await harness.arbiter.addToMeter('host', 1, { windowMs: 1 });
    await harness.clock.advance(10);
    await harness.restartArbiter();
    await expectFullForOneWindow(harness, harness.addMember('b'));
  });

  test('an idle arbiter compensates a step that reverses one which another arbiter compensated', async () => {
    const harness = await createHarness();
    const secondArbiter = startSecondArbiter(harness);
    harness.skew.ms += stepMs;
    await harness.clock.advance(10_000);
    const member = harness.addMember('a');
    expect(await tryAddToMeter(harness, member)).toBe(true);
    harness.arbiter.close();
    harness.skew.ms -= stepMs;
    await expectFullForOneWindow(harness, harness.addMember('b', { host: () => secondArbiter }));
  });

  test.each(['first', 'second'])('two arbiters compensate once, if the %s is called first', async (order) => {
    const { harness, member } = await fillMeter();
    const secondArbiter = startSecondArbiter(harness);
    const members = [member, harness.addMember('b', { host: () => secondArbiter })];
    expect(await tryAddToMeter(harness, members[1])).toBe(false);
    harness.skew.ms += stepMs;
    await expectFullForOneWindow(harness, ...(order === 'first' ? members : members.toReversed()));
  });

  test('a lock stays exclusive across two arbiters, until its holder disconnects', async () => {
    const harness = await createHarness();
    const secondArbiter = startSecondArbiter(harness);
    const member = harness.addMember('a');
    const holder = holdLock(member);
    await harness.clock.advance(100);
    const waiter = holdLock(harness.addMember('b', { host: () => secondArbiter }));
    await harness.clock.advance(2 * LEASE_MS);
    harness.skew.ms += stepMs;
    await harness.clock.advance(2 * LEASE_MS);
    expect([holder.context.signal.aborted, waiter.context]).toEqual([false, undefined]);
    member.faults.isDisconnected = true;
    await harness.clock.advance(LEASE_MS + 1_100);
    expect(waiter.context.grant).toBe(2);
  });

  test('maxHoldMs is neither shortened nor extended', async () => {
    const harness = await createHarness();
    const holder = holdLock(harness.addMember('a'), 'x', { maxHoldMs: 20_000 });
    await harness.clock.advance(1_000);
    harness.skew.ms += stepMs;
    await harness.clock.advance(17_000);
    expect(holder.context.signal.aborted).toBe(false);
    await harness.clock.advance(2_000);
    expect(holder.context.signal.aborted).toBe(true);
  });

  test('the acquisition window of an unresponsive waiter ends', async () => {
    const harness = await createHarness();
    const members = ['a', 'b', 'c'].map((id) => harness.addMember(id));
    const locks = [];
    for (const member of members) {
      locks.push(holdLock(member));
      await harness.clock.advance(300);
    }
    members[1].faults.isDisconnected = true;
    locks[0].release();
    await harness.clock.advance(100);
    harness.skew.ms += stepMs;
    await harness.clock.advance(stepMs < 0 ? 2_000 : 2 * LEASE_MS);
    expect(locks[2].context?.grant).toBe(2);
  });

  test('meters on the embedded store follow elapsed time, also after it is reopened', async () => {
    const directory = await mkdtempDisposable(join(tmpdir(), 'heddle-clock-'));
    onTestFinished(() => directory.remove());
    const runWithArbiter = async (action) => {
      const store = await openEmbeddedStore(directory.path);
      const arbiter = createArbiter({ store, clock: systemClock, random: Math.random });
      try {
        await action(async (windowMs) => (await arbiter.addToMeter('k', 1, { windowMs, limit: 1 })).allowed);
      } finally {
        arbiter.close();
        await store.close();
      }
    };
    await runWithArbiter(async (tryAddInWindow) => {
      expect([await tryAddInWindow(20), await tryAddInWindow(60_000)]).toEqual([true, true]);
      const getRealTimeMs = Date.now;
      const dateSpy = vi.spyOn(Date, 'now').mockImplementation(() => getRealTimeMs() + stepMs);
      onTestFinished(() => dateSpy.mockRestore());
      await sleep(systemClock, 40);
      expect([await tryAddInWindow(20), await tryAddInWindow(60_000)]).toEqual([true, false]);
    });
    await runWithArbiter(async (tryAddInWindow) => {
      await sleep(systemClock, 40);
      expect([await tryAddInWindow(20), await tryAddInWindow(60_000)]).toEqual([true, false]);
    });
  });

  test('a pulse continues at its period', async () => {
    const harness = await createHarness();
    let runCount = 0;
    harness.addMember('a').client.pulse('p', 1_000, () => void runCount++);
    await harness.clock.advance(3_000);
    harness.skew.ms += stepMs;
    runCount = 0;
    await harness.clock.advance(10_000);
    expect(runCount).toBeGreaterThanOrEqual(9);
    expect(runCount).toBeLessThanOrEqual(10);
  });

  test('replies and the overview report times on the store clock', async () => {
    const harness = await createHarness();
    const replies = [];
    holdLock(harness.addMember('a'));
    await harness.clock.advance(1_000);
    harness.skew.ms += stepMs;
    const session = harness.arbiter.connect('room', 'b', (reply) => replies.push(reply));
    const request = { op: 'sync', epoch: 1, id: 1, beat: 1, claims: [], era: null, highest: 0 };
    session.receive({ ...request, watch: true, goodbye: false });
    await harness.clock.advance(0);
    const [{ nowMs, result }] = replies;
    expect(nowMs).toBe(harness.store.now());
    expect(nowMs - result.overview.locks[0].grantedAtMs).toBeCloseTo(1_000, -2);
  });
});

test('a meter counts for one window if the clock steps back while the arbiter is stopped', async () => {
  const harness = await createHarness();
  const member = harness.addMember('a');
  await tryAddToMeter(harness, member);
  harness.arbiter.close();
  harness.skew.ms -= HOUR_MS;
  await harness.restartArbiter();
  await expectFullForOneWindow(harness, member);
});

test.each([HOUR_MS / 2, 3 * HOUR_MS])(
  'a backward step keeps the %d ms that a room was idle',
  async (idleMs) => {
    const harness = await createHarness();
    const addToMeter = ({ client }) =>
      harness.advanceUntilSettled(client.meter('k', 1, { windowMs: idleMs + 10_000, limit: 1 }));
    const firstMember = harness.addMember('a');
    await addToMeter(firstMember);
    await harness.advanceUntilSettled(firstMember.leave());
    await harness.clock.advance(idleMs);
    harness.skew.ms -= HOUR_MS;
    const secondMember = harness.addMember('b');
    expect((await addToMeter(secondMember)).allowed).toBe(false);
    await harness.clock.advance(10_000);
    expect((await addToMeter(secondMember)).allowed).toBe(true);
  },
);

test('a forward step deletes no lock value and no receipt', async () => {
  const harness = await createHarness();
  const member = harness.addMember('a');
  await harness.advanceUntilSettled(member.client.lock('x', ({ push }) => push('token')));
  await tryAddToMeter(harness, member);
  await harness.advanceUntilSettled(member.leave());
  harness.skew.ms += 2 * VALUE_IDLE_TIMEOUT_MS;
  const { client } = harness.addMember('b');
  await harness.clock.advance(PAGE_IDLE_TIMEOUT_MS / 2);
  expect(harness.store.disk.rooms.get('room/room').pages.has('receipt"a"')).toBe(true);
  expect(await harness.advanceUntilSettled(client.lock('x', ({ value }) => value))).toBe('token');
});

test('a backward step does not delay the deletion of idle pages', async () => {
  const harness = await createHarness();
  const member = harness.addMember('a');
  await harness.advanceUntilSettled(member.client.lock('x', () => {}));
  await tryAddToMeter(harness, member);
  await harness.advanceUntilSettled(member.leave());
  harness.skew.ms -= 24 * HOUR_MS;
  await harness.clock.advance(8 * PAGE_IDLE_TIMEOUT_MS);
  expect([...harness.store.disk.rooms.get('room/room').pages.keys()]).toEqual(['register""']);
});

test('with deviceMaySleep, a forward step counts as elapsed time', async () => {
  const { store, clock, skew } = await createHarness();
  const arbiter = createArbiter({ store, clock, random: Math.random, deviceMaySleep: true });
  const addToMeter = () => arbiter.addToMeter('k', 1, { windowMs: HOUR_MS, limit: 1 });
  await addToMeter();
  skew.ms += 8 * HOUR_MS;
  expect(await addToMeter()).toEqual({ used: 1, allowed: true });
});

test('grants stay in range if the store is lost while its clock is centuries ahead', async () => {
  const harness = await createHarness();
  const { client } = harness.addMember('a');
  await harness.advanceUntilSettled(client.lock('x', () => {}));
  harness.skew.ms = Date.UTC(2400, 0);
  for (const erasesStore of [true, false]) {
    await harness.restartArbiter({ erasesStore });
    const outcome = trackPromise(client.lock('x', ({ grant }) => grant));
    await harness.clock.advance(2 * LEASE_MS);
    expect(outcome.value).toSatisfy(Number.isSafeInteger);
  }
});
