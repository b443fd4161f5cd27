import { deleteDB, openDB } from 'idb';
import { createManualClock } from '../../../src/base/manual-clock.ts';
import {
  OPERATION_TIMEOUT_MS,
  openIndexedDbStorage,
} from '../../../src/platform/worker/indexeddb-storage.ts';
import { storageContract } from '../../../src/storage/testing/contract.ts';

Object.assign(globalThis, {
  BLOCKED_AFTER_MS: OPERATION_TIMEOUT_MS,
  createManualClock,
  deleteDB,
  openDB,
  openIndexedDbStorage,
  storageContract,
  /** Resolves to `done`, or to the error's code and message, as a string that `page.evaluate` can serialize. */
  getOutcome: (promise) =>
    promise.then(
      () => 'done',
      ({ code, message }) => `${code}: ${message}`,
    ),
});
