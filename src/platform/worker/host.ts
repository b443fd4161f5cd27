import { systemClock } from '../../base/clock.ts';
import type { EncodedBatch } from '../../protocol/worker-messages.ts';
import { WorkerHost } from '../../rpc/worker/worker-host.ts';
import { bootMember, type LocalRoomOpener } from './boot.ts';
import { acquireLivenessLock } from './lifetime-locks.ts';

/** `signal` stands for the termination of the worker, and releases what the browser would release then. */
export function createHost(
  postBatch: (batch: EncodedBatch) => void,
  openLocalRoom: LocalRoomOpener,
  signal: AbortSignal,
): WorkerHost {
  return new WorkerHost({
    clock: systemClock,
    postBatch,
    acquireLivenessLock: () => acquireLivenessLock(signal),
    bootMember: (...args) => bootMember(...args, openLocalRoom, signal),
  });
}

export function runDedicatedWorker(openLocalRoom: LocalRoomOpener): void {
  const host = createHost((batch) => self.postMessage(batch), openLocalRoom, new AbortController().signal);
  /** Logs `error` with its stack trace, and reports it as a fault instead of as an uncaught error of the page. */
  const handleErrorEvent = (event: Event, error: unknown): void => {
    event.preventDefault();
    console.error(error);
    host.handleUncaughtError(error);
  };
  self.onmessage = ({ data: batch }: MessageEvent<EncodedBatch>) => host.handleBatch(batch);
  self.addEventListener('error', (event) => handleErrorEvent(event, event.error ?? event.message));
  self.addEventListener('unhandledrejection', (event) => handleErrorEvent(event, event.reason));
}
