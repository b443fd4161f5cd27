import { type Clock, sleep } from '../../base/clock.ts';
import { generateRandomId, type Random } from '../../base/random.ts';
import { getPageLockName, getWorkerLockName } from '../../protocol/lock-names.ts';
import type { Locks, ReleaseLock, Storage } from '../../storage/storage.ts';
import { type IdentityRecord, readIdentity } from './identity-record.ts';

const RETRY_INTERVAL_MS = 20;
/** A browser terminates a busy worker up to two seconds after its page closes. */
const WORKER_LOCK_TIMEOUT_MS = 2500;
/** A reloaded page can start just before the lock of the previous page is released. */
const PAGE_LOCK_TIMEOUT_MS = 400;

export interface Identity {
  id: string;
  /** Undefined for a new identity. */
  record: IdentityRecord | undefined;
  /** The other identities that were stored when `acquireIdentity` ran. */
  siblingIds?: string[];
  releasePageLock: ReleaseLock;
  releaseWorkerLock: ReleaseLock;
}

export interface IdentityOptions {
  storage: Storage;
  /** Acquires locks on behalf of the context that runs the routines: the page, or this process. */
  pageLocks: Pick<Locks, 'tryAcquireLock'>;
  /** The identity to try first, and whether its previous holder is known to be terminating. */
  preferredIdentity?: { id: string; ending: boolean } | undefined;
  clock: Clock;
  random: Random;
}

async function acquireLock(
  locks: Pick<Locks, 'tryAcquireLock'>,
  name: string,
  timeoutMs: number,
  clock: Clock,
): Promise<ReleaseLock | null> {
  for (let remainingMs = timeoutMs; ; remainingMs -= RETRY_INTERVAL_MS) {
    const release = await locks.tryAcquireLock(name);
    if (release || remainingMs <= 0) return release;
    await sleep(clock, RETRY_INTERVAL_MS);
  }
}

/** Acquiring both locks proves that no page or process is using the identity. */
export async function tryAcquireIdentity(
  id: string,
  options: Omit<IdentityOptions, 'random'>,
): Promise<Identity | undefined> {
  const { storage, pageLocks, preferredIdentity, clock } = options;
  const shouldWait = preferredIdentity?.id === id && preferredIdentity.ending;
  const releasePageLock = await acquireLock(
    pageLocks,
    getPageLockName(id),
    shouldWait ? PAGE_LOCK_TIMEOUT_MS : 0,
    clock,
  );
  if (!releasePageLock) return undefined;
  let releaseWorkerLock: ReleaseLock | null = null;
  try {
    releaseWorkerLock = await acquireLock(
      storage.locks,
      getWorkerLockName(id),
      shouldWait ? WORKER_LOCK_TIMEOUT_MS : 0,
      clock,
    );
    if (releaseWorkerLock)
      return { id, record: await readIdentity(storage, id), releasePageLock, releaseWorkerLock };
  } catch (error) {
    await releaseWorkerLock?.();
    await releasePageLock();
    throw error;
  }
  await releasePageLock();
  return undefined;
}

export async function releaseIdentity(identity: Identity): Promise<void> {
  await identity.releaseWorkerLock();
  await identity.releasePageLock();
}

/** Resumes an unlocked identity, or creates one. An id without a record is never reused, because it would mint twice. */
export async function acquireIdentity(options: IdentityOptions): Promise<Identity> {
  const { storage, preferredIdentity } = options;
  const storedIds = await storage.listIdentities();
  const heldLocks = await storage.locks.getHeldNames(storedIds.map(getPageLockName));
  const unlockedIds = storedIds.filter(
    (id) => id !== preferredIdentity?.id && !heldLocks.has(getPageLockName(id)),
  );
  for (const id of preferredIdentity && storedIds.includes(preferredIdentity.id)
    ? [preferredIdentity.id, ...unlockedIds]
    : unlockedIds) {
    const identity = await tryAcquireIdentity(id, options);
    if (identity?.record) return { ...identity, siblingIds: storedIds.filter((otherId) => otherId !== id) };
    if (identity) await releaseIdentity(identity);
  }
  for (;;) {
    const identity = await tryAcquireIdentity(generateRandomId(options.random), options);
    if (identity && !identity.record) return { ...identity, siblingIds: storedIds };
    if (identity) await releaseIdentity(identity);
  }
}
