import type { Clock } from '../../base/clock.ts';
import type { Random } from '../../base/random.ts';
import type { LinkShape } from '../../seam/seam.ts';
import { ShapedPipe } from './shaped-pipe.ts';

/** Filters one direction of a member's traffic. `peerId` is undefined for arbiter messages. */
export type MessageFilter = (
  peerId: string | undefined,
  message: unknown,
  deliverMessage: () => void,
) => void;

function getMessageSize(message: unknown): number {
  return message instanceof Uint8Array ? message.length : JSON.stringify(message).length;
}

/** Applies a `LinkShape` to a member's frames and arbiter messages. With an empty shape, delivery is synchronous. */
export class Shaper {
  readonly filterOutgoing: MessageFilter;
  readonly filterIncoming: MessageFilter;
  isOffline = false;
  /** Whether arbiter messages can be dropped. */
  isLossy = false;
  private isShaping = false;
  private blockedPeerIds = new Set<string | undefined>();
  private readonly outgoingPipe: ShapedPipe;
  private readonly incomingPipe: ShapedPipe;

  constructor(clock: Clock, random: Random) {
    this.outgoingPipe = new ShapedPipe(clock, random);
    this.incomingPipe = new ShapedPipe(clock, random);
    this.filterOutgoing = this.createFilter(this.outgoingPipe);
    this.filterIncoming = this.createFilter(this.incomingPipe);
  }

  isReachable(peerId: string): boolean {
    return !this.isOffline && !this.blockedPeerIds.has(peerId);
  }

  setShape(shape: LinkShape): void {
    this.isOffline = shape.offline === true;
    this.isLossy = Boolean(shape.offline || shape.lossRate || shape.bytesPerSecond);
    this.isShaping = Boolean(this.isLossy || shape.latencyMs || shape.jitterMs);
    this.blockedPeerIds = new Set(shape.cutFrom);
    this.outgoingPipe.setShape(shape);
    this.incomingPipe.setShape(shape);
  }

  /** Delivers the buffered outgoing messages, and drops all further traffic. */
  close(): void {
    this.outgoingPipe.deliverAllMessages();
    this.setShape({ offline: true });
  }

  private createFilter(pipe: ShapedPipe): MessageFilter {
    return (peerId, message, deliverMessage) => {
      if (this.blockedPeerIds.has(peerId)) return;
      if (this.isShaping)
        pipe.enqueueMessage(
          getMessageSize(message),
          () => this.blockedPeerIds.has(peerId) || deliverMessage(),
        );
      else deliverMessage();
    };
  }
}
