import { generateRandomId } from '../../base/random.ts';
import { createStorageError } from '../../storage/storage-errors.ts';

export const ERROR_HINTS = { SecurityError: 'Allow this site to store data, then reload.' };

/** Resolves once Web Lock `lockName` is acquired. It is released when `signal` aborts, or this worker terminates. */
export function acquireLifetimeLock(lockName: string, mode: LockMode, signal: AbortSignal): Promise<void> {
  return new Promise((resolve, reject) => {
    navigator.locks
      .request(lockName, { mode }, () => {
        resolve();
        return signal.aborted || new Promise((releaseLock) => signal.addEventListener('abort', releaseLock));
      })
      .catch((error) => reject(createStorageError('acquire a Web Lock', error, ERROR_HINTS)));
  });
}

export async function acquireLivenessLock(signal: AbortSignal): Promise<string> {
  const lockName = `heddle/worker/${generateRandomId(Math.random)}`;
  await acquireLifetimeLock(lockName, 'exclusive', signal);
  return lockName;
}
