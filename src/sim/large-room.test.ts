import { expect, test } from 'vitest';
import { openRoom, openUnleasedRoom } from './testing/room.ts';

const SPEC = { units: 1000, renewAfterMs: 2000 };

/** Returns the `PeerUnresponsive` events of `tabs`, as an array that later events are appended to. */
function recordUnresponsiveEvents(tabs) {
  const events = [];
  for (const tab of tabs) {
    tab.cluster.onEvent(({ type, peer }) => {
      if (type === 'PeerUnresponsive') events.push({ observerId: tab.id, peerId: peer });
    });
  }
  return events;
}

test.for([
  ['32 members, with the units in the pool', 32, openRoom],
  ['32 members, each with an equal part', 32, openUnleasedRoom],
  ['64 members, with the units in the pool @long', 64, openRoom],
  ['64 members, each with an equal part @long', 64, openUnleasedRoom],
])(
  'a new backlog uses nine tenths of each window in an idle room of %s',
  async ([, memberCount, openIdleRoom]) => {
    const room = await openIdleRoom(memberCount, SPEC, { joinsConcurrently: true });
    room.simulation.setConditions({ latencyMs: 5, jitterMs: 5 });
    await room.clock.advance(14_000);
    room.startLoad(room.tabs[5], 'default');
    for (let windowIndex = 0; windowIndex < 3; windowIndex++)
      expect((await room.measureAdmissions(SPEC.renewAfterMs)).utilization).toBeGreaterThanOrEqual(0.9);
    expect(room.simulation.violations).toEqual([]);
  },
);

test.for([5, 16, 32])(
  'all peers detect a silent holder within 3 s in an idle room of %i',
  async (memberCount) => {
    const { simulation, clock, tabs } = await openRoom(memberCount, SPEC, { joinsConcurrently: true });
    simulation.setConditions({ latencyMs: 5, jitterMs: 5 });
    const [holder, ...observers] = tabs;
    const events = recordUnresponsiveEvents(observers);
    await simulation.runUntilSettled(holder.api.run('default', () => {}));
    await clock.advance(8000);
    expect(events).toEqual([]);
    holder.crash();
    await clock.advance(3000);
    expect(events.map(({ peerId }) => peerId)).toEqual(observers.map(() => holder.id));
  },
);

test('a holder that misses its beacons and replies to the probes stays alive', async () => {
  const { simulation, clock, tabs } = await openRoom(8, SPEC, { joinsConcurrently: true });
  const events = recordUnresponsiveEvents(tabs);
  await simulation.runUntilSettled(tabs[0].api.run('default', () => {}));
  await clock.advance(500);
  const { holderMonitor } = tabs[0].member.multiplexer;
  holderMonitor.stop();
  let probeCount = 0;
  const handleSignal = holderMonitor.handleSignal.bind(holderMonitor);
  holderMonitor.handleSignal = (senderId, signal, peerId) => {
    probeCount += Number(signal === 'suspect');
    handleSignal(senderId, signal, peerId);
  };
  await clock.advance(15_000);
  expect(probeCount).toBeGreaterThanOrEqual(7);
  expect(events).toEqual([]);
});

test('four members use 90% of the quota when each adds 200 ms and 10% loss', async () => {
  const room = await openRoom(4, { units: 100, renewAfterMs: 1000 });
  for (const tab of room.tabs) room.startLoad(tab, 'default', { concurrency: 8, jobMs: 10 });
  await room.clock.advance(6000);
  // A frame passes the link shapers of both its sender and its receiver.
  room.simulation.setConditions({ latencyMs: 400, lossRate: 0.19 });
  expect((await room.measureAdmissions(20_000)).utilization).toBeGreaterThanOrEqual(0.9);
  expect(room.simulation.violations).toEqual([]);
});

test('round-trip estimates recover from a slow period although the clocks drift', async () => {
  const { simulation, clock, joinRoom } = await openRoom(0, SPEC);
  simulation.clockDriftMax = 0.01;
  const tabs = [];
  while (tabs.length < 5) tabs.push(await joinRoom());
  simulation.setConditions({ latencyMs: 200 });
  await clock.advance(8000);
  simulation.setConditions({});
  await clock.advance(8000);
  const roundTripsMs = tabs.flatMap(({ cluster }) => cluster.peers().map(({ rttMs }) => rttMs));
  expect(Math.max(...roundTripsMs)).toBeLessThan(50);
});
