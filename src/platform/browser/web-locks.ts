import type { Locks, ReleaseLock } from '../../storage/storage.ts';
import { createStorageError } from '../../storage/storage-errors.ts';

const ERROR_HINTS = { SecurityError: 'Allow this site to store data, then reload.' };

/** The browser releases these locks when the acquiring page or worker terminates, but not while it is frozen. */
export function createWebLocks(roomId: string): Locks {
  const getScopedName = (name: string): string => `heddle/${roomId}/${name}`;
  return {
    tryAcquireLock: (name) =>
      new Promise<ReleaseLock | null>((resolve, reject) => {
        const lockRequest: Promise<void> = navigator.locks
          .request(getScopedName(name), { ifAvailable: true }, async (lock) => {
            if (!lock) return resolve(null);
            await new Promise<void>((releaseLock) =>
              resolve(() => {
                releaseLock();
                return lockRequest;
              }),
            );
          })
          .then(undefined, (error) => reject(createStorageError('acquire a Web Lock', error, ERROR_HINTS)));
      }),
    async getHeldNames(lockNames) {
      const { held: heldLocks = [] } = await navigator.locks.query().catch((error) => {
        throw createStorageError('list Web Locks', error, ERROR_HINTS);
      });
      const heldNames = new Set(heldLocks.map(({ name }) => name));
      return new Set(lockNames.filter((name) => heldNames.has(getScopedName(name))));
    },
  };
}
