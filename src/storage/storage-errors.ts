import { HeddleError } from '../base/errors.ts';

/** Recovery instructions appended to error messages, keyed by `DOMException` name or `errno` code. */
export type ErrorHints = Readonly<Record<string, string>>;

/** A write found that the identity's `own` record no longer exists, so no later start can resume that identity. */
export class StorageClearedError extends HeddleError {
  constructor(message: string) {
    super('storage-failed', message);
  }
}

/**
 * Wraps a platform `error` as `storage-failed`, with the matching entry of `hints`. Returns a `HeddleError`
 * unchanged, and wraps a programming error as `internal-error`.
 */
export function createStorageError(operationName: string, error: unknown, hints: ErrorHints): HeddleError {
  if (error instanceof HeddleError) return error;
  const { name, code, message } = error as Error & { code?: string | number };
  const summary = `Could not ${operationName} (${message || name}).`;
  // Node's errors have a `code`, and the browser's storage APIs throw a `DOMException`.
  if (code === undefined && [TypeError, RangeError, ReferenceError].some((type) => error instanceof type))
    return new HeddleError('internal-error', summary, { cause: error });
  const hint = hints[typeof code === 'string' ? code : name];
  return new HeddleError('storage-failed', hint ? `${summary} ${hint}` : summary, { cause: error });
}

export function createStorageVersionError(description: string): HeddleError {
  return new HeddleError(
    'storage-version',
    `${description} was written by a newer version of Heddle and was not modified. Upgrade Heddle.`,
  );
}

export function createStorageCorruptError(description: string): HeddleError {
  return new HeddleError(
    'storage-corrupt',
    `${description} is corrupt and was not modified. Delete it and evict its member; ` +
      'never restore an older copy.',
  );
}

export function createStorageClosedError(): HeddleError {
  return new HeddleError('storage-failed', 'The storage operation was called after close().');
}
