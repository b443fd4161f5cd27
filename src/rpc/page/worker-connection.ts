import { createErrorFromFault, HeddleError } from '../../base/errors.ts';
import { BatchCodec } from '../../protocol/batch-codec.ts';
import type { InheritedState } from '../../protocol/inherited-state.ts';
import { MessageBatcher } from '../../protocol/message-batcher.ts';
import {
  ADMIT_OPCODE,
  type MessageToPage,
  type MessageToWorker,
  type WorkerLifecycleMessage,
} from '../../protocol/worker-messages.ts';
import type { PageEnvironment } from './page-environment.ts';

/** Until a worker has sent `alive`, its termination can be detected only by this timeout. */
const ALIVE_TIMEOUT_MS = 30_000;

export type MemberMessage = Exclude<MessageToPage, WorkerLifecycleMessage>;

export interface WorkerEvents {
  onStart(epoch: number): void;
  onStorageCleared(state: InheritedState): void;
  onAdmission(requestId: number): void;
  onMessage(message: MemberMessage): void;
  /** The worker terminated without reporting an error, so it may be replaced. */
  onTermination(): void;
  /** The worker's script did not load, or the worker sent `failed`. */
  onFailure(error: HeddleError): void;
}

export interface WorkerConnection {
  batcher: MessageBatcher<MessageToWorker>;
  /** Reports all later events to `events`, including those of the batch that is being processed. */
  redirectEvents(events: WorkerEvents): void;
  /** Terminates the worker. No event follows. */
  terminateWorker(): void;
}

/**
 * Spawns one worker, and reports its messages and its termination to `events`. `sharesLockScope` must be false after
 * site data is cleared: Chromium then gives a new worker Web Locks that its page cannot observe.
 */
export function openWorkerConnection(
  environment: PageEnvironment,
  events: WorkerEvents,
  { isSlim, sharesLockScope }: { isSlim: boolean; sharesLockScope: boolean },
): WorkerConnection {
  const worker = environment.spawnWorker(isSlim);
  const decoder = new BatchCodec();
  const terminationController = new AbortController();
  const { signal } = terminationController;
  const handleTermination = (): void => {
    if (!signal.aborted) events.onTermination();
  };
  const cancelAliveTimeout = environment.clock.after(ALIVE_TIMEOUT_MS, handleTermination);

  worker.onerror = ({ message }) => {
    const description = `The Heddle worker did not load${message ? ` (${message})` : ''}.`;
    const hint = 'Check that its script is served, and that the content security policy allows it.';
    events.onFailure(new HeddleError('worker-failed', `${description} ${hint}`));
  };
  worker.onmessage = ({ data }) => {
    const batch = decoder.decodeBatch(data);
    for (let index = 0; index < batch.length && !signal.aborted; ) {
      const message = batch[index++] as MessageToPage | typeof ADMIT_OPCODE;
      if (message === ADMIT_OPCODE) events.onAdmission(batch[index++] as number);
      else if (message.type === 'alive') {
        cancelAliveTimeout();
        // The script has loaded, so the worker reports any later error in a `failed` message.
        worker.onerror = null;
        if (sharesLockScope) environment.onLockRelease(message.lockName, signal, handleTermination);
      } else if (message.type === 'started') events.onStart(message.epoch);
      else if (message.type === 'storage-cleared') events.onStorageCleared(message.state);
      else if (message.type === 'retired') events.onTermination();
      else if (message.type === 'failed') return events.onFailure(createErrorFromFault(message.fault));
      else events.onMessage(message);
    }
  };

  return {
    batcher: new MessageBatcher((batch) => worker.postMessage(batch)),
    redirectEvents(nextEvents) {
      events = nextEvents;
    },
    terminateWorker() {
      terminationController.abort();
      cancelAliveTimeout();
      worker.onmessage = worker.onerror = null;
      worker.terminate();
    },
  };
}
