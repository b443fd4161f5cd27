import { describe, expect, test } from 'vitest';
import { Device } from './disk.ts';
import { noop, openRoom, trackPromise } from './testing/room.ts';

const SPEC = { units: 200, renewAfterMs: 1000, lanes: { a: 3, b: 1 } };

async function openShardedRoom(memberCount, shardSize, spec = SPEC) {
  const room = await openRoom(memberCount, spec, { shardSize, joinsConcurrently: true });
  room.simulation.setConditions({ latencyMs: 5, jitterMs: 5 });
  const listShard = (shardId) => room.tabs.filter(({ cluster }) => cluster.snapshot().shardId === shardId);
  return { ...room, listShard, directory: room.simulation.shardDirectory };
}

describe('lanes keep their shares across shards', () => {
  test.for([
    ['a window', SPEC, {}],
    ['a token bucket', { ...SPEC, algorithm: 'token-bucket' }, {}],
    ['an infinite lease', { ...SPEC, leaseMs: Number.POSITIVE_INFINITY }, {}],
    [
      'a window that is longer than the lease',
      { ...SPEC, units: 300, renewAfterMs: 3000, leaseMs: 2000 },
      {},
    ],
    ['fewer slots than shards', { ...SPEC, units: 2, renewAfterMs: 0 }, { jobMs: 50 }],
    ['costs near the allocation of a shard', { ...SPEC, units: 4000 }, { cost: 200 }],
  ])('with %s', async ([, spec, load]) => {
    const { simulation, clock, listShard, startLoad, measureAdmissions } = await openShardedRoom(8, 2, spec);
    // Lane a has one member, and shares its shard with lane b.
    for (const [index, tab] of [0, 1, 2, 3].flatMap(listShard).entries())
      startLoad(tab, index === 0 ? 'a' : 'b', load);
    await clock.advance(3000);
    const { utilization, shareByLane, unitsByTab } = await measureAdmissions(24_000);
    expect(Math.abs(shareByLane.a - 0.75)).toBeLessThanOrEqual(0.03);
    expect(utilization).toBeGreaterThanOrEqual(0.9);
    expect(Math.min(...unitsByTab)).toBeGreaterThan(0);
    if (!spec.algorithm) expect(simulation.violations).toEqual([]);
  });
});

test('in a window of a minute, a shard that wakes does not starve the one that has all units', async () => {
  const { clock, listShard, startLoad, measureAdmissions } = await openShardedRoom(2, 1, {
    units: 600,
    renewAfterMs: 60_000,
  });
  // Jobs of 100 ms spread the charges over the window.
  const load = { concurrency: 1, jobMs: 100 };
  startLoad(listShard(0)[0], 'default', load);
  await clock.advance(62_000);
  startLoad(listShard(1)[0], 'default', load);
  for (let periodIndex = 0; periodIndex < 6; periodIndex++)
    expect(Math.min(...(await measureAdmissions(5000)).unitsByTab)).toBeGreaterThan(10);
});

test('a first tryReserve succeeds with the spare units of another shard', async () => {
  const { simulation, clock, listShard } = await openShardedRoom(2, 1, { units: 10, renewAfterMs: 0 });
  await simulation.runUntilSettled(listShard(0)[0].api.run('default', noop, { cost: 10 }));
  await clock.advance(6000);
  expect(listShard(1)[0].api.snapshot().books).toMatchObject({ pooled: 0, otherShards: 10 });
  expect(await simulation.runUntilSettled(listShard(1)[0].api.tryReserve('default', 3))).not.toBeNull();
});

test('a member that changes its shard keeps its reservation, and admits without a pause', async () => {
  const { simulation, clock, listShard, directory, startLoad, measureAdmissions } = await openShardedRoom(
    4,
    2,
  );
  const [tab, formerPeer] = listShard(0);
  const events = [];
  formerPeer.cluster.onEvent(({ type, peer }) => type.startsWith('Peer') && events.push([type, peer]));
  const reservation = await simulation.runUntilSettled(tab.api.reserve('a', 10));
  startLoad(tab, 'a', { concurrency: 1, jobMs: 20 });
  await clock.advance(3000);
  directory.moveMember(tab.id, 1);
  for (let periodIndex = 0; periodIndex < 5; periodIndex++)
    expect((await measureAdmissions(40)).totalUnits).toBeGreaterThan(0);
  await clock.advance(12_000);
  expect(
    listShard(1)[1]
      .api.snapshot()
      .members.find(({ id }) => id === tab.id).earmarked,
  ).toBeGreaterThanOrEqual(10);
  expect(events).toEqual([['PeerMoved', tab.id]]);
  reservation.complete();
  expect(simulation.violations).toEqual([]);
});

test('a room that becomes one mesh again has one pool, with every charge', async () => {
  const { simulation, clock, tabs, directory } = await openShardedRoom(6, 2, {
    units: 100,
    lanes: { a: 1, b: 1 },
  });
  for (const tab of tabs) await simulation.runUntilSettled(tab.api.run('a', noop, { cost: 3 }));
  await clock.advance(6000);
  expect(tabs[0].api.snapshot()).toMatchObject({
    charged: 18,
    books: { spent: 18 },
    shards: { count: 3, holderCount: 4 },
  });
  directory.balanceShards(16);
  await clock.advance(20_000);
  expect(directory.storedPools.size).toBe(1);
  for (const { api } of tabs) {
    const { shards, books, lanes, charged } = api.snapshot();
    expect([shards, books.otherShards, books.pooled, charged, lanes[0].charged]).toEqual([
      undefined,
      undefined,
      82,
      18,
      18,
    ]);
  }
});

test('deleting a budget deletes the pools of all its shards', async () => {
  const { simulation, clock, tabs, directory } = await openShardedRoom(3, 1);
  expect(directory.storedPools.size).toBe(3);
  await simulation.runUntilSettled(tabs[0].cluster.deleteBudget('api'));
  await clock.advance(1000);
  simulation.stopServer(true);
  simulation.startServer();
  await clock.advance(8000);
  expect(directory.storedPools.size).toBe(1);
  expect(tabs.map(({ api }) => api.snapshot().fault.code)).toEqual(Array(3).fill('budget-deleted'));
});

test('a pause and a resume reach the other shards within 200 ms', async () => {
  const { clock, listShard } = await openShardedRoom(4, 2);
  listShard(0)[0].api.pause(60_000, 'HTTP 429');
  await clock.advance(200);
  const call = trackPromise(listShard(1)[0].api.run('a', noop));
  await clock.advance(1000);
  expect([call.state, listShard(1)[1].api.snapshot().paused.reason]).toEqual(['pending', 'HTTP 429']);
  listShard(0)[1].api.resume();
  await clock.advance(200);
  expect(call.state).toBe('resolved');
});

test('a member of another shard can be evicted only after it has stopped', async () => {
  const { simulation, clock, listShard } = await openShardedRoom(2, 1, {
    ...SPEC,
    leaseMs: Number.POSITIVE_INFINITY,
  });
  const [[operator], [holder]] = [listShard(0), listShard(1)];
  await simulation.runUntilSettled(holder.api.reserve('a', 200));
  await expect(simulation.runUntilSettled(operator.cluster.evict(holder.id))).rejects.toMatchObject({
    code: 'refused',
  });
  holder.crash();
  await clock.advance(7000);
  await simulation.runUntilSettled(operator.cluster.evict(holder.id));
  await simulation.runUntilSettled(operator.api.reserve('a', 200, { maxWaitMs: 3000 }));
});

test('after the loss of the store, the units of a shard that nobody restores return only after their lease', async () => {
  const { simulation, clock, listShard, partitionTabs } = await openShardedRoom(2, 1, {
    ...SPEC,
    leaseMs: 20_000,
  });
  const [[isolatedTab], [tab]] = [listShard(0), listShard(1)];
  await simulation.runUntilSettled(isolatedTab.api.reserve('a', 150));
  await simulation.runUntilSettled(tab.api.run('a', noop));
  partitionTabs(isolatedTab);
  simulation.stopServer(true);
  simulation.startServer();
  const call = trackPromise(tab.api.reserve('a', 200));
  await clock.advance(21_000);
  expect(call.state).toBe('pending');
  await clock.advance(7000);
  expect(call.state).toBe('resolved');
});

test('a restored backup is rejected in another shard than that of the original', async () => {
  const { simulation, clock, listShard, joinRoom } = await openShardedRoom(3, 2, { units: 1000 });
  const [tab] = listShard(1);
  await simulation.runUntilSettled(tab.api.run('default', noop));
  const device = new Device();
  await device.records.write(tab.id, 'own', await tab.device.records.read(tab.id, 'own'));
  await simulation.runUntilSettled(tab.api.run('default', noop, { cost: 100 }));
  await clock.advance(1500);
  tab.crash();
  listShard(0)[0].crash();
  await expect(joinRoom(device)).rejects.toMatchObject({ code: 'identity-copied' });
});

test('an outage of the arbiter does not slow a steady load in any shard', async () => {
  const { simulation, clock, tabs, startLoad, measureAdmissions } = await openShardedRoom(4, 2);
  for (const tab of tabs) startLoad(tab, 'a');
  await clock.advance(8000);
  simulation.stopServer(false);
  expect((await measureAdmissions(10_000)).utilization).toBeGreaterThanOrEqual(0.95);
});
