import { describe, expect, test } from 'vitest';
import { openRoom, openUnleasedRoom, trackPromise } from './testing/room.ts';

const RATE_LIMIT_SPEC = { units: 100, renewAfterMs: 1000 };
const CONCURRENCY_LIMIT_SPEC = { units: 8, renewAfterMs: 0 };
const TWO_LANES = { lanes: { a: 3, b: 1 }, laneByMember: ['a', 'b'], shares: { a: 0.75, b: 0.25 } };
const NESTED_LANES = {
  lanes: { acme: { weight: 3, lanes: { chat: 3, batch: 1 } }, hobby: 1 },
  laneByMember: ['acme/chat', 'acme/batch', 'hobby', 'hobby', 'acme/batch', 'hobby', 'acme/chat', 'hobby'],
  shares: { 'acme/chat': 0.5625, 'acme/batch': 0.1875, hobby: 0.25 },
};

function expectShares({ shareByLane }, shares) {
  for (const [lane, share] of Object.entries(shares))
    expect(Math.abs(shareByLane[lane] - share), lane).toBeLessThan(0.02);
}

describe.each([1, 50])('with a latency of %i ms', (latencyMs) => {
  test.each([
    ['weights 3:1 on two members', RATE_LIMIT_SPEC, TWO_LANES, { concurrency: 64 }],
    ['weights 3:1 with four concurrent requests per caller', RATE_LIMIT_SPEC, TWO_LANES, { concurrency: 4 }],
    ['a nested tree over eight members', RATE_LIMIT_SPEC, NESTED_LANES, { concurrency: 32 }],
    ['weights 3:1 in a concurrency limit', CONCURRENCY_LIMIT_SPEC, TWO_LANES, { jobMs: 50 }],
    ['a nested tree of a concurrency limit', CONCURRENCY_LIMIT_SPEC, NESTED_LANES, { jobMs: 100 }],
  ])(
    '%s: shares match the weights at high utilization',
    async (_, spec, { lanes, laneByMember, shares }, loadOptions) => {
      const { simulation, clock, tabs, startLoad, measureAdmissions } = await openRoom(laneByMember.length, {
        ...spec,
        lanes,
      });
      simulation.setConditions({ latencyMs });
      for (const [index, lane] of laneByMember.entries()) startLoad(tabs[index], lane, loadOptions);
      await clock.advance(2000);
      const result = await measureAdmissions(20_000);
      expectShares(result, shares);
      expect(result.utilization).toBeGreaterThan(
        spec === CONCURRENCY_LIMIT_SPEC && latencyMs === 50 ? 0.85 : 0.95,
      );
      expect(simulation.violations).toEqual([]);
    },
  );

  test('members that start a backlog simultaneously divide the first round', async () => {
    const { simulation, tabs, startLoad, measureAdmissions } = await openRoom(4, {
      ...RATE_LIMIT_SPEC,
      lanes: { a: 1, b: 1, c: 1, d: 1 },
    });
    simulation.setConditions({ latencyMs });
    for (const [index, tab] of tabs.entries()) startLoad(tab, 'abcd'[index], { concurrency: 100 });
    expect((await measureAdmissions(900)).unitsByTab).toEqual([25, 25, 25, 25]);
  });

  test('shares converge within 2 s after a lane becomes active, and after a partition ends', async () => {
    const { simulation, clock, tabs, startLoad, measureAdmissions, partitionTabs } = await openRoom(2, {
      ...RATE_LIMIT_SPEC,
      lanes: TWO_LANES.lanes,
    });
    simulation.setConditions({ latencyMs });
    startLoad(tabs[1], 'b', { concurrency: 64 });
    await clock.advance(2000);
    expect((await measureAdmissions(10_000)).utilization).toBeGreaterThan(0.95);
    const stopLoad = startLoad(tabs[0], 'a', { concurrency: 64 });
    await clock.advance(2000);
    expectShares(await measureAdmissions(6000), TWO_LANES.shares);
    partitionTabs(tabs[1]);
    stopLoad();
    await clock.advance(20_000);
    startLoad(tabs[0], 'a', { concurrency: 64 });
    simulation.healNetwork();
    await clock.advance(2000);
    expectShares(await measureAdmissions(6000), TWO_LANES.shares);
  });
});

test('two lanes of one member receive shares in proportion to their weights', async () => {
  const { clock, tabs, startLoad, measureAdmissions } = await openRoom(1, {
    ...RATE_LIMIT_SPEC,
    lanes: TWO_LANES.lanes,
  });
  for (const lane of TWO_LANES.laneByMember) startLoad(tabs[0], lane, { concurrency: 4 });
  await clock.advance(2000);
  expectShares(await measureAdmissions(10_000), TWO_LANES.shares);
});

test('the unused share of a lane is allocated to other lanes', async () => {
  const { clock, tabs, startLoad, measureAdmissions } = await openRoom(2, {
    ...RATE_LIMIT_SPEC,
    lanes: TWO_LANES.lanes,
  });
  startLoad(tabs[0], 'a', { concurrency: 2, jobMs: 100 });
  startLoad(tabs[1], 'b', { concurrency: 64 });
  await clock.advance(5000);
  const { utilization, unitsByTab } = await measureAdmissions(20_000);
  expect(utilization).toBeGreaterThan(0.95);
  expect([unitsByTab[0] > 200, unitsByTab[1] > 1500]).toEqual([true, true]);
});

test('an open reservation withholds no free units from other lanes', async () => {
  const { simulation, clock, tabs, startLoad } = await openRoom(3, {
    units: 900,
    renewAfterMs: 3_600_000,
    lanes: { a: 9, b: 1 },
  });
  const stopLoad = startLoad(tabs[0], 'a', { concurrency: 32, jobMs: 5 });
  await simulation.advanceUntil(() => tabs[0].api.snapshot().charged > 320, 1000, 1);
  stopLoad();
  await simulation.runUntilSettled(tabs[0].api.reserve('a'));
  const runs = Array.from({ length: 400 }, () => trackPromise(tabs[1].api.run('b', () => {})));
  await clock.advance(500);
  expect(runs.filter(({ state }) => state !== 'resolved')).toEqual([]);
});

test.each([RATE_LIMIT_SPEC, { units: 10, renewAfterMs: 0 }])(
  'an idle lane with advertised demand retains only its share of %j',
  async (spec) => {
    const { clock, tabs, startLoad, measureAdmissions } = await openRoom(2, {
      ...spec,
      lanes: { a: 9, b: 1 },
    });
    tabs[1].api.advertise('b', spec.units);
    await clock.advance(500);
    startLoad(tabs[0], 'a', { concurrency: 32, jobMs: 20 });
    await clock.advance(2000);
    expect((await measureAdmissions(10_000)).utilization).toBeGreaterThan(0.85);
    expect(tabs[1].api.snapshot().lanes[1].holdings).toBe(spec.units / 10);
  },
);

test('one backlogged member among eight idle members receives the whole budget', async () => {
  const { clock, tabs, startLoad, measureAdmissions } = await openRoom(9, RATE_LIMIT_SPEC);
  startLoad(tabs[4], 'default', { concurrency: 1, jobMs: 1 });
  await clock.advance(1000);
  expect((await measureAdmissions(10_000)).utilization).toBeGreaterThan(0.95);
});

test('a lane that exceeds its share reports the wait reason over-share', async () => {
  const { simulation, tabs, startLoad } = await openRoom(2, {
    ...CONCURRENCY_LIMIT_SPEC,
    lanes: TWO_LANES.lanes,
  });
  for (const [index, lane] of TWO_LANES.laneByMember.entries()) startLoad(tabs[index], lane, { jobMs: 50 });
  const isOverShare = () => tabs.some(({ api }) => api.snapshot().waiting[0]?.reason === 'over-share');
  expect(await simulation.advanceUntil(isOverShare, 2000)).toBe(true);
});

test.each([0, 1000])(
  'large requests are not starved by continuous small requests (renewAfterMs %i)',
  async (renewAfterMs) => {
    const { simulation, clock, tabs, auditor, startLoad, measureAdmissions } = await openRoom(4, {
      units: 100,
      renewAfterMs,
    });
    for (const tab of tabs) startLoad(tab, 'default', { concurrency: 40, jobMs: 100 });
    await clock.advance(1000);
    const largeRuns = [1, 2].map((index) =>
      trackPromise(tabs[index].api.run('default', () => auditor.recordAdmission(80)(80), { cost: 80 })),
    );
    await clock.advance(8000);
    expect(largeRuns.map(({ state }) => state)).toEqual(['resolved', 'resolved']);
    expect((await measureAdmissions(3000)).utilization).toBeGreaterThan(0.8);
    expect(simulation.violations).toEqual([]);
  },
);

test.each([100, 120])(
  'a request for %i of 120 units is not starved in a window that is longer than the lease',
  async (cost) => {
    const { simulation, clock, tabs, auditor, startLoad } = await openRoom(6, {
      units: 120,
      renewAfterMs: 5000,
      leaseMs: 4000,
    });
    simulation.setConditions({ latencyMs: 2 });
    for (const tab of tabs) startLoad(tab, 'default', { concurrency: 3 });
    await clock.advance(7700);
    const largeRun = trackPromise(
      tabs[0].api.run('default', () => auditor.recordAdmission(cost)(cost), { cost }),
    );
    await clock.advance(11_000);
    expect([largeRun.state, simulation.violations]).toEqual(['resolved', []]);
  },
);

test('a request is admitted when its units are reachable only through a third member', async () => {
  const { simulation, clock, tabs } = await openUnleasedRoom(3, { units: 90 });
  for (const requester of tabs) {
    const unreachablePeer = tabs[(tabs.indexOf(requester) + 1) % 3];
    simulation.network.cut(requester.id, unreachablePeer.id);
    simulation.network.cut(unreachablePeer.id, requester.id);
    await clock.advance(3000);
    (await simulation.runUntilSettled(requester.api.reserve('default', 55), 5000)).cancel();
    simulation.healNetwork();
    await clock.advance(4000);
  }
  expect(tabs[0].api.snapshot().books.free).toBe(90);
});

test('a wall clock skew of 30 s does not shift a renewal period of 60 s', async () => {
  const { simulation, clock, tabs, startLoad, measureAdmissions } = await openRoom(3, {
    units: 5,
    renewAfterMs: 60_000,
  });
  for (const [index, tab] of tabs.entries()) tab.device.wallOffsetMs = (index - 1) * 30_000;
  await clock.advance(52_000);
  for (const tab of tabs) startLoad(tab, 'default', { concurrency: 4 });
  expect([
    (await measureAdmissions(59_900)).totalUnits,
    (await measureAdmissions(1000)).totalUnits,
    simulation.violations,
  ]).toEqual([5, 5, []]);
});
