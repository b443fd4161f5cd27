import { execFile } from 'node:child_process';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { WebSocket, WebSocketServer } from 'ws';
import { deriveRoomKeys } from '../../src/protocol/room-keys.ts';
import { listenOnLoopback } from '../support/processes.ts';
import { recordMetric } from '../support/record-metric.ts';
import { createInParallel, expect, test, waitUntil, waitUntilConnected } from '../support/test.ts';

const getJoinError = (tab) =>
  tab.evaluate(
    (options) => joinCluster(options).catch(({ code, message }) => ({ code, message })),
    tab.options,
  );

test('on a machine with only loopback, tabs connect through the relay', async () => {
  test.skip(!process.env.HEDDLE_NETNS, 'Requires permission to create network namespaces.');
  const program = [process.execPath, join(import.meta.dirname, 'loopback-main.ts')];
  const command = ['--net', 'sh', '-ec', 'ip link set lo up; exec "$@"', 'sh', ...program];
  const { stdout } = await promisify(execFile)('unshare', command, { timeout: 50_000 });
  expect(JSON.parse(stdout)).toEqual(['relayed', 'relayed']);
});

for (const [name, options] of [
  ['with a server', {}],
  ['with no server', { signaling: undefined }],
] as const) {
  test(`${name}, tabs link directly, and remove the route to a closed or crashed tab within 2 s`, {
    tag: '@timed',
  }, async ({ openTab }) => {
    const [remainingTab, ...leavingTabs] = await createInParallel(3, () => openTab(options));
    await waitUntilConnected([remainingTab, ...leavingTabs], 'direct');
    for (const [tab, terminationMethod] of [
      [leavingTabs[0], 'close'],
      [leavingTabs[1], 'crash'],
    ] as const) {
      await tab[terminationMethod]();
      const startMs = performance.now();
      await waitUntil(
        async () => (await remainingTab.getPeers()).find(({ id }) => id === tab.self)?.link ?? 'none',
      ).toBe('none');
      expect(
        recordMetric(`route removal after a ${terminationMethod}, ms`, performance.now() - startMs),
      ).toBeLessThan(2_000);
    }
  });
}

test('with no server, tabs from before and after site data is cleared connect to each other', async ({
  openTab,
  context,
}) => {
  const earlierTab = await openTab({ signaling: undefined });
  const devTools = await context.newCDPSession(earlierTab.page);
  const { origin } = new URL(earlierTab.page.url());
  await devTools.send('Storage.clearDataForOrigin', { origin, storageTypes: 'all' });
  await waitUntil(() => earlierTab.evaluate(() => cluster.self)).not.toBe(earlierTab.self);
  earlierTab.self = await earlierTab.evaluate(() => cluster.self);
  await waitUntilConnected([earlierTab, await openTab({ signaling: undefined })], 'direct');
});

test('a server rejects a tab of another wire version with wire-version', async ({ openTab, server }) => {
  // The proxy rewrites the `wire` version of the tab's hello message to 99.
  const proxy = createServer();
  new WebSocketServer({ server: proxy }).on('connection', (clientSocket) => {
    clientSocket.once('message', (hello) => {
      const upstream = new WebSocket(server.signalingUrl);
      upstream.on('open', () => upstream.send(JSON.stringify({ ...JSON.parse(`${hello}`), wire: 99 })));
      upstream.on('message', (reply) => clientSocket.send(`${reply}`));
    });
  });
  const { url, close } = await listenOnLoopback(proxy);
  expect(await getJoinError(await openTab({ signaling: url, join: false }))).toEqual({
    code: 'wire-version',
    message: expect.stringMatching(/version 99.*same release/),
  });
  await close();
});

test('with no server, joinCluster rejects if another tab has a different wire version', async ({
  openTab,
  room,
}) => {
  const [newerTab, tab] = await createInParallel(2, () => openTab({ signaling: undefined, join: false }));
  await newerTab.evaluate(
    (name) => new Promise((resolve) => navigator.locks.request(name, () => new Promise(() => resolve(null)))),
    `heddle/${(await deriveRoomKeys(room)).id}/present/99/unknown descriptor format`,
  );
  expect(await getJoinError(tab)).toEqual({
    code: 'wire-version',
    message: expect.stringMatching(/version 99/),
  });
});
