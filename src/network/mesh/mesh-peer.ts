import * as v from 'valibot';
import type { Clock } from '../../base/clock.ts';
import type { Random } from '../../base/random.ts';
import { getMemberAddress, type MemberDescriptor } from '../../protocol/rendezvous.ts';
import { parseJson } from '../../protocol/signaling-messages.ts';
import type { DirectLink, LinkEvents } from '../../seam/dialer.ts';
import type { Route } from '../../seam/seam.ts';
import { FrameAssembler, isValidFragment } from './frame-assembler.ts';
import { decodePacket, encodePacket, FRAGMENT_BYTES, type Fragment, type PacketItem } from './packet.ts';
import { PeerLink } from './peer-link.ts';
import { SendQueue } from './send-queue.ts';

export interface MeshPeerHost {
  readonly descriptor: MemberDescriptor;
  readonly clock: Clock;
  readonly random: Random;
  isRelayOpen(): boolean;
  /** Whether the link shape drops all frames to `peerId`. */
  isPeerBlocked(peerId: string): boolean;
  relayPacket(toAddress: string, packet: Uint8Array): void;
  dialLink(initiator: boolean, events: LinkEvents): DirectLink;
  onFrame(senderId: string, frame: Uint8Array): void;
  onDrop(): void;
  /** A peer's link changed state, or the peer sent `leave`. */
  onPeerChange(): void;
}

const SignalSchema = v.looseObject({ type: v.string() });

/** One running instance of a remote member. Selects the route to it, and decodes its packets into frames. */
export class MeshPeer {
  readonly address: string;
  readonly winsOfferCollision: boolean;
  readonly link: PeerLink;
  /** Whether the rendezvous lists the peer in its roster. */
  isInRoster = true;
  /** Whether the peer sent `leave`, or `close` was called. */
  isClosed = false;
  route: Route = 'none';
  private readonly sendQueue: SendQueue;
  private readonly frameAssembler = new FrameAssembler();
  private lastSmallFrame: Uint8Array | undefined;
  readonly descriptor: MemberDescriptor;
  private readonly host: MeshPeerHost;

  constructor(descriptor: MemberDescriptor, host: MeshPeerHost) {
    this.descriptor = descriptor;
    this.host = host;
    const { clock, random } = host;
    this.address = getMemberAddress(descriptor);
    this.winsOfferCollision = host.descriptor.member < descriptor.member;
    this.sendQueue = new SendQueue((packet) => this.transmitPacket(packet), clock, random);
    this.link = new PeerLink({
      clock,
      random,
      winsOfferCollision: this.winsOfferCollision,
      dialLink: host.dialLink,
      sendSignal: (attemptId, signalData) =>
        this.relayItem({ kind: 'signal', attemptId, json: JSON.stringify(signalData) }),
      onPacket: (packet) => this.receivePacket(packet, 'direct'),
      onLinkChange: () => this.handleLinkChange(),
    });
  }

  /** A stalled link counts as presence only while the relay is closed, when no current roster is available. */
  get isPresent(): boolean {
    if (this.isClosed) return false;
    return (
      this.isInRoster ||
      this.link.state === 'working' ||
      (this.link.state === 'stalled' && !this.host.isRelayOpen())
    );
  }

  get isRelayable(): boolean {
    return this.isInRoster && !this.isClosed && this.host.isRelayOpen();
  }

  /** Recomputes `route`, and returns whether it changed. */
  updateRoute(): boolean {
    const route = this.link.state === 'working' ? 'direct' : this.isRelayable ? 'relayed' : 'none';
    if (route === this.route) return false;
    this.route = route;
    this.sendQueue.handleRouteChange();
    return true;
  }

  sendFrame(frame: Uint8Array): void {
    if (this.route === 'none' && this.link.state === 'none') return;
    if (frame.length <= FRAGMENT_BYTES) this.lastSmallFrame = frame;
    this.link.stallDetector.recordSend();
    this.sendQueue.enqueueFrame(frame);
  }

  receivePacket(packet: Uint8Array, route: Route): void {
    const items = decodePacket(packet);
    if (!items) this.host.onDrop();
    for (const item of items ?? []) if (!this.isClosed) this.handleItem(item, route);
  }

  /** Sends the queued frames and then a `leave` item, which the peer echoes. */
  sendLeave(): void {
    this.sendQueue.enqueueLeave();
  }

  close(): void {
    this.sendQueue.close();
    this.isClosed = true;
    this.link.close();
  }

  private handleItem(item: PacketItem, route: Route): void {
    const { host, link, sendQueue } = this;
    switch (item.kind) {
      case 'frame':
        host.onFrame(this.descriptor.member, item.bytes);
        break;
      case 'fragment':
        if (isValidFragment(item)) this.handleFragment(item);
        else host.onDrop();
        break;
      case 'fragmentAck':
        sendQueue.handleFragmentAck(item.frameId, item.receivedBytes);
        break;
      case 'ackRequest':
        sendQueue.enqueueControlItem({ kind: 'ack', position: item.position });
        break;
      case 'ack':
        sendQueue.handleAck(item.position);
        break;
      case 'signal': {
        const signalData =
          route === 'relayed' && host.descriptor.webrtc ? parseJson(SignalSchema, item.json) : undefined;
        if (signalData) link.receiveSignal(item.attemptId, signalData);
        else host.onDrop();
        break;
      }
      case 'ping':
        link.sendPacket(encodePacket([{ kind: 'pong' }]));
        break;
      case 'pong':
        link.receivePong();
        break;
      case 'stalled':
        link.receiveStalledItem();
        break;
      case 'leave':
        this.relayItem(item);
        this.close();
        host.onPeerChange();
    }
  }

  private handleFragment(fragment: Fragment): void {
    const { receivedBytes, frame } = this.frameAssembler.addFragment(fragment);
    this.sendQueue.enqueueControlItem({ kind: 'fragmentAck', frameId: fragment.frameId, receivedBytes });
    if (frame) this.host.onFrame(this.descriptor.member, frame);
  }

  private handleLinkChange(): void {
    const wasDirect = this.route === 'direct';
    this.host.onPeerChange();
    if (!wasDirect || this.route !== 'relayed') return;
    this.relayItem({ kind: 'stalled' });
    // The stalled link lost the latest heartbeats. Resending `lastSmallFrame` prevents a false failure detection.
    // It passed the shaper before the current link shape was set, so that shape is checked here.
    if (this.lastSmallFrame && !this.host.isPeerBlocked(this.descriptor.member))
      this.sendQueue.enqueueFrame(this.lastSmallFrame);
  }

  private transmitPacket(packet: Uint8Array): void {
    if (this.isClosed) return;
    // If `route` is `none`, the packet is still sent on the stalled link, which may recover.
    if (this.route === 'relayed') this.host.relayPacket(this.address, packet);
    else this.link.sendPacket(packet);
  }

  private relayItem(item: PacketItem): void {
    if (this.isRelayable) this.host.relayPacket(this.address, encodePacket([item]));
  }
}
