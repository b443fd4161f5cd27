import { startRedis } from '../../signaling/stores/testing/redis-server.ts';
import { recordMetric } from '../support/record-metric.ts';
import type { Tab } from '../support/tab.ts';
import { createInParallel, expect, test, waitUntil, waitUntilConnected } from '../support/test.ts';
import { startBalancer } from './balancer.ts';
import {
  expectExclusive,
  getHoldIntervals,
  installTestHooks,
  requestLock,
  waitUntilHeld,
} from './hold-intervals.ts';

/**
 * Asserts the behavior that every store must provide. `faultInjectors` run sequentially while the tabs
 * contend for a lock.
 */
async function runDecisionSuite(tabs: Tab[], faultInjectors: (() => Promise<unknown>)[] = []) {
  const [firstTab, secondTab, thirdTab] = await Promise.all(tabs.map(installTestHooks));
  const runInEachTab = <T>(action: (tab: Tab) => Promise<T>) => Promise.all(tabs.map(action));
  await waitUntilConnected(tabs);
  // With an infinite lease each tab holds 10 units before its first call.
  await runInEachTab((tab) => tab.openBudget('api', { units: 30, leaseMs: Number.POSITIVE_INFINITY }));

  const countAllowedCalls = async (callCount: number) => {
    const incrementMeter = (callCount) =>
      Promise.all(
        Array.from({ length: callCount }, () => cluster.meter('k', 1, { windowMs: 60_000, limit: 10 })),
      );
    return (await runInEachTab((tab) => tab.evaluate(incrementMeter, callCount)))
      .flat()
      .filter((reading) => reading.allowed).length;
  };
  const initialAllowedCount = await countAllowedCalls(2);

  await test.step('a contended lock has one holder at a time, and every tab acquires it', async () => {
    await runInEachTab((tab) =>
      tab.evaluate(() => {
        globalThis.contentionLoop = (async () => {
          while (!globalThis.shouldStop) await holdLock('busy', { durationMs: 2 });
        })();
      }),
    );
    for (const injectFault of [async () => {}, ...faultInjectors]) {
      await injectFault();
      const sinceMs = Date.now();
      const countAcquisitions = async (tab) =>
        (await getHoldIntervals([tab])).filter(({ fromMs }) => fromMs > sinceMs).length;
      await waitUntil(
        async () => Math.min(...(await runInEachTab(countAcquisitions))),
        20_000,
      ).toBeGreaterThan(5);
    }
    await runInEachTab((tab) =>
      tab.evaluate(() => Object.assign(globalThis, { shouldStop: true }).contentionLoop),
    );
  });

  await test.step('a meter with a limit of 10 allows 10 calls in total from three members', async () => {
    expect(initialAllowedCount + (await countAllowedCalls(8))).toBe(10);
  });

  await test.step('a pulse runs on only one member', async () => {
    await runInEachTab((tab) =>
      tab.evaluate(() => {
        globalThis.pulses = [];
        globalThis.stopPulse = cluster.pulse('sweep', 100, () => pulses.push(Date.now()));
      }),
    );
    const getPulseCounts = () => runInEachTab((tab) => tab.evaluate(() => pulses.length));
    await waitUntil(async () => Math.max(...(await getPulseCounts()))).toBeGreaterThan(3);
    expect((await getPulseCounts()).filter(Boolean)).toHaveLength(1);
    await runInEachTab((tab) => tab.evaluate(() => stopPulse()));
  });

  await test.step('an offline tab loses its lock, leadership and slots before they are reassigned, and keeps spending', async () => {
    for (const tab of tabs) await requestLock(tab);
    for (const [index, tab] of tabs.entries())
      await tab.evaluate((votes) => void [startCandidacy(votes), requestSlots(6)], 3 - index);
    await waitUntilHeld(firstTab, 'leader');
    const getSlotCounts = () => runInEachTab((tab) => tab.evaluate(() => cluster.slots(6)?.length));
    await waitUntil(getSlotCounts).toEqual([2, 2, 2]);
    await waitUntil(
      async () => (await firstTab.getSnapshot()).members.find(({ id }) => id === firstTab.self)?.free,
    ).toBe(10);

    const offlineAtMs = await firstTab.evaluate(() => {
      cluster.network.shape({ offline: true });
      return Date.now();
    });
    const meterResult = firstTab.evaluate(() =>
      cluster.meter('k', 0, { windowMs: 1 }).catch(({ code }) => code),
    );
    const handoverMs = (await waitUntilHeld(secondTab, 'lock x')).fromMs - offlineAtMs;
    expect(recordMetric('lock handover from an offline tab, ms', handoverMs)).toBeLessThan(6_000);
    await waitUntilHeld(secondTab, 'leader');
    await waitUntil(getSlotCounts).toEqual([undefined, 3, 3]);
    expect([await firstTab.evaluate(() => outcome), await meterResult]).toEqual([
      'lease-lost',
      'arbiter-unreachable',
    ]);
    expect(await firstTab.evaluate(() => budgets.api.run('default', () => 'spent', { cost: 10 }))).toBe(
      'spent',
    );

    await firstTab.setLinkShape({});
    await waitUntilHeld(firstTab, 'leader');
    await waitUntil(getSlotCounts).toEqual([2, 2, 2]);
    expectExclusive(await getHoldIntervals(tabs));
  });

  await test.step('a closed tab’s lock is reassigned within 500 ms', async () => {
    const closedAtMs = Date.now();
    await secondTab.close();
    const handoverMs = (await waitUntilHeld(thirdTab, 'lock x')).fromMs - closedAtMs;
    expect(recordMetric('lock handover from a closed tab, ms', handoverMs)).toBeLessThan(500);
  });
}

test('decisions with the embedded store', async ({ openTab }) => {
  await runDecisionSuite(await createInParallel(3, () => openTab()));
});

test('decisions with no server', async ({ openTab }) => {
  const openLocalTab = () => openTab({ signaling: undefined });
  await runDecisionSuite([await openLocalTab(), ...(await createInParallel(2, openLocalTab))]);
});

test('decisions on two instances, while one is killed and Redis is restarted', { tag: '@long' }, async ({
  openTab,
  startServer,
}) => {
  const redis = await startRedis({ persistent: true });
  const instances = await createInParallel(3, () => startServer({ args: ['--redis', redis.url] }));
  const [killedPort, stablePort, standbyPort] = instances.map(({ port }) => port);
  // The third instance is a standby, so that the tabs use two instances both before and after the SIGKILL.
  const balancers = await Promise.all(
    [[killedPort, standbyPort], [stablePort], [killedPort, standbyPort]].map(startBalancer),
  );
  try {
    const tabs = await Promise.all(balancers.map(({ signalingUrl }) => openTab({ signaling: signalingUrl })));
    await runDecisionSuite(tabs, [() => instances[0].stop('SIGKILL'), redis.restart]);
  } finally {
    for (const balancer of balancers) balancer.close();
    await redis.stop();
  }
});

test('the lock of a closed or crashed tab is reassigned within 500 ms, across browser contexts and with manual recovery', async ({
  browser,
  openTab,
}) => {
  const context = await browser.newContext();
  const tabs = [
    await openTab({ context }),
    ...(await createInParallel(2, () => openTab({ recover: 'manual' }))),
  ];
  await waitUntilConnected(tabs);
  for (const tab of tabs) await requestLock(await installTestHooks(tab));
  await waitUntilHeld(tabs[0], 'lock x');
  for (const [index, terminationMethod] of (['close', 'crash'] as const).entries()) {
    const calledAtMs = Date.now();
    await tabs[index][terminationMethod]();
    // `crash()` resolves only after Chromium has written its crash report and the process has exited.
    const endedAtMs = terminationMethod === 'crash' ? Date.now() : calledAtMs;
    const handoverMs = (await waitUntilHeld(tabs[index + 1], 'lock x')).fromMs - endedAtMs;
    expect(recordMetric(`lock handover after a ${terminationMethod}, ms`, handoverMs)).toBeLessThan(500);
  }
  await context.close();
});
