import { expect, test } from 'vitest';
import { LANES_MAX } from '../protocol/lanes.ts';
import { noop, openRoom } from './testing/room.ts';

const SPEC = { units: 100_000, renewAfterMs: 1000, lanes: { batch: 1, web: 2 } };

function getLaneCharges(tab) {
  return Object.fromEntries(tab.api.snapshot().lanes.map(({ lane, charged }) => [lane, charged]));
}

async function openChargedRoom(memberCount, spec = SPEC, options = {}) {
  const room = await openRoom(memberCount, spec, options);
  const chargeLane = (tab, lane, cost) => room.simulation.runUntilSettled(tab.api.run(lane, noop, { cost }));
  for (const tab of room.tabs) {
    await chargeLane(tab, 'batch', 3);
    await chargeLane(tab, 'web', 5);
  }
  return { ...room, chargeLane };
}

test.each([SPEC, { ...SPEC, renewAfterMs: undefined }, { ...SPEC, burst: 50 }])(
  'each successor of a member that left opens %j with all earlier lane charges',
  async (spec) => {
    const { simulation, tabs, joinRoom, chargeLane } = await openChargedRoom(1, spec);
    let [tab] = tabs;
    for (let restartCount = 0; restartCount < 7; restartCount++) {
      await simulation.runUntilSettled(tab.leave());
      tab = await joinRoom(restartCount % 2 ? tab.device : undefined);
      expect(getLaneCharges(tab)).toEqual({ batch: 3, web: 5 + restartCount });
      await chargeLane(tab, 'web', 1);
    }
  },
);

test.each([1, 2])('lane charges sum to the total after rollovers under load (seed %i)', async (seed) => {
  const { simulation, clock, tabs, joinRoom, startLoad } = await openRoom(4, SPEC, { seed });
  const stopCallbacks = tabs.map((tab, index) =>
    startLoad(tab, index % 2 ? 'web' : 'batch', { concurrency: 1, jobMs: 20 }),
  );
  for (const tab of tabs.slice(2)) {
    await clock.advance(1500);
    await simulation.runUntilSettled(tab.leave());
  }
  await clock.advance(1500);
  for (const stopLoad of stopCallbacks) stopLoad();
  const lateTab = await joinRoom();
  await clock.advance(6000);
  const { batch, web } = getLaneCharges(lateTab);
  expect(Math.min(batch, web)).toBeGreaterThan(100);
  expect(batch + web).toBe(lateTab.api.snapshot().charged);
  expect(getLaneCharges(tabs[0])).toEqual({ batch, web });
});

test.each([true, false])('a crashed member stays counted (sharesDevice: %s)', async (sharesDevice) => {
  const { clock, tabs, joinRoom } = await openChargedRoom(2, SPEC, { sharesDevice });
  await clock.advance(1000);
  tabs[0].crash();
  await clock.advance(40_000);
  expect(getLaneCharges(await joinRoom())).toEqual({ batch: 6, web: 10 });
});

test('members restore the lane charges to a lost store', async () => {
  const { simulation, clock, tabs, joinRoom } = await openChargedRoom(2);
  await simulation.runUntilSettled(tabs[0].leave());
  await clock.advance(3000);
  simulation.stopServer(true);
  simulation.startServer();
  await clock.advance(30_000);
  expect(getLaneCharges(await joinRoom())).toEqual({ batch: 6, web: 10 });
});

test('a member that restarts without the arbiter has its stored lane charges', async () => {
  const { simulation, clock, tabs, joinRoom } = await openChargedRoom(2);
  await simulation.runUntilSettled(tabs[0].leave());
  await clock.advance(3000);
  simulation.stopServer(false);
  tabs[1].crash();
  expect(getLaneCharges(await joinRoom(tabs[1].device))).toEqual({ batch: 6, web: 10 });
});

test('a new weight resets the charges of only that lane', async () => {
  const { simulation, clock, tabs, joinRoom } = await openChargedRoom(2);
  await simulation.runUntilSettled(tabs[0].leave());
  await clock.advance(3000);
  await simulation.runUntilSettled(tabs[1].api.update({ lanes: { batch: 1, web: 7 } }));
  for (const tab of [tabs[1], await joinRoom()]) expect(getLaneCharges(tab)).toEqual({ batch: 6, web: 0 });
});

test('the pool does not grow with the number of charged lanes', async () => {
  const laneNames = Array.from({ length: LANES_MAX }, (_, index) => `lane${index}`);
  const lanes = Object.fromEntries(laneNames.map((lane) => [lane, 1]));
  const { simulation, tabs, joinRoom } = await openRoom(1, { units: 100_000, lanes });
  await simulation.runUntilSettled(Promise.all(laneNames.map((lane) => tabs[0].api.run(lane, noop))));
  await simulation.runUntilSettled(tabs[0].leave());
  const lateTab = await joinRoom();
  expect(getLaneCharges(lateTab)).toEqual(lanes);
  const { pool } = lateTab.member.budgets.findScheduler('api').pool.lease;
  expect(JSON.stringify(pool).length).toBeLessThan(1000);
});
