import {
  INLINE_WORKER_KEY,
  type InlineWorkerRegistry,
  WORKER_NAME,
  type WorkerHandle,
} from '../../protocol/worker-messages.ts';
import { createHost, runDedicatedWorker } from './host.ts';
import { openLocalRoom } from './local-room.ts';

/** Runs the member in the caller's thread, behind the interface of a `Worker`. */
function spawnInlineWorker(): WorkerHandle {
  const terminationController = new AbortController();
  const { signal } = terminationController;
  const deliverLater = (deliverBatch: () => void): void =>
    queueMicrotask(() => signal.aborted || deliverBatch());
  const host = createHost((data) => deliverLater(() => worker.onmessage?.({ data })), openLocalRoom, signal);
  const worker: WorkerHandle = {
    onmessage: null,
    onerror: null,
    postMessage: (batch) => deliverLater(() => host.handleBatch(batch)),
    terminate: () => terminationController.abort(),
  };
  return worker;
}

if ('DedicatedWorkerGlobalScope' in self && self.name === WORKER_NAME) runDedicatedWorker(openLocalRoom);
else (globalThis as InlineWorkerRegistry)[INLINE_WORKER_KEY] = spawnInlineWorker;
