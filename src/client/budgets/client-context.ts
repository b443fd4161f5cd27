import { AbortRegistry } from '../../base/abort-registry.ts';
import type { Clock } from '../../base/clock.ts';
import { createClosedError } from '../../base/errors.ts';

/** State shared by all requests and routines of one `ClusterClient`. */
export class ClientContext {
  readonly abortRegistry = new AbortRegistry();
  /** Aborted when the member leaves. */
  readonly leaveController = new AbortController();
  hasLeft = false;
  runningRoutineCount = 0;
  private openReservationCount = 0;
  private onIdle: (() => void) | undefined;
  readonly clock: Clock;

  constructor(clock: Clock) {
    this.clock = clock;
  }

  markLeft(): void {
    this.hasLeft = true;
    this.leaveController.abort(createClosedError());
  }

  throwIfLeft(): void {
    if (this.hasLeft) throw createClosedError();
  }

  recordAdmission(): void {
    this.openReservationCount++;
  }

  recordSettlement(): void {
    if (--this.openReservationCount === 0) this.onIdle?.();
  }

  /** Calls `callback` once no reservation is open. Returns its result if that call is synchronous. */
  callWhenIdle<T>(callback: () => T): T | undefined {
    if (this.openReservationCount === 0) return callback();
    this.onIdle = callback;
    return undefined;
  }
}
