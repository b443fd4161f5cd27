import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { expect, test } from 'vitest';
import { CHURN_COUNT, noop, openRoom } from './testing/room.ts';

setFlagsFromString('--expose-gc');
const collectGarbage = runInNewContext('gc');

const VISIT_INTERVAL_MS = 80;

/** Measures a room in which both stable members have just made calls. */
async function measureRoom({ simulation, clock, tabs, joinRoom }) {
  const runJob = (tab) => simulation.runUntilSettled(tab.api.run('default', noop));
  await clock.advance(12_000);
  for (const tab of tabs) await runJob(tab);
  await clock.advance(1000);
  const { records } = tabs[0].device;
  const { write } = records;
  let writtenBytes = 0;
  records.write = (identityId, kind, bytes) => {
    writtenBytes += bytes.length;
    return write.call(records, identityId, kind, bytes);
  };
  for (let count = 0; count < 10; count++) await runJob(tabs[0]).then(() => clock.advance(200));
  records.write = write;
  const { pages } = await simulation.store.loadRoom('room/room');
  const { bytes } = simulation.network.traffic();
  const joiningMember = await joinRoom();
  await runJob(joiningMember);
  const joinBytes = simulation.network.traffic().bytes - bytes;
  await simulation.runUntilSettled(joiningMember.leave());
  collectGarbage();
  return {
    joinBytes,
    writtenBytes,
    pageBytes: pages.flat().join('').length,
    heapBytes: process.memoryUsage().heapUsed,
  };
}

test(`after ${CHURN_COUNT} members have left or crashed, a room is within twice the size of a new one`, async ({
  annotate,
}) => {
  const room = await openRoom(2, { units: 100_000, renewAfterMs: 1000, leaseMs: 2000 });
  const { simulation, clock, tabs } = room;
  const newRoomSizes = await measureRoom(room);
  const runTransientMember = async (index) => {
    const tab = await simulation.openTab();
    await (await tab.cluster.budget('api')).run('default', noop);
    if (index % 50 === 0) tab.crash();
    else await tab.leave();
  };
  for (let index = 0; index < CHURN_COUNT; index++) {
    await simulation.runUntilSettled(runTransientMember(index));
    await clock.advance(VISIT_INTERVAL_MS);
  }
  const oldRoomSizes = await measureRoom(room);
  await annotate(JSON.stringify({ newRoomSizes, oldRoomSizes }));
  for (const [name, size] of Object.entries(oldRoomSizes))
    expect(size, name).toBeLessThan(2 * newRoomSizes[name]);
  await simulation.runUntilSettled(tabs[0].api.run('default', noop, { cost: 100_000 }), 3000);
}, 300_000);

test('members that only relay a pause leave no ledger rows', async () => {
  const { clock, tabs, joinRoom } = await openRoom(1, { units: 10, renewAfterMs: 1000, leaseMs: 2000 });
  tabs[0].api.pause(60_000);
  for (let memberCount = 0; memberCount < 5; memberCount++) {
    const tab = await joinRoom();
    await clock.advance(500);
    expect(tab.api.snapshot().paused).not.toBeNull();
    tab.crash();
  }
  await clock.advance(5000);
  expect(tabs[0].member.budgets.findScheduler('api').account.ledger.rows.size).toBe(1);
});
