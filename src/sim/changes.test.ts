import { describe, expect, test } from 'vitest';
import { getFreeUnitsByMember, noop, openRoom, openUnleasedRoom, trackPromise } from './testing/room.ts';

describe('resize and reshape', () => {
  test('each new rate takes effect without interrupting renewal', async () => {
    const { simulation, clock, tabs, auditor, startLoad, measureAdmissions } = await openRoom(2, {
      units: 5,
      renewAfterMs: 1000,
    });
    for (const tab of tabs) startLoad(tab, 'default', { concurrency: 10, jobMs: 1 });
    for (const units of [5, 10, 2]) {
      auditor.supplyMax = 10;
      await simulation.runUntilSettled(tabs[units % 2].api.resize(units));
      await clock.advance(1500);
      auditor.supplyMax = units;
      expect(Math.abs((await measureAdmissions(10_000)).totalUnits - 10 * units)).toBeLessThanOrEqual(units);
    }
    expect(simulation.violations).toEqual([]);
  });

  test('a decrease stays pending while a partitioned member holds the units', async () => {
    const { simulation, clock, tabs, partitionTabs } = await openUnleasedRoom(2, { units: 100 });
    partitionTabs(tabs[1]);
    await clock.advance(2000);
    await simulation.runUntilSettled(tabs[0].api.resize(20));
    expect(tabs[0].api.snapshot()).toMatchObject({ supply: 50, pendingBurn: 30 });
    simulation.healNetwork();
    await clock.advance(3000);
    expect([tabs[1].api.snapshot().supply, getFreeUnitsByMember(tabs[1])]).toEqual([20, [10, 10]]);
  });

  test('a replaced edge drains until its open reservation completes', async () => {
    const { simulation, clock, tabs } = await openUnleasedRoom(2, { units: 10, lanes: { a: 1, b: 1 } });
    const reservation = await simulation.runUntilSettled(tabs[1].api.reserve('a', 3));
    await simulation.runUntilSettled(tabs[0].api.reshape({ a: 5, c: { lanes: { b: 1 } } }));
    await clock.advance(200);
    expect(tabs[0].api.snapshot().draining).toEqual([{ lane: 'a', weight: 1, outstanding: 3 }]);
    reservation.complete(2);
    await simulation.runUntilSettled(tabs[1].api.run('c/b', noop));
    await clock.advance(200);
    expect(tabs[0].api.snapshot()).toMatchObject({
      draining: [],
      conflicts: [],
      books: { free: 7, spent: 3 },
    });
  });

  test('concurrent changes conflict between members, and are serialized within one member', async () => {
    const { clock, tabs } = await openRoom(2, { units: 10 });
    const concurrentChanges = tabs.map(({ api }, index) => trackPromise(api.resize(20 + index)));
    await clock.advance(200);
    const serialChanges = [tabs[0].api.resize(30), tabs[0].api.reshape({ x: 1 })].map(trackPromise);
    await clock.advance(200);
    expect([...concurrentChanges, ...serialChanges].map(({ state }) => state)).toEqual([
      'resolved',
      'conflict',
      'resolved',
      'resolved',
    ]);
    expect(tabs[1].api.snapshot().spec).toEqual({ units: 30, lanes: { x: 1 } });
  });
});
