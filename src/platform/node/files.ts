import { open } from 'node:fs/promises';
import { createStorageError } from '../../storage/storage-errors.ts';

export const FILE_MODE = 0o600;
export const DIRECTORY_MODE = 0o700;

const DISK_FULL_HINT = 'The disk is full. Free disk space.';
const NOT_WRITABLE_HINT = 'Set dataDir to a directory that is writable by this user.';
const ERROR_HINTS = {
  ENOSPC: DISK_FULL_HINT,
  EDQUOT: DISK_FULL_HINT,
  EACCES: NOT_WRITABLE_HINT,
  EPERM: NOT_WRITABLE_HINT,
  EROFS: NOT_WRITABLE_HINT,
  ENOTDIR: NOT_WRITABLE_HINT,
  EEXIST: NOT_WRITABLE_HINT,
};

/** Runs `operation`, and converts any error that it throws with `createStorageError`. */
export async function withStorageErrors<T>(
  operationName: string,
  operation: () => T | Promise<T>,
): Promise<T> {
  try {
    return await operation();
  } catch (error) {
    throw createStorageError(operationName, error, ERROR_HINTS);
  }
}

/** Escapes `name` injectively, even on a case-insensitive file system. The result has no path separator or dot. */
export function encodeFileName(name: string): string {
  return name.replace(
    /[^a-z0-9-]/g,
    (codeUnit) => `_${codeUnit.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

export function decodeFileName(fileName: string): string {
  return fileName.replace(/_([0-9a-f]{4})/g, (_, hex) => String.fromCharCode(Number.parseInt(hex, 16)));
}

/** Calls fsync on the directory `path`, which makes its created and renamed entries durable. */
export async function syncDirectory(path: string): Promise<void> {
  // Windows flushes only a writable handle; POSIX opens a directory only for reading.
  const directoryHandle = await open(path, process.platform === 'win32' ? 'r+' : 'r');
  try {
    await directoryHandle.sync();
  } finally {
    await directoryHandle.close();
  }
}
