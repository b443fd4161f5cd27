import { execFile } from 'node:child_process';
import { existsSync, statSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { promisify } from 'node:util';
import type { RootDatabaseOptionsWithPath } from 'lmdb';
import { HeddleError } from '../../src/base/errors.ts';

/** Exit code of `VERIFY_SCRIPT` for an operating system error, such as EACCES, which is not corruption. */
const EXIT_SYSTEM_ERROR = 70;

/**
 * Checks that every value is text, then aborts a write, which reads the free-page list. Arguments: the path
 * of `lmdb` and the database options as JSON. LMDB's own error codes are negative, and errno values are
 * positive.
 */
const VERIFY_SCRIPT = `
const { isUtf8 } = require('node:buffer');
const { open, ABORT } = require(process.argv[1]);
try {
  const database = open({ ...JSON.parse(process.argv[2]), encoding: 'binary' });
  const { entryCount } = database.getStats();
  let readCount = 0;
  for (const { key, value } of database.getRange()) {
    if (!isUtf8(value) || value.includes(0)) throw new Error('the value of ' + JSON.stringify(key) + ' is not text');
    if (++readCount > entryCount) break;
  }
  if (readCount !== entryCount) throw new Error('read ' + readCount + ' of ' + entryCount + ' entries');
  database.transactionSync(() => (database.putSync('verify', ''), ABORT));
} catch (error) {
  console.log(error.message);
  process.exitCode = error.code > 0 ? ${EXIT_SYSTEM_ERROR} : 1;
}`;

/**
 * Rejects with `storage-corrupt` if `data.mdb` in `options.path` is truncated or structurally invalid. LMDB
 * memory-maps the file and does not validate it, so a read can raise SIGBUS or SIGSEGV; a child process reads
 * it.
 */
export async function verifyDatabase(
  options: RootDatabaseOptionsWithPath & { path: string },
  journalPath: string,
): Promise<void> {
  const databasePath = join(options.path, 'data.mdb');
  const createCorruptionError = (detail: string): HeddleError =>
    new HeddleError(
      'storage-corrupt',
      `${databasePath} is corrupt (${detail}); delete ${options.path} and restart the server. Running members then restore their budgets.`,
    );
  const fileSize = statSync(databasePath, { throwIfNoEntry: false })?.size;
  // The journal is created after the database is initialized, so an empty database beside it was truncated.
  if (fileSize === 0 && existsSync(journalPath)) throw createCorruptionError('the file is empty');
  if (!fileSize) return;
  const lmdbPath = createRequire(import.meta.url).resolve('lmdb');
  const nodeArgs = ['--eval', VERIFY_SCRIPT, lmdbPath, JSON.stringify(options)];
  await promisify(execFile)(process.execPath, nodeArgs).catch((error) => {
    if (['SIGBUS', 'SIGSEGV', 'SIGABRT', 'SIGFPE'].includes(error.signal)) {
      throw createCorruptionError(`reading it raised ${error.signal}`);
    }
    const detail = error.stdout?.trim();
    if (detail && error.code !== EXIT_SYSTEM_ERROR) throw createCorruptionError(detail);
    const exitStatus = error.signal ?? error.code;
    throw new Error(detail || `the process that verifies data.mdb ended with ${exitStatus}`, {
      cause: error,
    });
  });
}
