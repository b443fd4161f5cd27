import { type IDBPDatabase, openDB } from 'idb';
import {
  type Commit,
  decodeEra,
  encodeEra,
  type PageStore,
  type RoomSnapshot,
  STORE_VERSION,
} from '../../arbiter/service/store.ts';
import { CommitWatchers } from '../../arbiter/service/watchers.ts';
import type { Clock } from '../../base/clock.ts';
import { HeddleError } from '../../base/errors.ts';
import { generateRandomId, type Random } from '../../base/random.ts';

/**
 * `self` holds the era record, `heads` the revision of each room, and `pages` each page under `[room, key]`.
 */
const OBJECT_STORE_NAMES = ['self', 'heads', 'pages'];

export interface IndexedDbStoreOptions {
  /** The name of the database, and of the `BroadcastChannel` for commit notifications. */
  name: string;
  clock: Clock;
  random: Random;
  /**
   * Called if the store is empty when opened. If true, no member of an earlier era exists, so there is no
   * grace period.
   */
  isFirstUser?(): Promise<boolean>;
}

/** Rethrows anything but a storage error, which the next `loadRoom` encounters again and reports. */
function ignoreStorageError(error: unknown): void {
  if (!(error instanceof HeddleError || error instanceof DOMException)) throw error;
}

export async function openIndexedDbStore(options: IndexedDbStoreOptions): Promise<PageStore> {
  const { name, clock, random } = options;
  const watchers = new CommitWatchers();
  let connection: Promise<IDBPDatabase> | undefined;
  let isClosed = false;

  /** Clearing site data closes the connection; the next call then opens an empty database. */
  function getDatabase(): Promise<IDBPDatabase> {
    if (isClosed) return Promise.reject(new HeddleError('closed', "The arbiter's store is closed."));
    connection ??= openDB(name, STORE_VERSION, {
      upgrade(db) {
        for (const store of OBJECT_STORE_NAMES) db.createObjectStore(store);
      },
      blocking: () => void closeConnection(),
      // Creates the era immediately, so that the next tab to open the store observes its grace period.
      terminated: () => void closeConnection().then(() => ensureEra(clock.wall()).catch(ignoreStorageError)),
    }).catch((error) => {
      connection = undefined;
      throw error?.name === 'VersionError'
        ? new HeddleError(
            'storage-version',
            `IndexedDB database "${name}" has a version above ${STORE_VERSION}; reload the page to upgrade Heddle.`,
          )
        : new HeddleError(
            'storage-failed',
            `IndexedDB database "${name}" cannot be opened; allow site data.`,
            { cause: error },
          );
    });
    return connection;
  }

  async function closeConnection(): Promise<void> {
    const previousConnection = connection;
    connection = undefined;
    (await previousConnection?.catch(() => undefined))?.close();
  }

  async function beginTransaction(mode: 'readonly' | 'readwrite') {
    const transaction = (await getDatabase()).transaction(OBJECT_STORE_NAMES, mode as 'readwrite', {
      durability: 'strict',
    });
    // The awaited request rejects with the same error, so this rejection is redundant.
    transaction.done.catch(() => {});
    return {
      transaction,
      self: transaction.objectStore('self'),
      heads: transaction.objectStore('heads'),
      pages: transaction.objectStore('pages'),
    };
  }

  async function ensureEra(sinceMs: number): Promise<void> {
    const { transaction, self } = await beginTransaction('readwrite');
    const text = await self.get('era');
    if (text === undefined) await self.put(encodeEra({ id: generateRandomId(random), sinceMs }), 'era');
    else decodeEra(text);
    await transaction.done;
  }

  /** Resolves to undefined if the store has no era record. */
  async function readRoom(
    stores: Awaited<ReturnType<typeof beginTransaction>>,
    roomId: string,
  ): Promise<RoomSnapshot | undefined> {
    const range = IDBKeyRange.bound([roomId], [roomId, []]);
    const [era, revision = 0, keys, texts] = await Promise.all([
      stores.self.get('era'),
      stores.heads.get(roomId),
      stores.pages.getAllKeys(range),
      stores.pages.getAll(range),
    ]);
    const pages = keys.map((key, index): [string, string] => [(key as [string, string])[1], texts[index]]);
    return era === undefined ? undefined : { era: decodeEra(era), revision, pages };
  }

  const loadRoom: PageStore['loadRoom'] = async (roomId) =>
    (await readRoom(await beginTransaction('readonly'), roomId)) ??
    ensureEra(clock.wall()).then(() => loadRoom(roomId));

  try {
    const isEmpty = (await (await getDatabase()).get('self', 'era')) === undefined;
    await ensureEra(isEmpty && (await options.isFirstUser?.()) ? 0 : clock.wall());
  } catch (error) {
    await closeConnection();
    throw error;
  }
  const channel = new BroadcastChannel(name);
  channel.onmessage = ({ data }: MessageEvent<[string, Commit]>) => watchers.notifyListeners(...data);

  return {
    now: () => clock.wall(),
    loadRoom,
    async commitRoom(roomId, proposedCommit, rebuildCommit) {
      const stores = await beginTransaction(
        proposedCommit.writes.length > 0 || rebuildCommit ? 'readwrite' : 'readonly',
      );
      const { transaction, self, heads, pages } = stores;
      const [era, revision = 0] = await Promise.all([self.get('era'), heads.get(roomId)]);
      if (era === undefined) return false;
      const isBaseCurrent =
        decodeEra(era).id === proposedCommit.base.era && revision === proposedCommit.base.revision;
      const commit = isBaseCurrent
        ? proposedCommit
        : rebuildCommit?.((await readRoom(stores, roomId)) as RoomSnapshot);
      if (!commit) return false;
      const { writes } = commit;
      if (writes.length === 0) return true;
      const requests = writes.map(([key, text]) =>
        text === null ? pages.delete([roomId, key]) : pages.put(text, [roomId, key]),
      );
      const headRequest = heads.put(revision + 1, roomId);
      // After an explicit commit the transaction no longer depends on this thread, so a frozen tab cannot
      // block others.
      transaction.commit();
      await Promise.all([...requests, headRequest, transaction.done]);
      if (!isClosed) channel.postMessage([roomId, commit]);
      watchers.notifyListeners(roomId, commit);
      return true;
    },
    watchRoom: watchers.watchRoom,
    listRooms: async () => (await (await getDatabase()).getAllKeys('heads')) as string[],
    close() {
      isClosed = true;
      channel.close();
      return closeConnection();
    },
  };
}
