import type { CancelTimer, Clock } from '../base/clock.ts';
import { createManualClock } from '../base/manual-clock.ts';

/** Enough for a call to pass from a member through the arbiter and back to its caller. */
const FINAL_MICROTASK_COUNT = 1000;

interface Timer {
  dueAtMs: number;
  callback(): void;
  cancel: CancelTimer;
}

/** A clock that moves only when told to. A timer with no delay runs by itself, in a microtask. */
export class VirtualClock implements Clock {
  private readonly manualClock = createManualClock();
  private readonly timers = new Set<Timer>();
  private readonly startWallMs = Date.now();
  private skippedMs = 0;
  private isFlushQueued = false;
  /** Operations run one at a time. */
  private lastOperation: Promise<unknown> = Promise.resolve();

  readonly now = (): number => this.manualClock.now() + this.skippedMs;
  readonly wall = (): number => this.startWallMs + Math.floor(this.now());

  readonly after = (delayMs: number, callback: () => void): CancelTimer => {
    const timer = { dueAtMs: this.now() + delayMs, callback, cancel() {} };
    this.timers.add(timer);
    this.scheduleTimer(timer);
    if (delayMs <= 0 && !this.isFlushQueued) {
      this.isFlushQueued = true;
      void this.runExclusively(() => {
        this.isFlushQueued = false;
        return this.manualClock.advance(0);
      });
    }
    return () => {
      this.timers.delete(timer);
      timer.cancel();
    };
  };

  /** Runs the timers that are due within `durationMs`, each at its time. */
  advance(durationMs: number): Promise<void> {
    const runTimers = async (remainingMs: number): Promise<void> => {
      await this.manualClock.advance(remainingMs);
      for (let count = 0; count < FINAL_MICROTASK_COUNT; count++) await undefined;
    };
    return this.runExclusively(async () => {
      // Calls that were made before `advance` proceed at the current time.
      for (const stepMs of [0, 0, durationMs, 0]) await runTimers(stepMs);
    });
  }

  /** Moves the time as a suspension of every process would: the timers that became due run afterwards. */
  skipTime(durationMs: number): void {
    this.skippedMs += durationMs;
    for (const timer of this.timers) {
      timer.cancel();
      this.scheduleTimer(timer);
    }
  }

  private scheduleTimer(timer: Timer): void {
    timer.cancel = this.manualClock.after(timer.dueAtMs - this.now(), () => {
      this.timers.delete(timer);
      timer.callback();
    });
  }

  private runExclusively(operation: () => Promise<void>): Promise<void> {
    const result = this.lastOperation.then(operation);
    this.lastOperation = Promise.allSettled([result]);
    return result;
  }
}
