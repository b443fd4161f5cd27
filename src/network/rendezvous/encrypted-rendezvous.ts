import { convertToFault } from '../../base/errors.ts';
import type { Rendezvous, RendezvousEvents } from '../../protocol/rendezvous.ts';
import type { RoomKeys } from '../../protocol/room-keys.ts';

/** Limit on the packets queued for WebCrypto in each direction. Further packets are dropped. */
const PENDING_PACKETS_MAX = 4096;

/** Delivers results in insertion order, although WebCrypto may complete them out of order. */
class OrderedResultQueue {
  lastDelivery: Promise<unknown> = Promise.resolve();
  pendingCount = 0;
  private readonly failureController: AbortController;

  /** The first exception aborts `failureController`, after which no result is delivered. */
  constructor(failureController: AbortController) {
    this.failureController = failureController;
  }

  enqueueResult<T>(result: T | Promise<T>, handleResult: (result: T) => void): void {
    this.pendingCount++;
    this.lastDelivery = this.lastDelivery
      .then(() => result)
      .then((value) => this.failureController.signal.aborted || handleResult(value))
      .catch((error) => this.failureController.abort(error))
      .finally(() => this.pendingCount--);
  }
}

/**
 * Encrypts every relayed packet. The sender and receiver addresses are authenticated, so the server cannot read a
 * packet, reflect it to its sender or forge its origin.
 */
export function openEncryptedRendezvous(
  roomKeys: RoomKeys,
  localAddress: string,
  openRendezvous: (events: RendezvousEvents) => Rendezvous,
  events: RendezvousEvents,
): Rendezvous {
  const buildAdditionalData = (fromAddress: string, toAddress: string): string =>
    JSON.stringify(['relay', fromAddress, toAddress]);
  const failureController = new AbortController();
  const incomingQueue = new OrderedResultQueue(failureController);
  const outgoingQueue = new OrderedResultQueue(failureController);
  const innerRendezvous = openRendezvous({
    ...events,
    // Uses the same queue as packets, so a member's final packets are delivered before its removal from the
    // roster.
    onRoster: (descriptors, shard) =>
      incomingQueue.enqueueResult(descriptors, () => events.onRoster(descriptors, shard)),
    onStatus: (status) => incomingQueue.enqueueResult(status, events.onStatus),
    onPacket(fromAddress, encryptedPacket) {
      if (incomingQueue.pendingCount >= PENDING_PACKETS_MAX) return;
      incomingQueue.enqueueResult(
        roomKeys.decryptBytes(encryptedPacket, buildAdditionalData(fromAddress, localAddress)),
        (packet) => (packet ? events.onPacket(fromAddress, packet) : events.onDrop()),
      );
    },
  });
  // Invalid input is counted by `onDrop` and never throws, so an exception is a programming error.
  failureController.signal.addEventListener('abort', () => {
    const { reason } = failureController.signal;
    console.error('Heddle closed the rendezvous after an internal error:', reason);
    void innerRendezvous.close();
    events.onStatus({ state: 'refused', fault: convertToFault(reason, 'internal-error') });
  });
  return {
    relayPacket(toAddress, packet) {
      if (outgoingQueue.pendingCount >= PENDING_PACKETS_MAX) return;
      outgoingQueue.enqueueResult(
        roomKeys.encryptBytes(packet, buildAdditionalData(localAddress, toAddress)),
        (encryptedPacket) => innerRendezvous.relayPacket(toAddress, encryptedPacket),
      );
    },
    sendToArbiter: innerRendezvous.sendToArbiter,
    close: () => outgoingQueue.lastDelivery.then(innerRendezvous.close),
  };
}
