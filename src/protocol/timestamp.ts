import type { Clock } from '../base/clock.ts';

/** Simultaneous readings of a thread's two clocks. `monotonicMs` is not comparable between threads. */
export interface Timestamp {
  monotonicMs: number;
  wallMs: number;
}

export function createTimestamp(clock: Clock): Timestamp {
  return { monotonicMs: clock.now(), wallMs: clock.wall() };
}

/**
 * Returns the larger of the monotonic and wall-clock intervals since a timestamp, because the monotonic clock
 * may stop during device sleep and the wall clock may step backward.
 */
export function getElapsedMs(clock: Clock, { monotonicMs, wallMs }: Timestamp): number {
  return Math.max(clock.now() - monotonicMs, clock.wall() - wallMs);
}

/** Returns the time until `deadline` on whichever clock reaches it first. */
export function getRemainingMs(clock: Clock, deadline: Timestamp): number {
  return -getElapsedMs(clock, deadline);
}
