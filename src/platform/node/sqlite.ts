import { closeSync, openSync, statSync } from 'node:fs';
import { DatabaseSync } from 'node:sqlite';
import { FILE_MODE } from './files.ts';

const SQLITE_BUSY = 5;

/** An open database, and the identity of its file at that time. */
export interface DatabaseFile {
  database: DatabaseSync;
  path: string;
  inode: bigint | undefined;
}

function getInode(path: string): bigint | undefined {
  return statSync(path, { bigint: true, throwIfNoEntry: false })?.ino;
}

/** It never opens an existing file outside SQLite: on POSIX, closing that descriptor would release this process's locks on it. */
export function openDatabaseFile(path: string): DatabaseFile {
  try {
    closeSync(openSync(path, 'wx', FILE_MODE));
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'EEXIST') throw error;
  }
  return { inode: getInode(path), database: new DatabaseSync(path), path };
}

/** Whether the file was deleted or replaced, so that other processes no longer share its locks. */
export function isFileReplaced({ path, inode }: DatabaseFile): boolean {
  return getInode(path) !== inode;
}

/** Whether `error` means that another connection holds a conflicting lock. */
export function isBusyError(error: unknown): boolean {
  return ((error as { errcode?: number }).errcode ?? 0) % 256 === SQLITE_BUSY;
}
