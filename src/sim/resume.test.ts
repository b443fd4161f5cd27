import { expect, test } from 'vitest';
import { Device } from './disk.ts';
import { noop, openRoom, trackPromise } from './testing/room.ts';

const HOUR_MS = 3_600_000;

async function openPausedRoom(memberCount) {
  const room = await openRoom(memberCount, { units: 100, renewAfterMs: 1000 });
  room.tabs[0].api.pause(HOUR_MS);
  await room.clock.advance(1000);
  expect(listPausedStates(room.tabs)).not.toContain(false);
  return room;
}

const listPausedStates = (tabs) => tabs.map(({ api }) => api.snapshot().paused !== null);

test('resume admits the waiting calls of every member, and a later pause applies', async () => {
  const { clock, tabs, joinRoom } = await openPausedRoom(3);
  const waitingCalls = tabs.map(({ api }) => trackPromise(api.run('default', noop)));
  await clock.advance(1000);
  tabs[1].api.resume();
  await clock.advance(300);
  expect(waitingCalls.map(({ state }) => state)).toEqual(Array(3).fill('resolved'));

  const joiningTab = await joinRoom();
  expect(listPausedStates([...tabs, joiningTab])).not.toContain(true);
  joiningTab.api.pause(5000);
  await clock.advance(1000);
  expect(listPausedStates(tabs)).not.toContain(false);
});

test('a pause in the record of a stopped member does not return, even if the resuming member has restarted', async () => {
  const { clock, tabs, joinRoom } = await openPausedRoom(2);
  tabs[0].crash();
  tabs[1].api.resume();
  let resumingTab = tabs[1];
  for (let restartCount = 0; restartCount < 2; restartCount++) {
    await clock.advance(1000);
    resumingTab.crash();
    resumingTab = await joinRoom(resumingTab.device);
  }
  const restartedTab = await joinRoom(tabs[0].device);
  await clock.advance(5000);
  expect(listPausedStates([resumingTab, restartedTab])).toEqual([false, false]);
});

test.each([
  ['before', false],
  ['after', true],
])(
  'a pause that an isolated member created %s the resume is in effect after the heal: %s',
  async (order, expected) => {
    const { simulation, clock, tabs, partitionTabs } = await openPausedRoom(3);
    // The arbiter's clock orders the calls, whatever the device's clock reads.
    tabs[2].device.wallOffsetMs += order === 'before' ? 600_000 : -600_000;
    await clock.advance(5000);
    partitionTabs(tabs[2]);
    const calls = [() => tabs[2].api.pause(2 * HOUR_MS), () => tabs[0].api.resume()];
    for (const call of order === 'before' ? calls : calls.toReversed()) {
      call();
      await clock.advance(1000);
    }
    expect(listPausedStates(tabs)).toEqual([false, false, true]);
    simulation.healNetwork();
    await clock.advance(10_000);
    expect(listPausedStates(tabs)).toEqual(Array(3).fill(expected));
  },
);

test('a device with a wrong clock pauses until an absolute reset time on the clock of the arbiter', async () => {
  const { simulation, clock, joinRoom } = await openRoom(1, { units: 100, renewAfterMs: 1000 });
  const { api } = await joinRoom(Object.assign(new Device(), { wallOffsetMs: 600_000 }));
  const headers = {
    'x-ratelimit-remaining': '0',
    'x-ratelimit-reset': new Date(clock.wall() + 300_000).toISOString(),
  };
  const limitedFetch = api.wrapFetch('default', {
    fetch: async () => new Response(null, { status: 403, headers }),
  });
  await simulation.runUntilSettled(limitedFetch('http://api.test'));
  expect(Math.abs(api.snapshot().paused.forMs - 300_000)).toBeLessThan(1000);
});
