import * as v from 'valibot';
import { type Clock, systemClock } from '../../base/clock.ts';
import { Emitter } from '../../base/emitter.ts';
import { HeddleError } from '../../base/errors.ts';
import { BytesSchema } from '../../base/schema.ts';
import type { RecordKind, Storage } from '../../storage/storage.ts';
import {
  createStorageClosedError,
  createStorageError,
  StorageClearedError,
} from '../../storage/storage-errors.ts';
import { createWebLocks } from '../browser/web-locks.ts';
import { SingleValueDatabase } from './single-value-database.ts';

/** IndexedDB blocks indefinitely, with no event, on another tab's transaction or database deletion. */
export const OPERATION_TIMEOUT_MS = 5_000;

const ALLOW_STORAGE_HINT = 'Allow this site to store data, then reload.';
const ERROR_HINTS = {
  QuotaExceededError: "This site's storage quota is full. Free disk space.",
  SecurityError: ALLOW_STORAGE_HINT,
  UnknownError: `If the disk has free space, storage access may be denied. ${ALLOW_STORAGE_HINT}`,
  TimeoutError: 'Another connection is blocking the database. Close the other tabs of this site.',
};

const DATA_CLEARED_MESSAGE = "This site's data was cleared.";

export async function openIndexedDbStorage(roomId: string, clock: Clock = systemClock): Promise<Storage> {
  if (!globalThis.indexedDB)
    throw new HeddleError('storage-failed', `indexedDB is undefined in this worker. ${ALLOW_STORAGE_HINT}`);
  const getDatabaseName = (recordKind: RecordKind, identity: string): string =>
    `heddle/${roomId}/${recordKind}/${identity}`;
  const creationIdDatabase = new SingleValueDatabase(`heddle/${roomId}/creation`, v.string());
  const recordDatabases = new Map<string, SingleValueDatabase<Uint8Array>>();
  const connectionLosses = new Emitter();
  let isClosed = false;

  async function runOperation<T>(operationName: string, operation: () => Promise<T>): Promise<T> {
    if (isClosed) throw createStorageClosedError();
    let cancelTimer = (): void => {};
    const timeoutPromise = new Promise<never>((_, reject) => {
      const rejectWithTimeout = (): void =>
        reject(new DOMException(`timed out after ${OPERATION_TIMEOUT_MS} ms`, 'TimeoutError'));
      // Uses two consecutive timers: after a freeze the first is overdue, and may fire before the pending result
      // is delivered.
      cancelTimer = clock.after(OPERATION_TIMEOUT_MS / 2, () => {
        cancelTimer = clock.after(OPERATION_TIMEOUT_MS / 2, rejectWithTimeout);
      });
    });
    try {
      return await Promise.race([operation(), timeoutPromise]);
    } catch (error) {
      throw createStorageError(`${operationName} IndexedDB`, error, ERROR_HINTS);
    } finally {
      cancelTimer();
    }
  }

  const initialCreationId = await runOperation('open', () =>
    creationIdDatabase.readValue(crypto.randomUUID()),
  );

  const isCreationIdCurrent = async (): Promise<boolean> =>
    (await creationIdDatabase.readValue()) === initialCreationId;

  /**
   * Rejects if site data was cleared after `initialCreationId` was read. Later tabs then have a separate Web Locks
   * scope, so they and this tab would each detect the other as dead; no database created since then may be used.
   */
  async function checkCreationId(): Promise<void> {
    if (!(await isCreationIdCurrent())) throw new HeddleError('storage-failed', DATA_CLEARED_MESSAGE);
  }

  function getRecordDatabase(recordKind: RecordKind, identity: string): SingleValueDatabase<Uint8Array> {
    const name = getDatabaseName(recordKind, identity);
    const database = recordDatabases.get(name) ?? new SingleValueDatabase(name, BytesSchema, checkCreationId);
    recordDatabases.set(name, database);
    if (recordKind === 'own') database.onConnectionLost = () => connectionLosses.emit();
    return database;
  }

  async function writeRecord(identity: string, recordKind: RecordKind, bytes: Uint8Array): Promise<void> {
    try {
      // Copies `bytes`, because structured cloning of a view stores its entire underlying buffer.
      if (await getRecordDatabase(recordKind, identity).writeValue(new Uint8Array(bytes))) return;
    } catch (error) {
      // Clearing site data also aborts the transaction in progress, with an error that does not name the cause.
      if (await isCreationIdCurrent().catch(() => true)) throw error;
    }
    const databases = await indexedDB.databases();
    throw databases.some(({ name }) => name === getDatabaseName('own', identity))
      ? new HeddleError('storage-failed', DATA_CLEARED_MESSAGE)
      : new StorageClearedError(DATA_CLEARED_MESSAGE);
  }

  return {
    locks: createWebLocks(roomId),
    listIdentities: () =>
      runOperation('read from', async () => {
        const prefix = getDatabaseName('own', '');
        const databases = await indexedDB.databases();
        await checkCreationId();
        return databases
          .flatMap(({ name }) => (name?.startsWith(prefix) ? name.slice(prefix.length) : []))
          .sort();
      }),
    read: (identity, recordKind) =>
      runOperation('read from', () => getRecordDatabase(recordKind, identity).readValue()),
    write: (identity, recordKind, bytes) =>
      runOperation('write to', () => writeRecord(identity, recordKind, bytes)),
    onConnectionLost: connectionLosses.on,
    async close() {
      isClosed = true;
      for (const database of [creationIdDatabase, ...recordDatabases.values()]) database.disconnect();
    },
  };
}
