import type { Unsubscribe } from '../../base/emitter.ts';
import { HeddleError } from '../../base/errors.ts';

/** The format version of a store's container: its era record, its journal and its IndexedDB schema. */
export const STORE_VERSION = 1;
/** The format version of pages. Version 1 differs only in the `budget` kind, and has no `pool` kind. */
export const PAGES_VERSION = 2;

/** A period in which a store lost no data. A new era starts whenever data may have been lost. */
export interface StoreEra {
  id: string;
  sinceMs: number;
}

/** Identifies one state of a room. A room that was never written is at revision 0. */
export interface RoomVersion {
  era: string;
  revision: number;
}

/** A page's key and its new text, or null to delete it. Neither string contains a tab or a line break. */
export type PageWrite = [key: string, text: string | null];

export interface RoomSnapshot {
  era: StoreEra;
  revision: number;
  pages: [key: string, text: string][];
}

export interface Commit {
  base: RoomVersion;
  writes: PageWrite[];
  /** If true, the writes must be flushed to disk before they are confirmed: a new era cannot recover them. */
  flush?: boolean;
}

/** Stores the pages of each room as opaque text, and updates them only by compare-and-set. */
export interface PageStore {
  /** The store time, in milliseconds since the Unix epoch. */
  now(): number;
  /** Starts an era if the store is empty. Rejects with `storage-version` if the store has a newer format. */
  loadRoom(roomId: string): Promise<RoomSnapshot>;
  /**
   * Applies `commit.writes` atomically as the next revision if the room is at `commit.base`; otherwise
   * resolves to false. With no writes it only compares, and does not write to disk. After a rejection the
   * outcome is unknown. If the base is stale, a store that can lock out other writers may commit the result
   * of `rebuildCommit` instead.
   */
  commitRoom(
    roomId: string,
    commit: Commit,
    rebuildCommit?: (snapshot: RoomSnapshot) => Commit,
  ): Promise<boolean>;
  /**
   * Calls `listener` for the room's commits. Notifications may be lost; the next `commitRoom` then has a stale
   * base.
   */
  watchRoom(roomId: string, listener: (commit: Commit) => void): Unsubscribe;
  /** Lists the ids of all rooms that were ever written. */
  listRooms(): Promise<string[]>;
  close(): Promise<void>;
}

/** Serializes the era record, the only metadata of a store. */
export function encodeEra({ id, sinceMs }: StoreEra): string {
  return JSON.stringify([STORE_VERSION, { id, sinceMs }]);
}

export function decodeEra(text: string): StoreEra {
  const { id, sinceMs } = Object(decodeRecord(text, STORE_VERSION));
  if (typeof id !== 'string' || typeof sinceMs !== 'number')
    throw createCorruptStoreError('the era record has no id or sinceMs');
  return { id, sinceMs };
}

/** Parses the JSON text of `[version, body]`, and returns `body`. */
export function decodeRecord(text: string, latestVersion = PAGES_VERSION): unknown {
  const record = parseStoredJson(text);
  const [version, body] = Array.isArray(record) ? record : [];
  if (Number.isInteger(version) && version >= 1 && version <= latestVersion) return body;
  if (!(version > latestVersion)) throw createCorruptStoreError('a record has no valid format version');
  throw new HeddleError(
    'storage-version',
    `The arbiter's store has format version ${version}, but this release reads up to version ${latestVersion}; upgrade Heddle.`,
  );
}

export function parseStoredJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch (error) {
    throw error instanceof SyntaxError ? createCorruptStoreError('a record or key is not valid JSON') : error;
  }
}

export function createCorruptStoreError(reason: string): HeddleError {
  return new HeddleError(
    'storage-corrupt',
    `The arbiter's store is corrupt: ${reason}. Delete the store while the members are connected; they restore it.`,
  );
}

/** Whether `error` is caused by the stored data or by a bug, so that a retry cannot succeed. */
export function isPermanentError(error: unknown): error is HeddleError {
  return (
    error instanceof HeddleError &&
    ['storage-version', 'storage-corrupt', 'internal-error'].includes(error.code)
  );
}

export function isInternalError(error: unknown): boolean {
  return error instanceof HeddleError && error.code === 'internal-error';
}
