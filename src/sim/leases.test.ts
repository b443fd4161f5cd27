import { describe, expect, test } from 'vitest';
import { getWaitReasons, noop, openRoom, trackPromise } from './testing/room.ts';

const DAY_MS = 86_400_000;
const LEASE_MS = 5000;
const RATE = { units: 100, renewAfterMs: 1000, leaseMs: LEASE_MS };
const getBooks = (tab) => tab.api.snapshot().books;

/** Runs requests of cost 1 on `tab` until `maxCount` are admitted or one times out. Returns their number. */
async function spendUnits(simulation, tab, maxCount = Number.POSITIVE_INFINITY) {
  const runRequests = async () => {
    let count = 0;
    while (count < maxCount && (await tab.api.run('default', () => true, { maxWaitMs: 3000 }).catch(noop)))
      count++;
    return count;
  };
  return simulation.runUntilSettled(runRequests());
}

describe.each([60_000, Number.POSITIVE_INFINITY])('with leaseMs %d, no unit is lost', (leaseMs) => {
  test('to a member that leaves while its peer is stalled', async () => {
    const { simulation, clock, tabs, joinRoom } = await openRoom(1, { units: 1000, leaseMs });
    await spendUnits(simulation, tabs[0], 1);
    for (let round = 0; round < 3; round++) {
      tabs[0].clock.suspendProcess(false);
      const transientMember = await joinRoom();
      await clock.advance(1200);
      await simulation.runUntilSettled(transientMember.leave());
      await clock.advance(1000);
      tabs[0].clock.resumeProcess();
      await clock.advance(3000);
    }
    await simulation.runUntilSettled(tabs[0].api.run('default', noop, { cost: 999 }), 3000);
    expect(getBooks(tabs[0])).toMatchObject({ spent: 1000, stranded: 0 });
  });

  test('when all members leave before the next one joins', async () => {
    const { simulation, tabs, joinRoom } = await openRoom(3, { units: 100, renewAfterMs: 1000, leaseMs });
    for (const tab of tabs) await spendUnits(simulation, tab, 10);
    await simulation.runUntilSettled(Promise.all(tabs.map((tab) => tab.leave())));
    const { api } = await joinRoom();
    await simulation.runUntilSettled(api.run('default', noop, { cost: 100 }), 1500);
    expect(api.snapshot().charged).toBe(130);
  });

  test('when a member shrinks the budget and leaves while the units are renewing', async () => {
    const { simulation, clock, tabs } = await openRoom(2, { units: 1000, renewAfterMs: 5000, leaseMs });
    await simulation.runUntilSettled(tabs[1].api.run('default', noop, { cost: 1000 }));
    await simulation.runUntilSettled(tabs[0].api.resize(100));
    await simulation.runUntilSettled(tabs[0].leave());
    await clock.advance(7000);
    const { supply, books } = tabs[1].api.snapshot();
    expect([supply, books.free + books.pooled]).toEqual([100, 100]);
  });
});

describe('a lease', () => {
  test('is not taken by members that make no call', async () => {
    const { clock, tabs, joinRoom, startLoad, measureAdmissions } = await openRoom(2, {
      ...RATE,
      leaseMs: 60_000,
    });
    for (let count = 0; count < 10; count++) {
      const idleMember = await joinRoom();
      await clock.advance(2000);
      idleMember.crash();
    }
    for (const tab of tabs) startLoad(tab, 'default');
    expect((await measureAdmissions(900)).totalUnits).toBe(100);
  });

  test('of a partitioned member ends before its units are reclaimed, and is renewed after the heal', async () => {
    const { simulation, clock, tabs, startLoad, measureAdmissions, partitionTabs } = await openRoom(2, RATE);
    const events = tabs.map(({ cluster }) => {
      const types = [];
      cluster.onEvent(({ type }) => /Lease|Reclaimed/.test(type) && types.push(type));
      return types;
    });
    for (const tab of tabs) startLoad(tab, 'default');
    await clock.advance(3000);
    partitionTabs(tabs[1]);
    // Until it detects the partition, the member still transfers units to its peer.
    await clock.advance(1800);
    const { renewing: ownedUnits } = tabs[1].api.snapshot().members.find(({ state }) => state === 'self');
    expect(ownedUnits).toBeGreaterThan(0);
    expect((await measureAdmissions(2000)).unitsByTab[1]).toBeGreaterThanOrEqual(2 * ownedUnits);
    await clock.advance(LEASE_MS - 3800 + 400);
    expect([getWaitReasons(tabs[1]), tabs[0].api.snapshot().reclaimInMs > 0]).toEqual([
      ['lease-expired'],
      true,
    ]);
    expect(getBooks(tabs[0]).reclaiming).toBeGreaterThanOrEqual(ownedUnits);
    const timedOutRun = trackPromise(tabs[1].api.run('default', noop, { maxWaitMs: 100 }));
    await clock.advance(1000);
    expect(timedOutRun.error).toMatchObject({ code: 'timeout', reason: 'lease-expired' });
    expect((await measureAdmissions(5000)).unitsByTab).toSatisfy(([near, far]) => near >= 480 && far === 0);
    simulation.healNetwork();
    await clock.advance(3000);
    expect((await measureAdmissions(5000)).unitsByTab[1]).toBeGreaterThan(200);
    expect([events, simulation.violations]).toEqual([
      [['LeaseExpired', 'UnitsReclaimed'], expect.arrayContaining(['LeaseExpired'])],
      [],
    ]);
  });

  test('outlasts a shorter server outage and a rollover at full throughput', async () => {
    const { simulation, clock, tabs, startLoad, measureAdmissions } = await openRoom(3, RATE);
    for (const tab of tabs.slice(0, 2)) startLoad(tab, 'default');
    await spendUnits(simulation, tabs[2], 1);
    await clock.advance(3000);
    simulation.stopServer(false);
    clock.after(4000, () => simulation.startServer());
    clock.after(7000, () => void tabs[2].leave());
    expect((await measureAdmissions(20_000)).utilization).toBeGreaterThan(0.98);
    expect(simulation.violations).toEqual([]);
  });

  test('of a hidden, idle page holds nothing, so freezing the page blocks no peer', async () => {
    const { simulation, clock, tabs } = await openRoom(2, { units: 1, renewAfterMs: 0 });
    await spendUnits(simulation, tabs[0], 1);
    tabs[0].member.setHidden(true);
    await clock.advance(300);
    tabs[0].clock.suspendProcess(false);
    await simulation.runUntilSettled(tabs[1].api.run('default', noop), 100);
  });

  test('ends on evict, which is refused for a live member', async () => {
    const { simulation, clock, tabs } = await openRoom(2, { ...RATE, leaseMs: Number.POSITIVE_INFINITY });
    const evictPeer = (peerId) => simulation.runUntilSettled(tabs[0].cluster.evict(peerId));
    await expect(evictPeer(tabs[1].id)).rejects.toMatchObject({ code: 'refused' });
    await expect(evictPeer('unknown')).rejects.toMatchObject({ code: 'invalid-argument' });
    tabs[1].crash();
    await clock.advance(100_000);
    expect(getBooks(tabs[0])).toMatchObject({ free: 50, stranded: 50 });
    await evictPeer(tabs[1].id);
    await clock.advance(1200);
    expect(getBooks(tabs[0])).toMatchObject({ free: 100, stranded: 0 });
  });
});

describe.each([DAY_MS, undefined])('with renewAfterMs %s', (renewAfterMs) => {
  test('members that are never online together use the whole budget', async () => {
    const { simulation, joinRoom } = await openRoom(0, { units: 1000, renewAfterMs });
    const counts = [];
    for (const maxCount of [300, 300, 300, 300]) {
      const tab = await joinRoom();
      counts.push(await spendUnits(simulation, tab, maxCount));
      await simulation.runUntilSettled(tab.leave());
    }
    expect(counts).toEqual([300, 300, 300, 100]);
  });

  test('a killed member costs at most 2%', async () => {
    const { simulation, joinRoom } = await openRoom(0, { units: 1000, renewAfterMs });
    const killedMember = await joinRoom();
    await spendUnits(simulation, killedMember, 500);
    killedMember.crash();
    expect(await spendUnits(simulation, await joinRoom())).toSatisfy((count) => count >= 480 && count <= 500);
  });
});

test('a member that wakes after its lease gets back its part of a daily limit', async () => {
  const { simulation, clock, tabs } = await openRoom(2, { units: 1000, renewAfterMs: DAY_MS });
  await spendUnits(simulation, tabs[1], 100);
  tabs[1].clock.suspendProcess(true);
  await clock.advance(100_000);
  expect(getBooks(tabs[0]).reclaiming).toBeGreaterThan(0);
  tabs[1].clock.resumeProcess();
  expect(await spendUnits(simulation, tabs[1])).toBe(900);
});

describe('a declared spec', () => {
  const declareSpec = async (simulation, spec) => {
    const tab = await simulation.runUntilSettled(simulation.openTab());
    tab.api = await simulation.runUntilSettled(tab.cluster.budget('api', spec));
    return tab;
  };

  test('applies when new, does not flap during a deployment, and rolls back', async () => {
    const oldSpec = { units: 100, renewAfterMs: 60_000, lanes: { a: 1, b: 1 } };
    const newSpec = { units: 50, renewAfterMs: 30_000, lanes: { a: 2 } };
    const { simulation, clock, tabs } = await openRoom(1, oldSpec);
    await simulation.runUntilSettled(tabs[0].api.run('a', noop, { cost: 40 }));
    const newMember = await declareSpec(simulation, newSpec);
    const staleMember = await declareSpec(simulation, oldSpec);
    expect(staleMember.api.snapshot().spec).toEqual({ ...newSpec, lanes: { a: 2, b: 1 } });
    expect(staleMember.warnings).toEqual([expect.stringContaining('units is 50')]);
    await clock.advance(1000);
    expect(await simulation.runUntilSettled(newMember.api.tryReserve('a', 11))).toBeNull();
    await simulation.runUntilSettled(newMember.leave());
    await clock.advance(1000);
    expect(tabs[0].api.snapshot()).toMatchObject({ spec: oldSpec, differences: [], books: { renewing: 40 } });
  });

  test('does not undo an update until it changes', async () => {
    const { simulation, tabs, joinRoom } = await openRoom(1, RATE);
    await simulation.runUntilSettled(tabs[0].api.update({ units: 7, renewAfterMs: 2000 }));
    expect((await joinRoom()).api.snapshot().spec).toMatchObject({ units: 7, renewAfterMs: 2000 });
    const { api } = await declareSpec(simulation, { ...RATE, units: 90 });
    expect(api.snapshot().spec).toMatchObject({ units: 90, renewAfterMs: 1000 });
  });
});

test('a deleted budget rejects waiting calls, stays deleted for a member that was offline, and can be created again', async () => {
  const { simulation, clock, tabs, joinRoom } = await openRoom(3, { units: 1 });
  await spendUnits(simulation, tabs[2], 1);
  const waitingRun = trackPromise(tabs[1].api.run('default', noop));
  tabs[2].crash();
  await simulation.runUntilSettled(tabs[0].cluster.deleteBudget('api'));
  await clock.advance(100);
  const returningMember = await simulation.runUntilSettled(simulation.openTab(tabs[2].device));
  await clock.advance(1000);
  expect([waitingRun.state, await simulation.runUntilSettled(returningMember.cluster.listBudgets())]).toEqual(
    ['budget-deleted', []],
  );
  expect(await spendUnits(simulation, await joinRoom())).toBe(1);
  await expect(tabs[0].api.run('default', noop)).rejects.toMatchObject({ code: 'budget-deleted' });
});

test.each([1, 2])(
  'lanes on %d members keep their shares if every unit is used in a new generation',
  async (memberCount) => {
    const spec = { units: 1, renewAfterMs: 3000, leaseMs: 60_000, lanes: { heavy: 3, light: 1 } };
    const { simulation, clock, tabs, joinRoom } = await openRoom(memberCount, spec);
    const counts = { heavy: 0, light: 0 };
    for (const [index, lane] of ['heavy', 'light'].entries())
      for (let count = 0; count < 100; count++)
        tabs[index % memberCount].api.run(lane, () => counts[lane]++).catch(noop);
    for (let round = 0; round < 40; round++) {
      const transientMember = await joinRoom();
      await simulation.runUntilSettled(
        transientMember.api.run('heavy', noop, { maxWaitMs: 100 }).catch(noop),
      );
      await simulation.runUntilSettled(transientMember.leave());
      await clock.advance(2800);
    }
    expect(counts.heavy + counts.light).toBeGreaterThan(30);
    expect(counts.heavy / (counts.heavy + counts.light)).toBeCloseTo(0.75, 1);
  },
);

test('the last charge of a killed member survives the rollover if only idle members received it', async () => {
  const { simulation, clock, tabs } = await openRoom(2, { units: 1000, leaseMs: LEASE_MS });
  const [holder, idleMember] = tabs;
  await spendUnits(simulation, holder, 5);
  await clock.advance(1000);
  holder.dropsRequests = true;
  await spendUnits(simulation, holder, 1);
  await simulation.advanceUntil(() => idleMember.api.snapshot().charged === 6, 1000);
  holder.crash();
  await clock.advance(3 * LEASE_MS);
  expect(idleMember.api.snapshot().charged).toBe(6);
});
