const FLUSH_DELAY_MICROTASK_COUNT = 6;

const pendingFlushes = new Set<(isExiting: boolean) => void>();
let isExitListenerInstalled = false;

/**
 * Calls `flush` after `FLUSH_DELAY_MICROTASK_COUNT` microtasks, so that a release and the caller's next
 * `lock()` share one message. If a Node process exits during the delay, `flush` runs in its `exit` event;
 * otherwise the arbiter would report a completed lock routine as `'expired'`.
 */
export async function deferFlush(flush: (isExiting: boolean) => void): Promise<void> {
  if (!isExitListenerInstalled) {
    isExitListenerInstalled = true;
    globalThis.process?.on?.('exit', () => {
      for (const pendingFlush of pendingFlushes) pendingFlush(true);
    });
  }
  pendingFlushes.add(flush);
  for (let count = 0; count < FLUSH_DELAY_MICROTASK_COUNT; count++) await undefined;
  pendingFlushes.delete(flush);
  flush(false);
}
