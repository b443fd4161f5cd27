import { describe, expect, test } from 'vitest';
import { sleep } from '../base/clock.ts';
import { formatBudgetFile, parseBudgetFile } from '../client/budgets/budget-file.ts';
import { KEY_BATCH_MAX, KEYS_MAX } from '../protocol/key-exchange.ts';
import { unpackRows } from '../protocol/key-rows.ts';
import { Device } from './disk.ts';
import { Simulation } from './simulation.ts';
import { noop, trackPromise } from './testing/room.ts';

async function openKeyedRoom(memberCount, spec, createDevice = () => new Device()) {
  const simulation = await Simulation.create(1);
  const { clock } = simulation;
  const settle = (promise) => simulation.runUntilSettled(promise);
  const tabs = [];
  while (tabs.length < memberCount) {
    const tab = await settle(simulation.openTab(createDevice()));
    tab.hosts = await settle(tab.cluster.keyedBudget('hosts', spec));
    tabs.push(tab);
  }
  const admissions = [];
  const startLoad = (tab, lane, { key = 'a', jobMs = 0, cost = 1, concurrency = 20 } = {}) => {
    const runJob = async () => {
      admissions.push({ tab, lane, atMs: clock.now() });
      if (jobMs) await sleep(tab.clock, jobMs);
    };
    const runJobs = async () => {
      for (;;) await tab.hosts.get(key).run(lane, runJob, { cost });
    };
    for (let index = 0; index < concurrency; index++) runJobs().catch(noop);
  };
  const countPeak = (windowMs, selected = admissions) =>
    Math.max(
      ...selected.map(
        ({ atMs }) => selected.filter((other) => other.atMs >= atMs && other.atMs < atMs + windowMs).length,
      ),
    );
  const listLane = (lane) => admissions.filter((admission) => admission.lane === lane);
  const tryReserve = (tab, key, cost = 1) => settle(tab.hosts.get(key).tryReserve('default', cost));
  return { simulation, clock, tabs, settle, admissions, startLoad, countPeak, listLane, tryReserve };
}

describe('limits of a key', () => {
  test('members share a key equally and use its whole quota', async () => {
    const { clock, tabs, startLoad, countPeak, admissions } = await openKeyedRoom(3, {
      units: 30,
      renewAfterMs: 1000,
    });
    for (const tab of tabs) startLoad(tab, 'default');
    await clock.advance(9900);
    expect(countPeak(1000)).toBe(30);
    expect(admissions.length).toBe(300);
    for (const tab of tabs) expect(admissions.filter((job) => job.tab === tab).length).toBeGreaterThan(85);
  });

  test('lanes on different members share a key by weight', async () => {
    const spec = { units: 20, renewAfterMs: 500, lanes: { chat: 3, batch: 1 } };
    const { clock, tabs, startLoad, listLane, admissions } = await openKeyedRoom(2, spec);
    startLoad(tabs[0], 'batch', { concurrency: 40 });
    startLoad(tabs[1], 'chat', { concurrency: 40 });
    await clock.advance(20_000);
    expect(Math.abs(listLane('chat').length / admissions.length - 0.75)).toBeLessThan(0.03);
  });

  test('a member that reuses the slots of a concurrency limit yields to one that waits', async () => {
    const { clock, tabs, startLoad, countPeak, admissions } = await openKeyedRoom(2, {
      units: 2,
      renewAfterMs: 0,
    });
    startLoad(tabs[0], 'default', { jobMs: 50 });
    await clock.advance(500);
    admissions.length = 0;
    startLoad(tabs[1], 'default', { jobMs: 50 });
    await clock.advance(5000);
    expect(countPeak(50)).toBe(2);
    for (const tab of tabs) expect(admissions.filter((job) => job.tab === tab).length).toBeGreaterThan(80);
  });

  test('lanes whose callers await each call share a key by weight', async () => {
    const spec = { units: 1, renewAfterMs: 50, lanes: { chat: 3, batch: 1 } };
    const { clock, tabs, startLoad, listLane, admissions } = await openKeyedRoom(2, spec);
    startLoad(tabs[0], 'batch', { concurrency: 1 });
    startLoad(tabs[1], 'chat', { concurrency: 1 });
    await clock.advance(10_000);
    expect(Math.abs(listLane('chat').length / admissions.length - 0.75)).toBeLessThan(0.03);
  });

  test('a lane that reuses a slot yields to another lane of the same member', async () => {
    const spec = { units: 1, renewAfterMs: 0, lanes: { chat: 1, batch: 1 } };
    const { clock, tabs, startLoad, listLane } = await openKeyedRoom(1, spec);
    startLoad(tabs[0], 'batch', { jobMs: 50, concurrency: 1 });
    await clock.advance(200);
    startLoad(tabs[0], 'chat', { jobMs: 50, concurrency: 1 });
    await clock.advance(2000);
    for (const lane of ['chat', 'batch']) expect(listLane(lane).length).toBeGreaterThan(15);
  });

  test.each([0, 2])('small requests do not starve a large one, with %i units reserved', async (reserved) => {
    const spec = { units: 10, renewAfterMs: 500, lanes: { chat: { reserved }, small: 1, large: 1 } };
    const { clock, tabs, startLoad, listLane } = await openKeyedRoom(2, spec);
    for (let index = 0; index < 10; index++)
      startLoad(tabs[0], 'small', { jobMs: 37 * index, concurrency: 2 });
    await clock.advance(2000);
    startLoad(tabs[1], 'large', { cost: 8, concurrency: 1 });
    await clock.advance(10_000);
    expect(listLane('large').length).toBeGreaterThan(4);
  });

  test('max and reserved apply to each key', async () => {
    const lanes = { chat: { reserved: 4 }, batch: { max: 3 }, other: 1 };
    const { clock, tabs, startLoad, countPeak, listLane, settle } = await openKeyedRoom(2, {
      units: 10,
      renewAfterMs: 1000,
      lanes,
    });
    startLoad(tabs[0], 'batch');
    startLoad(tabs[0], 'other', { key: 'b' });
    await clock.advance(3500);
    expect([countPeak(1000, listLane('batch')), countPeak(1000, listLane('other'))]).toEqual([3, 6]);
    expect(await settle(tabs[1].hosts.get('b').tryReserve('chat', 4))).not.toBeNull();
    await expect(settle(tabs[1].hosts.get('a').reserve('batch', 1, { maxWaitMs: 0 }))).rejects.toMatchObject({
      reason: 'lane-max',
    });
    await expect(tabs[1].hosts.get('c').reserve('batch', 4)).rejects.toMatchObject({
      code: 'cost-exceeds-budget',
    });
  });

  test('burst spaces the starts of all members', async () => {
    const { clock, tabs, startLoad, countPeak, admissions } = await openKeyedRoom(2, {
      units: 20,
      renewAfterMs: 4000,
      burst: 2,
    });
    for (const tab of tabs) startLoad(tab, 'default', { jobMs: 20 });
    await clock.advance(12_000);
    expect(countPeak(400)).toBe(2);
    expect(admissions.length).toBeGreaterThan(54);
  });

  test('a token bucket refills continuously', async () => {
    const { clock, tabs, startLoad, admissions } = await openKeyedRoom(2, {
      units: 20,
      renewAfterMs: 2000,
      algorithm: 'token-bucket',
    });
    for (const tab of tabs) startLoad(tab, 'default');
    await clock.advance(5000);
    expect(admissions.length).toBeLessThanOrEqual(70);
    expect(admissions.length).toBeGreaterThan(66);
  });

  test('a reserve in a token bucket keeps its part of the refill rate', async () => {
    const lanes = { chat: { reserved: 10 }, batch: 1 };
    const spec = { units: 20, renewAfterMs: 1000, algorithm: 'token-bucket', lanes };
    const { clock, tabs, startLoad, admissions } = await openKeyedRoom(1, spec);
    startLoad(tabs[0], 'batch');
    await clock.advance(5050);
    expect(admissions.length).toBe(60);
  });

  test("countFrom: 'start' renews the units of work that is still running", async () => {
    const { clock, tabs, startLoad, countPeak, admissions } = await openKeyedRoom(1, {
      units: 5,
      renewAfterMs: 1000,
      countFrom: 'start',
    });
    startLoad(tabs[0], 'default', { jobMs: 2500 });
    await clock.advance(11_000);
    expect([countPeak(1100), admissions.length]).toEqual([5, 50]);
  });

  test('a calendar limit renews at the reset, and a fixed total never', async () => {
    const { clock, tabs, tryReserve, settle } = await openKeyedRoom(1, { units: 2, resetEvery: 'minute' });
    const [tab] = tabs;
    await clock.advance(61_000 - (clock.wall() % 60_000));
    (await tryReserve(tab, 'a', 2)).complete();
    await clock.advance(58_000);
    expect(await tryReserve(tab, 'a')).toBeNull();
    await clock.advance(1500);
    (await tryReserve(tab, 'a', 1)).complete();
    await settle(tab.hosts.update({ resetEvery: null }));
    await clock.advance(70_000);
    const largeRequest = trackPromise(tab.hosts.get('a').reserve('default', 2));
    await settle(tab.hosts.get('a').reserve('default', 1));
    expect(largeRequest.state).toBe('pending');
  });

  test('an overdraft is repaid before the key admits more, and a refund is usable at once', async () => {
    const { clock, tabs, tryReserve, settle } = await openKeyedRoom(2, { units: 10, renewAfterMs: 1000 });
    (await tryReserve(tabs[0], 'a')).complete(15);
    (await tryReserve(tabs[0], 'b', 10)).complete(3);
    await clock.advance(20);
    const error = await settle(tabs[1].hosts.get('a').reserve('default', 1, { maxWaitMs: 0 })).catch(
      (cause) => cause,
    );
    expect(error).toMatchObject({ code: 'timeout', reason: 'no-units' });
    expect(error.retryAfterMs).toBeGreaterThan(950);
    expect(await tryReserve(tabs[1], 'b', 8)).toBeNull();
    expect(await tryReserve(tabs[1], 'b', 7)).not.toBeNull();
  });
});

describe('members', () => {
  test('a hot key is admitted from held units, which return when it is idle', async () => {
    const { simulation, clock, tabs, settle, tryReserve } = await openKeyedRoom(2, {
      units: 100_000,
      renewAfterMs: 5000,
    });
    let requestCount = 0;
    simulation.arbiterRequests.on((_, { op }) => (requestCount += Number(op === 'sync-keys')));
    const runJobs = async () => {
      for (let index = 0; index < 5000; index++) await tabs[0].hosts.get('a').run('default', noop);
    };
    await settle(runJobs());
    expect(requestCount).toBeLessThan(30);
    await clock.advance(4100);
    expect(await tryReserve(tabs[1], 'a', 95_001)).toBeNull();
    expect(await tryReserve(tabs[1], 'a', 95_000)).not.toBeNull();
  });

  test.each([undefined, 'token-bucket'])(
    'a call that ends at once takes one report, and renews on time with algorithm %s',
    async (algorithm) => {
      const spec = { units: 2, renewAfterMs: 2000, algorithm };
      const { simulation, clock, tabs, settle, tryReserve } = await openKeyedRoom(2, spec);
      const keys = ['a', 'b', 'c'];
      const reportedKeys = [];
      simulation.arbiterRequests.on((_, { reports = [] }) =>
        reportedKeys.push(...unpackRows(reports).map(([key]) => key)),
      );
      await settle(Promise.all(keys.map((key) => tabs[0].hosts.get(key).run('default', noop, { cost: 2 }))));
      await clock.advance(1800);
      expect(reportedKeys).toEqual(keys);
      expect(await tryReserve(tabs[1], 'a', 2)).toBeNull();
      await clock.advance(300);
      for (const key of keys) expect(await tryReserve(tabs[1], key, 2)).not.toBeNull();
    },
  );

  test.each([4, 2 * KEY_BATCH_MAX])(
    'running work keeps its units while %i other keys are charged',
    async (keyCount) => {
      const { simulation, clock, tabs, settle, tryReserve } = await openKeyedRoom(2, {
        units: 1,
        renewAfterMs: 500,
      });
      const [{ hosts }] = tabs;
      const chargingRequests = [];
      simulation.arbiterRequests.on((_, request) => {
        if (typeof request.spentAgeMs === 'number') chargingRequests.push(request);
      });
      const runTwoKeys = async (_, index) => {
        await hosts.get(`first ${index}`).run('default', noop);
        for (const suffix of 'ab') void hosts.get(`${suffix} ${index}`).run('default', noop);
      };
      const reservation = hosts.get('running').reserve('default');
      await settle(Promise.all(Array.from({ length: keyCount }, runTwoKeys)));
      await clock.advance(3000);
      expect(hosts.snapshot().keys.count).toBe(1);
      // In a full batch, the report of the running key is postponed, and so are the charges.
      const reportedKeys = unpackRows(chargingRequests[0].reports).map(([key]) => key);
      if (keyCount < KEY_BATCH_MAX) expect(reportedKeys).toContain('running');
      else expect(reportedKeys).not.toContain(`first ${KEY_BATCH_MAX}`);
      expect(await tryReserve(tabs[1], 'running')).toBeNull();
      (await reservation).cancel();
      await clock.advance(100);
      expect(await tryReserve(tabs[1], 'running')).not.toBeNull();
    },
  );

  test('prefetched units refuse under 1% of the calls of 8 members at 80% of the limit', async () => {
    const { simulation, clock, tabs } = await openKeyedRoom(8, { units: 100, renewAfterMs: 1000 });
    let admissionCount = 0;
    for (let index = 0; index < 800; index++) {
      const handle = simulation.pickItem(tabs).hosts.get('a');
      void handle.tryReserve('default').then((reservation) => {
        reservation?.complete();
        if (reservation) admissionCount++;
      });
      await clock.advance(12.5);
    }
    await clock.advance(100);
    expect(admissionCount).toBeGreaterThan(792);
  });

  test('many keys share round trips, and are deleted when idle', async () => {
    const { simulation, clock, tabs, settle } = await openKeyedRoom(1, { units: 1, renewAfterMs: 2000 });
    const [{ hosts, member }] = tabs;
    let requestCount = 0;
    simulation.arbiterRequests.on((_, { op }) => (requestCount += Number(op === 'sync-keys')));
    await settle(
      Promise.all(Array.from({ length: 5000 }, (_, index) => hosts.get(`${index}`).run('default', noop))),
    );
    await clock.advance(1500);
    expect(requestCount).toBeLessThan(12);
    expect(hosts.snapshot().keys.count).toBe(5000);
    expect(hosts.snapshot().keys.busiest).toHaveLength(10);
    await clock.advance(4000);
    expect(hosts.snapshot().keys).toEqual({ count: 0, busiest: [] });
    expect(member.budgets.findGate('hosts').table.stateByKey.size).toBe(0);
    expect(JSON.stringify((await simulation.store.loadRoom('room')).pages)).not.toContain('keySegment');
  });

  test('the units of a crashed member return after its lease, and those of a leaving one at once', async () => {
    const { clock, tabs, tryReserve, settle } = await openKeyedRoom(3, {
      units: 1,
      renewAfterMs: 0,
      leaseMs: 4000,
    });
    await tryReserve(tabs[0], 'a');
    (await tryReserve(tabs[1], 'b')).complete();
    tabs[0].crash();
    await settle(tabs[1].leave());
    expect(await tryReserve(tabs[2], 'b')).not.toBeNull();
    const request = trackPromise(tabs[2].hosts.get('a').reserve('default'));
    await clock.advance(3800);
    expect(request.state).toBe('pending');
    await clock.advance(1500);
    expect(request.state).toBe('resolved');
  });

  test('proof of death ends an infinite lease', async () => {
    const device = new Device();
    const { tabs, tryReserve, settle } = await openKeyedRoom(
      2,
      { units: 1, renewAfterMs: 0, leaseMs: Number.POSITIVE_INFINITY },
      () => device,
    );
    await tryReserve(tabs[0], 'a');
    tabs[0].crash();
    expect(await settle(tabs[1].hosts.get('a').reserve('default'))).toMatchObject({ cost: 1 });
  });

  test('an isolated member aborts its routines, and continues after it reconnects', async () => {
    const { simulation, clock, tabs, settle } = await openKeyedRoom(1, {
      units: 1,
      renewAfterMs: 0,
      leaseMs: 2000,
    });
    const handle = tabs[0].hosts.get('a');
    const run = trackPromise(
      handle.run(
        'default',
        ({ signal }) => new Promise((resolve) => (signal.onabort = () => resolve(signal.reason.code))),
      ),
    );
    await clock.advance(20);
    tabs[0].partitionIndex = 1;
    await clock.advance(2000);
    expect(run.value).toBe('lease-lost');
    await expect(settle(handle.reserve('default', 1, { maxWaitMs: 10 }))).rejects.toMatchObject({
      reason: 'lease-expired',
    });
    simulation.healNetwork();
    expect(await settle(handle.run('default', () => 1))).toBe(1);
  });

  test('a pause stops one key on every member, until resume', async () => {
    const { clock, tabs, tryReserve, startLoad, admissions } = await openKeyedRoom(2, {
      units: 10_000,
      renewAfterMs: 1000,
    });
    startLoad(tabs[1], 'default', { jobMs: 20, concurrency: 2 });
    await clock.advance(500);
    tabs[0].hosts.get('a').pause(60_000);
    await clock.advance(5);
    admissions.length = 0;
    await clock.advance(3000);
    expect(admissions).toEqual([]);
    expect(await tryReserve(tabs[1], 'b')).not.toBeNull();
    tabs[0].hosts.get('a').resume();
    await clock.advance(10);
    expect(admissions).toHaveLength(2);
    tabs[0].hosts.pause(1000);
    await clock.advance(300);
    expect(await tryReserve(tabs[1], 'c')).toBeNull();
    admissions.length = 0;
    await clock.advance(1200);
    expect(admissions.length).toBeGreaterThan(0);
  });
});

test('a key beyond the limit is refused, and the stored keys continue to work @long', async () => {
  const { simulation, tabs, tryReserve } = await openKeyedRoom(1, { units: 2 });
  const runKey = (index) => tabs[0].hosts.get(`${index}`).run('default', noop);
  for (let start = 0; start < KEYS_MAX; start += 10_000)
    await simulation.runUntilSettled(
      Promise.all(Array.from({ length: 10_000 }, (_, index) => runKey(start + index))),
    );
  await expect(tryReserve(tabs[0], 'one more')).rejects.toMatchObject({ code: 'limit-exceeded' });
  expect(await tryReserve(tabs[0], '0')).not.toBeNull();
}, 120_000);

describe('API', () => {
  test('cluster.run reserves in keys and budgets together', async () => {
    const { tabs, settle, tryReserve } = await openKeyedRoom(1, { units: 3, renewAfterMs: 60_000 });
    const [{ cluster, hosts }] = tabs;
    const total = await settle(cluster.budget('total', { units: 10, renewAfterMs: 60_000 }));
    const getNeeds = (...keys) =>
      [total, ...keys.map((key) => hosts.get(key))].map((budget) => ({ budget, lane: 'default', cost: 2 }));
    await settle(cluster.run(getNeeds('a', 'b'), ({ charge }) => charge(hosts.get('b'), 1)));
    await expect(settle(cluster.run(getNeeds('b', 'a'), noop, { maxWaitMs: 200 }))).rejects.toMatchObject({
      code: 'timeout',
    });
    expect(await tryReserve(tabs[0], 'b', 2)).not.toBeNull();
    expect(total.snapshot().charged).toBe(2);
    await expect(cluster.run(getNeeds('a', 'a'), noop)).rejects.toThrow('listed once');
    await expect(cluster.run([{ budget: hosts, lane: 'default' }], noop)).rejects.toThrow('get(key)');
  });

  test('a 429 pauses only the key of its request', async () => {
    const { clock, tabs, settle, tryReserve } = await openKeyedRoom(2, { units: 5, renewAfterMs: 1000 });
    const [{ cluster, hosts }] = tabs;
    const fetch = async () => new Response(null, { status: 429, headers: { 'retry-after': '30' } });
    const getKey = (request) => new URL(request.url).host;
    await settle(hosts.wrapFetch('default', { getKey, fetch })('https://a.test/'));
    await settle(
      cluster.wrapFetch([{ budget: hosts, lane: 'default', getKey }], { fetch })('https://b.test/'),
    );
    await clock.advance(10);
    for (const key of ['a.test', 'b.test']) expect(await tryReserve(tabs[1], key)).toBeNull();
    expect(await tryReserve(tabs[1], 'c.test')).not.toBeNull();
    expect(() => hosts.wrapFetch('default', {})).toThrow('getKey');
  });

  test('the spec follows the code, and is listed, saved and deleted', async () => {
    const { simulation, tabs, settle, tryReserve } = await openKeyedRoom(2, {
      units: 1,
      renewAfterMs: 60_000,
    });
    const { cluster } = tabs[0];
    (await tryReserve(tabs[1], 'a')).complete();
    const request = tabs[1].hosts.get('a').reserve('default');
    await settle(cluster.keyedBudget('hosts', { units: 2, renewAfterMs: 60_000 }));
    await simulation.runUntilSettled(request, 1000);
    const [{ spec }] = await settle(cluster.listBudgets());
    expect(spec).toMatchObject({ units: 2, keyed: true });
    expect(parseBudgetFile(new TextEncoder().encode(formatBudgetFile({ hosts: spec })))).toEqual({
      hosts: spec,
    });
    const waitingRequest = trackPromise(tabs[1].hosts.get('a').reserve('default'));
    await settle(cluster.deleteBudget('hosts'));
    await simulation.clock.advance(100);
    expect(waitingRequest.state).toBe('budget-deleted');
    expect(
      (await simulation.store.loadRoom('room')).pages.filter(([name]) => name.startsWith('key')),
    ).toEqual([]);
  });

  test('it rejects a bad key and the wrong kind of budget', async () => {
    const { tabs, settle, tryReserve } = await openKeyedRoom(1, { units: 1, renewAfterMs: 60_000 });
    const [{ cluster, hosts }] = tabs;
    for (const key of ['', 1, undefined, 'x'.repeat(1000), '\ud800'])
      expect(() => hosts.get(key)).toThrow('key');
    await tryReserve(tabs[0], 'e\u0301');
    expect(await tryReserve(tabs[0], '\u00e9')).toBeNull();
    await settle(cluster.budget('plain', { units: 1 }));
    await expect(settle(cluster.keyedBudget('plain'))).rejects.toThrow('is not keyed');
    await expect(settle(cluster.keyedBudget('plain', { units: 2 }))).rejects.toThrow('is not keyed');
    await expect(settle(cluster.budget('hosts', { units: 2 }))).rejects.toThrow('is keyed');
    await expect((await settle(cluster.budget('hosts'))).run('default', noop)).rejects.toThrow('is keyed');
    await expect(hosts.update({ keyed: false })).rejects.toThrow('keyed');
  });
});
