import { checkNumber } from './check.ts';
import type { Clock } from './clock.ts';
import { Heap, isDueEarlier, type ScheduledItem } from './heap.ts';

export interface ManualClock extends Clock {
  /** Runs the timers due within `durationMs` in deadline order, and drains microtasks after each. */
  advance(durationMs: number): Promise<void>;
}

interface Timer extends ScheduledItem {
  callback: (() => void) | undefined;
}

const MICROTASK_DRAIN_COUNT = 32;

async function drainMicrotasks(): Promise<void> {
  for (let iteration = 0; iteration < MICROTASK_DRAIN_COUNT; iteration++) await undefined;
}

/** Creates a virtual clock. `settle` is awaited after every timer, and resolves once pending microtasks have run. */
export function createManualClock({ settle = drainMicrotasks } = {}): ManualClock {
  const timers = new Heap<Timer>(isDueEarlier);
  let nowMs = 0;
  let nextSequenceNumber = 0;
  return {
    now: () => nowMs,
    wall: () => nowMs,
    after(delayMs, callback) {
      const timer: Timer = {
        dueAtMs: nowMs + Math.max(0, delayMs),
        sequenceNumber: nextSequenceNumber++,
        callback,
      };
      timers.push(timer);
      return () => {
        timer.callback = undefined;
      };
    },
    async advance(durationMs) {
      const endMs = nowMs + checkNumber('ms', durationMs);
      await settle();
      for (let timer = timers.peek(); timer && timer.dueAtMs <= endMs; timer = timers.peek()) {
        timers.pop();
        if (!timer.callback) continue;
        nowMs = timer.dueAtMs;
        timer.callback();
        await settle();
      }
      nowMs = Math.max(nowMs, endMs);
    },
  };
}
