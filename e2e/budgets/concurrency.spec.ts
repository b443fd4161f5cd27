import { getMeanOverlap, getPeakOverlap } from '../support/mock-api.ts';
import { recordMetric } from '../support/record-metric.ts';
import { createInParallel, expect, test, waitUntil, waitUntilConnected } from '../support/test.ts';
import { setLatency, waitForWindow } from './measure.ts';

/** Duration of the transient after startup or a latency change. A member's first calls take about 100 ms longer. */
const TRANSIENT_MS = 1500;
/** Each slot may be idle for 300 ms of the transient: the shortfall timeout of docs/architecture.md. */
const TRANSIENT_UTILIZATION_MIN = 0.8;
const LATENCY_CASES = [
  { latencyMs: 1, steadyUtilizationMin: 0.95 },
  { latencyMs: 50, steadyUtilizationMin: 0.85 },
];

test('a concurrency limit is never exceeded, and its utilization is 80% for 1.5 s after startup or a latency change, then 95% at 1 ms and 85% at 50 ms', async ({
  openTab,
  spawnPeer,
  mockApi,
}) => {
  const units = 6;
  const members = (
    await Promise.all([createInParallel(2, () => openTab()), createInParallel(2, () => spawnPeer())])
  ).flat();
  await waitUntilConnected(members, 'direct');
  for (const [index, member] of members.entries()) {
    await member.openBudget('api', { units, renewAfterMs: 0, lanes: { a: 3, b: 1 } });
    // The mock API measures the HTTP round trip as idle time, so `holdMs` is much longer than the round trip.
    await member.startLoad({ url: mockApi.url, lane: index % 2 ? 'a' : 'b', holdMs: 400 });
  }

  function expectUtilization(period, { fromMs, toMs }, utilizationMin) {
    const metricName = `utilization ${period}`;
    const utilization = recordMetric(metricName, getMeanOverlap(mockApi.getCalls(), fromMs, toMs) / units);
    expect.soft(utilization, metricName).toBeGreaterThanOrEqual(utilizationMin);
  }

  for (const { latencyMs, steadyUtilizationMin } of LATENCY_CASES) {
    await setLatency(members, latencyMs);
    expectUtilization(
      `in the transient at ${latencyMs} ms`,
      await waitForWindow(TRANSIENT_MS),
      TRANSIENT_UTILIZATION_MIN,
    );
    const steadyWindow = await waitForWindow(4000);
    expectUtilization(`in steady state at ${latencyMs} ms`, steadyWindow, steadyUtilizationMin);
    for (const { self } of members) {
      expect.soft(mockApi.getTotalCost({ memberId: self, fromMs: steadyWindow.fromMs })).toBeGreaterThan(0);
    }
  }
  expect(getPeakOverlap(mockApi.getCalls())).toBe(units);
});

test("a tab's streamed response holds its slot until the body ends or is cancelled", {
  tag: '@untimed',
}, async ({ openTab, mockApi }) => {
  const streams = [];
  mockApi.intercept = (response) => {
    response.setHeader('content-type', 'text/event-stream').write('first ');
    return streams.push(response) > 0;
  };
  const tab = await openTab();
  await tab.openBudget('api', { units: 1, renewAfterMs: 0 });
  await tab.evaluate(async (url) => {
    const limitedFetch = budgets.api.wrapFetch('default');
    globalThis.responses = [1, 2, 3].map((requestId) => limitedFetch(`${url}/${requestId}`));
    await responses[0];
  }, mockApi.url);
  await waitUntil(async () => (await tab.getSnapshot()).waiting).toMatchObject([
    { count: 2, reason: 'no-units' },
  ]);
  expect(streams).toHaveLength(1);

  streams[0].end('last');
  await waitUntil(() => streams).toHaveLength(2);
  const firstResponse = await tab.evaluate(async () => {
    const clonedResponse = (await responses[0]).clone();
    return { url: clonedResponse.url, type: clonedResponse.type, text: await clonedResponse.text() };
  });
  expect(firstResponse).toEqual({ url: `${mockApi.url}/1`, type: 'cors', text: 'first last' });

  await tab.evaluate(async () => (await responses[1]).body.cancel());
  await waitUntil(() => streams.map(({ destroyed }) => destroyed).slice(1)).toEqual([true, false]);
});
