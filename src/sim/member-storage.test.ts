import { describe, expect, test } from 'vitest';
import { noop, openRoom, trackPromise } from './testing/room.ts';

describe.each([30_000, Number.POSITIVE_INFINITY])('with leaseMs %d', (leaseMs) => {
  async function measureBytesPerCall(idleBudgetCount) {
    const spec = { units: 1000, renewAfterMs: 1000, leaseMs };
    const { simulation, clock, tabs } = await openRoom(2, spec);
    const idleNames = Array.from({ length: idleBudgetCount }, (_, index) => `idle-${index}`);
    const makeCall = async (tab, name) => (await tab.cluster.budget(name, spec)).run('default', noop);
    for (const tab of tabs)
      await simulation.runUntilSettled(Promise.all(idleNames.map((name) => makeCall(tab, name))));
    const makeCalls = async (callCount) => {
      for (let index = 0; index < callCount; index++) {
        await simulation.runUntilSettled(Promise.all(tabs.map((tab) => tab.api.run('default', noop))));
        await clock.advance(100);
      }
    };
    // The idle budgets return their spare units first.
    await clock.advance(12_000);
    await makeCalls(30);
    const { device } = tabs[0];
    device.writtenBytes = 0;
    await makeCalls(50);
    return device.writtenBytes / 50;
  }

  test('the bytes written per call, including the replica cache, do not depend on 255 idle budgets', async () => {
    expect(await measureBytesPerCall(255)).toBeLessThan(1.5 * (await measureBytesPerCall(0)));
  }, 60_000);

  // A finite lease misses this target: its ratio is 1.21.
  test('255 idle budgets add less than 20% to the bytes written per call', {
    fails: Number.isFinite(leaseMs),
  }, async () => {
    expect(await measureBytesPerCall(255)).toBeLessThan(1.2 * (await measureBytesPerCall(0)));
  });

  test.each([
    ['a fixed total', undefined],
    ['a daily limit', 86_400_000],
  ])('a member whose storage is cleared returns its part of %s', async (_, renewAfterMs) => {
    const { simulation, clock, tabs } = await openRoom(2, { units: 1000, renewAfterMs, leaseMs });
    const [tab, peer] = tabs;
    await simulation.runUntilSettled(tab.api.run('default', noop, { cost: 10 }));
    const reservation = await simulation.runUntilSettled(tab.api.reserve('default', 5));
    await clock.advance(1000);
    tab.device.eraseRecords();
    const outcome = trackPromise(tab.api.run('default', noop, { cost: 100 }));
    await clock.advance(1000);
    expect(outcome.state).toBe('storage-failed');
    reservation.complete(3);
    await clock.advance(1000);
    expect(await tab.device.records.listIdentities()).toEqual([]);
    tab.crash();

    await simulation.runUntilSettled(peer.api.run('default', noop, { cost: 987, maxWaitMs: 3000 }));
    expect(await simulation.runUntilSettled(peer.api.tryReserve('default'))).toBeNull();
  });

  test('a member that finds its storage cleared while it leaves returns its units', async () => {
    const { simulation, clock, tabs } = await openRoom(2, { units: 1000, leaseMs });
    const [tab, peer] = tabs;
    await simulation.runUntilSettled(tab.api.run('default', noop, { cost: 10 }));
    await clock.advance(1000);
    tab.device.eraseRecords();
    await simulation.runUntilSettled(tab.leave());
    await simulation.runUntilSettled(peer.api.run('default', noop, { cost: 990, maxWaitMs: 3000 }));
    expect(await simulation.runUntilSettled(peer.api.tryReserve('default'))).toBeNull();
  });
});
