import { describe, expect, onTestFinished, test } from 'vitest';
import { LocalDemand } from '../budget/demand/local-demand.ts';
import { patchMethod } from './patch.ts';
import { noop, openRoom, trackPromise } from './testing/room.ts';

describe('a room of 32 members, in which renewal is faster than replication', () => {
  async function openBackloggedRoom() {
    const spec = { units: 400, renewAfterMs: 1000, lanes: { heavy: 3, light: 1 } };
    const room = await openRoom(32, spec, { joinsConcurrently: true });
    room.simulation.setConditions({ latencyMs: 20, jitterMs: 20 });
    for (const [index, tab] of room.tabs.entries())
      room.startLoad(tab, index % 2 ? 'light' : 'heavy', { jobMs: 1 });
    return room;
  }

  test('maintains the shares, and its transfers converge', async () => {
    const { simulation, tabs, measureAdmissions } = await openBackloggedRoom();
    await measureAdmissions(20_000);
    let transferredUnits = 0;
    tabs[0].cluster.onEvent((event) => {
      if (event.type === 'Transfer') transferredUnits += event.units;
    });
    const { utilization, totalUnits, shareByLane } = await measureAdmissions(20_000);
    expect(Math.abs(shareByLane.heavy - 0.75)).toBeLessThan(0.02);
    expect([utilization > 0.98, transferredUnits < totalUnits / 100, simulation.violations]).toEqual([
      true,
      true,
      [],
    ]);
  });

  test('admits one request for the whole supply', async () => {
    const { simulation, tabs, measureAdmissions } = await openBackloggedRoom();
    await measureAdmissions(5000);
    const run = trackPromise(tabs[0].api.run('heavy', noop, { cost: 400 }));
    await measureAdmissions(30_000);
    expect([run.state, simulation.violations]).toEqual(['resolved', []]);
  });

  test('transfers units to a member with a deficit before the next broadcast', async () => {
    const { clock, tabs } = await openRoom(32, { units: 3200 }, { joinsConcurrently: true });
    await clock.advance(10_000);
    const [{ api }] = tabs;
    trackPromise(api.run('default', noop, { cost: 90 }));
    await clock.advance(100);
    const run = trackPromise(api.run('default', noop, { cost: 50 }));
    await clock.advance(100);
    expect(run.state).toBe('resolved');
  });
});

test.each([0, 5])(
  '1,000 backlogged lanes receive their shares at a bounded cost per admission (renewAfterMs %i)',
  async (renewAfterMs) => {
    const laneNames = Array.from({ length: 1000 }, (_, index) => `${index}`);
    const lanes = Object.fromEntries(laneNames.map((name, index) => [name, index % 2 ? 3 : 1]));
    const { tabs, startLoad, measureAdmissions } = await openRoom(1, { units: 50, renewAfterMs, lanes });
    for (const name of laneNames) startLoad(tabs[0], name, { concurrency: 2, jobMs: 5 });
    await measureAdmissions(200);
    let demandUpdateCount = 0;
    onTestFinished(
      patchMethod(
        LocalDemand.prototype,
        'updateDemands',
        (updateDemands) =>
          function (...args) {
            demandUpdateCount += this.demands.size;
            updateDemands.apply(this, args);
          },
      ),
    );
    const { totalUnits, shareByLane } = await measureAdmissions(1500);
    const heavyShare = laneNames.reduce((sum, name, index) => sum + (index % 2) * shareByLane[name], 0);
    expect(Math.abs(heavyShare - 0.75)).toBeLessThan(0.02);
    expect(demandUpdateCount / totalUnits).toBeLessThan(60);
  },
);
