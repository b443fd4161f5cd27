import { describe, expect, test } from 'vitest';
import { noop, openRoom, trackPromise } from './testing/room.ts';

const HOUR_MS = 3_600_000;

describe('backlogged members receive equal shares', () => {
  async function openBackloggedRoom(seed) {
    const room = await openRoom(3, { units: 100, renewAfterMs: 1000 }, { seed });
    for (const tab of room.tabs) room.startLoad(tab, 'default', { concurrency: 200 });
    await room.clock.advance(5000);
    return room;
  }

  test.each([
    ['a freeze', false, 30_000],
    ['a sleep', true, 30_000],
    ['a freeze that is shorter than the heartbeat timeout', false, 700],
  ])('after one of them resumes from %s', async (_, isSleep, durationMs) => {
    for (let seed = 1; seed <= 4; seed++) {
      const { clock, tabs, measureAdmissions } = await openBackloggedRoom(seed);
      tabs[seed % 3].clock.suspendProcess(isSleep);
      await clock.advance(durationMs + 170 * seed);
      tabs[seed % 3].clock.resumeProcess();
      const { totalUnits, unitsByTab } = await measureAdmissions(5000);
      expect(totalUnits).toBeGreaterThanOrEqual(450);
      for (const units of unitsByTab)
        expect(Math.abs(units - totalUnits / 3), `${unitsByTab}`).toBeLessThan(45);
    }
  });

  test('after the storage of one of them recovers from write failures', async () => {
    const { clock, tabs, startLoad, measureAdmissions } = await openBackloggedRoom(1);
    tabs[0].device.shouldFailWrites = true;
    await clock.advance(30_000);
    tabs[0].device.shouldFailWrites = false;
    await clock.advance(5000);
    startLoad(tabs[0], 'default', { concurrency: 200 });
    const { totalUnits, unitsByTab } = await measureAdmissions(5000);
    for (const units of unitsByTab)
      expect(Math.abs(units - totalUnits / 3), `${unitsByTab}`).toBeLessThan(45);
  });
});

describe('a pause', () => {
  async function pauseAndSleep(sleepMs) {
    const room = await openRoom(2, { units: 10 });
    room.tabs[0].api.pause(HOUR_MS, 'rate limited');
    await room.clock.advance(4000);
    const waitingCall = trackPromise(room.tabs[0].api.run('default', noop));
    for (const tab of room.tabs) tab.clock.suspendProcess(true);
    await room.clock.advance(sleepMs);
    for (const tab of room.tabs) tab.clock.resumeProcess();
    return { ...room, waitingCall };
  }

  test('ends during a longer sleep, and a joining member does not adopt it', async () => {
    const { clock, tabs, joinRoom, waitingCall } = await pauseAndSleep(8 * HOUR_MS);
    const joiningMember = await joinRoom();
    expect(joiningMember.api.snapshot().paused).toBeNull();
    await clock.advance(1100);
    expect([waitingCall.state, ...tabs.map(({ api }) => api.snapshot().paused)]).toEqual([
      'resolved',
      null,
      null,
    ]);
  });

  test('counts the duration of a shorter sleep', async () => {
    const { clock, tabs, waitingCall } = await pauseAndSleep(HOUR_MS - 14_000);
    await clock.advance(9000);
    expect([waitingCall.state, tabs[1].api.snapshot().paused.reason]).toEqual(['pending', 'rate limited']);
    await clock.advance(1100);
    expect(waitingCall.state).toBe('resolved');
  });

  test('is not extended by a backward step of the wall clock', async () => {
    const { clock, tabs } = await openRoom(1, { units: 10 });
    tabs[0].api.pause(20_000);
    const waitingCall = trackPromise(tabs[0].api.run('default', noop));
    tabs[0].device.wallOffsetMs -= HOUR_MS;
    await clock.advance(5000);
    tabs[0].clock.suspendProcess(true);
    await clock.advance(10_000);
    tabs[0].clock.resumeProcess();
    await clock.advance(4000);
    expect(waitingCall.state).toBe('pending');
    await clock.advance(2100);
    expect(waitingCall.state).toBe('resolved');
  });
});
