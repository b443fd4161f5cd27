import { cpSync } from 'node:fs';
import { createTempDirectory } from '../support/processes.ts';
import { createInParallel, expect, test, waitUntil, waitUntilConnected } from '../support/test.ts';

function copyDirectory(sourceDirectory: string): string {
  const targetDirectory = createTempDirectory();
  cpSync(sourceDirectory, targetDirectory, { recursive: true });
  return targetDirectory;
}

test('a stale copy of a data directory is rejected after every restart of its peer', {
  tag: '@untimed',
}, async ({ spawnPeer }) => {
  const [original, peer] = await createInParallel(2, () => spawnPeer());
  // With an infinite lease the member spends its holdings without a request that would inform the arbiter.
  await original.openBudget('api', { units: 100, leaseMs: Number.POSITIVE_INFINITY });
  // Without a spec the peer is an observer: it publishes no row, but holds the rows of the others.
  await peer.openBudget('api');
  await waitUntilConnected([original, peer]);
  await waitUntil(async () => (await peer.getSnapshot()).books.free).toBe(100);
  const getChargedUnits = async () => (await peer.getSnapshot()).charged;

  // A stopped process cannot rename a file during the copy.
  original.child.kill('SIGSTOP');
  const backupDirectory = copyDirectory(original.options.dataDir as string);
  original.child.kill('SIGCONT');
  await original.evaluate(() => budgets.api.run('default', () => {}, { cost: 100 }));
  await waitUntil(getChargedUnits).toBe(100);
  await original.kill();
  // The peer stores a received row within 2 s. This timer runs on its event loop, after that write has started.
  await peer.evaluate(() => new Promise((resolve) => setTimeout(resolve, 2100)));

  async function expectRejection(dataDir: string): Promise<void> {
    const copy = await spawnPeer({ dataDir, join: false });
    await expect(copy.join().then(() => copy.openBudget('api'))).rejects.toMatchObject({
      code: 'identity-copied',
    });
    await copy.kill();
    expect(await getChargedUnits()).toBe(100);
  }

  const rejectedDirectory = copyDirectory(backupDirectory);
  await expectRejection(rejectedDirectory);
  // The second copy has never been started, so only the peer has evidence against it.
  for (const dataDir of [rejectedDirectory, backupDirectory]) {
    await peer.restart();
    await expectRejection(dataDir);
  }
});
