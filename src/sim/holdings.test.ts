import { describe, expect, test } from 'vitest';
import { Simulation } from './simulation.ts';
import {
  getFreeUnitsByMember,
  getWaitReasons,
  noop,
  openRoom,
  openUnleasedRoom,
  trackPromise,
} from './testing/room.ts';

describe('holdings', () => {
  test('are transferred to each member when several open a budget and call tryReserve concurrently', async () => {
    const simulation = await Simulation.create(1);
    const attempts = [1, 2, 3].map(async () => {
      const api = await (await simulation.openTab()).cluster.budget('api', { units: 90 });
      return (await api.tryReserve('default', 10))?.cost;
    });
    expect(await simulation.runUntilSettled(Promise.all(attempts))).toEqual([10, 10, 10]);
  });

  test('that would overflow a counter halt the budget with the fault overflow', async () => {
    const { simulation, tabs } = await openUnleasedRoom(2, { units: Number.MAX_SAFE_INTEGER });
    const alternateReservations = async () => {
      for (let round = 0; ; round++) (await tabs[round % 2].api.reserve('default', 6e15)).cancel();
    };
    trackPromise(alternateReservations());
    await simulation.clock.advance(2000);
    expect(tabs.map(({ api }) => api.snapshot().fault?.code)).toContain('overflow');
  });

  test('are distributed evenly, and a partitioned member spends only its own', async () => {
    const { simulation, clock, tabs, partitionTabs } = await openUnleasedRoom(3, { units: 100 });
    expect(getFreeUnitsByMember(tabs[0])).toEqual([33, 33, 34]);
    partitionTabs(tabs[2]);
    await clock.advance(2000);
    const localFreeUnits = tabs[2].api.snapshot().books.free;
    const runs = Array.from({ length: 40 }, () => trackPromise(tabs[2].api.run('default', noop)));
    await clock.advance(1000);
    expect(runs.filter(({ state }) => state === 'resolved')).toHaveLength(localFreeUnits);
    expect([getWaitReasons(tabs[2]), tabs[0].api.snapshot().books.outOfReach]).toEqual([
      ['unreachable'],
      localFreeUnits,
    ]);
    simulation.healNetwork();
    await clock.advance(1000);
    expect(tabs.map(({ api }) => api.snapshot().books.spent)).toEqual([40, 40, 40]);
  });

  test('are transferred to a new member for its first tryReserve', async () => {
    const { simulation, joinRoom } = await openRoom(1, { units: 100 });
    const { api } = await joinRoom();
    expect(await simulation.runUntilSettled(api.tryReserve('default', 10))).toMatchObject({ cost: 10 });
    expect([await simulation.runUntilSettled(api.tryReserve('default', 95)), api.snapshot().supply]).toEqual([
      null,
      100,
    ]);
  });

  test('of an observer are zero, with no ledger row, until its first request', async () => {
    const { simulation, clock, tabs } = await openUnleasedRoom(1, { units: 100 });
    const { cluster } = await simulation.runUntilSettled(simulation.openTab());
    await expect(simulation.runUntilSettled(cluster.budget('none'))).rejects.toMatchObject({
      code: 'unknown-budget',
    });
    const api = await simulation.runUntilSettled(cluster.budget('api'));
    await clock.advance(5000);
    expect([getFreeUnitsByMember(tabs[0]), api.snapshot().books.free, cluster.snapshot().budgets]).toEqual([
      [100],
      100,
      ['api'],
    ]);
    await simulation.runUntilSettled(api.run('default', noop, { cost: 2 }));
    await clock.advance(3000);
    expect(getFreeUnitsByMember(tabs[0])).toEqual([49, 49]);
  });

  test('for advertised demand stay in the lane, are preempted by a request, and are released on withdrawal', async () => {
    const { simulation, clock, tabs } = await openUnleasedRoom(2, { units: 100, lanes: { a: 1, b: 1 } });
    const [firstBudget, secondBudget] = tabs.map(({ api }) => api);
    const measureLaneHoldings = async () => {
      await clock.advance(300);
      return secondBudget.snapshot().lanes[0].holdings;
    };
    firstBudget.advertise('a', 70);
    expect(await measureLaneHoldings()).toBe(70);
    await simulation.runUntilSettled(firstBudget.run('a', noop, { cost: 10 }));
    expect(await measureLaneHoldings()).toBe(70);
    await simulation.runUntilSettled(secondBudget.run('b', noop, { cost: 50 }));
    expect(await measureLaneHoldings()).toBe(40);
    firstBudget.advertise('a', 0);
    expect([await measureLaneHoldings(), secondBudget.snapshot().books.free]).toEqual([0, 40]);
  });

  test('with automatic scheduling off, each step admits one request', async () => {
    const { clock, tabs } = await openRoom(1, { units: 10 });
    const [{ api }] = tabs;
    api.setAutomatic(false);
    const runs = [1, 2].map(() => trackPromise(api.run('default', noop)));
    await clock.advance(100);
    expect(getWaitReasons(tabs[0])).toEqual(['manual']);
    api.step();
    await clock.advance(100);
    expect(runs.map(({ state }) => state)).toEqual(['resolved', 'pending']);
  });

  test('a pause applies to current and new members, survives a crash of its caller, and is never shortened', async () => {
    const { simulation, clock, tabs, joinRoom } = await openRoom(2, { units: 100, renewAfterMs: 1000 });
    const endMs = clock.now() + 7000;
    tabs[0].api.pause(7000, 'The API answered 429.');
    await clock.advance(1000);
    tabs[1].api.pause(2000);
    tabs[0].crash();
    const members = [tabs[1], await joinRoom(tabs[0].device), await joinRoom()];
    const startDelays = members.map(({ api }) => api.run('default', () => clock.now() - endMs));
    await clock.advance(100);
    expect([members.flatMap(getWaitReasons), members[2].api.snapshot().paused.reason]).toEqual([
      Array(3).fill('paused'),
      'The API answered 429.',
    ]);
    for (const delayMs of await simulation.runUntilSettled(Promise.all(startDelays)))
      expect(delayMs >= -1 && delayMs < 100).toBe(true);
  });
});
