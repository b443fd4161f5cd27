const HEALTH_TIMEOUT_MS = 2_000;

/**
 * Returns a function that resolves to the result of `probeStore`, or to false after `HEALTH_TIMEOUT_MS`.
 * Concurrent calls share one probe, so requests to `/healthz` cannot queue writes on a blocked store.
 */
export function createHealthCheck(probeStore: () => Promise<boolean>): () => Promise<boolean> {
  let pendingResult: Promise<boolean> | undefined;
  return () => {
    pendingResult ??= new Promise((resolve, reject) => {
      const timer = setTimeout(resolve, HEALTH_TIMEOUT_MS, false).unref();
      probeStore()
        .finally(() => {
          clearTimeout(timer);
          pendingResult = undefined;
        })
        .then(resolve, reject);
    });
    return pendingResult;
  };
}
