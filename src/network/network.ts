import type { Clock } from '../base/clock.ts';
import { Emitter } from '../base/emitter.ts';
import { generateRandomId, type Random } from '../base/random.ts';
import { checkIceServers } from '../protocol/ice-servers.ts';
import { checkLinkShape } from '../protocol/link-shape.ts';
import {
  type CustomRendezvousOptions,
  getMemberAddress,
  type MemberDescriptor,
  type RendezvousEvents,
} from '../protocol/rendezvous.ts';
import type { RoomKeys } from '../protocol/room-keys.ts';
import type { Dialer, IceServer } from '../seam/dialer.ts';
import { FRAME_BYTES_MAX, type Network, type RendezvousStatus } from '../seam/seam.ts';
import { Mesh } from './mesh/mesh.ts';
import { openEncryptedRendezvous } from './rendezvous/encrypted-rendezvous.ts';
import { openServerRendezvous, type ServerRendezvousOptions } from './rendezvous/server-rendezvous.ts';
import { Shaper } from './shaper/shaper.ts';

export interface NetworkOptions {
  localId: string;
  epoch: number;
  /** Members that the server should assign to the same shard. */
  siblingIds?: string[];
  roomKeys: RoomKeys;
  rendezvousOptions: ServerRendezvousOptions | CustomRendezvousOptions;
  /** If undefined, every frame is relayed. */
  dialer?: Dialer | undefined;
  /** Appended to the ICE servers that the signaling server provides. */
  iceServers?: IceServer[] | undefined;
  clock: Clock;
  random: Random;
}

export interface MeshNetwork extends Network {
  /** Resolves within 500 ms, after the queued frames are sent and every socket and timer is released. */
  close(): Promise<void>;
}

/** Joins a room. Composes the rendezvous, the mesh that uses it, and the shaper that filters the traffic of both. */
export function openNetwork(options: NetworkOptions): MeshNetwork {
  const { localId, epoch, roomKeys, rendezvousOptions, dialer, clock, random } = options;
  const configuredIceServers = checkIceServers(options.iceServers ?? []);
  const descriptor: MemberDescriptor = {
    member: localId,
    epoch,
    boot: generateRandomId(random),
    webrtc: dialer !== undefined,
  };
  const kind = 'url' in rendezvousOptions ? 'server' : 'local';
  const frameEmitter = new Emitter<[from: string, frame: Uint8Array]>();
  const peersChangeEmitter = new Emitter();
  const peerMoveEmitter = new Emitter<[peerId: string]>();
  const arbiterMessageEmitter = new Emitter<[message: unknown]>();
  const transportOpenEmitter = new Emitter();
  const statusChangeEmitter = new Emitter();
  const shaper = new Shaper(clock, random);
  let serverIceServers: IceServer[] = [];
  let rendezvousStatus: RendezvousStatus = { kind, state: 'connecting' };
  let publishedStatus = rendezvousStatus;
  let closePromise: Promise<void> | undefined;

  const mesh = new Mesh({
    descriptor,
    dialer,
    getIceServers: () => [...serverIceServers, ...configuredIceServers],
    relayPacket: (toAddress, packet) => rendezvous.relayPacket(toAddress, packet),
    isPeerBlocked: (peerId) => !shaper.isReachable(peerId),
    clock,
    random,
  });
  mesh.frameEmitter.on((senderId, frame) =>
    shaper.filterIncoming(senderId, frame, () => frameEmitter.emit(senderId, frame)),
  );
  mesh.changeEmitter.on(() => closePromise || peersChangeEmitter.emit());

  function publishStatus(): void {
    const status: RendezvousStatus =
      shaper.isOffline && rendezvousStatus.state === 'open'
        ? { kind, state: 'connecting' }
        : rendezvousStatus;
    if (status.state === publishedStatus.state && status.fault?.code === publishedStatus.fault?.code) return;
    publishedStatus = status;
    statusChangeEmitter.emit();
    if (status.state === 'open') transportOpenEmitter.emit();
  }

  const events: RendezvousEvents = {
    onStatus(status) {
      if (closePromise) return;
      rendezvousStatus = { kind, ...status };
      // A copied identity must stop sending, so its mesh closes. Any other fault leaves the working links open.
      if (status.fault?.code === 'identity-copied') mesh.close();
      else if (status.state !== 'open') mesh.handleRelayLoss();
      publishStatus();
    },
    onRoster(descriptors, { id, movedId } = { id: 0 }) {
      const hasMoved = id !== (mesh.shardId ?? id);
      const isMoved = (peerId: string): boolean =>
        hasMoved ? !descriptors.some(({ member }) => member === peerId) : peerId === movedId;
      const movedIds = mesh.presentPeerIds.filter(isMoved);
      mesh.shardId = id;
      mesh.setRoster(descriptors, movedIds);
      for (const peerId of movedIds) peerMoveEmitter.emit(peerId);
      if (hasMoved) peersChangeEmitter.emit();
    },
    onIceServers(servers) {
      serverIceServers = servers;
    },
    onPacket: (fromAddress, packet) => mesh.receiveRelayedPacket(fromAddress, packet),
    onArbiterMessage: (message) =>
      shaper.filterIncoming(undefined, message, () => arbiterMessageEmitter.emit(message)),
    onDrop: () => mesh.droppedCount++,
  };
  const rendezvous = openEncryptedRendezvous(
    roomKeys,
    getMemberAddress(descriptor),
    (innerEvents) =>
      'url' in rendezvousOptions
        ? openServerRendezvous(
            {
              options: rendezvousOptions,
              descriptor,
              siblingIds: options.siblingIds,
              roomKeys,
              clock,
              random,
            },
            innerEvents,
          )
        : rendezvousOptions.openRendezvous(descriptor, innerEvents),
    events,
  );

  function closeNetwork(): Promise<void> {
    if (!closePromise) {
      shaper.close();
      closePromise = mesh.leaveRoom().then(rendezvous.close);
    }
    return closePromise;
  }

  return {
    hasWebRtc: descriptor.webrtc,
    seam: {
      self: localId,
      peers: () => mesh.presentPeerIds,
      route: (peerId) => (shaper.isReachable(peerId) ? mesh.getRoute(peerId) : 'none'),
      dropped: () => mesh.droppedCount,
      send(receiverId, frame) {
        if (frame.length > FRAME_BYTES_MAX) mesh.droppedCount++;
        else shaper.filterOutgoing(receiverId, frame, () => mesh.sendFrame(receiverId, frame));
      },
      onFrame: frameEmitter.on,
      onPeersChange: peersChangeEmitter.on,
      getShardId: () => mesh.shardId,
      onPeerMove: peerMoveEmitter.on,
      close: closeNetwork,
    },
    arbiter: {
      send: (message) => shaper.filterOutgoing(undefined, message, () => rendezvous.sendToArbiter(message)),
      onMessage: arbiterMessageEmitter.on,
      onOpen: transportOpenEmitter.on,
    },
    setShape(shape) {
      const validatedShape = checkLinkShape(shape);
      if (closePromise) return;
      const wasLossy = shaper.isLossy && publishedStatus.state === 'open';
      shaper.setShape(validatedShape);
      peersChangeEmitter.emit();
      publishStatus();
      if (wasLossy && !shaper.isLossy) transportOpenEmitter.emit();
    },
    getStatus: () => publishedStatus,
    onStatusChange: statusChangeEmitter.on,
    close: closeNetwork,
  };
}
