import { createErrorFromFault } from '../../base/errors.ts';
import type { MessageBatcher } from '../../protocol/message-batcher.ts';
import { invokeMethod, type MessageToPage, type MessageToWorker } from '../../protocol/worker-messages.ts';
import type { Dialer, LinkEvents } from '../../seam/dialer.ts';
import type { Locks } from '../../storage/storage.ts';

/** The worker's proxy for `PageServices`. Only a page can create WebRTC links and hold locks that outlive the worker. */
export class PageProxy {
  private readonly linkEventsById = new Map<number, LinkEvents>();
  private readonly pendingLockById = new Map<number, PromiseWithResolvers<boolean>>();
  private lastId = 0;
  private readonly batcher: MessageBatcher<MessageToPage>;

  constructor(batcher: MessageBatcher<MessageToPage>) {
    this.batcher = batcher;
  }

  readonly dialer: Dialer = {
    dial: (options, events) => {
      const { batcher, linkEventsById } = this;
      const id = ++this.lastId;
      linkEventsById.set(id, events);
      batcher.sendMessage({ type: 'dial', id, options });
      return {
        signal: (signalData) =>
          batcher.sendMessage({ type: 'link', id, method: 'signal', args: [signalData] }),
        send: (packet) => batcher.sendMessage({ type: 'link', id, method: 'send', args: [packet] }),
        close: () =>
          linkEventsById.delete(id) && batcher.sendMessage({ type: 'link', id, method: 'close', args: [] }),
      };
    },
  };

  readonly locks: Pick<Locks, 'tryAcquireLock'> = {
    tryAcquireLock: async (lockName) => {
      const id = ++this.lastId;
      const pendingLock = Promise.withResolvers<boolean>();
      this.pendingLockById.set(id, pendingLock);
      this.batcher.sendMessage({ type: 'acquire-lock', id, lockName });
      const isAcquired = await pendingLock.promise;
      return isAcquired ? async () => this.batcher.sendMessage({ type: 'release-lock', lockName }) : null;
    },
  };

  handleMessage(message: Extract<MessageToWorker, { type: 'lock-result' | 'link' }>): void {
    if (message.type === 'lock-result') {
      const pendingLock = this.pendingLockById.get(message.id);
      this.pendingLockById.delete(message.id);
      if (message.fault) pendingLock?.reject(createErrorFromFault(message.fault));
      else pendingLock?.resolve(message.isAcquired);
      return;
    }
    const linkEvents = this.linkEventsById.get(message.id);
    if (message.method === 'close') this.linkEventsById.delete(message.id);
    if (linkEvents) invokeMethod(linkEvents, message);
  }
}
