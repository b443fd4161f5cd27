import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { DatabaseSync } from 'node:sqlite';
import { onTestFinished, test } from 'vitest';
import { storeContractCases } from '../../arbiter/service/testing/store-contract.ts';
import { systemClock } from '../../base/clock.ts';
import { SqlitePageStore } from './sqlite-page-store.ts';

test.each(Object.entries(storeContractCases))('%s', (_, runContractCase) => {
  const directory = mkdtempSync(join(tmpdir(), 'heddle-sqlite-'));
  const path = join(directory, 'arbiter.sqlite');
  const stores = [];
  onTestFinished(async () => {
    await Promise.all(stores.map((store) => store.close()));
    rmSync(directory, { recursive: true });
  });
  const runQuery = (query, ...values) => {
    using database = new DatabaseSync(path);
    return database.prepare(query).get(...values)?.text;
  };
  return runContractCase({
    async open() {
      const store = new SqlitePageStore({
        path,
        clock: systemClock,
        isFirstUser: () => false,
        onCommit(...args) {
          for (const otherStore of stores) if (otherStore !== store) otherStore.acceptCommit(...args);
        },
      });
      stores.push(store);
      await store.loadRoom('r');
      return store;
    },
    eraseData() {
      for (const suffix of ['', '-wal', '-shm']) rmSync(path + suffix, { force: true });
    },
    era: {
      read: () => runQuery("SELECT text FROM metadata WHERE key = 'era'"),
      write: (text) => runQuery("REPLACE INTO metadata VALUES ('era', ?)", text),
    },
  });
});
