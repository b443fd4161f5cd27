import { join } from 'node:path';
import { bundlePage, serveDirectory } from '../support/site.ts';
import { expect, test } from '../support/test.ts';

test('IndexedDB satisfies the arbiter’s store contract', async ({ openProfile }) => {
  const site = await serveDirectory(await bundlePage(join(import.meta.dirname, 'store-page')));
  const page = await (await openProfile()).newPage();
  await page.goto(site.url);
  const caseNames = await page.evaluate(() => contractCases);
  expect(caseNames.length).toBeGreaterThan(0);
  for (const name of caseNames) await test.step(name, () => page.evaluate((name) => runCase(name), name));

  await test.step('concurrent stale commits with a retry callback all succeed', async () => {
    const storedRoom = await page.evaluate(async () => {
      const store = await openStore('redo');
      const buildIncrement = ({ era, revision, pages }) => ({
        base: { era: era.id, revision },
        writes: [['count', `${Number(pages[0]?.[1] ?? 0) + 1}`]],
      });
      const staleCommit = buildIncrement(await store.loadRoom('r'));
      await Promise.all(Array.from({ length: 20 }, () => store.commitRoom('r', staleCommit, buildIncrement)));
      return store.loadRoom('r');
    });
    expect(storedRoom).toMatchObject({ revision: 20, pages: [['count', '20']] });
  });

  await test.step('a database of a newer version is rejected and not modified', async () => {
    const outcome = await page.evaluate(async () => {
      const newerDatabase = await openDB('newer', 2);
      const { code } = await openStore('newer').catch((error) => error);
      return [code, newerDatabase.objectStoreNames.length];
    });
    expect(outcome).toEqual(['storage-version', 0]);
  });
  await site.close();
});
