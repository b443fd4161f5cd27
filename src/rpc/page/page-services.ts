import { convertToFault } from '../../base/errors.ts';
import { getPageLockName } from '../../protocol/lock-names.ts';
import type { MessageBatcher } from '../../protocol/message-batcher.ts';
import {
  invokeMethod,
  type MessageToWorker,
  type PageServiceMessage,
} from '../../protocol/worker-messages.ts';
import type { DialOptions, DirectLink } from '../../seam/dialer.ts';
import type { ReleaseLock } from '../../storage/storage.ts';
import type { PageEnvironment } from './page-environment.ts';

/** The resources that a page holds for its worker: WebRTC links and page locks. */
export class PageServices {
  private readonly linkById = new Map<number, DirectLink>();
  private readonly releaseByLockName = new Map<string, ReleaseLock>();
  private identityLockName: string | undefined;
  private readonly environment: PageEnvironment;

  constructor(environment: PageEnvironment) {
    this.environment = environment;
  }

  /** A peer detects a closed link immediately, but an abandoned one only after a timeout of several seconds. */
  closeLinks(): void {
    this.environment.dialer.closeAllLinks();
  }

  /** After this call only `releaseLocks` releases the page lock of `identityId`; a worker's `release-lock` does not. */
  retainIdentity(identityId: string): void {
    this.identityLockName = getPageLockName(identityId);
    this.environment.savePreferredIdentity(identityId);
  }

  async releaseLocks(): Promise<void> {
    await Promise.all([...this.releaseByLockName.keys()].map((lockName) => this.releaseLock(lockName)));
  }

  /** Replies through `batcher`, which belongs to the worker that sent `message`, even if it has been replaced. */
  handleMessage(message: PageServiceMessage, batcher: MessageBatcher<MessageToWorker>): void {
    if (message.type === 'release-lock') {
      if (message.lockName !== this.identityLockName) void this.releaseLock(message.lockName);
    } else if (message.type === 'acquire-lock') {
      const reply = { type: 'lock-result', id: message.id } as const;
      this.tryAcquireLock(message.lockName).then(
        (isAcquired) => batcher.sendMessage({ ...reply, isAcquired }),
        (error) =>
          batcher.sendMessage({
            ...reply,
            isAcquired: false,
            fault: convertToFault(error, 'internal-error'),
          }),
      );
    } else if (message.type === 'dial') this.dialLink(message.id, message.options, batcher);
    else {
      const link = this.linkById.get(message.id);
      if (message.method === 'close') this.linkById.delete(message.id);
      if (link) invokeMethod(link, message);
    }
  }

  private dialLink(id: number, options: DialOptions, batcher: MessageBatcher<MessageToWorker>): void {
    const link = this.environment.dialer.dial(options, {
      signal: (signalData) =>
        batcher.sendMessage({
          type: 'link',
          id,
          method: 'signal',
          args: [JSON.parse(JSON.stringify(signalData))],
        }),
      open: () => batcher.sendMessage({ type: 'link', id, method: 'open', args: [] }),
      data: (packet) => batcher.sendMessage({ type: 'link', id, method: 'data', args: [packet] }),
      close: () => {
        this.linkById.delete(id);
        batcher.sendMessage({ type: 'link', id, method: 'close', args: [] });
      },
    });
    this.linkById.set(id, link);
  }

  /** Also succeeds if this page already holds `lockName`, so that a replacement worker can claim the identity. */
  private async tryAcquireLock(lockName: string): Promise<boolean> {
    const releaseLock =
      this.releaseByLockName.get(lockName) ?? (await this.environment.pageLocks.tryAcquireLock(lockName));
    if (releaseLock) this.releaseByLockName.set(lockName, releaseLock);
    return releaseLock !== null;
  }

  private async releaseLock(lockName: string): Promise<void> {
    const releaseLock = this.releaseByLockName.get(lockName);
    this.releaseByLockName.delete(lockName);
    await releaseLock?.();
  }
}
