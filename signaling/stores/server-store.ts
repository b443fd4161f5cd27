import type { PageStore } from '../../src/arbiter/service/store.ts';

/** A `PageStore` that supports the server's health check. */
export interface ServerStore extends PageStore {
  /** Performs a write that changes no room. Rejects if the store cannot accept writes. */
  probeWrite(): Promise<void>;
}
