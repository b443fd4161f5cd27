import { joinCluster } from 'heddle';
import { openDB } from 'idb';
import type { BudgetSpec } from '../../src/protocol/budget-types.ts';
import type { JoinOptions } from '../../src/protocol/client-types.ts';
import { initializeMember, limiters } from './member.ts';

export * from './member.ts';

export const joinRoom = (options: JoinOptions, spec: BudgetSpec, lane?: string) =>
  initializeMember(joinCluster(options), spec, lane);

export function openSharedWorker(): void {
  const { port } = new SharedWorker(new URL('./counter.worker.ts', import.meta.url));
  // Replies arrive in request order.
  const pendingResolvers: ((isAllowed: boolean) => void)[] = [];
  port.onmessage = ({ data }) => pendingResolvers.shift()?.(data);
  limiters.sharedWorker = (job) =>
    new Promise((resolve) => {
      pendingResolvers.push(resolve);
      port.postMessage(1);
    }).then(job);
}

/** Uses `relaxed` durability, which is faster than the `strict` durability of Heddle's writes. */
export async function openWebLock(): Promise<void> {
  const database = await openDB('counter', 1, {
    upgrade: (createdDatabase) => createdDatabase.createObjectStore('counts'),
  });
  const incrementCounter = async (): Promise<void> => {
    const { store, done } = database.transaction('counts', 'readwrite', { durability: 'relaxed' });
    await Promise.all([store.put(((await store.get('used')) ?? 0) + 1, 'used'), done]);
  };
  limiters.webLock = (job) => navigator.locks.request('counter', incrementCounter).then(job);
}
