import { copyFileSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { BrowserContext } from '@playwright/test';
import { Redis } from 'ioredis';
import { startRedis } from '../../signaling/stores/testing/redis-server.ts';
import { BUILD_ENTRIES, resolveBuildPath } from '../support/build.ts';
import type { Member } from '../support/member.ts';
import type { Tab } from '../support/tab.ts';
import { expect, test, waitUntil } from '../support/test.ts';
import {
  BUDGET_SPECS,
  DAY_MS,
  expectPause,
  expectRestoredState,
  expectSpecs,
  getTotals,
  openBudgets,
  PAUSE_MS,
  WRITTEN_AT_MS,
} from './expected-state.ts';
import {
  copyFixtureDirectory,
  readFixtureJson,
  resolveFixturePath,
  restoreIndexedDb,
} from './fixture-files.ts';

/** `member` has no stored state and no peers, so only the server's store can supply the budgets. */
async function expectBudgetsInStore(member: Member): Promise<void> {
  await openBudgets(member);
  await expectSpecs(member);
  await member.evaluate(() => cluster.leave());
}

/** Restores the `sessionStorage` that names the tab's identity, and joins. */
async function resumeTab(tab: Tab, fixtureName: string, memberIndex: number) {
  const items = readFixtureJson(`${fixtureName}/session-storage.json`)[memberIndex];
  await tab.evaluate((items) => void Object.assign(sessionStorage, items), items);
  return { member: await tab.join(), terminate: () => tab.close() };
}

test('the data directories of two Node members and the embedded store', async ({
  spawnPeer,
  startServer,
}) => {
  const server = await startServer({ dataDir: copyFixtureDirectory('node/server') });
  const options = { room: 'compatibility-node', signaling: server.signalingUrl };
  const dataDirectories = ['node/first', 'node/second'].map(copyFixtureDirectory);

  await expectBudgetsInStore(await spawnPeer(options));
  await expectRestoredState(['oysh9tmgaf', 'g5uqwlyari'], async (memberIndex) => {
    const member = await spawnPeer({ ...options, dataDir: dataDirectories[memberIndex] });
    return { member, terminate: () => member.kill() };
  });
});

test('the IndexedDB of two browsers and a Redis dump', async ({ browser, openTab, startServer }) => {
  await using cleanup = new AsyncDisposableStack();
  const redis = cleanup.adopt(await startRedis(), (redis) => redis.stop());
  const redisClient = new Redis(redis.url);
  const [, redisDirectory] = (await redisClient.config('GET', 'dir')) as string[];
  redisClient.disconnect();
  copyFileSync(resolveFixturePath('redis/dump.rdb'), join(redisDirectory, 'dump.rdb'));
  await redis.restart();

  const server = await startServer({ args: ['--redis', redis.url] });
  const options = { room: 'compatibility-redis', signaling: server.signalingUrl };
  const contexts: BrowserContext[] = [];
  for (const memberName of ['first', 'second']) {
    const context = cleanup.use(await browser.newContext());
    const { page } = await openTab({ context, join: false });
    await restoreIndexedDb(page, `redis/${memberName}.indexeddb.json`);
    contexts.push(context);
  }

  await expectBudgetsInStore(await openTab(options));
  await expectRestoredState(['iaulrazpin', 'd47ojhro8q'], async (memberIndex) =>
    resumeTab(
      await openTab({ ...options, context: contexts[memberIndex], join: false }),
      'redis',
      memberIndex,
    ),
  );
});

test('the IndexedDB of two tabs without a server', async ({ openTab }) => {
  // Automatic recovery would move the units of the closed tab to the open one.
  const options = { room: 'compatibility-serverless', signaling: undefined, recover: 'manual' } as const;
  const { page } = await openTab({ join: false });
  await restoreIndexedDb(page, 'serverless/indexeddb.json');

  await expectRestoredState(['bdsyxysv5k', 'f2984sbavm'], async (memberIndex) =>
    resumeTab(await openTab({ ...options, join: false }), 'serverless', memberIndex),
  );
});

// The 6 units of the open reservation are charged at the restart, so their window starts then.
for (const [elapsedDays, expectedBalances] of [
  [360, { free: 63, renewing: 40, inDoubt: 6 }],
  [370, { free: 103, inDoubt: 6 }],
] as const) {
  test(`a 365-day window and a pause count the ${elapsedDays} days since they were stored`, async ({
    spawnPeer,
    startServer,
  }) => {
    const elapsedMs = elapsedDays * DAY_MS;
    const offsetMs = WRITTEN_AT_MS + elapsedMs - Date.now();
    const clockScript = `{ const getTimeMs = Date.now; Date.now = () => getTimeMs() + ${offsetMs}; }`;
    const server = await startServer({
      dataDir: copyFixtureDirectory('node/server'),
      env: { NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(clockScript)}` },
    });
    const member = await spawnPeer({
      room: 'compatibility-node',
      signaling: server.signalingUrl,
      dataDir: copyFixtureDirectory('node/first'),
      join: false,
    });
    await member.evaluate((script) => new Function(script)(), clockScript);
    await openBudgets(await member.join());

    const commonTotals = { supply: 200, charged: 74, stranded: 91 };
    await waitUntil(async () => (await getTotals(member)).renewing).toEqual({
      ...commonTotals,
      ...expectedBalances,
    });
    await expectPause(member, PAUSE_MS - elapsedMs);
  });
}

test('a budget file', async () => {
  const { parseBudgetFile } = await import(resolveBuildPath(BUILD_ENTRIES.node));
  expect(parseBudgetFile(readFileSync(resolveFixturePath('budgets.json')))).toEqual({
    fixed: BUDGET_SPECS.fixed,
    renewing: { units: 200, renewAfterMs: 365 * DAY_MS },
    concurrency: { units: 4, renewAfterMs: 0 },
  });
});
