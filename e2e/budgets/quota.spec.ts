import { getPeakInWindow } from '../support/mock-api.ts';
import { recordMetric } from '../support/record-metric.ts';
import { createInParallel, expect, test, waitUntil, waitUntilConnected } from '../support/test.ts';
import { getQuotaUtilization, waitForWindow } from './measure.ts';

const API_LIMIT = { units: 100, windowMs: 1000 };
const BUDGET_SPEC = { units: 100, renewAfterMs: 1000 };

/**
 * During startup, each round is one burst that queues for the browser's six HTTP connections. Renewal starts
 * when a call ends, so the queueing time reduces utilization until the bursts have dispersed.
 */
const STARTUP_MS = 9000;
const STARTUP_UTILIZATION_MIN = 0.9;
const STEADY_UTILIZATION_MIN = 0.95;
/** Units that a reload charges in doubt renew after one window, and a member may queue for one more round. */
const RELOAD_RECOVERY_MS_MAX = 2 * BUDGET_SPEC.renewAfterMs;

test('four tabs and a Node peer use 90% of a rate limit in the first 9 s and 95% afterwards, and receive no 429 under packet loss, a partition or reloads', async ({
  openTab,
  spawnPeer,
  mockApi,
}) => {
  mockApi.limit = API_LIMIT;
  const [tabs, peer] = await Promise.all([createInParallel(4, () => openTab()), spawnPeer()]);
  const members = [...tabs, peer];
  await waitUntilConnected(members, 'direct');
  for (const member of members) await member.openBudget('api', BUDGET_SPEC);
  await Promise.all(members.map((member) => member.startLoad({ url: mockApi.url })));

  /** Asserts that no call received a 429 and that each member called in `timeWindow`. Returns the utilization. */
  function checkWindow(period, timeWindow) {
    expect(mockApi.getTotalCost({ status: 429 }), `429 responses ${period}`).toBe(0);
    for (const { self } of members) {
      expect(mockApi.getTotalCost({ ...timeWindow, memberId: self }), period).toBeGreaterThan(0);
    }
    return recordMetric(
      `utilization ${period}`,
      getQuotaUtilization(mockApi.getCalls(timeWindow), API_LIMIT),
    );
  }

  const startupWindow = await waitForWindow(STARTUP_MS);
  expect(
    mockApi.getTotalCost({ toMs: startupWindow.fromMs + API_LIMIT.windowMs }),
    'calls in the first second',
  ).toBeGreaterThanOrEqual(STEADY_UTILIZATION_MIN * API_LIMIT.units);
  expect(checkWindow('during startup', startupWindow)).toBeGreaterThanOrEqual(STARTUP_UTILIZATION_MIN);
  expect(checkWindow('in steady state', await waitForWindow(5000))).toBeGreaterThanOrEqual(
    STEADY_UTILIZATION_MIN,
  );

  await Promise.all(members.map((member) => member.setLinkShape({ latencyMs: 200, lossRate: 0.1 })));
  checkWindow('with latency and packet loss', await waitForWindow(4000));

  const [firstPartition, secondPartition] = [members.slice(0, 2), members.slice(2)];
  const blockLinks = (sources, targets) =>
    sources.map((member) => member.setLinkShape({ cutFrom: targets.map(({ self }) => self) }));
  await Promise.all([
    ...blockLinks(firstPartition, secondPartition),
    ...blockLinks(secondPartition, firstPartition),
  ]);
  checkWindow('during a partition', await waitForWindow(3000));
  await Promise.all(members.map((member) => member.setLinkShape({})));

  const fromMs = performance.now();
  for (const tab of [...tabs, ...tabs]) await tab.reloadPage();
  const reloadedAtMs = performance.now();
  for (const { self } of members) {
    await waitUntil(() => mockApi.getTotalCost({ memberId: self, fromMs: reloadedAtMs })).toBeGreaterThan(0);
  }
  const recoveryMs = recordMetric(
    'ms until every member calls after reloads',
    performance.now() - reloadedAtMs,
  );
  expect(recoveryMs).toBeLessThan(RELOAD_RECOVERY_MS_MAX);
  checkWindow('during reloads', { fromMs });
  expect(getPeakInWindow(mockApi.getCalls(), API_LIMIT.windowMs)).toBeLessThanOrEqual(API_LIMIT.units);
});

test('one loaded tab among eight idle tabs uses 95% of a rate limit, including startup', async ({
  openTab,
  mockApi,
}) => {
  mockApi.limit = API_LIMIT;
  const tabs = await createInParallel(9, () => openTab());
  await waitUntilConnected(tabs, 'direct');
  for (const tab of tabs) await tab.openBudget('api', BUDGET_SPEC);
  const loadedTab = tabs[8];
  // A tab that has made no call holds no units, so the loaded tab must acquire all of them from the pool.
  await waitUntil(async () => (await loadedTab.getSnapshot()).books.pooled).toBe(BUDGET_SPEC.units);
  await loadedTab.startLoad({ url: mockApi.url });
  const calls = mockApi.getCalls(await waitForWindow(5000));
  expect(mockApi.getTotalCost({ status: 429 })).toBe(0);
  expect(recordMetric('utilization', getQuotaUtilization(calls, API_LIMIT))).toBeGreaterThanOrEqual(
    STEADY_UTILIZATION_MIN,
  );
});
