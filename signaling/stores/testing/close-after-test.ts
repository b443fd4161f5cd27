import { onTestFinished } from 'vitest';

/** Awaits `storePromise` and closes the store when the current test finishes. */
export async function closeAfterTest(storePromise) {
  const store = await storePromise;
  onTestFinished(() => store.close());
  return store;
}
