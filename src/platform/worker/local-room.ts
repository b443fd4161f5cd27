import { systemClock as clock } from '../../base/clock.ts';
import { createLocalRendezvousOptions } from '../../network/rendezvous/local-rendezvous.ts';
import type { ArbiterHost } from '../../seam/seam.ts';
import { createStorageError } from '../../storage/storage-errors.ts';
import type { LocalRoomOpener } from './boot.ts';
import { acquireLifetimeLock, ERROR_HINTS } from './lifetime-locks.ts';
import { openLocalArbiter } from './local-arbiter.ts';

const { random } = Math;

/**
 * Opens the arbiter of a room that has no server. Each tab that uses it holds a shared lock. An empty store needs
 * a grace period only if that lock is held, because a running tab may then have claims from a deleted store.
 */
async function openBrowserArbiter(roomId: string, signal: AbortSignal): Promise<ArbiterHost> {
  const lockName = `heddle/${roomId}/arbiter-user`;
  const isOnlyMember = (): Promise<boolean> =>
    navigator.locks.query().then(({ held = [] }) => held.every(({ name }) => name !== lockName));
  const arbiter = await openLocalArbiter({ roomId, clock, random, isOnlyMember }).catch((error) => {
    throw createStorageError("open the arbiter's IndexedDB store", error, ERROR_HINTS);
  });
  signal.addEventListener('abort', arbiter.close);
  await acquireLifetimeLock(lockName, 'shared', signal);
  return arbiter;
}

export const openLocalRoom: LocalRoomOpener = async (roomKeys, signal) =>
  createLocalRendezvousOptions({ arbiter: await openBrowserArbiter(roomKeys.id, signal) }, roomKeys, clock);
