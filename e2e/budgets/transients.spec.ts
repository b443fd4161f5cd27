import { getMeanOverlap } from '../support/mock-api.ts';
import { recordMetric } from '../support/record-metric.ts';
import { createInParallel, expect, test, waitUntilConnected } from '../support/test.ts';
import { getLaneLead, getQuotaUtilization, waitForWindow } from './measure.ts';

const RATE_LIMIT = { units: 100, renewAfterMs: 1000, lanes: { a: 3, b: 1 } };
const SHORT_JOBS = { loopCount: RATE_LIMIT.units, jobMs: 3 };
const UTILIZATION_MIN = 0.95;
const RECOVERY_MS = 2000;
/** The slack of docs/architecture.md on loopback: 100 calls/s for 40 ms + 1.5 * 80 ms. */
const LEAD_CALLS_MAX = 16;

async function openTabs(openTab, spec) {
  const tabs = await createInParallel(4, () => openTab());
  await waitUntilConnected(tabs, 'direct');
  for (const tab of tabs) await tab.openBudget('api', spec);
  return tabs;
}

/**
 * Starts a backlog in `lane` at the wall time `startAtMs`. The jobs send no request, because a browser's first HTTP
 * connections take 100 ms, which would count as part of the job.
 */
function startJobs(tab, options: { lane: string; loopCount: number; jobMs: number; startAtMs: number }) {
  return tab.evaluate(({ lane, loopCount, jobMs, startAtMs }) => {
    const sleep = (durationMs) => new Promise((resolve) => setTimeout(resolve, durationMs));
    globalThis.jobLog ??= [];
    globalThis.jobsController = new AbortController();
    const { signal } = jobsController;
    async function runJob() {
      const job = { lane, cost: 1, atMs: Date.now(), endMs: Number.POSITIVE_INFINITY };
      jobLog.push(job);
      await sleep(jobMs);
      job.endMs = Date.now();
    }
    async function runJobLoop() {
      await sleep(startAtMs - Date.now());
      for (;;) await budgets.api.run(lane, runJob, { signal });
    }
    for (let loopIndex = 0; loopIndex < loopCount; loopIndex++)
      runJobLoop().catch((error) => signal.aborted || Promise.reject(error));
  }, options);
}

/** Starts lane `a` in the first tab and `b` in the others at one instant, and returns its wall time. */
async function startAllJobs(tabs, options: { loopCount: number; jobMs: number }) {
  const startAtMs = Date.now() + 200;
  await Promise.all(
    tabs.map((tab, index) => startJobs(tab, { ...options, lane: index ? 'b' : 'a', startAtMs })),
  );
  return startAtMs;
}

/** Waits until the wall time `toMs`, and returns the jobs that started from `fromMs` until then, in order. */
async function collectJobs(tabs, fromMs, toMs) {
  await waitForWindow(toMs - Date.now());
  const jobLogs = await Promise.all(tabs.map((tab) => tab.evaluate(() => jobLog)));
  return jobLogs
    .flat()
    .filter(({ atMs }) => atMs >= fromMs && atMs < toMs)
    .sort((left, right) => left.atMs - right.atMs);
}

test('tabs use 95% of a rate limit from the first second, and shares are right 2 s after a wake and a heal', async ({
  openTab,
}) => {
  const { units, renewAfterMs: windowMs } = RATE_LIMIT;
  const tabs = await openTabs(openTab, RATE_LIMIT);
  const [firstTab] = tabs;
  const startFirstBacklog = () => startJobs(firstTab, { ...SHORT_JOBS, lane: 'a', startAtMs: Date.now() });
  const stopFirstBacklog = () => firstTab.evaluate(() => jobsController.abort());

  async function expectShares(eventName, eventAtMs) {
    const fromMs = eventAtMs + RECOVERY_MS;
    const jobs = await collectJobs(tabs, fromMs, fromMs + windowMs);
    const metricName = `lead in calls in the third second after ${eventName}`;
    const lead = recordMetric(metricName, getLaneLead(jobs, 'a', 3 / 4));
    expect.soft(Math.abs(lead), metricName).toBeLessThanOrEqual(LEAD_CALLS_MAX);
    // With fewer calls, a lane that receives none would lag by less than `LEAD_CALLS_MAX`.
    expect.soft(jobs.length, `calls after ${eventName}`).toBeGreaterThan(units / 2);
  }

  const startAtMs = await startAllJobs(tabs, SHORT_JOBS);
  for (let fromMs = startAtMs; fromMs < startAtMs + 3 * windowMs; fromMs += windowMs) {
    const jobs = await collectJobs(tabs, fromMs, fromMs + windowMs);
    expect
      .soft(jobs.length, `calls in the second from ${fromMs - startAtMs} ms`)
      .toBeGreaterThanOrEqual(UTILIZATION_MIN * units);
  }

  await stopFirstBacklog();
  await waitForWindow(1500);
  const wakeAtMs = Date.now();
  await startFirstBacklog();
  await expectShares('a wake', wakeAtMs);

  // The tab is partitioned with no holdings, so that its lane accumulates lag.
  await stopFirstBacklog();
  await waitForWindow(1200);
  await firstTab.setLinkShape({ offline: true });
  await startFirstBacklog();
  await waitForWindow(2000);
  const healAtMs = Date.now();
  await firstTab.setLinkShape({});
  await expectShares('a heal', healAtMs);
});

// These two depend on the latency of a few flushes to disk, so they need an idle machine.
test('the first round of a rate limit is used again within 5% of its window', { tag: '@long' }, async ({
  openTab,
}) => {
  const { units, renewAfterMs: windowMs } = RATE_LIMIT;
  const tabs = await openTabs(openTab, RATE_LIMIT);
  const startAtMs = await startAllJobs(tabs, SHORT_JOBS);
  const jobs = await collectJobs(tabs, startAtMs, startAtMs + 2 * windowMs);
  expect(recordMetric('utilization', getQuotaUtilization(jobs, { units, windowMs }))).toBeGreaterThanOrEqual(
    UTILIZATION_MIN,
  );
});

// The simulator asserts 95%. Here the first admission also waits about 40 ms for three flushes.
test('tabs use 90% of a concurrency limit in the first second', { tag: '@long' }, async ({ openTab }) => {
  const units = 6;
  const tabs = await openTabs(openTab, { ...RATE_LIMIT, units, renewAfterMs: 0 });
  const startAtMs = await startAllJobs(tabs, { loopCount: 8, jobMs: 400 });
  const jobs = await collectJobs(tabs, startAtMs, startAtMs + 1000);
  expect(
    recordMetric('utilization', getMeanOverlap(jobs, startAtMs, startAtMs + 1000) / units),
  ).toBeGreaterThanOrEqual(0.9);
});
