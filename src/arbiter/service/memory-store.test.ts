import { test } from 'vitest';
import { systemClock } from '../../base/clock.ts';
import { createMemoryStore } from './memory-store.ts';
import { storeContractCases } from './testing/store-contract.ts';

test.each(Object.entries(storeContractCases))('%s', (_, check) => {
  const { disk, eraseData, commitRoom, watchRoom } = createMemoryStore(systemClock);
  return check({
    // A memory store notifies only its own watchers, so the connections share `commitRoom` and `watchRoom`.
    open: async () => ({ ...createMemoryStore(systemClock, disk), commitRoom, watchRoom }),
    eraseData,
    era: { read: () => disk.metadata.get('era'), write: (text) => disk.metadata.set('era', text) },
  });
});
