import { expect, test } from 'vitest';
import { PAGE_IDLE_TIMEOUT_MS } from '../../protocol/limits.ts';
import { createArbiterFixture, holdLock, trackPromise } from './testing/harness.ts';

/**
 * A device clock derived from `baseClock`. During `suspendDevice`, `now()` is stopped, no timer fires and
 * `wall()` advances. `stepWallClock` changes only `wall()`.
 */
function createDeviceClock(baseClock) {
  let suspendedMs = 0;
  let wallOffsetMs = 0;
  let resumeAtMs = 0;
  const getMonotonicMs = () => Math.max(baseClock.now(), resumeAtMs) - suspendedMs;
  return {
    now: getMonotonicMs,
    wall: () => baseClock.wall() + wallOffsetMs,
    after(delayMs, callback) {
      const dueAtMs = getMonotonicMs() + delayMs;
      const handleTimer = () => {
        const remainingMs = Math.max(dueAtMs + suspendedMs, resumeAtMs) - baseClock.now();
        if (remainingMs > 1e-6) cancelTimer = baseClock.after(remainingMs, handleTimer);
        else callback();
      };
      let cancelTimer = baseClock.after(delayMs, handleTimer);
      return () => cancelTimer();
    },
    suspendDevice(durationMs) {
      suspendedMs += durationMs;
      resumeAtMs = baseClock.now() + durationMs;
      return baseClock.advance(durationMs);
    },
    stepWallClock(stepMs) {
      wallOffsetMs += stepMs;
    },
  };
}

async function createDeviceFixture() {
  const fixture = await createArbiterFixture();
  const deviceClock = createDeviceClock(fixture.clock);
  return { fixture, deviceClock, member: fixture.addMember('a', { clock: deviceClock }) };
}

test('slots that were read as null after a sleep stay null when the wall clock then steps back', async () => {
  const { fixture, deviceClock, member } = await createDeviceFixture();
  const successor = fixture.addMember('b');
  member.client.slots(1);
  await fixture.clock.advance(50);
  expect(member.client.slots(1)).toEqual([0]);
  successor.client.slots(1);
  await deviceClock.suspendDevice(10_000);
  expect([member.client.slots(1), successor.client.slots(1)]).toEqual([null, [0]]);
  deviceClock.stepWallClock(-10_000);
  expect(member.client.slots(1)).toBeNull();
});

test('a status from before a sleep does not restore slots that were read as null', async () => {
  const { fixture, deviceClock, member } = await createDeviceFixture();
  member.client.slots(1);
  await fixture.clock.advance(50);
  member.blockPage();
  member.client.handleEvent({ type: 'probe' });
  await fixture.clock.advance(10);
  await deviceClock.suspendDevice(10_000);
  expect(member.client.slots(1)).toBeNull();
  deviceClock.stepWallClock(-10_000);
  member.unblockPage();
  expect(member.client.slots(1)).toBeNull();
});

test('a pulse runs at most once per period after a sleep that is shorter than the lease', async () => {
  const { fixture, deviceClock, member } = await createDeviceFixture();
  const periods = [];
  member.client.pulse('sweep', 400, () => periods.push(Math.floor(fixture.store.now() / 400)));
  for (let sleepMs = 500; sleepMs <= 2_500; sleepMs += 130) {
    await fixture.clock.advance(2_070);
    await deviceClock.suspendDevice(sleepMs);
  }
  expect(periods.length).toBeGreaterThan(40);
  expect(periods).toEqual([...new Set(periods)]);
});

test.each([2_000, -2_000])('a wall clock step of %d ms skips no run of a slow pulse', async (stepMs) => {
  const { fixture, deviceClock, member } = await createDeviceFixture();
  const periods = [];
  await fixture.clock.advance(300);
  member.client.pulse('sweep', 2_000, () => periods.push(Math.floor(fixture.store.now() / 2_000)));
  await fixture.clock.advance(2_600);
  deviceClock.stepWallClock(stepMs);
  await fixture.clock.advance(3_000);
  expect(periods).toEqual([3, 4, 5]);
});

test('a meter call is not resent after a sleep that outlasts its receipt', async () => {
  const { fixture, deviceClock, member } = await createDeviceFixture();
  const options = { windowMs: 24 * 3_600_000 };
  member.faults.latencyMs = 10;
  const call = trackPromise(member.client.meter('k', 1, options));
  // The request arrives, and the reply is lost.
  await fixture.clock.advance(15);
  member.faults.isDisconnected = true;
  await deviceClock.suspendDevice(8 * PAGE_IDLE_TIMEOUT_MS);
  member.faults.isDisconnected = false;
  member.reconnect();
  await fixture.clock.advance(1_000);
  expect((await fixture.advanceUntilSettled(member.client.meter('k', 0, options))).used).toBe(1);
  expect(call.error.code).toBe('arbiter-unreachable');
});

test('the last pushed value is restored after a store loss, even if pushes were acknowledged out of order', async () => {
  const fixture = await createArbiterFixture();
  const member = fixture.addMember('a');
  const lock = holdLock(member);
  await fixture.clock.advance(10);
  member.faults.isDisconnected = true;
  const firstPush = lock.context.push('first');
  await fixture.clock.advance(10);
  member.faults.isDisconnected = false;
  await fixture.advanceUntilSettled(Promise.all([firstPush, lock.context.push('second')]));
  lock.release();
  await fixture.clock.advance(10);
  fixture.store.eraseData();
  expect(await fixture.advanceUntilSettled(member.client.lock('x', ({ value }) => value))).toBe('second');
});
