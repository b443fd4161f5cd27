import { createHash } from 'node:crypto';
import { statSync } from 'node:fs';
import { mkdir, readdir, readFile, rename, writeFile } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { type Clock, systemClock } from '../../base/clock.ts';
import type { RecordKind, Storage } from '../../storage/storage.ts';
import {
  createStorageClosedError,
  createStorageCorruptError,
  createStorageVersionError,
  StorageClearedError,
} from '../../storage/storage-errors.ts';
import { createFileLocks } from './file-locks.ts';
import {
  DIRECTORY_MODE,
  decodeFileName,
  encodeFileName,
  FILE_MODE,
  syncDirectory,
  withStorageErrors,
} from './files.ts';

/** The version is part of a directory name, so a crash cannot leave it partially written. */
const LAYOUT_VERSION = 1;
const CHECKSUM_BYTES = 32;
const OWN_SUFFIX = '.own';

function getRecordFileName(identity: string, recordKind: RecordKind): string {
  return `${encodeFileName(identity)}.${recordKind}`;
}

/** Returns undefined unless `fileName` is exactly the name of an `own` record; `a copy.own` is not. */
function parseIdentity(fileName: string): string | undefined {
  const identity = decodeFileName(fileName.slice(0, -OWN_SUFFIX.length));
  return getRecordFileName(identity, 'own') === fileName ? identity : undefined;
}

/** The checksum includes `fileName`, so a record copied from another identity is detected as corrupt. */
function computeChecksum(fileName: string, bytes: Uint8Array): Buffer {
  return createHash('sha256').update(fileName).update(bytes).digest();
}

function ignoreMissingFile(error: NodeJS.ErrnoException): undefined {
  if (error.code !== 'ENOENT') throw error;
}

async function createLayoutDirectory(roomDirectory: string): Promise<string> {
  const entries = (await readdir(roomDirectory).catch(ignoreMissingFile)) ?? [];
  if (entries.some((entry) => Number(/^v(\d+)$/.exec(entry)?.[1]) > LAYOUT_VERSION)) {
    throw createStorageVersionError(`The directory ${roomDirectory}`);
  }
  const directory = join(roomDirectory, `v${LAYOUT_VERSION}`);
  const firstCreatedPath = await mkdir(directory, { recursive: true, mode: DIRECTORY_MODE });
  // Also syncs existing entries below `dataDir`: the process that created them may not have synced them.
  const outermostPathLength = Math.min(dirname(roomDirectory).length, firstCreatedPath?.length ?? Infinity);
  for (let path = directory; path.length >= outermostPathLength; path = dirname(path)) {
    await syncDirectory(dirname(path));
  }
  return directory;
}

export async function openFileStorage(
  dataDir: string,
  roomId: string,
  clock: Clock = systemClock,
): Promise<Storage> {
  const roomDirectory = resolve(dataDir, 'members', encodeFileName(roomId));
  const directory = await withStorageErrors(`open the data directory ${dataDir}`, () =>
    createLayoutDirectory(roomDirectory),
  );
  const locks = createFileLocks(directory, clock);
  /** Writes to one record share a temporary file, so each waits for the previous write. */
  const lastWriteByFileName = new Map<string, Promise<void>>();
  let isClosed = false;

  function runOperation<T>(operationName: string, operation: () => Promise<T>): Promise<T> {
    return isClosed
      ? Promise.reject(createStorageClosedError())
      : withStorageErrors(`${operationName} ${directory}`, operation);
  }

  // The rename keeps no previous version, so corruption can never restore an older record.
  async function replaceFile(fileName: string, contents: Buffer): Promise<void> {
    const path = join(directory, fileName);
    locks.checkLockFilesExist();
    await writeFile(`${path}.tmp`, contents, { mode: FILE_MODE, flush: true });
    await rename(`${path}.tmp`, path);
    await syncDirectory(directory);
    // If the lock was lost during the write, its next holder may have read the previous record.
    locks.checkLockFilesExist();
  }

  function checkIdentityExists(identity: string): void {
    const path = join(directory, getRecordFileName(identity, 'own'));
    if (!locks.hasUnlinkedLockFile() || statSync(path, { throwIfNoEntry: false })) return;
    throw new StorageClearedError(
      `The directory ${directory} was deleted while in use. Restart this process.`,
    );
  }

  return {
    locks,
    listIdentities: () =>
      runOperation('list', async () =>
        (await readdir(directory)).flatMap((fileName) => parseIdentity(fileName) ?? []).sort(),
      ),
    read: (identity, recordKind) =>
      runOperation('read from', async () => {
        const fileName = getRecordFileName(identity, recordKind);
        await lastWriteByFileName.get(fileName);
        const contents = await readFile(join(directory, fileName)).catch(ignoreMissingFile);
        if (!contents) return undefined;
        const bytes = new Uint8Array(contents.subarray(CHECKSUM_BYTES));
        if (computeChecksum(fileName, bytes).equals(contents.subarray(0, CHECKSUM_BYTES))) return bytes;
        throw createStorageCorruptError(`The file ${join(directory, fileName)}`);
      }),
    write: (identity, recordKind, bytes) =>
      runOperation('write to', () => {
        const fileName = getRecordFileName(identity, recordKind);
        const contents = Buffer.concat([computeChecksum(fileName, bytes), bytes]);
        const pendingWrite = Promise.resolve(lastWriteByFileName.get(fileName)).then(() =>
          replaceFile(fileName, contents).catch((error) => {
            checkIdentityExists(identity);
            throw error;
          }),
        );
        // The caller receives a rejection through `pendingWrite`; later operations wait only for completion.
        lastWriteByFileName.set(
          fileName,
          pendingWrite.catch(() => {}),
        );
        return pendingWrite;
      }),
    async close() {
      isClosed = true;
      await Promise.all(lastWriteByFileName.values());
    },
  };
}
