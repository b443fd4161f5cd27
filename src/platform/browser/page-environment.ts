import { systemClock } from '../../base/clock.ts';
import type { PageEnvironment } from '../../rpc/page/page-environment.ts';
import { createBrowserDialer } from './browser-dialer.ts';
import { isServiceWorker, loadWorkerFactory } from './spawn-worker.ts';
import { createWebLocks } from './web-locks.ts';

/** Returns undefined if `sessionStorage` is blocked or full. The worker reports blocked storage when it starts. */
function withSessionStorage<T>(callback: (storage: Storage) => T): T | undefined {
  try {
    return callback(sessionStorage);
  } catch {
    return undefined;
  }
}

/** The "page" can also be a dedicated, shared or service worker, which has no WebRTC, session storage or lifecycle events. */
export async function createPageEnvironment(roomId: string): Promise<PageEnvironment> {
  const hasWebRtc = typeof RTCPeerConnection === 'function';
  const sessionKey = `heddle/${roomId}`;
  const reservationsKey = `${sessionKey}/cancelled`;
  return {
    clock: systemClock,
    pageLifecycle: globalThis,
    // A service worker is terminated without notice, as a hidden page can be.
    isHidden: () => globalThis.document?.hidden ?? isServiceWorker(),
    hasWebRtc,
    dialer: createBrowserDialer(hasWebRtc),
    pageLocks: createWebLocks(roomId),
    spawnWorker: await loadWorkerFactory(),
    onLockRelease(lockName, signal, listener) {
      // The request rejects when `signal` aborts.
      navigator.locks.request(lockName, { signal }, listener).catch((error) => {
        if (!signal.aborted) throw error;
      });
    },
    readPreferredIdentity() {
      const id = withSessionStorage((storage) => storage.getItem(sessionKey));
      const [navigationEntry] = performance.getEntriesByType('navigation') as PerformanceNavigationTiming[];
      return id ? { id, isTerminating: navigationEntry?.type === 'reload' } : undefined;
    },
    savePreferredIdentity: (identityId) =>
      withSessionStorage((storage) => storage.setItem(sessionKey, identityId)),
    readCancelledReservations: () =>
      withSessionStorage((storage) => JSON.parse(storage.getItem(reservationsKey) ?? 'null') ?? undefined),
    saveCancelledReservations: (record) =>
      withSessionStorage((storage) =>
        record
          ? storage.setItem(reservationsKey, JSON.stringify(record))
          : storage.removeItem(reservationsKey),
      ),
    blockThread(durationMs) {
      // A page's main thread may not call `Atomics.wait`.
      for (const deadlineMs = performance.now() + durationMs; performance.now() < deadlineMs; );
    },
  };
}
