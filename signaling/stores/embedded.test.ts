import { appendFileSync, cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { open } from 'lmdb';
import { expect, onTestFinished, test } from 'vitest';
import { storeContractCases } from '../../src/arbiter/service/testing/store-contract.ts';
import { openEmbeddedStore } from './embedded.ts';
import { closeAfterTest } from './testing/close-after-test.ts';

/** The name contains a dot, which LMDB treats as a file extension unless `noSubdir` is false. */
function createDataDirectory() {
  const dataDir = mkdtempSync(join(tmpdir(), 'heddle.store-'));
  onTestFinished(() => rmSync(dataDir, { recursive: true }));
  return dataDir;
}

async function accessDatabase(dataDir, callback) {
  const database = open({
    path: join(dataDir, 'arbiter'),
    noSubdir: false,
    encoding: 'string',
    overlappingSync: false,
  });
  const result = callback(database);
  await database.close();
  return result;
}

// A directory allows one open store, so all handles share it, and the files are modified only while it is
// closed.
test.each(Object.entries(storeContractCases))('%s', async (_, runContractCase) => {
  const dataDir = createDataDirectory();
  let store = null;
  const getOrOpenStore = async () => {
    store ??= await closeAfterTest(openEmbeddedStore(dataDir));
    return store;
  };
  const closeStore = async () => {
    await store?.close();
    store = null;
  };
  const storeHandle = {
    now: () => store.now(),
    watchRoom: (...args) => store.watchRoom(...args),
    loadRoom: async (room) => (await getOrOpenStore()).loadRoom(room),
    commitRoom: async (...args) => (await getOrOpenStore()).commitRoom(...args),
    listRooms: () => store.listRooms(),
    close: closeStore,
  };
  await runContractCase({
    open: () => getOrOpenStore().then(() => storeHandle),
    eraseData: () => closeStore().then(() => rmSync(join(dataDir, 'arbiter'), { recursive: true })),
    era: {
      read: () => accessDatabase(dataDir, (database) => database.get('era')),
      write: (text) =>
        closeStore().then(() => accessDatabase(dataDir, (database) => database.putSync('era', text))),
    },
  });
});

/**
 * Copies the files of an open store, as after SIGKILL: one flushed commit, and `journalTexts` in the journal.
 */
async function simulateCrash(journalTexts = ['journalled']) {
  const [dataDir, crashedDataDir] = [createDataDirectory(), createDataDirectory()];
  const store = await closeAfterTest(openEmbeddedStore(dataDir));
  const era = (await store.loadRoom('r')).era.id;
  await store.commitRoom('r', { base: { era, revision: 0 }, writes: [['a', 'flushed']], flush: true });
  for (const [index, text] of journalTexts.entries()) {
    await store.commitRoom('r', { base: { era, revision: index + 1 }, writes: [['a', text]] });
  }
  cpSync(dataDir, crashedDataDir, { recursive: true });
  const reopenAndLoad = async () => (await closeAfterTest(openEmbeddedStore(crashedDataDir))).loadRoom('r');
  return { era, crashedDataDir, journalPath: join(crashedDataDir, 'arbiter/journal'), reopenAndLoad };
}

test('a crash during a journal append loses no confirmed commit', async () => {
  const { era, journalPath, reopenAndLoad } = await simulateCrash();
  appendFileSync(journalPath, '\na\ttorn\t[1,{"room":"r","ba');
  expect(await reopenAndLoad()).toMatchObject({
    era: { id: era },
    revision: 2,
    pages: [['a', 'journalled']],
  });
});

test('a power failure keeps the flushed commits and starts a new era', async () => {
  const { era, crashedDataDir, journalPath, reopenAndLoad } = await simulateCrash();
  writeFileSync(journalPath, '\0\0\0');
  await accessDatabase(crashedDataDir, (database) =>
    database.putSync('boot', `${database.get('boot') - 3_600_000}`),
  );
  const image = await reopenAndLoad();
  expect(image).toMatchObject({ revision: 1, pages: [['a', 'flushed']] });
  expect(image.era.id).not.toBe(era);
});

test.each([
  ['an unparsable record before the last', (text) => text.replace('"room"', '"ro')],
  ['a missing record', (text) => text.replace(/\n.*/, '')],
  ['a missing field', (text) => text.replace('first\t', '')],
  ['a zeroed page text', (text) => text.replace('first', '\0\0\0\0\0')],
  ['only zeros', (text) => '\0'.repeat(text.length)],
  ['no file', () => null],
])('a journal with %s starts a new era from the flushed commits', async (_, corruptText) => {
  const { era, journalPath, reopenAndLoad } = await simulateCrash(['first', 'second']);
  const journalText = corruptText(readFileSync(journalPath, 'utf8'));
  if (journalText === null) rmSync(journalPath);
  else writeFileSync(journalPath, journalText);
  const image = await reopenAndLoad();
  expect(image).toMatchObject({ revision: 1, pages: [['a', 'flushed']] });
  expect(image.era.id).not.toBe(era);
});

test('the error for a locked or unusable data directory names the directory', async () => {
  const dataDir = createDataDirectory();
  await closeAfterTest(openEmbeddedStore(dataDir));
  await expect(openEmbeddedStore(dataDir)).rejects.toThrow(`Another Heddle server is running on ${dataDir}`);
  const filePath = join(dataDir, 'file');
  writeFileSync(filePath, '');
  await expect(openEmbeddedStore(filePath)).rejects.toThrow(`The store in ${filePath}`);
});
