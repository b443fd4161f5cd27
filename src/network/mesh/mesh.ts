import { type Clock, DeadlineTimer } from '../../base/clock.ts';
import { Emitter } from '../../base/emitter.ts';
import type { Random } from '../../base/random.ts';
import { getMemberAddress, type MemberDescriptor } from '../../protocol/rendezvous.ts';
import type { Dialer, IceServer } from '../../seam/dialer.ts';
import type { Route } from '../../seam/seam.ts';
import { DialScheduler, getJoinDebounceMs } from './dial-scheduler.ts';
import { MeshPeer, type MeshPeerHost } from './mesh-peer.ts';
import { getHeartbeatTicks, TICK_MS } from './stall-detector.ts';

const LEAVE_TIMEOUT_MS = 300;

export interface MeshOptions {
  descriptor: MemberDescriptor;
  dialer: Dialer | undefined;
  getIceServers(): IceServer[];
  relayPacket(toAddress: string, packet: Uint8Array): void;
  isPeerBlocked(peerId: string): boolean;
  clock: Clock;
  random: Random;
}

/** Tracks the remote members and the route to each: relayed initially, and direct once a link opens. */
export class Mesh {
  readonly frameEmitter = new Emitter<[from: string, frame: Uint8Array]>();
  readonly changeEmitter = new Emitter();
  presentPeerIds: readonly string[] = [];
  droppedCount = 0;
  /** Undefined until the rendezvous has assigned one. */
  shardId: number | undefined;
  private readonly peersById = new Map<string, MeshPeer>();
  private readonly peersByAddress = new Map<string, MeshPeer>();
  private readonly host: MeshPeerHost;
  private readonly dialScheduler: DialScheduler;
  private readonly tickTimer: DeadlineTimer;
  /** Starts the first dials of a join, which would otherwise wait for a tick. */
  private readonly joinDialTimer: DeadlineTimer;
  private isRelayOpen = false;
  private isClosing = false;

  constructor({ descriptor, dialer, getIceServers, relayPacket, isPeerBlocked, clock, random }: MeshOptions) {
    this.dialScheduler = new DialScheduler(clock);
    this.tickTimer = new DeadlineTimer(clock, () => this.handleTick());
    this.joinDialTimer = new DeadlineTimer(clock, () => this.dialPeers());
    this.host = {
      descriptor,
      clock,
      random,
      relayPacket,
      isPeerBlocked,
      isRelayOpen: () => this.isRelayOpen,
      dialLink: (initiator, events) =>
        (dialer as Dialer).dial({ initiator, iceServers: getIceServers() }, events),
      onFrame: (senderId, frame) => this.isClosing || this.frameEmitter.emit(senderId, frame),
      onDrop: () => this.droppedCount++,
      onPeerChange: () => {
        this.updateRoutes();
        queueMicrotask(() => this.dialPeers());
      },
    };
  }

  getRoute(memberId: string): Route {
    return this.peersById.get(memberId)?.route ?? 'none';
  }

  sendFrame(receiverId: string, frame: Uint8Array): void {
    if (!this.isClosing) this.peersById.get(receiverId)?.sendFrame(frame);
  }

  receiveRelayedPacket(fromAddress: string, packet: Uint8Array): void {
    this.peersByAddress.get(fromAddress)?.receivePacket(packet, 'relayed');
  }

  /** The links to `movedIds`, which are in another shard, are closed even if they work. */
  setRoster(descriptors: readonly MemberDescriptor[], movedIds: readonly string[] = []): void {
    if (this.isClosing) return;
    for (const peer of this.peersById.values())
      if (movedIds.includes(peer.descriptor.member)) this.removePeer(peer);
    const isJoining = !this.isRelayOpen;
    this.isRelayOpen = true;
    const rosterPeers = new Set(descriptors.map((descriptor) => this.getOrCreatePeer(descriptor)));
    for (const peer of this.peersById.values()) {
      if (peer.isInRoster !== rosterPeers.has(peer) || isJoining) {
        // Signals in transit were lost when either side's rendezvous connection closed.
        peer.link.closeUnansweredAttempts();
        if (!rosterPeers.has(peer)) peer.link.markSuspect();
      }
      peer.isInRoster = rosterPeers.has(peer);
      // The joining member dials, because it is usually the foreground tab, whose timers are not throttled.
      if (isJoining) peer.link.nextDialAtMs = 0;
    }
    if (isJoining) this.dialScheduler.recordJoin(descriptors.length);
    if (this.host.descriptor.webrtc && descriptors.length > 0) {
      this.tickTimer.scheduleWithin(TICK_MS);
      // A timer can fire up to 1 ms early.
      if (isJoining) this.joinDialTimer.scheduleWithin(getJoinDebounceMs(descriptors.length) + 1);
    }
    this.updateRoutes();
  }

  /** Handles a rendezvous disconnect. From then on, the presence of a linked peer depends only on its link. */
  handleRelayLoss(): void {
    this.isRelayOpen = false;
    for (const peer of this.peersById.values()) peer.isInRoster &&= peer.link.state === 'none';
    this.updateRoutes();
  }

  /** Waits up to `LEAVE_TIMEOUT_MS` for every peer to acknowledge the `leave` item, then closes the mesh. */
  async leaveRoom(): Promise<void> {
    this.isClosing = true;
    await new Promise<void>((resolve) => {
      const cancelTimeout = this.host.clock.after(LEAVE_TIMEOUT_MS, resolve);
      const resolveIfDisconnected = (): void => {
        if (this.presentPeerIds.some((memberId) => this.getRoute(memberId) !== 'none')) return;
        cancelTimeout();
        resolve();
      };
      this.changeEmitter.on(resolveIfDisconnected);
      for (const peer of this.peersById.values()) peer.sendLeave();
      resolveIfDisconnected();
    });
    this.close();
  }

  close(): void {
    this.isClosing = true;
    this.tickTimer.stop();
    this.joinDialTimer.stop();
    for (const peer of this.peersById.values()) this.removePeer(peer);
    this.updateRoutes();
  }

  private getOrCreatePeer(descriptor: MemberDescriptor): MeshPeer {
    const existingPeer = this.peersById.get(descriptor.member);
    if (existingPeer?.address === getMemberAddress(descriptor)) return existingPeer;
    if (existingPeer) this.removePeer(existingPeer);
    const peer = new MeshPeer(descriptor, this.host);
    this.peersById.set(descriptor.member, peer);
    this.peersByAddress.set(peer.address, peer);
    return peer;
  }

  private removePeer(peer: MeshPeer): void {
    peer.close();
    this.peersById.delete(peer.descriptor.member);
    this.peersByAddress.delete(peer.address);
  }

  /** Recomputes the routes and `presentPeerIds`, and emits on `changeEmitter` if either changed. */
  private updateRoutes(): void {
    let hasChanged = false;
    const presentPeerIds: string[] = [];
    for (const peer of this.peersById.values()) {
      if (peer.updateRoute()) hasChanged = true;
      if (peer.isPresent) presentPeerIds.push(peer.descriptor.member);
      else if (!peer.isInRoster && peer.link.state === 'none') this.removePeer(peer);
    }
    if (
      presentPeerIds.length !== this.presentPeerIds.length ||
      presentPeerIds.some((memberId, index) => memberId !== this.presentPeerIds[index])
    ) {
      this.presentPeerIds = presentPeerIds;
      hasChanged = true;
    }
    if (hasChanged) this.changeEmitter.emit();
  }

  private handleTick(): void {
    if (this.peersById.size > 0) this.tickTimer.scheduleWithin(TICK_MS);
    const heartbeatTicks = getHeartbeatTicks(this.presentPeerIds.length, this.shardId);
    for (const peer of this.peersById.values()) peer.link.handleTick(heartbeatTicks, this.isRelayOpen);
    this.dialPeers();
  }

  private dialPeers(): void {
    if (this.isClosing || !this.host.descriptor.webrtc) return;
    this.dialScheduler.dialDuePeers(
      [...this.peersById.values()].filter((peer) => peer.isRelayable && peer.descriptor.webrtc),
    );
  }
}
