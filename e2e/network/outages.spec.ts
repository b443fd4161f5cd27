import { setTimeout as delay } from 'node:timers/promises';
import { recordMetric } from '../support/record-metric.ts';
import { createInParallel, expect, test, waitUntil, waitUntilConnected } from '../support/test.ts';
import { dropPackets } from './firewall.ts';

const RECOVERY_MS_MAX = 3_000;

const getLinkStates = async (member) =>
  (await member.getPeers()).map(({ state, link }) => `${state} ${link}`);
const getRendezvousState = (member) => member.evaluate(() => cluster.snapshot().rendezvous.state);

async function expectRecovery(name, members) {
  const startMs = performance.now();
  for (const member of members) await waitUntil(() => getRendezvousState(member)).toBe('open');
  await waitUntilConnected(members, 'direct');
  expect(recordMetric(`${name}, ms`, performance.now() - startMs)).toBeLessThan(RECOVERY_MS_MAX);
}

/** Drops packets that match `matches` for at least `durationMs`, and runs `action` concurrently. */
async function runDuringOutage(matches, durationMs, action) {
  const removeRules = dropPackets(...matches);
  await Promise.all([delay(durationMs), action()]).finally(removeRules);
}

for (const outageSeconds of [5, 45]) {
  test(`with UDP dropped for ${outageSeconds} s, tabs fall back to the relay and restore direct links within 3 s`, {
    tag: '@firewall',
  }, async ({ openTab }) => {
    test.skip(!process.env.HEDDLE_NETNS, 'Modifying the firewall requires a private network namespace.');
    test.slow();
    const tabs = await createInParallel(3, () => openTab());
    await waitUntilConnected(tabs, 'direct');
    await runDuringOutage(['meta l4proto udp'], outageSeconds * 1000, () =>
      waitUntilConnected(tabs, 'relayed'),
    );
    await waitUntilConnected(tabs);
    await expectRecovery(`direct after ${outageSeconds} s without UDP`, tabs);
  });
}

test('a tab reconnects automatically after DevTools offline emulation ends', async ({ openTab, browser }) => {
  const context = await browser.newContext();
  // Network emulation applies only to connections created while it is enabled.
  const tab = await openTab({ context, join: false });
  const devTools = await context.newCDPSession(tab.page);
  const setOfflineEmulation = (isOffline) =>
    devTools.send('Network.emulateNetworkConditions', {
      offline: isOffline,
      latency: 1,
      downloadThroughput: -1,
      uploadThroughput: -1,
    });
  await devTools.send('Network.enable');
  await setOfflineEmulation(false);
  const [otherTab] = await Promise.all([openTab(), tab.join()]);
  await waitUntilConnected([tab, otherTab], 'direct');

  await setOfflineEmulation(true);
  await context.setOffline(true);
  await waitUntil(async () => (await otherTab.getPeers())[0].state).not.toBe('alive');
  await waitUntil(() => getRendezvousState(tab)).toBe('connecting');
  await context.setOffline(false);
  await setOfflineEmulation(false);
  await expectRecovery('direct after DevTools offline', [tab, otherTab]);
  await context.close();
});

test('direct links stay alive while the server is stopped, and tabs reconnect after its restart', async ({
  openTab,
  startServer,
}) => {
  const server = await startServer();
  const openServerTab = () => openTab({ signaling: server.signalingUrl });
  const [firstTab, secondTab, closingTab] = await createInParallel(3, openServerTab);
  await waitUntilConnected([firstTab, secondTab, closingTab], 'direct');
  await server.stop('SIGKILL');
  await waitUntil(() => getRendezvousState(firstTab)).toBe('connecting');

  await closingTab.close();
  await waitUntil(async () =>
    (await getLinkStates(firstTab)).filter((link) => link.endsWith('direct')),
  ).toHaveLength(1);
  // Waits for more than three heartbeat intervals, so that the `alive` state below postdates the server's
  // exit.
  await delay(2_000);
  expect(await getLinkStates(firstTab)).toContain('alive direct');

  await server.start();
  await expectRecovery('reconnected after a server restart', [firstTab, secondTab]);
  await waitUntilConnected([firstTab, secondTab, await openServerTab()], 'direct');
});
