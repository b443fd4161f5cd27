import type { Unsubscribe } from '../base/emitter.ts';
import type { Fault } from '../base/errors.ts';

/** Members and servers reject a peer with any other wire format version. */
export const WIRE_VERSION = 2;

/** Both the sender and the receiver drop a larger frame and count it in `dropped()`. */
export const FRAME_BYTES_MAX = 16 * 1024 * 1024;

export const HEARTBEAT_MS = 500;
const IDLE_HEARTBEAT_MS_MAX = 2500;
const LARGE_ROOM_SHARD_ID_MIN = 5;

/**
 * Returns the minimum interval between periodic packets to one peer; 0 in a room of up to 20 members. The members
 * of a larger room may share one machine, where each packet costs at least 1 ms of CPU time.
 */
export function getMinSendIntervalMs(peerCount: number): number {
  return Math.min(6000, Math.max(0, 300 * (peerCount - 19)));
}

/** Shards are filled in order, so such a shard is in a room whose total traffic must be limited further. */
export function isLargeRoomShard(shardId = 0): boolean {
  return shardId >= LARGE_ROOM_SHARD_ID_MIN;
}

/**
 * Returns the heartbeat interval. It increases with `peerCount`, to bound the room's traffic, and again when
 * `isIdle` is true. The mesh suspects a stalled link when it receives nothing for longer than this.
 */
export function getHeartbeatIntervalMs(peerCount: number, isIdle = true, shardId = 0): number {
  if (isLargeRoomShard(shardId)) return Math.max(IDLE_HEARTBEAT_MS_MAX, getHeartbeatIntervalMs(peerCount));
  const idleIntervalMs = isIdle ? Math.min(400 * (peerCount - 1), IDLE_HEARTBEAT_MS_MAX) : 0;
  return Math.max(HEARTBEAT_MS, 60 * peerCount, getMinSendIntervalMs(peerCount), idleIntervalMs);
}

export type Route = 'direct' | 'relayed' | 'none';

/**
 * One member's interface to the network. Delivery of a frame is atomic; frames may be lost, duplicated or
 * reordered. A large frame never blocks a small one. No listener is called synchronously from `send`.
 */
export interface Seam {
  readonly self: string;
  /** Returns the ids of the other members in the roster. Inclusion does not imply liveness. */
  peers(): readonly string[];
  route(peerId: string): Route;
  /** Returns the count of frames and packets dropped as malformed or oversized. */
  dropped(): number;
  send(receiverId: string, frame: Uint8Array): void;
  onFrame(listener: (senderId: string, frame: Uint8Array) => void): Unsubscribe;
  /** Calls `listener` when the result of `peers()` or `route()` changes. */
  onPeersChange(listener: () => void): Unsubscribe;
  /** The shard to which `peers()` is limited; undefined until one is assigned. A seam without shards omits it. */
  getShardId?(): number | undefined;
  /** Calls `listener` with each peer that is removed from `peers()` because it is now in another shard. */
  onPeerMove?(listener: (peerId: string) => void): Unsubscribe;
  /** Flushes queued frames on a best-effort basis, then releases every socket and timer. */
  close(): void;
}

/** Transports JSON messages to and from the arbiter. Messages may be lost, duplicated or reordered. */
export interface ArbiterTransport {
  send(message: unknown): void;
  onMessage(listener: (message: unknown) => void): Unsubscribe;
  /**
   * Calls `listener` when the transport connects or recovers. The arbiter may then have no state for this member.
   */
  onOpen(listener: () => void): Unsubscribe;
}

/** The arbiter's endpoint of one member's `ArbiterTransport`. */
export interface ArbiterSession {
  receive(message: unknown): void;
  /** Reports that the transport closed. This does not expire the member's lease. */
  close(): void;
}

/** Accepts members' arbiter connections in a server, in a tab with no server, or in the simulator. */
export interface ArbiterHost {
  connect(roomId: string, memberId: string, send: (message: unknown) => void): ArbiterSession;
}

/** Link conditions applied to a member's outgoing and incoming messages. `{}` applies none. */
export interface LinkShape {
  /** Delay added to each outgoing and each incoming message. */
  latencyMs?: number;
  jitterMs?: number;
  /** Probability that a message is dropped, from 0 to 1. */
  lossRate?: number;
  bytesPerSecond?: number;
  offline?: boolean;
  /** Ids of members whose frames are blocked in both directions, for simulating a partition. */
  cutFrom?: string[];
}

export interface RendezvousStatus {
  kind: 'server' | 'local';
  /**
   * `refused` is terminal: an invalid token or wire version, a full room, a duplicate identity or an internal
   * error.
   */
  state: 'connecting' | 'open' | 'refused';
  fault?: Fault;
}

/** A member's transports: `seam` to its peers and `arbiter` to the arbiter. */
export interface Network {
  readonly seam: Seam;
  readonly arbiter: ArbiterTransport;
  readonly hasWebRtc?: boolean;
  setShape(shape: LinkShape): void;
  /** `state` becomes `open` only after `seam.peers()` contains the initial roster. */
  getStatus(): RendezvousStatus;
  onStatusChange(listener: () => void): Unsubscribe;
  /** Closes `seam` and `arbiter`. */
  close(): void;
}
