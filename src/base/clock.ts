export type CancelTimer = () => void;

export interface Clock {
  /** Monotonic time in milliseconds. May not advance while the device is suspended. */
  now(): number;
  /** Wall-clock time in milliseconds since the Unix epoch. May step forward or backward. */
  wall(): number;
  /** Calls `callback` once, after about `delayMs`. A caller that must not run early checks `now()`. */
  after(delayMs: number, callback: () => void): CancelTimer;
}

/** `setTimeout` overflows, and fires immediately, for a delay above `TIMEOUT_MS_MAX`. */
const TIMEOUT_MS_MAX = 2 ** 31 - 1;

export const systemClock: Clock = {
  now: () => performance.now(),
  wall: () => Date.now(),
  after(delayMs, callback) {
    let timer: ReturnType<typeof setTimeout>;
    const scheduleTimeout = (remainingMs: number): void => {
      timer =
        remainingMs > TIMEOUT_MS_MAX
          ? setTimeout(() => scheduleTimeout(remainingMs - TIMEOUT_MS_MAX), TIMEOUT_MS_MAX)
          : setTimeout(callback, Math.max(0, Math.ceil(remainingMs)));
    };
    scheduleTimeout(delayMs);
    return () => clearTimeout(timer);
  },
};

export function sleep(clock: Clock, delayMs: number): Promise<void> {
  return new Promise((resolve) => clock.after(delayMs, resolve));
}

/** A reusable timer that calls `callback` at the earliest deadline requested since it last fired or stopped. */
export class DeadlineTimer {
  private dueAtMs = Number.POSITIVE_INFINITY;
  private cancelTimer: CancelTimer | undefined;
  private readonly clock: Clock;
  private readonly callback: () => void;

  constructor(clock: Clock, callback: () => void) {
    this.clock = clock;
    this.callback = callback;
  }

  get isScheduled(): boolean {
    return this.cancelTimer !== undefined;
  }

  scheduleWithin(delayMs: number): void {
    const dueAtMs = this.clock.now() + delayMs;
    if (dueAtMs >= this.dueAtMs) return;
    this.cancelTimer?.();
    this.dueAtMs = dueAtMs;
    this.cancelTimer = this.clock.after(Math.max(0, delayMs), () => {
      this.stop();
      this.callback();
    });
  }

  stop(): void {
    this.cancelTimer?.();
    this.cancelTimer = undefined;
    this.dueAtMs = Number.POSITIVE_INFINITY;
  }
}
