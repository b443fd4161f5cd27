import { join } from 'node:path';
import { storageContract } from '../../src/storage/testing/contract.ts';
import type { ListeningServer } from '../support/processes.ts';
import { bundlePage, serveDirectory } from '../support/site.ts';
import { expect, test, waitUntil } from '../support/test.ts';

let site: ListeningServer;
test.beforeAll(async () => {
  site = await serveDirectory(await bundlePage(join(import.meta.dirname, 'storage-page')));
});
test.afterAll(() => site.close());

async function openPage(context) {
  const page = await context.newPage();
  await page.goto(site.url);
  return page;
}

test('IndexedDB and Web Locks satisfy the storage contract', async ({ openProfile }) => {
  const page = await openPage(await openProfile());
  for (const name of Object.keys(storageContract)) {
    await test.step(name, () =>
      page.evaluate((name) => storageContract[name]((room) => openIndexedDbStorage(name + room)), name),
    );
  }
});

test('every write is one strict transaction, including the write that creates the database', async ({
  context,
}) => {
  const page = await openPage(context);
  const transactions = await page.evaluate(async () => {
    const storage = await openIndexedDbStorage('r');
    const transactionKinds = [];
    const { put } = IDBObjectStore.prototype;
    IDBObjectStore.prototype.put = function (...args) {
      const { mode, durability } = this.transaction;
      transactionKinds.push(mode === 'versionchange' ? mode : durability);
      return put.apply(this, args);
    };
    const writeRecord = () =>
      storage.write('a', 'own', new Uint8Array(1)).then(() => transactionKinds.splice(0));
    return { first: await writeRecord(), later: await writeRecord() };
  });
  expect(transactions.first).toEqual(['versionchange', 'strict']);
  expect(transactions.later).toEqual(['strict']);
});

test('a tab that stalls during a write does not block other tabs', async ({ openProfile }) => {
  const profile = await openProfile();
  const [stalledPage, otherPage] = [await openPage(profile), await openPage(profile)];
  await stalledPage.evaluate(async () => {
    const storage = await openIndexedDbStorage('r');
    await storage.write('a', 'own', new Uint8Array(1));
    await new Promise((resolve) => {
      // Keeps the transaction open, as a page freeze just before the commit would.
      IDBTransaction.prototype.commit = function () {
        const keepTransactionOpen = () => {
          this.objectStore(this.objectStoreNames[0]).count().onsuccess = keepTransactionOpen;
        };
        keepTransactionOpen();
        resolve();
      };
      void getOutcome(storage.write('a', 'own', new Uint8Array(2)));
    });
  });
  const identities = await otherPage.evaluate(async () => {
    const storage = await openIndexedDbStorage('r');
    await storage.write('b', 'own', new Uint8Array(1));
    return storage.listIdentities();
  });
  expect(identities).toEqual(['a', 'b']);
});

test('a Web Lock is released when its tab closes', async ({ context }) => {
  const [holder, otherPage] = [await openPage(context), await openPage(context)];
  await holder.evaluate(async () => (await openIndexedDbStorage('r')).locks.tryAcquireLock('a'));
  const getHeldLocks = () =>
    otherPage.evaluate(async () => [...(await (await openIndexedDbStorage('r')).locks.getHeldNames(['a']))]);
  expect(await getHeldLocks()).toEqual(['a']);
  await holder.close();
  await waitUntil(getHeldLocks).toEqual([]);
});

test('a write reopens a connection that another connection closed', async ({ context }) => {
  const page = await openPage(context);
  const storedBytes = await page.evaluate(async () => {
    const storage = await openIndexedDbStorage('r');
    await storage.write('a', 'own', new Uint8Array(1));
    // An upgrade closes all other connections, even if it is then aborted.
    await new Promise((resolve) => {
      const request = indexedDB.open('heddle/r/own/a', 2);
      request.onupgradeneeded = () => request.transaction.abort();
      request.onerror = resolve;
    });
    await storage.write('a', 'own', new Uint8Array([2]));
    return [...(await storage.read('a', 'own'))];
  });
  expect(storedBytes).toEqual([2]);
});

test('storage that was open when site data was cleared rejects further operations', async ({
  openProfile,
}) => {
  const profile = await openProfile();
  const page = await openPage(profile);
  const writeRecord = () => page.evaluate(() => getOutcome(storage.write('a', 'own', new Uint8Array(1))));
  await page.evaluate(async () => {
    globalThis.storage = await openIndexedDbStorage('r');
  });
  expect(await writeRecord()).toBe('done');

  const session = await profile.newCDPSession(page);
  await session.send('Storage.clearDataForOrigin', { origin: site.url, storageTypes: 'all' });
  const clearedErrorPattern = /^storage-failed: .*data was cleared/;
  await waitUntil(writeRecord).toMatch(clearedErrorPattern);
  expect(await page.evaluate(() => getOutcome(storage.listIdentities()))).toMatch(clearedErrorPattern);
  const laterPage = await openPage(profile);
  expect(await laterPage.evaluate(async () => (await openIndexedDbStorage('r')).listIdentities())).toEqual(
    [],
  );
  expect(await writeRecord()).toMatch(clearedErrorPattern);

  // The first page cannot observe the Web Locks of `laterPage`, so it must not be able to read that page's
  // record.
  await laterPage.evaluate(async () =>
    (await openIndexedDbStorage('r')).write('b', 'own', new Uint8Array(1)),
  );
  expect(await page.evaluate(() => getOutcome(storage.read('b', 'own')))).toMatch(clearedErrorPattern);
});

test('a deleted record is not recreated', async ({ context }) => {
  const page = await openPage(context);
  const result = await page.evaluate(async () => {
    const storage = await openIndexedDbStorage('r');
    await storage.write('a', 'own', new Uint8Array(1));
    await deleteDB('heddle/r/own/a');
    return [await getOutcome(storage.write('a', 'own', new Uint8Array(1))), await storage.listIdentities()];
  });
  expect(result).toEqual([expect.stringMatching(/^storage-failed: .*cleared/), []]);
});

test('a database of a newer version is rejected and not modified', async ({ context }) => {
  const page = await openPage(context);
  const result = await page.evaluate(async () => {
    const storage = await openIndexedDbStorage('r');
    await storage.write('a', 'own', new Uint8Array([1]));
    const newerDatabase = await openDB('heddle/r/own/a', 2);
    const write = await getOutcome(storage.write('a', 'own', new Uint8Array([2])));
    await openDB('heddle/r/creation', 2);
    return {
      write,
      open: await getOutcome(openIndexedDbStorage('r')),
      stored: [...(await newerDatabase.get('value', 0))],
    };
  });
  const versionError = expect.stringMatching(/^storage-version: .*Upgrade Heddle/);
  expect(result).toEqual({ write: versionError, open: versionError, stored: [1] });
});

test('a record that is not bytes, or a missing store, is corrupt', async ({ context }) => {
  const page = await openPage(context);
  const outcomes = await page.evaluate(async () => {
    const storage = await openIndexedDbStorage('r');
    await storage.write('a', 'own', new Uint8Array(1));
    const database = await openDB('heddle/r/own/a');
    const outcomes = [];
    for (const invalidValue of ['text', null, undefined]) {
      await database.put('value', invalidValue, 0);
      outcomes.push(await getOutcome(storage.read('a', 'own')));
    }
    await openDB('heddle/empty/creation', 1);
    return [...outcomes, await getOutcome(openIndexedDbStorage('empty'))];
  });
  expect(outcomes).toEqual(Array(4).fill(expect.stringMatching(/^storage-corrupt/)));
});

test('a write that exceeds the quota fails and preserves the record, and smaller writes succeed', async ({
  openProfile,
}) => {
  const profile = await openProfile();
  const page = await openPage(profile);
  const session = await profile.newCDPSession(page);
  await session.send('Storage.overrideQuotaForOrigin', { origin: site.url, quotaSize: 1_000_000 });
  const writeRecord = (length) =>
    page.evaluate(async (length) => {
      globalThis.storage ??= await openIndexedDbStorage('r');
      const randomBytes = Uint8Array.from({ length }, () => Math.random() * 256);
      return [
        await getOutcome(storage.write('a', 'own', randomBytes)),
        (await storage.read('a', 'own'))?.length,
      ];
    }, length);
  const quotaError = expect.stringMatching(/^storage-failed: .*is full/);
  expect(await writeRecord(2_000_000)).toEqual([quotaError, undefined]);
  expect(await writeRecord(10)).toEqual(['done', 10]);
  expect(await writeRecord(2_000_000)).toEqual([quotaError, 10]);
  expect(await writeRecord(20)).toEqual(['done', 20]);
});

test('blocked storage fails instead of hanging, and works once it is unblocked', async ({ context }) => {
  const page = await openPage(context);
  const outcomes = await page.evaluate(async () => {
    const blockingConnection = await openDB('heddle/r/creation');
    const deletion = deleteDB('heddle/r/creation');
    const clock = createManualClock();
    const blockedOutcome = getOutcome(openIndexedDbStorage('r', clock));
    await clock.advance(BLOCKED_AFTER_MS);
    blockingConnection.close();
    await deletion;
    return [await blockedOutcome, await getOutcome(openIndexedDbStorage('r'))];
  });
  expect(outcomes).toEqual([expect.stringMatching(/^storage-failed: .*Close the other tabs/), 'done']);
});

test('a page freeze does not trigger the blocked-storage timeout', async ({ context }) => {
  const page = await openPage(context);
  const result = await page.evaluate(async () => {
    // After a freeze, overdue timers may fire before pending IndexedDB events are dispatched.
    const timers = new Set();
    const scheduleTimer = (_, callback) => {
      timers.add(callback);
      return () => timers.delete(callback);
    };
    const storage = await openIndexedDbStorage('r', { after: scheduleTimer });
    const writeOutcome = getOutcome(storage.write('a', 'own', new Uint8Array(1)));
    const overdueCallbacks = [...timers];
    for (const callback of overdueCallbacks) callback();
    return [overdueCallbacks.length, await writeOutcome];
  });
  expect(result).toEqual([1, 'done']);
});

test('denied storage access fails with instructions to allow it', async ({ page }) => {
  // A sandboxed document has an opaque origin, so access to IndexedDB and Web Locks is denied.
  await page.route(`${site.url}/**`, async (route) => {
    const response = await route.fetch();
    const sandboxHeaders = {
      'content-security-policy': 'sandbox allow-scripts',
      'access-control-allow-origin': '*',
    };
    await route.fulfill({ response, headers: { ...response.headers(), ...sandboxHeaders } });
  });
  await page.goto(site.url);
  expect(await page.evaluate(() => getOutcome(openIndexedDbStorage('r')))).toMatch(
    /^storage-failed: .*Allow this site to store data/,
  );
});
