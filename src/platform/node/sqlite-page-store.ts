import { randomUUID } from 'node:crypto';
import type { SQLTagStore } from 'node:sqlite';
import {
  type Commit,
  decodeEra,
  encodeEra,
  type PageStore,
  type RoomSnapshot,
} from '../../arbiter/service/store.ts';
import { CommitWatchers } from '../../arbiter/service/watchers.ts';
import { type Clock, sleep } from '../../base/clock.ts';
import { HeddleError } from '../../base/errors.ts';
import { withStorageErrors } from './files.ts';
import { type DatabaseFile, isBusyError, isFileReplaced, openDatabaseFile } from './sqlite.ts';

/** Expires only if a process is stopped inside a transaction. Members then retry their requests. */
const BUSY_TIMEOUT_MS = 5000;
/** The era record holds the store's format version. */
const SCHEMA = `
  PRAGMA journal_mode = WAL;
  PRAGMA synchronous = FULL;
  CREATE TABLE IF NOT EXISTS metadata (key TEXT PRIMARY KEY, text TEXT NOT NULL) WITHOUT ROWID;
  CREATE TABLE IF NOT EXISTS heads (room TEXT PRIMARY KEY, revision INTEGER NOT NULL) WITHOUT ROWID;
  CREATE TABLE IF NOT EXISTS pages (room TEXT, key TEXT, text TEXT NOT NULL, PRIMARY KEY (room, key)) WITHOUT ROWID;`;

export interface SqliteStoreOptions {
  path: string;
  clock: Clock;
  /** Called if the store is empty. If true, no member of an earlier era exists, so there is no grace period. */
  isFirstUser(): boolean;
  /** Announces a commit to the other processes, which pass it to `acceptCommit`. */
  onCommit(roomId: string, commit: Commit): void;
}

/** The arbiter's store of a room with no server. Every process that shares a data directory opens it. */
export class SqlitePageStore implements PageStore {
  private readonly watchers = new CommitWatchers();
  readonly watchRoom = this.watchers.watchRoom;
  private connection: (DatabaseFile & { sql: SQLTagStore }) | undefined;
  private isClosed = false;
  private readonly options: SqliteStoreOptions;

  constructor(options: SqliteStoreOptions) {
    this.options = options;
  }

  now(): number {
    return this.options.clock.wall();
  }

  loadRoom(roomId: string): Promise<RoomSnapshot> {
    return this.runTransaction('DEFERRED', (sql) => readRoom(sql, roomId));
  }

  async commitRoom(
    roomId: string,
    proposedCommit: Commit,
    rebuildCommit?: (snapshot: RoomSnapshot) => Commit,
  ): Promise<boolean> {
    const mode = proposedCommit.writes.length > 0 || rebuildCommit ? 'IMMEDIATE' : 'DEFERRED';
    const commit = await this.runTransaction(mode, (sql) => {
      const { era, revision } = readVersion(sql, roomId);
      const isBaseCurrent = era.id === proposedCommit.base.era && revision === proposedCommit.base.revision;
      const validCommit = isBaseCurrent ? proposedCommit : rebuildCommit?.(readRoom(sql, roomId));
      if (!validCommit?.writes.length) return validCommit;
      for (const [key, text] of validCommit.writes) {
        if (text === null) sql.run`DELETE FROM pages WHERE room = ${roomId} AND key = ${key}`;
        else sql.run`REPLACE INTO pages VALUES (${roomId}, ${key}, ${text})`;
      }
      sql.run`REPLACE INTO heads VALUES (${roomId}, ${revision + 1})`;
      return validCommit;
    });
    if (commit?.writes.length) {
      this.options.onCommit(roomId, commit);
      this.acceptCommit(roomId, commit);
    }
    return commit !== undefined;
  }

  acceptCommit(roomId: string, commit: Commit): void {
    this.watchers.notifyListeners(roomId, commit);
  }

  listRooms(): Promise<string[]> {
    return this.runTransaction('DEFERRED', (sql) =>
      sql.all`SELECT room FROM heads`.map(({ room }) => room as string),
    );
  }

  async close(): Promise<void> {
    this.isClosed = true;
    this.closeConnection();
  }

  /** Waits for another process's transaction without blocking the event loop. */
  private runTransaction<T>(mode: 'DEFERRED' | 'IMMEDIATE', action: (sql: SQLTagStore) => T): Promise<T> {
    const { clock, path } = this.options;
    return withStorageErrors(`use the arbiter's store ${path}`, async () => {
      for (const deadlineMs = clock.now() + BUSY_TIMEOUT_MS; ; await sleep(clock, 1)) {
        try {
          const { database, sql } = this.getConnection();
          database.exec(`BEGIN ${mode}`);
          const result = action(sql);
          database.exec('COMMIT');
          return result;
        } catch (error) {
          if (this.connection?.database.isTransaction) this.connection.database.exec('ROLLBACK');
          if (!isBusyError(error) || clock.now() > deadlineMs) throw error;
        }
      }
    });
  }

  /** If the file was deleted, this opens the one that later processes use, which has a new era. */
  private getConnection(): DatabaseFile & { sql: SQLTagStore } {
    const { path, isFirstUser } = this.options;
    if (this.isClosed) throw new HeddleError('closed', `The arbiter's store ${path} is closed.`);
    if (this.connection && !isFileReplaced(this.connection)) return this.connection;
    const wasReplaced = this.connection !== undefined;
    this.closeConnection();
    const file = openDatabaseFile(path);
    try {
      file.database.exec(SCHEMA);
      const sql = file.database.createTagStore();
      if (!sql.get`SELECT text FROM metadata WHERE key = 'era'`) {
        const era = { id: randomUUID(), sinceMs: !wasReplaced && isFirstUser() ? 0 : this.now() };
        sql.run`INSERT OR IGNORE INTO metadata VALUES ('era', ${encodeEra(era)})`;
      }
      this.connection = { ...file, sql };
      return this.connection;
    } catch (error) {
      file.database.close();
      throw error;
    }
  }

  private closeConnection(): void {
    this.connection?.database.close();
    this.connection = undefined;
  }
}

function readVersion(sql: SQLTagStore, roomId: string): Omit<RoomSnapshot, 'pages'> {
  return {
    era: decodeEra(sql.get`SELECT text FROM metadata WHERE key = 'era'`?.text as string),
    revision:
      (sql.get`SELECT revision FROM heads WHERE room = ${roomId}`?.revision as number | undefined) ?? 0,
  };
}

function readRoom(sql: SQLTagStore, roomId: string): RoomSnapshot {
  const rows = sql.all`SELECT key, text FROM pages WHERE room = ${roomId}`;
  return { ...readVersion(sql, roomId), pages: rows.map(({ key, text }) => [key as string, text as string]) };
}
