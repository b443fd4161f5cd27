import { mkdirSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import type { Member } from '../support/member.ts';
import { expect, test, waitUntil } from '../support/test.ts';
import { auditSpending, startLoads, waitForCalls } from './audit.ts';

/** Spends 6 units of a fixed budget of 10. */
async function spendSixUnits(member: Member, url: string) {
  await member.openBudget('api', { units: 10 });
  await member.evaluate(
    (url) =>
      budgets.api
        .wrapFetch('default', { cost: 6 })(`${url}/?cost=6`)
        .then(() => {}),
    url,
  );
}

/**
 * Joins, opens the budget and makes one call. Returns `admitted`, or the code and message of the first error.
 */
function trySpendUnit(member: Member, url: string) {
  return member.evaluate(
    async ({ options, url }) => {
      try {
        const api = await (await joinCluster(options)).budget('api', { units: 10 });
        await api.wrapFetch('default', { maxWaitMs: 1000 })(url);
        return 'admitted';
      } catch ({ code, message }) {
        return `${code}: ${message}`;
      }
    },
    { options: member.options, url },
  );
}

function readDirectoryTree(directory: string) {
  const paths = readdirSync(directory, { recursive: true, encoding: 'utf8' }).map((path) =>
    join(directory, path),
  );
  return Object.fromEntries(
    paths.map((path) => [path, statSync(path).isFile() && readFileSync(path, 'hex')]),
  );
}

const findOwnRecordFile = (dataDir: string) =>
  join(
    dataDir,
    readdirSync(dataDir, { recursive: true, encoding: 'utf8' }).find((path) => path.endsWith('.own')),
  );

for (const [kind, expectedCode, injectFault] of [
  ['corrupt', 'storage-corrupt', (file) => writeFileSync(file, readFileSync(file).subarray(0, -3))],
  ['newer', 'storage-version', (file) => mkdirSync(join(dirname(file), '../v2'))],
]) {
  test(`a ${kind} data directory stops admission and is not overwritten`, async ({ spawnPeer, mockApi }) => {
    const peer = await spawnPeer();
    const { dataDir } = peer.options;
    await spendSixUnits(peer, mockApi.url);
    await peer.kill();
    injectFault(findOwnRecordFile(dataDir));
    const expectedContents = readDirectoryTree(dataDir);

    await peer.start();
    expect(await trySpendUnit(peer, mockApi.url)).toMatch(new RegExp(`^${expectedCode}: .*${dataDir}`));
    expect(readDirectoryTree(dataDir)).toEqual(expectedContents);
    expect(mockApi.getTotalCost()).toBe(6);
  });
}

test('write failures under load stop admission until writes succeed again', async ({
  spawnPeer,
  mockApi,
}) => {
  const peer = await spawnPeer();
  await startLoads([peer], mockApi);
  await waitForCalls(peer, mockApi, 20, 'rate');
  // A directory at the temporary file's path fails every write, even for root. `mkdirSync` is retried while
  // that file exists.
  const temporaryFilePath = `${findOwnRecordFile(peer.options.dataDir)}.tmp`;
  await expect(() => mkdirSync(temporaryFilePath)).toPass({ intervals: [1] });
  await waitUntil(async () => (await peer.getSnapshot('total')).fault?.code).toBe('storage-failed');
  await waitUntil(() => peer.getFailureCounts()).toHaveProperty('storage-failed');
  const costAtFailure = mockApi.getTotalCost({ lane: 'total' });
  const { 'storage-failed': initialFailureCount } = await peer.getFailureCounts();
  await waitUntil(async () => (await peer.getFailureCounts())['storage-failed']).toBeGreaterThan(
    initialFailureCount + 40,
  );
  expect(mockApi.getTotalCost({ lane: 'total' }) - costAtFailure, 'only calls in flight').toBeLessThanOrEqual(
    2,
  );

  rmSync(temporaryFilePath, { recursive: true });
  await waitForCalls(peer, mockApi);
  await auditSpending([peer], mockApi);
});

/**
 * Runs in the page: opens the member's `own` database, applies `faultKind`, and returns the version and
 * records.
 */
async function inspectDatabase(faultKind) {
  const awaitRequest = (request) =>
    new Promise((resolve) => {
      request.onsuccess = () => resolve(request.result);
    });
  const { name } = (await indexedDB.databases()).find(({ name }) => name.includes('/own/'));
  const database = await awaitRequest(indexedDB.open(name, faultKind === 'newer' ? 2 : undefined));
  const store = database.transaction('value', 'readwrite').objectStore('value');
  const [key] = await awaitRequest(store.getAllKeys());
  if (faultKind === 'corrupt') store.put((await awaitRequest(store.get(key))).slice(0, -3), key);
  const records = await awaitRequest(store.getAll());
  if (faultKind === 'blocked') {
    // A pending request keeps the `readwrite` transaction open, which blocks all other transactions on the
    // store.
    void (async () => {
      while (!globalThis.shouldUnblock) await awaitRequest(store.count());
    })();
  }
  database.close();
  return { version: database.version, records: records.map(String) };
}

for (const [faultKind, expectedCode] of [
  ['corrupt', 'storage-corrupt'],
  ['newer', 'storage-version'],
  ['blocked', 'storage-failed'],
]) {
  test(`${faultKind} IndexedDB stops admission and is not overwritten`, async ({ openTab, mockApi }) => {
    const tab = await openTab();
    await spendSixUnits(tab, mockApi.url);
    await tab.page.reload();
    const expectedContents = await tab.evaluate(inspectDatabase, faultKind);

    expect(await trySpendUnit(tab, mockApi.url)).toMatch(new RegExp(`^${expectedCode}: `));
    await tab.evaluate(() => {
      globalThis.shouldUnblock = true;
    });
    expect(await tab.evaluate(inspectDatabase)).toEqual(expectedContents);
    expect(mockApi.getTotalCost()).toBe(6);
  });
}
