import * as v from 'valibot';
import type { Unsubscribe } from '../base/emitter.ts';
import { UintSchema } from '../base/schema.ts';
import { type LedgerEntry, LedgerEntrySchema } from '../ledger/entry.ts';
import type { Ledger } from '../ledger/ledger.ts';
import { parseField } from './frames.ts';
import type { Channel } from './peer-multiplexer.ts';
import {
  type Delta,
  encodeMissingEntries,
  getBootId,
  getDeltaEntries,
  getReplicaVersion,
  type ParsedDelta,
  type Replica,
  ReplicaSet,
  type ReplicaVersion,
  ReplicaVersionSchema,
} from './replica-set.ts';
import type { ReplicationChannel, ReplicationOptions } from './replication-channel.ts';
import { compareBootIds } from './row-log.ts';

const DELTAS = 0;
const SYNC_REQUEST = 1;
const MISSING_ENTRIES = 2;

const MessageSchema = v.union([
  v.strictTuple([v.literal(DELTAS), v.unknown()]),
  /** The requester's versions, and whether it requests all rows or only its own and the responder's. */
  v.strictTuple([v.literal(SYNC_REQUEST), v.array(ReplicaVersionSchema), v.boolean()]),
  v.strictTuple([v.literal(MISSING_ENTRIES), v.array(LedgerEntrySchema)]),
]);
/** The sender's replica version without the peer id, then the digest of its replica set. */
const SummarySchema = v.strictTuple([UintSchema, UintSchema, UintSchema, UintSchema, UintSchema]);

/** After a frame of LARGE_FRAME_BYTES or more, sync requests are ignored for its transfer time at this rate. */
const SLOW_LINK_BYTES_PER_MS = 250;
const LARGE_FRAME_BYTES = 32 * 1024;

/**
 * Replicates ledger rows and statuses. Each peer pushes its own changes, and heartbeat summaries reveal lost
 * updates. Once per heartbeat, all rows are requested from one peer with a different digest, so rows also
 * propagate through intermediate peers.
 */
export class Replicator<Status> implements Channel, ReplicationChannel<Status> {
  readonly replicas: ReadonlyMap<string, Replica<Status>>;
  readonly readOnlyPeerIds = new Set<string>();
  isAwaitingRows = false;
  private readonly options: ReplicationOptions<Status>;
  private readonly replicaSet: ReplicaSet<Status>;
  private localReplica: Replica<Status>;
  /** The version of `localReplica` that was last sent to all peers, and to each peer. */
  private broadcastVersion: ReplicaVersion;
  private readonly pushedVersions = new Map<string, ReplicaVersion>();
  private readonly requestedAtMs = new Map<string, number>();
  private readonly throttledUntilMs = new Map<string, number>();
  private readonly divergentPeerIds = new Set<string>();
  /** The highest log clock that the owner of each replica has announced in a heartbeat. */
  private readonly announcedClocks = new WeakMap<Replica<Status>, number>();
  private hasRequestedAllRows = false;
  private onLocalRowReturned: (() => void) | undefined;
  private subscriptions: Unsubscribe[] = [];

  constructor(ledger: Ledger, options: ReplicationOptions<Status>) {
    const { multiplexer, statusSchema } = options;
    this.options = options;
    this.replicaSet = new ReplicaSet(ledger, multiplexer.clock, statusSchema);
    this.replicas = this.replicaSet.replicas;
    this.localReplica = this.createReplica(multiplexer.localId, multiplexer.epoch);
    this.broadcastVersion = getReplicaVersion(this.localReplica);
  }

  get isAwaitingLocalRow(): boolean {
    return this.onLocalRowReturned !== undefined;
  }

  isRowOutdated(peerId: string): boolean {
    const replica = this.replicas.get(peerId);
    return !!replica && replica.log.clock < (this.announcedClocks.get(replica) ?? 0);
  }

  requestLocalRow(onReturned: () => void): void {
    this.onLocalRowReturned = onReturned;
  }

  start(): void {
    const { multiplexer, channelName } = this.options;
    const peerCaches = [
      this.pushedVersions,
      this.requestedAtMs,
      this.throttledUntilMs,
      this.divergentPeerIds,
    ];
    this.subscriptions = [
      multiplexer.openChannel(channelName, this),
      multiplexer.heartbeatTicks.on(() => this.syncWithDivergentPeer()),
      multiplexer.peerEvents.on(({ type, peer }) => {
        for (const cache of peerCaches) cache.delete(peer);
        if (type === 'PeerLeft' || type === 'PeerLost' || type === 'PeerMoved')
          this.readOnlyPeerIds.delete(peer);
        if (type === 'PeerRecovered') this.hasRequestedAllRows = false;
      }),
    ];
    this.pushChanges();
    const sourceIds = multiplexer.getAlivePeerIds().filter((peerId) => {
      const summary = multiplexer.peers.get(peerId)?.lastHeartbeat?.summaries.get(channelName);
      if (v.is(SummarySchema, summary) && summary[2] === 0) this.readOnlyPeerIds.add(peerId);
      return summary !== undefined;
    });
    // One response contains every row that its sender has, and heartbeats reveal the rest.
    this.isAwaitingRows = sourceIds.length > 0;
    if (sourceIds[0]) this.requestSync(sourceIds[0], true);
  }

  stop(): void {
    for (const unsubscribe of this.subscriptions) unsubscribe();
  }

  writeChanges(entries: LedgerEntry[], status: Status | undefined): void {
    this.replicaSet.writeReplica(this.localReplica, entries, status);
  }

  pushChanges(peerIds?: Iterable<string>): void {
    const version = getReplicaVersion(this.localReplica);
    if (!peerIds) this.broadcastVersion = version;
    const recipientIds = peerIds ?? this.options.multiplexer.getAlivePeerIds();
    for (const [knownVersion, ids] of Map.groupBy(recipientIds, (id) => this.pushedVersions.get(id))) {
      for (const id of ids) this.pushedVersions.set(id, version);
      this.sendDeltas(ids, [this.replicaSet.encodeDelta(this.localReplica, knownVersion)]);
    }
  }

  publishBoot(peerId: string, epoch: number, entries: LedgerEntry[], status: Status | undefined): void {
    const replica = this.createReplica(peerId, epoch);
    this.replicaSet.writeReplica(replica, entries, status);
    if (peerId === this.localReplica.peerId) {
      this.localReplica = replica;
      this.broadcastVersion = getReplicaVersion(replica);
    }
    this.sendDeltas(this.options.multiplexer.getAlivePeerIds(), [this.replicaSet.encodeDelta(replica)]);
  }

  exportRemoteReplicas(): Delta[] {
    return this.getRemoteReplicas()
      .flatMap((replica) => [
        this.replicaSet.encodeDelta({ ...replica, slot: undefined }),
        encodeMissingEntries(replica),
      ])
      .filter((delta) => delta !== undefined);
  }

  getRemoteVersion(): string {
    return `${this.getRemoteReplicas().map((replica) => [getReplicaVersion(replica).slice(0, 4), replica.missingEntries])}`;
  }

  applyDeltas(input: unknown): boolean {
    const deltas = this.replicaSet.parseDeltas(input);
    const changedPeerIds: string[] = [];
    let ledgerChanged = false;
    let hasGap = false;
    let hasLocalRow = false;
    for (const delta of deltas) {
      if (delta.peerId === this.localReplica.peerId) {
        hasLocalRow = true;
        this.checkLocalRow(delta);
        continue;
      }
      const result = this.replicaSet.applyDelta(delta);
      if (result === 'gap') hasGap = true;
      else if (result !== 'none') changedPeerIds.push(delta.peerId);
      ledgerChanged ||= result === 'ledger';
      this.sendMissingEntries(delta.peerId);
    }
    const { onLocalRowReturned } = this;
    if (hasLocalRow && onLocalRowReturned) {
      this.onLocalRowReturned = undefined;
      onLocalRowReturned();
    }
    const isFirstResponse = this.isAwaitingRows;
    this.isAwaitingRows = false;
    if (changedPeerIds.length > 0 || isFirstResponse)
      this.options.onRemoteChange(changedPeerIds, ledgerChanged);
    return !hasGap;
  }

  getSummary(): unknown {
    return [...this.broadcastVersion.slice(1), this.replicaSet.digest];
  }

  handleSummary(peerId: string, summary: unknown): void {
    const [epoch, nonce, clock, counter, digest] = parseField(SummarySchema, summary);
    const replica = this.replicas.get(peerId);
    const order = replica ? compareBootIds({ epoch, nonce }, replica.log) : 1;
    if (replica && order < 0 && clock > 0) {
      this.sendDeltas([peerId], [this.replicaSet.encodeDelta(replica), encodeMissingEntries(replica)]);
      return;
    }
    this.sendMissingEntries(peerId);
    const isDivergent = digest !== this.replicaSet.digest;
    if (isDivergent) this.divergentPeerIds.add(peerId);
    else this.divergentPeerIds.delete(peerId);
    if (clock === 0) this.readOnlyPeerIds.add(peerId);
    else this.readOnlyPeerIds.delete(peerId);
    const isBehind =
      replica && order === 0
        ? clock > replica.log.clock || counter > (replica.slot?.counter ?? 0)
        : clock > 0;
    if (replica && order === 0)
      this.announcedClocks.set(replica, Math.max(clock, this.announcedClocks.get(replica) ?? 0));
    const needsAllRows = this.isAwaitingRows || (isDivergent && !this.hasRequestedAllRows);
    if (isBehind || needsAllRows || this.isAwaitingLocalRow) this.requestSync(peerId, needsAllRows);
  }

  handleMessage(peerId: string, input: unknown): void {
    const message = parseField(MessageSchema, input);
    if (message[0] === SYNC_REQUEST) this.handleSyncRequest(peerId, message[1], message[2]);
    else if (message[0] === MISSING_ENTRIES) this.checkLocalEntries(message[1]);
    else if (!this.applyDeltas(message[1])) this.requestSync(peerId, false);
  }

  private checkLocalRow(delta: ParsedDelta<Status>): void {
    const entries = getDeltaEntries(delta);
    if (compareBootIds(delta, this.localReplica.log) > 0) this.options.onLocalRowStale(entries, delta.epoch);
    else this.checkLocalEntries(entries);
  }

  private checkLocalEntries(entries: LedgerEntry[]): void {
    const { log } = this.localReplica;
    const newerEntries = log.entries.findNewerEntries(entries);
    if (newerEntries.length > 0) this.options.onLocalRowStale(newerEntries, log.epoch);
  }

  private getRemoteReplicas(): Replica<Status>[] {
    return [...this.replicas.values()].filter((replica) => replica !== this.localReplica);
  }

  private createReplica(peerId: string, epoch: number): Replica<Status> {
    return this.replicaSet.createReplica(peerId, {
      epoch,
      nonce: Math.floor(this.options.random() * 2 ** 27),
    });
  }

  private syncWithDivergentPeer(): void {
    const candidateIds = [...this.divergentPeerIds];
    const peerId = candidateIds[Math.floor(this.options.random() * candidateIds.length)];
    if (peerId === undefined) return;
    this.divergentPeerIds.delete(peerId);
    this.requestSync(peerId, true);
  }

  private sendMissingEntries(peerId: string): void {
    const { multiplexer, channelName } = this.options;
    const entries = this.replicas.get(peerId)?.missingEntries;
    if (entries?.length) multiplexer.sendMessage(channelName, [peerId], [MISSING_ENTRIES, entries]);
  }

  private requestSync(peerId: string, includesAllRows: boolean): void {
    const { multiplexer, channelName } = this.options;
    const nowMs = multiplexer.clock.now();
    const elapsedMs = nowMs - (this.requestedAtMs.get(peerId) ?? Number.NEGATIVE_INFINITY);
    if (!includesAllRows && elapsedMs < (multiplexer.peers.get(peerId)?.rttMs ?? 0)) return;
    this.requestedAtMs.set(peerId, nowMs);
    this.hasRequestedAllRows ||= includesAllRows;
    // The responder returns in full each replica whose version is omitted; the push ensures that it has one.
    if (this.isAwaitingLocalRow) this.pushChanges([peerId]);
    const versions = this.selectReplicas(peerId, includesAllRows)
      .filter((replica) => replica !== this.localReplica || !this.isAwaitingLocalRow)
      .map(getReplicaVersion);
    multiplexer.sendMessage(channelName, [peerId], [SYNC_REQUEST, versions, includesAllRows]);
  }

  private handleSyncRequest(peerId: string, versions: ReplicaVersion[], includesAllRows: boolean): void {
    if (this.options.multiplexer.clock.now() < (this.throttledUntilMs.get(peerId) ?? 0)) return;
    const knownVersions = new Map(versions.map((version) => [version[0], version]));
    const deltas = this.selectReplicas(peerId, includesAllRows).flatMap((replica) => {
      const version = knownVersions.get(replica.peerId);
      const isRequesterLog =
        replica.peerId === peerId && version && compareBootIds(replica.log, getBootId(version)) === 0;
      return [
        isRequesterLog ? undefined : this.replicaSet.encodeDelta(replica, version),
        encodeMissingEntries(replica),
      ];
    });
    this.pushedVersions.set(peerId, getReplicaVersion(this.localReplica));
    // An empty response tells a joining peer that there is nothing to wait for.
    this.sendDeltas([peerId], deltas, includesAllRows);
  }

  private selectReplicas(peerId: string, includesAllRows: boolean): Replica<Status>[] {
    if (includesAllRows) return [...this.replicas.values()];
    return [this.localReplica, this.replicas.get(peerId)].filter((replica) => replica !== undefined);
  }

  private sendDeltas(peerIds: string[], candidates: (Delta | undefined)[], allowsEmpty = false): void {
    const { multiplexer, channelName } = this.options;
    const deltas = candidates.filter((delta) => delta !== undefined);
    if (deltas.length === 0 && !allowsEmpty) return;
    const byteCount = multiplexer.sendMessage(channelName, peerIds, [DELTAS, deltas]);
    if (byteCount < LARGE_FRAME_BYTES) return;
    const untilMs = multiplexer.clock.now() + byteCount / SLOW_LINK_BYTES_PER_MS;
    for (const peerId of peerIds) this.throttledUntilMs.set(peerId, untilMs);
  }
}
