import { createStore } from 'zustand';
import type { ReadonlyStore } from './stores.ts';

const RENDER_INTERVAL_MS = 100;

/**
 * Returns a copy of `source` that updates at most once per RENDER_INTERVAL_MS, and never while
 * `document.hidden` is true. User input events flush it immediately.
 */
export function createThrottledStore<State>(
  source: ReadonlyStore<State>,
  signal: AbortSignal,
): ReadonlyStore<State> {
  const throttledStore = createStore(source.getState);
  let flushedAtMs = 0;
  let timer: ReturnType<typeof setTimeout> | undefined;
  const flushState = (): void => {
    clearTimeout(timer);
    timer = undefined;
    if (document.hidden) return;
    flushedAtMs = performance.now();
    throttledStore.setState(source.getState(), true);
  };
  const unsubscribe = source.subscribe(() => {
    if (!document.hidden)
      timer ??= setTimeout(flushState, flushedAtMs + RENDER_INTERVAL_MS - performance.now());
  });
  signal.addEventListener('abort', unsubscribe);
  // These events bubble to `document` after React's handlers have run, so the flush includes their updates.
  for (const eventType of ['visibilitychange', 'click', 'change', 'submit', 'keydown', 'pointerup']) {
    document.addEventListener(eventType, flushState, { signal });
  }
  return throttledStore;
}
