import { setPriority } from 'node:os';
import type { Page } from 'puppeteer-core';
import { PANEL_NAMES } from '../e2e/console/panel-names.ts';
import { countMutations, launchTabbedBrowser, openForegroundTab } from '../e2e/console/tabbed-browser.ts';
import { HISTORY_RETENTION_MS } from '../src/ui/model/history.ts';
import type { Bench } from './harness/bench.ts';
import { sleep, waitUntil } from './harness/measure.ts';

const ADMISSIONS_PER_SECOND = 10_000;
const NODE_MEMBER_COUNT = 14;
/**
 * Admission rate of each background member. The foreground tab requests all of `ADMISSIONS_PER_SECOND`, its
 * worst case.
 */
const BACKGROUND_ADMISSIONS_PER_SECOND = 30;
const PANEL_MS = 1_500;

const createLaneGroup = <Value>(count: number, name: string, createValue: (index: number) => Value) =>
  Object.fromEntries(
    Array.from({ length: count }, (_, index) => [`${name} ${index + 1}`, createValue(index)]),
  );

/** 10 teams with 19 jobs each: 200 lanes in total. */
const BUDGET_SPEC = {
  units: 400_000,
  renewAfterMs: 1_000,
  lanes: createLaneGroup(10, 'team', (team) => ({
    weight: 1 + (team % 3),
    lanes: createLaneGroup(19, 'job', () => 1),
  })),
};

const LONG_TASK_OBSERVER_SCRIPT = `
  globalThis.longTasks = [];
  new PerformanceObserver((list) => longTasks.push(...list.getEntries().map((task) => task.duration)))
    .observe({ type: 'longtask' })`;

/**
 * Returns a click function per panel. Element queries consume page CPU time, so the measured part uses only
 * coordinates.
 */
async function createPanelClickers(page: Page): Promise<Record<string, () => Promise<void>>> {
  const clicks: Record<string, () => Promise<void>> = {};
  for (const [index, tab] of (await page.$$('[role="tab"]')).entries()) {
    const { x, y } = await tab.clickablePoint();
    clicks[PANEL_NAMES[index]] = () => page.mouse.click(x, y);
  }
  return clicks;
}

async function startGenerator(page: Page, perSecond: number): Promise<void> {
  await (await createPanelClickers(page)).Generators();
  await page.locator('.details .field:nth-child(3) input').fill(`${perSecond}`);
  await page.locator('.details .field:nth-child(4) input').fill('1');
  await page.locator('.details [type="submit"]').click();
}

async function measureHeapMb(page: Page): Promise<number> {
  const session = await page.createCDPSession();
  await session.send('HeapProfiler.collectGarbage');
  return (await session.send('Runtime.getHeapUsage')).usedSize / 1e6;
}

interface TraceEvent {
  name: string;
  pid: number;
  tid: number;
  tdur?: number;
  args?: { name?: string };
}

/**
 * Returns the maximum CPU time of a task on a renderer main thread. Unlike wall time, it is independent of
 * host load.
 */
function getLongestTaskMs(trace: Uint8Array | undefined): number {
  const events: TraceEvent[] = JSON.parse(new TextDecoder().decode(trace)).traceEvents;
  const getThreadKey = ({ pid, tid }: TraceEvent): string => `${pid}/${tid}`;
  const rendererThreadKeys = new Set(
    events.filter(({ args }) => args?.name === 'CrRendererMain').map(getThreadKey),
  );
  const tasks = events.filter(
    (event) => event.name === 'RunTask' && rendererThreadKeys.has(getThreadKey(event)),
  );
  if (tasks.length === 0) throw new Error('The trace has no RunTask event on a CrRendererMain thread.');
  return tasks.reduce((longest, { tdur = 0 }) => Math.max(longest, tdur / 1_000), 0);
}

/**
 * Loads a foreground console tab, a hidden tab and 14 Node members while the foreground tab cycles through
 * its panels. `HEDDLE_BENCH_SECONDS` sets the duration.
 */
export default async function (bench: Bench): Promise<void> {
  const runMs = 1_000 * Number(process.env.HEDDLE_BENCH_SECONDS ?? (bench.options.long ? 600 : 10));
  const { url, signalingUrl } = await bench.startServer();
  const room = bench.createRoomSecret();
  const options = { signaling: signalingUrl, room, dataDir: bench.createTempDirectory() };
  const backgroundProcess = bench.forkModule(new URL('./console/members.ts', import.meta.url));
  // The Node members simulate other hosts, so they run at a lower CPU priority than the page.
  setPriority(backgroundProcess.pid, 10);
  const browser = await launchTabbedBrowser();
  bench.addCleanup(() => browser.close());
  await backgroundProcess.call(
    'startMembers',
    options,
    BUDGET_SPEC,
    NODE_MEMBER_COUNT,
    BACKGROUND_ADMISSIONS_PER_SECOND,
  );
  const hiddenPage = await openForegroundTab(browser, `${url}/#room=${room}`);
  await startGenerator(hiddenPage, BACKGROUND_ADMISSIONS_PER_SECOND);
  const foregroundPage = await openForegroundTab(browser, hiddenPage.url());
  await foregroundPage.waitForSelector('.mesh ::-p-text(16 members)');

  const showPanel = await createPanelClickers(foregroundPage);
  await startGenerator(foregroundPage, ADMISSIONS_PER_SECOND);
  const readChargedUnits = async () => {
    await showPanel.Operate();
    const cell = await foregroundPage.waitForSelector('td.usage-cell + td');
    const text = await cell?.evaluate(({ textContent }) => textContent.replaceAll(',', ''));
    await cell?.dispose();
    return { units: Number(text), atMs: performance.now() };
  };
  const warmUpUnits = (await readChargedUnits()).units + 3 * ADMISSIONS_PER_SECOND;
  await waitUntil('the load', async () => (await readChargedUnits()).units > warmUpUnits, { everyMs: 500 });

  const getMutationCount = await countMutations(hiddenPage);
  await foregroundPage.evaluate(LONG_TASK_OBSERVER_SCRIPT);
  const longTasksMs: number[] = [];
  const cyclePanels = async (durationMs: number): Promise<void> => {
    const endMs = performance.now() + durationMs;
    for (let clickCount = 0; performance.now() < endMs; clickCount++) {
      await showPanel[PANEL_NAMES[clickCount % PANEL_NAMES.length]]();
      await sleep(PANEL_MS);
    }
  };
  /**
   * Long tasks are read before `measureHeapMb`, because its forced garbage collection is itself a long task.
   */
  const measurePanelCycle = async (durationMs: number) => {
    await foregroundPage.evaluate('longTasks.length = 0');
    await cyclePanels(durationMs);
    longTasksMs.push(...((await foregroundPage.evaluate('longTasks')) as number[]));
    const endSample = await readChargedUnits();
    const heapMb = await measureHeapMb(foregroundPage);
    await sleep(250);
    return { ...endSample, mb: heapMb };
  };

  const startSample = await readChargedUnits();
  // The heap is expected to grow until the history buffer covers `HISTORY_RETENTION_MS`.
  const warmUpMs = Math.min(runMs, HISTORY_RETENTION_MS + 10_000);
  const warmSample = await measurePanelCycle(warmUpMs);
  const endSample = runMs > warmUpMs ? await measurePanelCycle(runMs - warmUpMs) : warmSample;
  await foregroundPage.tracing.start({ categories: ['-*', 'disabled-by-default-devtools.timeline'] });
  await cyclePanels(PANEL_NAMES.length * PANEL_MS);
  const longestMs = getLongestTaskMs(await foregroundPage.tracing.stop());

  const recordConsoleMetric = (label: string, value: number, unit: string, bounds = {}): void =>
    bench.recordMetric({ label: `Console, ${label}`, value, unit, ...bounds });
  const perSecond = (1_000 * (endSample.units - startSample.units)) / (endSample.atMs - startSample.atMs);
  recordConsoleMetric('16 members and 200 lanes: admissions', perSecond, '/s', {
    atLeast: ADMISSIONS_PER_SECOND,
  });
  recordConsoleMetric(`tasks over 50 ms in ${runMs / 1_000} s of that load`, longTasksMs.length, 'tasks', {
    atMost: 0,
  });
  if (longTasksMs.length > 0) recordConsoleMetric('the longest of them', Math.max(...longTasksMs), 'ms');
  recordConsoleMetric('longest task in a round of the panels, processor time', longestMs, 'ms', {
    atMost: 50,
  });
  recordConsoleMetric('DOM changes in the hidden tab', await getMutationCount(), 'changes', { atMost: 0 });
  recordConsoleMetric(`page heap after ${warmUpMs / 1_000} s`, warmSample.mb, 'MB');
  if (endSample !== warmSample) {
    recordConsoleMetric(
      `heap growth from then to ${runMs / 1_000} s`,
      100 * (endSample.mb / warmSample.mb - 1),
      '%',
      {
        atMost: 10,
      },
    );
  }
}
