import { randomUUID } from 'node:crypto';
import { mkdirSync } from 'node:fs';
import { rm, writeFile } from 'node:fs/promises';
import { uptime } from 'node:os';
import { join } from 'node:path';
import { open, type RootDatabase } from 'lmdb';
import {
  type Commit,
  decodeEra,
  encodeEra,
  type RoomSnapshot,
  type StoreEra,
} from '../../src/arbiter/service/store.ts';
import { CommitWatchers } from '../../src/arbiter/service/watchers.ts';
import { systemClock } from '../../src/base/clock.ts';
import { HeddleError } from '../../src/base/errors.ts';
import { createFileLocks } from '../../src/platform/node/file-locks.ts';
import type { ReleaseLock } from '../../src/storage/storage.ts';
import { Journal } from './journal.ts';
import type { ServerStore } from './server-store.ts';
import { verifyDatabase } from './verify-database.ts';

const CHECKPOINT_INTERVAL_MS = 500;
/** Maximum difference between two measurements of one boot time, unless the wall clock was adjusted. */
const BOOT_TIME_TOLERANCE_MS = 5_000;
/** Spans several file system blocks, as a checkpoint does. */
const PROBE_BYTES = 64 * 1024;
const JOURNAL_FILE_NAME = 'journal';

const ERA_KEY = 'era';
/** Stores the machine's boot time. `close` removes it, so its presence at startup indicates a crash. */
const BOOT_KEY = 'boot';
const HEAD_PREFIX = 'head/';
const getHeadKey = (room: string): string => HEAD_PREFIX + encodeURIComponent(room);
const getPagePrefix = (room: string): string => `page/${encodeURIComponent(room)}/`;
/**
 * The range of keys that start with `prefix`, which ends in `/`. The next character code after `/` is `0`.
 */
const getPrefixRange = (prefix: string) => ({ start: prefix, end: `${prefix.slice(0, -1)}0` });

/** Opens the default store in `<dataDir>/arbiter`. A file lock restricts it to one process. */
export async function openEmbeddedStore(dataDir: string): Promise<ServerStore> {
  const path = join(dataDir, 'arbiter');
  let releaseLock: ReleaseLock | null = null;
  let database: RootDatabase<string, string> | undefined;
  try {
    mkdirSync(path, { recursive: true });
    releaseLock = await createFileLocks(path, systemClock).tryAcquireLock('server');
    if (!releaseLock) {
      const message = `Another Heddle server is running on ${dataDir}; stop it, or pass a different --data and --port.`;
      throw new HeddleError('storage-failed', message);
    }
    // LMDB memory-maps a sparse lock file, which raises SIGBUS on a full disk.
    await probeDirectory(path);
    const options = { path, noSubdir: false, encoding: 'string', overlappingSync: false } as const;
    await verifyDatabase(options, join(path, JOURNAL_FILE_NAME));
    database = open(options);
    return new EmbeddedStore(database, path, releaseLock);
  } catch (cause) {
    await database?.close();
    await releaseLock?.();
    if (cause instanceof HeddleError) {
      if (!database) throw cause;
      throw new HeddleError(cause.code, `${join(path, 'data.mdb')}: ${cause.message}`, { cause });
    }
    const message = `The store in ${path} cannot be opened (${(cause as Error).message}).`;
    throw new HeddleError('storage-failed', message, { cause });
  }
}

/** Writes and deletes a file of `PROBE_BYTES`. Rejects if `directory` is full, read-only or deleted. */
async function probeDirectory(directory: string): Promise<void> {
  const probePath = join(directory, 'write-probe');
  try {
    await writeFile(probePath, new Uint8Array(PROBE_BYTES));
  } finally {
    await rm(probePath, { force: true });
  }
}

/**
 * LMDB with a write-ahead journal. A commit is confirmed after the journal append, which takes microseconds,
 * and becomes durable at the next checkpoint. If confirmed commits may have been lost, startup begins a new
 * era.
 */
class EmbeddedStore implements ServerStore {
  private readonly watchers = new CommitWatchers();
  readonly watchRoom = this.watchers.watchRoom;
  private readonly journal: Journal;
  /** Changes that are in the journal and not yet in the database, by room. */
  private readonly dirtyRooms = new Map<string, { revision: number; pages: Map<string, string | null> }>();
  private readonly checkpointTimer: NodeJS.Timeout;
  private era: StoreEra;
  /** The error of the last periodic checkpoint. Commits are rejected until a checkpoint succeeds. */
  private checkpointError: unknown;
  private isClosed = false;
  private readonly database: RootDatabase<string, string>;
  private readonly directory: string;
  private readonly releaseLock: ReleaseLock;

  constructor(database: RootDatabase<string, string>, directory: string, releaseLock: ReleaseLock) {
    this.database = database;
    this.directory = directory;
    this.releaseLock = releaseLock;
    const newEra = { id: randomUUID(), sinceMs: Date.now() };
    const eraText = database.get(ERA_KEY);
    this.era = eraText === undefined ? newEra : decodeEra(eraText);
    this.journal = new Journal(join(directory, JOURNAL_FILE_NAME));
    const isJournalComplete = this.replayJournal();

    const bootTimeMs = Math.round(Date.now() - uptime() * 1000);
    const storedBootTime = database.get(BOOT_KEY);
    const hasCrashed = storedBootTime !== undefined;
    const hasRebooted = Math.abs(Number(storedBootTime) - bootTimeMs) > BOOT_TIME_TOLERANCE_MS;
    if (!isJournalComplete || (hasCrashed && (hasRebooted || this.journal.wasMissing))) this.era = newEra;
    this.writeCheckpoint(() => {
      database.putSync(ERA_KEY, encodeEra(this.era));
      database.putSync(BOOT_KEY, `${bootTimeMs}`);
    });
    this.checkpointTimer = setInterval(() => {
      try {
        this.writeCheckpoint();
      } catch (error) {
        this.checkpointError = error;
      }
    }, CHECKPOINT_INTERVAL_MS).unref();
  }

  now(): number {
    return Date.now();
  }

  async loadRoom(room: string): Promise<RoomSnapshot> {
    const prefix = getPagePrefix(room);
    const pages = new Map<string, string>();
    for (const { key, value } of this.database.getRange(getPrefixRange(prefix))) {
      pages.set(key.slice(prefix.length), value);
    }
    for (const [key, text] of this.dirtyRooms.get(room)?.pages ?? []) {
      if (text === null) pages.delete(key);
      else pages.set(key, text);
    }
    return { era: this.era, revision: this.getRevision(room), pages: [...pages] };
  }

  async commitRoom(room: string, commit: Commit): Promise<boolean> {
    this.assertWritable();
    if (!this.isBaseCurrent(room, commit)) return false;
    if (commit.writes.length === 0) return true;
    this.journal.appendCommit(room, commit);
    this.applyCommit(room, commit);
    if (commit.flush) this.writeCheckpoint();
    this.watchers.notifyListeners(room, commit);
    return true;
  }

  async listRooms(): Promise<string[]> {
    const storedRooms = this.database
      .getKeys(getPrefixRange(HEAD_PREFIX))
      .map((key) => decodeURIComponent(key.slice(HEAD_PREFIX.length)));
    return [...new Set([...storedRooms, ...this.dirtyRooms.keys()])];
  }

  async probeWrite(): Promise<void> {
    this.assertWritable();
    await probeDirectory(this.directory);
  }

  async close(): Promise<void> {
    if (this.isClosed) return;
    this.isClosed = true;
    clearInterval(this.checkpointTimer);
    try {
      this.writeCheckpoint(() => this.database.removeSync(BOOT_KEY));
    } finally {
      this.journal.close();
      await this.database.close();
      await this.releaseLock();
    }
  }

  private assertWritable(): void {
    if (this.isClosed) throw new HeddleError('closed', `The store in ${this.directory} is closed.`);
    if (this.checkpointError) throw this.checkpointError;
  }

  private getRevision(room: string): number {
    return this.dirtyRooms.get(room)?.revision ?? Number(this.database.get(getHeadKey(room)) ?? 0);
  }

  private isBaseCurrent(room: string, { base }: Commit): boolean {
    return base.era === this.era.id && base.revision === this.getRevision(room);
  }

  /** Applies the commits that the database lacks. Returns false if a record is corrupt or missing. */
  private replayJournal(): boolean {
    const { records, isCorrupt } = this.journal.readRecords();
    let hasGap = false;
    for (const { room, commit } of records) {
      if (this.isBaseCurrent(room, commit)) this.applyCommit(room, commit);
      else hasGap ||= commit.base.era !== this.era.id || !(commit.base.revision < this.getRevision(room));
    }
    return !isCorrupt && !hasGap;
  }

  private applyCommit(room: string, { base, writes }: Commit): void {
    const pages = this.dirtyRooms.get(room)?.pages ?? new Map();
    for (const [key, text] of writes) pages.set(key, text);
    this.dirtyRooms.set(room, { revision: base.revision + 1, pages });
  }

  /** Writes `dirtyRooms` and runs `writeMetadata` in one fsynced transaction, then truncates the journal. */
  private writeCheckpoint(writeMetadata?: () => void): void {
    const { database, dirtyRooms } = this;
    if (dirtyRooms.size === 0 && !writeMetadata) return;
    database.transactionSync(() => {
      for (const [room, { revision, pages }] of dirtyRooms) {
        const prefix = getPagePrefix(room);
        database.putSync(getHeadKey(room), `${revision}`);
        for (const [key, text] of pages) {
          if (text === null) database.removeSync(prefix + key);
          else database.putSync(prefix + key, text);
        }
      }
      writeMetadata?.();
    });
    dirtyRooms.clear();
    this.checkpointError = undefined;
    this.journal.clearRecords();
  }
}
