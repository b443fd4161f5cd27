import { closeSync, fstatSync, openSync } from 'node:fs';
import { join } from 'node:path';
import { type Clock, sleep } from '../../base/clock.ts';
import { HeddleError } from '../../base/errors.ts';
import type { Locks } from '../../storage/storage.ts';
import { encodeFileName, withStorageErrors } from './files.ts';
import { type DatabaseFile, isBusyError, isFileReplaced, openDatabaseFile } from './sqlite.ts';

/** An `isUnlocked` probe takes microseconds. This timeout expires only if a process is suspended during one. */
const PROBE_WAIT_TIMEOUT_MS = 500;

/** `fd` shows whether the file is still linked. */
type HeldLock = DatabaseFile & { fd: number };

/** Garbage collection would close a database, and so release its lock. */
const retainedLocks = new Set<HeldLock>();

function tryStatement({ database }: DatabaseFile, statement: string): boolean {
  try {
    database.exec(statement);
    return true;
  } catch (error) {
    if (isBusyError(error)) return false;
    throw error;
  }
}

/** A read takes a shared lock, which conflicts with a holder's exclusive lock but not with other probes. */
const isUnlocked = (file: DatabaseFile): boolean => tryStatement(file, 'PRAGMA schema_version');
/** The transaction is never committed and has no journal file, so nothing is written. */
const tryLock = (file: DatabaseFile): boolean =>
  tryStatement(file, 'PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE');

export interface FileLocks extends Locks {
  /** Throws if a held lock's file was deleted or replaced, because another process could then acquire that name. */
  checkLockFilesExist(): void;
  /** Whether a held lock's file was unlinked. The files of a directory that was only moved are still linked. */
  hasUnlinkedLockFile(): boolean;
}

/**
 * Creates kernel locks on empty files in `directory`, which are never deleted. Each is an exclusive SQLite transaction,
 * which is the only file lock that Node has built in, and which works between processes and between threads.
 */
export function createFileLocks(directory: string, clock: Clock): FileLocks {
  const heldLocks = new Set<HeldLock>();
  const openLockFile = (lockName: string): DatabaseFile =>
    openDatabaseFile(join(directory, `${encodeFileName(lockName)}.lock`));

  async function acquireExclusiveLock(file: DatabaseFile): Promise<boolean> {
    const deadlineMs = clock.now() + PROBE_WAIT_TIMEOUT_MS;
    while (!tryLock(file)) {
      // If `isUnlocked` is true, the conflict was another process's probe, so retry until `deadlineMs`.
      if (!isUnlocked(file) || clock.now() > deadlineMs) return false;
      await sleep(clock, 1);
    }
    return true;
  }

  return {
    tryAcquireLock: (lockName) =>
      withStorageErrors(`acquire a lock in ${directory}`, async () => {
        const file = openLockFile(lockName);
        let lock: HeldLock | undefined;
        try {
          if (await acquireExclusiveLock(file)) lock = { ...file, fd: openSync(file.path, 'r') };
        } finally {
          if (!lock) file.database.close();
        }
        if (!lock) return null;
        heldLocks.add(lock);
        retainedLocks.add(lock);
        return async () => {
          if (!heldLocks.delete(lock)) return;
          retainedLocks.delete(lock);
          // In this order, because closing `fd` would release the lock of a later holder in this process.
          closeSync(lock.fd);
          lock.database.close();
        };
      }),
    getHeldNames: (lockNames) =>
      withStorageErrors(`query the locks in ${directory}`, () => {
        const isHeld = (lockName: string): boolean => {
          const file = openLockFile(lockName);
          try {
            return !isUnlocked(file);
          } finally {
            file.database.close();
          }
        };
        return new Set(lockNames.filter(isHeld));
      }),
    hasUnlinkedLockFile: () => heldLocks.values().some(({ fd }) => fstatSync(fd).nlink === 0),
    checkLockFilesExist() {
      const lock = heldLocks.values().find(isFileReplaced);
      if (!lock) return;
      const message = `The lock file ${lock.path} was replaced or deleted while in use. Restart this process.`;
      throw new HeddleError('storage-failed', message);
    },
  };
}
