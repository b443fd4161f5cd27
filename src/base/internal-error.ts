import type { Clock } from './clock.ts';
import { HeddleError } from './errors.ts';

/** Receives an exception that no caller can catch, because a timer, an event or a promise callback threw it. */
export type ErrorHandler = (error: unknown) => void;

export function createInternalError(cause: unknown): HeddleError {
  const message = `The member stopped after an unexpected exception (${cause}). Leave and join again, and report the bug.`;
  return new HeddleError('internal-error', message, { cause });
}

export function guardCallback<Args extends unknown[]>(
  callback: (...args: Args) => void,
  onError: ErrorHandler,
): (...args: Args) => void {
  return (...args) => {
    try {
      callback(...args);
    } catch (error) {
      onError(error);
    }
  };
}

/** Returns a view of `clock` that passes exceptions from timer callbacks to `onError`. */
export function guardClock(clock: Clock, onError: ErrorHandler): Clock {
  return {
    now: () => clock.now(),
    wall: () => clock.wall(),
    after: (delayMs, callback) => clock.after(delayMs, guardCallback(callback, onError)),
  };
}
