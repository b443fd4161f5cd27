import { setTimeout as delay } from 'node:timers/promises';
import { getQuotaUtilization, waitForWindow } from '../budgets/measure.ts';
import { getPeakInWindow } from '../support/mock-api.ts';
import { recordMetric } from '../support/record-metric.ts';
import { expect, test, waitUntil, waitUntilConnected } from '../support/test.ts';

const LEASE_MS = 4000;
/** A member's outage is longer by the server's startup time and by its own reconnection delay of up to 2 s. */
const OUTAGE_MS = 1000;
const API_LIMIT = { units: 100, windowMs: 1000 };
const UTILIZATION_MIN = 0.95;
/** The load on `unsaturated` makes one call of 20 ms at a time, so a longer interval is a wait for admission. */
const CALL_INTERVAL_MS_MAX = 200;
const BUDGET_UNITS = { saturated: API_LIMIT.units, unsaturated: 1000 };

test('neither a server outage shorter than the lease nor a rollover slows a steady load', async ({
  startServer,
  spawnPeer,
  openTab,
  mockApi,
}) => {
  const server = await startServer();
  const options = { signaling: server.signalingUrl };
  const [tab, peer, leavingPeer] = await Promise.all([
    openTab(options),
    spawnPeer(options),
    spawnPeer(options),
  ]);
  const members = [tab, peer, leavingPeer];
  await waitUntilConnected(members, 'direct');
  for (const member of members) {
    for (const [name, units] of Object.entries(BUDGET_UNITS))
      await member.openBudget(name, { units, renewAfterMs: 1000, leaseMs: LEASE_MS, lanes: { [name]: 1 } });
    const { url } = mockApi;
    await member.startLoad({ url, budget: 'saturated', lane: 'saturated' });
    await member.startLoad({ url, budget: 'unsaturated', lane: 'unsaturated', loopCount: 1, holdMs: 20 });
  }
  await waitUntil(() => mockApi.getTotalCost({ lane: 'saturated' })).toBeGreaterThan(2 * API_LIMIT.units);

  /** Runs `action`, and asserts the throughput and the call intervals of the `durationMs` from its start. */
  async function expectSteadyLoad(period: string, durationMs: number, action: () => Promise<unknown>) {
    const [timeWindow] = await Promise.all([waitForWindow(durationMs), action()]);
    const utilization = getQuotaUtilization(
      mockApi.getCalls({ ...timeWindow, lane: 'saturated' }),
      API_LIMIT,
    );
    expect
      .soft(recordMetric(`utilization ${period}`, utilization), period)
      .toBeGreaterThanOrEqual(UTILIZATION_MIN);
    const intervalsMs = [tab, peer].flatMap(({ self }) => {
      const calls = mockApi.getCalls({ ...timeWindow, memberId: self, lane: 'unsaturated' });
      const timesMs = [timeWindow.fromMs, ...calls.map(({ atMs }) => atMs), timeWindow.toMs];
      return timesMs.slice(1).map((atMs, index) => atMs - timesMs[index]);
    });
    expect
      .soft(recordMetric(`longest call interval ${period}, ms`, Math.max(...intervalsMs)), period)
      .toBeLessThan(CALL_INTERVAL_MS_MAX);
  }

  // The window extends past the end of the leases that preceded the outage.
  await expectSteadyLoad('during an outage', LEASE_MS + 1000, async () => {
    await server.stop('SIGKILL');
    await delay(OUTAGE_MS);
    await server.start();
  });

  // A departure and a changed `leaseMs` each open a new generation.
  await expectSteadyLoad('during rollovers', 4000, async () => {
    await delay(1000);
    await leavingPeer.stopLoad();
    await leavingPeer.evaluate(() => cluster.leave());
    await delay(1000);
    for (const name of Object.keys(BUDGET_UNITS))
      await peer.evaluate(({ name, leaseMs }) => budgets[name].update({ leaseMs }), { name, leaseMs: 3000 });
  });
  await waitUntil(async () => (await tab.getSnapshot('saturated')).spec.leaseMs).toBe(3000);
  expect(getPeakInWindow(mockApi.getCalls({ lane: 'saturated' }), API_LIMIT.windowMs)).toBe(API_LIMIT.units);
  for (const member of members) expect(await member.getFailureCounts()).toEqual({});
});
