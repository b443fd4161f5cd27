import { expect, test } from 'vitest';
import { noop, openRoom } from './testing/room.ts';

const SPEC = { units: 2000, renewAfterMs: 1000, lanes: { heavy: 3, light: 1 } };
const IDLE_MS = 10_000;

/** Opens an idle room, and measures a member's links, idle traffic and time from joining to its first admission. */
async function openMeasuredRoom(memberCount) {
  const room = await openRoom(memberCount - 1, SPEC, { shardSize: 16, joinsConcurrently: true });
  const { simulation, clock, tabs } = room;
  simulation.setConditions({ latencyMs: 5, jitterMs: 5 });
  await clock.advance(6000);
  const joinStartMs = clock.now();
  tabs.push(await room.joinRoom());
  await simulation.runUntilSettled(tabs.at(-1).api.run('heavy', noop));
  const joinMs = clock.now() - joinStartMs;

  const readBytes = () => simulation.network.traffic().bytes + simulation.arbiterBytes;
  const startBytes = readBytes();
  await clock.advance(IDLE_MS);
  const idleBytes = (readBytes() - startBytes) / memberCount;
  const linkCount = Math.max(...tabs.map(({ cluster }) => cluster.peers().length));
  return { ...room, costs: { linkCount, idleBytes, joinMs } };
}

test('1,000 members use the quota fairly, at the costs of a room of 16 @long', { timeout: 900_000 }, async ({
  annotate,
}) => {
  const { costs: smallRoomCosts } = await openMeasuredRoom(16);
  const { simulation, clock, tabs, costs, startLoad, measureAdmissions } = await openMeasuredRoom(1000);

  const stopFirstLoad = startLoad(tabs[0], 'heavy');
  const oneBusy = await measureAdmissions(4000);
  stopFirstLoad();
  const stopSecondLoad = startLoad(tabs[500], 'light');
  await clock.advance(1000);
  const secondAfterWake = await measureAdmissions(1000);
  stopSecondLoad();

  for (const [index, tab] of tabs.entries()) {
    const isHeavy = tab.cluster.snapshot().shardId % 3 === 0 && index % 2 === 0;
    startLoad(tab, isHeavy ? 'heavy' : 'light', { concurrency: 4 });
  }
  const allBusy = await measureAdmissions(20_000);

  const utilizations = [oneBusy, secondAfterWake, allBusy].map(({ utilization }) => utilization);
  await annotate(JSON.stringify({ smallRoomCosts, costs, utilizations, shareByLane: allBusy.shareByLane }));
  for (const [name, cost] of Object.entries(costs))
    expect.soft(cost, name).toBeLessThanOrEqual(2 * smallRoomCosts[name]);
  for (const utilization of utilizations) expect.soft(utilization).toBeGreaterThanOrEqual(0.9);
  expect.soft(Math.abs(allBusy.shareByLane.heavy - 0.75)).toBeLessThanOrEqual(0.03);
  expect(simulation.violations).toEqual([]);
});
