import type { Clock } from '../../base/clock.ts';
import { decodeEra, encodeEra, type PageStore } from './store.ts';
import { CommitWatchers } from './watchers.ts';

/** The data of a memory store. Several stores can share it; clearing both maps simulates data loss. */
export interface MemoryDisk {
  metadata: Map<'era', string>;
  rooms: Map<string, { revision: number; pages: Map<string, string> }>;
}

export interface MemoryStore extends PageStore {
  readonly disk: MemoryDisk;
  /** Deletes all data, to simulate the loss of a store while members are connected. */
  eraseData(): void;
}

/** Shared by all stores, so that eras created at the same time on a manual clock have distinct ids. */
let eraCount = 0;

export function createMemoryStore(
  clock: Clock,
  disk: MemoryDisk = { metadata: new Map(), rooms: new Map() },
): MemoryStore {
  const watchers = new CommitWatchers();
  const getEra = () => {
    const text = disk.metadata.get('era') ?? encodeEra({ id: `era-${++eraCount}`, sinceMs: clock.wall() });
    disk.metadata.set('era', text);
    return decodeEra(text);
  };
  getEra();
  return {
    disk,
    now: () => clock.wall(),
    async loadRoom(roomId) {
      const { revision = 0, pages = [] } = disk.rooms.get(roomId) ?? {};
      return { era: getEra(), revision, pages: [...pages] };
    },
    async commitRoom(roomId, commit) {
      const storedRoom = disk.rooms.get(roomId) ?? { revision: 0, pages: new Map() };
      if (commit.base.era !== getEra().id || commit.base.revision !== storedRoom.revision) return false;
      if (commit.writes.length === 0) return true;
      for (const [key, text] of commit.writes) {
        if (text === null) storedRoom.pages.delete(key);
        else storedRoom.pages.set(key, text);
      }
      storedRoom.revision++;
      disk.rooms.set(roomId, storedRoom);
      watchers.notifyListeners(roomId, commit);
      return true;
    },
    watchRoom: watchers.watchRoom,
    listRooms: async () => [...disk.rooms.keys()],
    eraseData() {
      disk.metadata.clear();
      disk.rooms.clear();
    },
    async close() {},
  };
}
