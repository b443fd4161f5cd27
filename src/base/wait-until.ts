import type { Clock } from './clock.ts';
import type { Emitter } from './emitter.ts';

/**
 * Evaluates `predicate` on each event of `changeEmitter`. Resolves to true once it is satisfied, or to false after
 * `timeoutMs`.
 */
export function waitUntil(
  changeEmitter: Emitter,
  predicate: () => boolean,
  clock: Clock,
  timeoutMs: number,
): Promise<boolean> {
  if (predicate()) return Promise.resolve(true);
  return new Promise((resolve) => {
    const finishWait = (isSatisfied: boolean): void => {
      unsubscribe();
      cancelTimeout?.();
      resolve(isSatisfied);
    };
    const unsubscribe = changeEmitter.on(() => predicate() && finishWait(true));
    const cancelTimeout = Number.isFinite(timeoutMs)
      ? clock.after(timeoutMs, () => finishWait(predicate()))
      : undefined;
  });
}
