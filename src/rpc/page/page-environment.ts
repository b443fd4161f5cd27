import type { Clock } from '../../base/clock.ts';
import type {
  CancelledReservations,
  WorkerHandle,
  WorkerStartOptions,
} from '../../protocol/worker-messages.ts';
import type { Dialer } from '../../seam/dialer.ts';
import type { Locks } from '../../storage/storage.ts';

/** The platform APIs that the page's end of the worker RPC uses. */
export interface PageEnvironment {
  clock: Clock;
  /** The target of the `pagehide` and `visibilitychange` events. */
  pageLifecycle: Pick<EventTarget, 'addEventListener' | 'removeEventListener'>;
  isHidden(): boolean;
  hasWebRtc: boolean;
  dialer: Dialer & { closeAllLinks(): void };
  /** The room's locks, held until this page releases them or unloads. */
  pageLocks: Locks;
  /** A slim worker has no arbiter, so it requires a server. */
  spawnWorker(isSlim: boolean): WorkerHandle;
  /** Calls `listener` when the holder of lock `lockName` terminates, unless `signal` aborts first. */
  onLockRelease(lockName: string, signal: AbortSignal, listener: () => void): void;
  /** Returns the identity that this tab last used. A duplicated tab reads the same one, and finds it locked. */
  readPreferredIdentity(): WorkerStartOptions['preferredIdentity'];
  savePreferredIdentity(identityId: string): void;
  /** Returns the last argument of `saveCancelledReservations` in this tab. */
  readCancelledReservations(): CancelledReservations | undefined;
  saveCancelledReservations(cancelledReservations: CancelledReservations | undefined): void;
  /** Blocks the page's thread for `durationMs`. The worker continues to run. */
  blockThread(durationMs: number): void;
}
