import { deleteDB, openDB } from 'idb';
import { storeContractCases } from '../../../src/arbiter/service/testing/store-contract.ts';
import { systemClock } from '../../../src/base/clock.ts';
import { openIndexedDbStore } from '../../../src/platform/worker/indexeddb-page-store.ts';

async function withDatabase(name, callback) {
  const database = await openDB(name);
  return callback(database).finally(() => database.close());
}

const openStore = (name) => openIndexedDbStore({ name, clock: systemClock, random: Math.random });

Object.assign(globalThis, {
  openDB,
  openStore,
  contractCases: Object.keys(storeContractCases),
  runCase: (name) =>
    storeContractCases[name]({
      open: () => openStore(name),
      eraseData: () => deleteDB(name),
      era: {
        read: () => withDatabase(name, (database) => database.get('self', 'era')),
        write: (text) => withDatabase(name, (database) => database.put('self', text, 'era')),
      },
    }),
});
