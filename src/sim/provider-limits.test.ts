import { describe, expect, test } from 'vitest';
import { sleep } from '../base/clock.ts';
import { getWaitReasons, noop, openRoom, trackPromise } from './testing/room.ts';

/** Starts `concurrency` request loops on `tab`, and appends each start to `starts`. */
function startCalls({ clock }, tab, starts, { lane = 'default', concurrency = 8, jobMs = 5, cost = 1 } = {}) {
  const runJob = () => {
    starts.push({ atMs: clock.now(), wallMs: clock.wall(), lane, cost });
    return sleep(tab.clock, jobMs);
  };
  const runJobLoop = async () => {
    for (;;) await tab.api.run(lane, runJob, { cost });
  };
  for (let loopCount = 0; loopCount < concurrency; loopCount++) runJobLoop().catch(noop);
}

const sumCosts = (starts) => starts.reduce((sum, { cost }) => sum + cost, 0);

/** The most units that started within any half-open interval of `windowMs`. */
function getPeakUnits(starts, windowMs) {
  return Math.max(
    ...starts.map(({ atMs }) =>
      sumCosts(starts.filter((other) => other.atMs >= atMs && other.atMs < atMs + windowMs)),
    ),
  );
}

/** The lowest level of a bucket that knows nothing of Heddle. */
function getLowestLevel(starts, units, windowMs) {
  let [level, lowestLevel, previousMs] = [units, units, 0];
  for (const { atMs, cost } of starts) {
    level = Math.min(units, level + ((atMs - previousMs) * units) / windowMs) - cost;
    lowestLevel = Math.min(lowestLevel, level);
    previousMs = atMs;
  }
  return lowestLevel;
}

async function measureStarts(memberCount, spec, durationMs, load) {
  const room = await openRoom(memberCount, spec);
  const starts = [];
  for (const tab of room.tabs) startCalls(room, tab, starts, load);
  await room.clock.advance(durationMs);
  return { ...room, starts };
}

describe("countFrom: 'start'", () => {
  test('one call a second with 1.5 s responses uses 90% of the limit', async () => {
    const spec = { units: 1, renewAfterMs: 1000, countFrom: 'start' };
    const { starts } = await measureStarts(1, spec, 30_000, { jobMs: 1500 });
    expect(starts.length).toBeGreaterThanOrEqual(27);
    expect(getPeakUnits(starts, 1100)).toBe(1);
  });

  test('a call that ends within the margin counts from its end, and is charged its real cost', async () => {
    const { tabs, clock, simulation } = await openRoom(1, {
      units: 10,
      renewAfterMs: 1000,
      countFrom: 'start',
      marginMs: 500,
    });
    const [{ api, clock: tabClock }] = tabs;
    await simulation.runUntilSettled(
      api.run('default', ({ charge }) => sleep(tabClock, 50).then(() => charge(4)), { cost: 10 }),
    );
    await clock.advance(900);
    expect(api.snapshot()).toMatchObject({ charged: 4, books: { renewing: 4 } });
    await clock.advance(200);
    expect(api.snapshot().books.renewing).toBe(0);
  });

  test('three members with long calls stay within the limit, and use it', async () => {
    const spec = { units: 60, renewAfterMs: 3000, countFrom: 'start' };
    const { starts } = await measureStarts(3, spec, 21_000, { jobMs: 2500, concurrency: 35 });
    expect(starts.length).toBeGreaterThanOrEqual(0.97 * 420);
    expect(getPeakUnits(starts, 3100)).toBe(60);
  });
});

describe('token bucket', () => {
  test.each([
    ['held by members', 3000, 60_000, 'start', 2500],
    ['held by members, with short calls', 3000, 60_000, 'end', 5],
    ['held by the pool', 20_000, 4000, 'end', 5],
  ])('%s refills continuously and never overdraws', async (_, renewAfterMs, leaseMs, countFrom, jobMs) => {
    const spec = { units: 3000, renewAfterMs, leaseMs, countFrom, algorithm: 'token-bucket' };
    const { starts } = await measureStarts(3, spec, 15_000, { cost: 50, jobMs, concurrency: 35 });
    expect(getLowestLevel(starts, 3000, renewAfterMs)).toBeGreaterThanOrEqual(0);
    expect(sumCosts(starts) / (3000 * (1 + 15_000 / renewAfterMs))).toBeGreaterThan(0.96);
  });
});

test('a token bucket loses no refill to estimates that long calls leave unused', async () => {
  const spec = { units: 3000, renewAfterMs: 3000, countFrom: 'start', algorithm: 'token-bucket' };
  const { tabs, clock } = await openRoom(2, spec);
  const starts = [];
  const runJobLoop = async (tab) => {
    const runJob = async ({ charge }) => {
      starts.push({ atMs: clock.now(), cost: 50 });
      await sleep(tab.clock, 1200);
      charge(50);
    };
    for (;;) await tab.api.run('default', runJob, { cost: 100 });
  };
  for (const tab of tabs) for (let loopCount = 0; loopCount < 30; loopCount++) runJobLoop(tab).catch(noop);
  await clock.advance(15_000);
  expect(getLowestLevel(starts, 3000, 3000)).toBeGreaterThanOrEqual(0);
  // The calls in flight still hold 1,200 unused units.
  expect(sumCosts(starts)).toBeGreaterThan(0.97 * (18_000 - 1200));
});

describe('calendar reset', () => {
  test.each([60_000, 4000, Number.POSITIVE_INFINITY])(
    'with leaseMs %d, each minute admits the limit within 2 s',
    async (leaseMs) => {
      const { starts } = await measureStarts(2, { units: 20, resetEvery: 'minute', leaseMs }, 190_000);
      const [, ...laterMinutes] = Map.groupBy(starts, ({ wallMs }) => Math.floor(wallMs / 60_000)).values();
      expect(laterMinutes.map(sumCosts)).toEqual([20, 20, 20]);
      expect(Math.max(...laterMinutes.flat().map(({ wallMs }) => wallMs % 60_000))).toBeLessThan(2000);
    },
  );
});

describe('burst', () => {
  test.each([1, 5])('%d spaces the starts of three members, and uses the limit', async (burst) => {
    const spec = { units: 60, renewAfterMs: 60_000, countFrom: 'start', burst };
    const { starts, tabs } = await measureStarts(3, spec, 90_000, { jobMs: 1500 });
    expect(getPeakUnits(starts, 1000 * burst)).toBe(burst);
    expect(starts.length).toBeGreaterThanOrEqual(0.95 * 90);
    expect(tabs.flatMap(getWaitReasons)).toContain('burst');
    expect(tabs[0].cluster.snapshot().budgets).toEqual(['api']);
  });

  test('a cost above it starts alone, and delays the next start in proportion', async () => {
    const { starts } = await measureStarts(2, { units: 100, renewAfterMs: 10_000, burst: 5 }, 9000, {
      cost: 20,
    });
    expect(getPeakUnits(starts, 2000)).toBe(20);
    expect(starts).toHaveLength(5);
  });

  test('applies to calls that were waiting when it was added, and not after it is removed', async () => {
    const { starts, tabs, clock, simulation } = await measureStarts(
      1,
      { units: 10, renewAfterMs: 2000 },
      500,
      { concurrency: 30 },
    );
    await simulation.runUntilSettled(tabs[0].api.update({ burst: 1 }));
    starts.length = 0;
    await clock.advance(4000);
    expect(getPeakUnits(starts, 200)).toBe(1);
    await simulation.runUntilSettled(tabs[0].api.update({ burst: null, units: 100 }));
    starts.length = 0;
    await clock.advance(3000);
    expect(getPeakUnits(starts, 200)).toBeGreaterThan(50);
  });

  test('keeps the weights of lanes', async () => {
    const room = await openRoom(2, {
      units: 200,
      renewAfterMs: 2000,
      burst: 10,
      lanes: { chat: 3, batch: 1 },
    });
    const starts = [];
    for (const tab of room.tabs)
      for (const lane of ['chat', 'batch']) startCalls(room, tab, starts, { lane, concurrency: 30 });
    await room.clock.advance(10_000);
    expect(starts.filter(({ lane }) => lane === 'chat').length / starts.length).toBeCloseTo(0.75, 1);
  });
});

describe('lane limits', () => {
  test('max holds across members while the other lanes are idle', async () => {
    const spec = { units: 100, renewAfterMs: 1000, lanes: { chat: 1, batch: { max: 30 } } };
    const { starts, tabs, simulation } = await measureStarts(3, spec, 4900, { lane: 'batch' });
    expect(getPeakUnits(starts, 1000)).toBe(30);
    expect(starts).toHaveLength(150);
    const error = await simulation.runUntilSettled(
      tabs[0].api.run('batch', noop, { maxWaitMs: 1 }).catch((cause) => cause),
    );
    expect(error).toMatchObject({ code: 'timeout', reason: 'lane-max' });
    await expect(tabs[0].api.run('batch', noop, { cost: 31 })).rejects.toThrow(
      'the 30 units that max allows',
    );
  });

  test.each([
    [{ chat: { reserved: 20 }, batch: 1 }, 80],
    [{ chat: { reserved: 20 }, search: { reserved: 10 }, batch: 1 }, 70],
  ])('with %j, a call on another member does not wait behind a backlog', async (lanes, sharedUnits) => {
    const room = await openRoom(2, { units: 100, renewAfterMs: 10_000, lanes });
    const [batchStarts, chatStarts] = [[], []];
    startCalls(room, room.tabs[0], batchStarts, { lane: 'batch', concurrency: 200 });
    await room.clock.advance(2000);
    expect(batchStarts).toHaveLength(sharedUnits);
    expect(room.tabs[0].api.snapshot().waiting).toEqual([
      { lane: 'batch', cost: 1, count: 200, reason: 'reserved' },
    ]);
    startCalls(room, room.tabs[1], chatStarts, { lane: 'chat', concurrency: 40 });
    await room.clock.advance(500);
    expect(chatStarts).toHaveLength(20);
  });

  test('lanes with reserves together use the whole limit', async () => {
    const room = await openRoom(2, {
      units: 100,
      renewAfterMs: 1000,
      lanes: { a: { reserved: 20 }, b: { reserved: 30 } },
    });
    const starts = [];
    for (const tab of room.tabs)
      for (const lane of ['a', 'b']) startCalls(room, tab, starts, { lane, concurrency: 50 });
    await room.clock.advance(4900);
    expect(getPeakUnits(starts, 1000)).toBe(100);
    expect(starts.length).toBeGreaterThan(480);
  });

  test('an update that contradicts them is refused, and changes nothing', async () => {
    const { tabs, simulation } = await openRoom(1, {
      units: 100,
      lanes: { chat: { reserved: 20 }, batch: 1 },
    });
    await expect(simulation.runUntilSettled(tabs[0].api.resize(10))).rejects.toThrow(
      'reserved (20) exceeds units (10)',
    );
    expect(tabs[0].api.snapshot().spec.units).toBe(100);
  });
});

describe('overdraft', () => {
  test('is repaid before any member admits more', async () => {
    const { tabs, clock, simulation } = await openRoom(2, { units: 100, renewAfterMs: 5000 });
    await simulation.runUntilSettled(tabs[1].api.run('default', noop, { cost: 10 }));
    const result = await simulation.runUntilSettled(
      tabs[0].api.run('default', ({ charge }) => charge(130) ?? 'result', { cost: 20 }),
    );
    await clock.advance(300);
    expect(result).toBe('result');
    for (const { api } of tabs)
      expect(api.snapshot()).toMatchObject({
        charged: 140,
        supply: 140,
        overdraft: 40,
        pendingBurn: 0,
        books: { renewing: 140 },
      });
    const outcome = trackPromise(tabs[1].api.run('default', noop));
    await clock.advance(4500);
    expect(outcome.state).toBe('pending');
    await clock.advance(1000);
    expect(outcome.state).toBe('resolved');
    expect(tabs[0].api.snapshot()).toMatchObject({ supply: 100, overdraft: 0 });
  });

  test('outlasts the member that caused it', async () => {
    const { tabs, clock, simulation, joinRoom } = await openRoom(1, {
      units: 100,
      renewAfterMs: 2000,
      algorithm: 'token-bucket',
    });
    (await simulation.runUntilSettled(tabs[0].api.reserve('default', 10))).complete(400);
    const chargedAtMs = clock.now();
    await simulation.runUntilSettled(tabs[0].cluster.leave());
    const { api } = await joinRoom();
    await simulation.runUntilSettled(api.run('default', noop));
    expect(clock.now() - chargedAtMs).toBeGreaterThan(6000);
    expect(clock.now() - chargedAtMs).toBeLessThan(7000);
  });

  test('leaves headroom while later calls run, and none afterwards', async () => {
    const { tabs, clock, simulation } = await openRoom(1, {
      units: 1000,
      renewAfterMs: 2000,
      countFrom: 'start',
    });
    const [{ api, clock: tabClock }] = tabs;
    await simulation.runUntilSettled(
      api.run('default', ({ charge }) => sleep(tabClock, 50).then(() => charge(60)), { cost: 10 }),
    );
    await clock.advance(2500);
    const reservation = await simulation.runUntilSettled(api.reserve('default', 500));
    const outcome = trackPromise(api.run('default', noop, { cost: 500 }));
    await clock.advance(500);
    expect(outcome.state).toBe('pending');
    reservation.complete();
    await clock.advance(50);
    expect(outcome.state).toBe('resolved');
  });

  test('is refused by a concurrency limit', async () => {
    const { tabs, simulation } = await openRoom(1, { units: 5, renewAfterMs: 0 });
    const reservation = await simulation.runUntilSettled(tabs[0].api.reserve('default', 1));
    expect(() => reservation.complete(2)).toThrow('cost must not exceed the reservation');
  });
});

test.each([
  [{ renewAfterMs: 5000 }, 4900],
  [{ renewAfterMs: 5000, algorithm: 'token-bucket' }, 2400],
  [{}, undefined],
])('a timeout in a budget with %j estimates the further wait', async (fields, expectedMs) => {
  const { tabs, simulation } = await openRoom(1, { units: 10, ...fields });
  await simulation.runUntilSettled(tabs[0].api.run('default', noop, { cost: 10 }));
  const { retryAfterMs } = await simulation.runUntilSettled(
    tabs[0].api.run('default', noop, { cost: 5, maxWaitMs: 100 }).catch((error) => error),
  );
  expect(retryAfterMs).toEqual(expectedMs && expect.closeTo(expectedMs, -2));
});
