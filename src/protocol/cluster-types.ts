import type { Fault } from '../base/errors.ts';
import type { LinkShape, RendezvousStatus, Route } from '../seam/seam.ts';

export interface PeerInfo {
  id: string;
  /** The peer's `label` option, if it has one. */
  label?: string;
  state: 'alive' | 'unresponsive' | 'lost';
  link: Route;
  rttMs: number | null;
  /** The members that this peer last reported as unreachable. */
  cannotHear: string[];
  /** The members that this peer last reported as relayed through the rendezvous. */
  relayedTo: string[];
}

export interface ClusterSnapshot {
  self: string;
  label?: string;
  state: 'joined' | 'leaving' | 'left';
  /** The shard of this member's mesh. It is 0 in a room that is one mesh. */
  shardId: number;
  /** The other members of that shard, excluding departed ones. */
  peers: PeerInfo[];
  /** Terminated members of this browser profile or data directory, whose units `recover` can transfer. */
  recoverable: string[];
  /** The names of the room's budgets, including those that this member has not opened. */
  budgets: string[];
  rendezvous: RendezvousStatus;
  /** False if this host has no WebRTC, so that all of this member's links are relayed. */
  webrtc: boolean;
  shape: LinkShape;
  /** The number of frames dropped as malformed or too large. */
  droppedFrames: number;
  fault: Fault | null;
}

export type BudgetEvent =
  /** A transfer between any two members, emitted when this member receives it. */
  | { type: 'Transfer'; from: string; to: string; units: number }
  /** The lease of `peer`, which can be this member, has ended. */
  | { type: 'LeaseExpired'; peer: string }
  /** The `units` of expired leases have returned to the pool. */
  | { type: 'UnitsReclaimed'; units: number };

export type ClusterEvent =
  | { type: 'PeerJoined' | 'PeerUnresponsive' | 'PeerRecovered' | 'PeerLost' | 'PeerLeft'; peer: string }
  /** `peer` and this member are no longer in the same shard. */
  | { type: 'PeerMoved'; peer: string }
  | (BudgetEvent & { budget: string })
  /** This member recovered the units of the terminated member `peer`. */
  | { type: 'UnitsRecovered'; peer: string }
  | { type: 'BudgetChanged'; budget: string; revision: number }
  | { type: 'WorkerRestarted' };
