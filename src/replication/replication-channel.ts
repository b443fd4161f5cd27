import type * as v from 'valibot';
import type { Random } from '../base/random.ts';
import type { LedgerEntry } from '../ledger/entry.ts';
import type { PeerMultiplexer } from './peer-multiplexer.ts';
import type { Delta, Replica } from './replica-set.ts';

export interface ReplicationOptions<Status> {
  multiplexer: PeerMultiplexer;
  channelName: string;
  statusSchema: v.GenericSchema<Status>;
  random: Random;
  /** The rows or statuses of `peerIds` changed. */
  onRemoteChange(peerIds: string[], ledgerChanged: boolean): void;
  /** A peer holds a later boot of the local peer, or `newerEntries` that exceed the local row's counters. */
  onLocalRowStale(newerEntries: LedgerEntry[], epoch: number): void;
}

/** The connection of one ledger to its peers. The driver of a node decides when to write and push. */
export interface ReplicationChannel<Status> {
  readonly replicas: ReadonlyMap<string, Replica<Status>>;
  /** Peers that have the channel open and have published no row. */
  readonly readOnlyPeerIds: ReadonlySet<string>;
  /** Whether `start` requested the rows from a peer, and no rows have been received yet. */
  readonly isAwaitingRows: boolean;
  /** Whether a heartbeat of `peerId` has announced entries that have not been received. */
  isRowOutdated(peerId: string): boolean;
  /** Whether `requestLocalRow` was called, and no peer has returned the row yet. */
  readonly isAwaitingLocalRow: boolean;
  /** Call before `start` after a restart. `onReturned` runs once a peer's copy of the local row has been checked. */
  requestLocalRow(onReturned: () => void): void;
  start(): void;
  stop(): void;
  /**
   * Appends to the local log and replaces the local status. The first `entries` must be the complete row; until
   * then the peer is read-only, and other peers store nothing about it.
   */
  writeChanges(entries: LedgerEntry[], status: Status | undefined): void;
  /** Sends the written changes to `peerIds`; by default to all alive peers. */
  pushChanges(peerIds?: Iterable<string>): void;
  /** Publishes a complete row under a new boot: of a recovered peer, or of the local peer after a restart. */
  publishBoot(peerId: string, epoch: number, entries: LedgerEntry[], status: Status | undefined): void;
  /** The other peers' logs and missing entries, without statuses, as input for `applyDeltas`. */
  exportRemoteReplicas(): Delta[];
  /** Changes whenever the result of `exportRemoteReplicas` does. */
  getRemoteVersion(): string;
  /** Throws `MalformedFrameError` for invalid input. Returns false if a delta depends on missing updates. */
  applyDeltas(deltas: unknown): boolean;
}
