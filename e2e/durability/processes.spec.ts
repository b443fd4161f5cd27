import { cpSync, rmSync } from 'node:fs';
import { createTempDirectory } from '../support/processes.ts';
import { recordMetric } from '../support/record-metric.ts';
import { createInParallel, expect, test, waitUntil } from '../support/test.ts';
import { auditSpending, startLoads, waitForCalls } from './audit.ts';

/** Copies `directory`, and returns a function that replaces its contents with the copy. */
function backUpDirectory(directory: string): () => void {
  const backupDirectory = createTempDirectory();
  cpSync(directory, backupDirectory, { recursive: true });
  return () => {
    rmSync(directory, { recursive: true });
    cpSync(backupDirectory, directory, { recursive: true });
  };
}

for (const [totalKillCount, tag] of [
  [10, []],
  [50, ['@long']],
]) {
  test(`${totalKillCount} SIGKILLs under load cause no overspend`, { tag }, async ({
    spawnPeer,
    mockApi,
  }) => {
    test.slow();
    const peers = await createInParallel(3, () => spawnPeer());
    const [stablePeer, ...restartedPeers] = peers;
    await startLoads(peers, mockApi);
    await Promise.all(
      restartedPeers.map(async (restartedPeer) => {
        const { self } = restartedPeer;
        for (let killCount = 0; killCount < totalKillCount / restartedPeers.length; killCount++) {
          // Varies the call count, so that SIGKILL arrives at different phases of the write cycle.
          await waitForCalls(restartedPeer, mockApi, 1 + killCount);
          await restartedPeer.restart();
          expect(restartedPeer.self).toBe(self);
        }
      }),
    );
    for (const restartedPeer of restartedPeers) await waitForCalls(restartedPeer, mockApi, 5, 'rate');
    await waitUntil(() => stablePeer.getPeers()).toMatchObject([{ state: 'alive' }, { state: 'alive' }]);
    expect(recordMetric('units lost', await auditSpending(peers, mockApi))).toBeLessThan(
      100 * totalKillCount,
    );
  });
}

test('processes that start concurrently on one dataDir never share an identity', async ({
  spawnPeer,
  mockApi,
}) => {
  const firstPeer = await spawnPeer();
  await startLoads([firstPeer], mockApi);
  await waitForCalls(firstPeer, mockApi, 20, 'rate');
  await firstPeer.kill();

  const peers = await createInParallel(4, () =>
    spawnPeer({ dataDir: firstPeer.options.dataDir, join: false }),
  );
  await Promise.all(peers.map((peer) => peer.join()));
  const identities = new Set(peers.map(({ self }) => self));
  expect(identities.size).toBe(4);
  expect(identities).toContain(firstPeer.self);
  await startLoads(peers, mockApi);
  for (const peer of peers) await waitForCalls(peer, mockApi);
  expect(await auditSpending(peers, mockApi)).toBeLessThan(100);
});

test("the arbiter rejects a data directory restored from a backup, and the audit detects the lost charges if the server's is also restored", async ({
  startServer,
  spawnPeer,
  mockApi,
}) => {
  const server = await startServer();
  const peer = await spawnPeer({ signaling: server.signalingUrl });
  await startLoads([peer], mockApi);
  await waitForCalls(peer, mockApi, 20, 'rate');
  await Promise.all([peer.kill(), server.stop('SIGKILL')]);
  const [restorePeer, restoreServer] = [peer.options.dataDir, server.dataDir].map(backUpDirectory);
  await server.start();
  await peer.restart();
  await waitForCalls(peer, mockApi, 100);

  await peer.kill();
  restorePeer();
  await expect(peer.restart()).rejects.toMatchObject({ code: 'identity-copied' });

  await Promise.all([peer.kill(), server.stop('SIGKILL')]);
  restorePeer();
  restoreServer();
  await server.start();
  await peer.restart();
  await expect(auditSpending([peer], mockApi)).rejects.toThrow(
    /total cost|peak calls per window, upper bound/,
  );
});
