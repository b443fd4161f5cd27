import { checkCharge, checkFunction, checkInteger, checkName, checkOptions } from '../base/check.ts';
import { DeadlineTimer } from '../base/clock.ts';
import { Emitter, type Unsubscribe } from '../base/emitter.ts';
import { HeddleError } from '../base/errors.ts';
import type { Random } from '../base/random.ts';
import type { LedgerEntry } from '../ledger/entry.ts';
import type { LedgerView } from '../ledger/ledger.ts';
import type { PathBalance } from '../ledger/row.ts';
import {
  ACTIVE,
  CLOSING,
  checkEdgeRecord,
  type Edge,
  type EdgeRecord,
  type Lifecycle,
  Path,
  PREPARED,
  RETIRED,
} from '../ledger/topology.ts';
import { type BoundMetrics, computeBoundMetrics } from '../policy/bounds.ts';
import { type Demand, isDemanding, type PolicyConfig, type Scheduler } from '../policy/schedule.ts';
import type { PartitionEvent } from '../replication/failure-detector.ts';
import type { PeerMultiplexer } from '../replication/peer-multiplexer.ts';
import type { ReplicationChannel } from '../replication/replication-channel.ts';
import { DemandBoard, type DemandList, DemandListSchema } from './demand-board.ts';
import type { HeddleNode } from './heddle-node.ts';
import { ReservationTable } from './reservation-table.ts';

/** Changes are batched for COALESCE_MS, and for longer after an update with many entries. */
const COALESCE_MS = 10;
const COALESCE_MS_PER_ENTRY = 0.1;
const COALESCE_MS_MAX = 100;

export type ReservationId = number;

export interface StaticDriverOptions {
  multiplexer: PeerMultiplexer;
  random: Random;
  policy: PolicyConfig;
  maxHoldingsPerPeer: number;
  demandTtlMs: number;
  /** Whether peers may hold counters from an earlier boot of this peer. */
  isRestart: boolean;
}

/** The public interface of `heddle/core`: validates arguments and drives one node by explicit calls. */
export class StaticDriver {
  readonly self: string;
  readonly ledger: LedgerView;
  private readonly node: HeddleNode;
  private readonly options: StaticDriverOptions;
  private readonly scheduler: Scheduler;
  private readonly channel: ReplicationChannel<DemandList>;
  private readonly demandBoard: DemandBoard;
  private readonly reservations: ReservationTable;
  private readonly ledgerChanges = new Emitter<[LedgerView]>();
  private readonly partitionEvents = new Emitter<[PartitionEvent]>();
  private readonly flushTimer: DeadlineTimer;
  /** The local balance of each leaf that has exactly one, valid for `cachedTopologyVersion`. */
  private readonly leafBalances = new Map<string, PathBalance>();
  private cachedTopologyVersion = -1;
  private coalesceMs = COALESCE_MS;
  private demandChanged = false;
  /** While `syncing`, the row may lack earlier debits, so no units are delegated, reserved or transferred. */
  private state: 'syncing' | 'running' | 'disposed';

  constructor(node: HeddleNode, options: StaticDriverOptions) {
    const { multiplexer, random, policy, demandTtlMs, isRestart } = options;
    this.node = node;
    this.options = options;
    this.self = multiplexer.localId;
    this.ledger = node.ledger;
    this.state = isRestart ? 'syncing' : 'running';
    this.reservations = new ReservationTable(multiplexer.epoch);
    this.scheduler = node.createScheduler(policy);
    this.flushTimer = new DeadlineTimer(multiplexer.clock, () => this.flushChanges());
    this.channel = node.createChannel({
      multiplexer,
      channelName: 'ledger',
      statusSchema: DemandListSchema,
      random,
      onRemoteChange: (_, ledgerChanged) => {
        this.demandBoard.invalidateRemoteDemand();
        if (ledgerChanged) this.handleMerge();
      },
      onLocalRowStale: (entries, epoch) => this.restoreRowFromPeers(entries, epoch),
    });
    if (isRestart) this.channel.requestLocalRow(() => this.markSynchronized());
    this.demandBoard = new DemandBoard(this.self, this.channel.replicas, multiplexer.clock, demandTtlMs);
    multiplexer.peerEvents.on(({ type, peer }) => {
      if (type !== 'PeerJoined' && type !== 'PeerLeft' && type !== 'PeerMoved')
        this.partitionEvents.emit({ type, peer });
    });
  }

  /** @internal */
  start(): void {
    this.node.acceptCredits();
    this.channel.writeChanges(this.node.drainChanges(), undefined);
    this.channel.start();
    this.options.multiplexer.start();
  }

  /** The ids of unresponsive and lost peers. Their holdings are not reclaimed. */
  get unreachable(): ReadonlySet<string> {
    return new Set(this.options.multiplexer.getUnreachablePeerIds());
  }

  /** The number of frames dropped as malformed or too large. */
  get droppedFrames(): number {
    return this.options.multiplexer.droppedFrameCount;
  }

  /** Guides `schedule` on every peer for `demandTtlMs`. Zeros withdraw the demand. It never authorises spending. */
  advertise(edgeId: string, demand: Demand): void {
    this.checkOpen();
    if (!this.findEdge(edgeId))
      throw new HeddleError('unknown-edge', `edge "${edgeId}" is unknown; prepare it first.`);
    checkOptions('demand', demand, ['targetOutstanding', 'maximumUsefulGrant']);
    this.demandBoard.setLocalDemand(edgeId, {
      targetOutstanding: checkInteger('targetOutstanding', demand.targetOutstanding),
      maximumUsefulGrant: checkInteger('maximumUsefulGrant', demand.maximumUsefulGrant),
    });
    this.demandChanged = true;
    this.scheduleFlush();
  }

  /** Delegates the local holdings at `parent` until no child accepts more. Returns the number of grants. */
  schedule(parent: string): number {
    this.checkOpen();
    this.checkGroup('parent', parent);
    if (this.state === 'syncing') return 0;
    const grantCount = this.scheduler.scheduleChildren(parent, this.demandBoard.createDemandLookup());
    if (grantCount > 0) this.handleLocalChange();
    else if (this.node.hasChanges) this.scheduleFlush();
    return grantCount;
  }

  /** Earmarks `maximumCost` at `leaf`. Returns null if the unearmarked local holdings there are insufficient. */
  reserve(leaf: string, maximumCost: number): ReservationId | null {
    if (!(maximumCost >= 1 && Number.isSafeInteger(maximumCost))) checkInteger('maximumCost', maximumCost, 1);
    const { node } = this;
    let balance =
      this.cachedTopologyVersion === node.ledger.topology.version ? this.leafBalances.get(leaf) : undefined;
    balance ??= this.findLeafBalance(leaf, maximumCost);
    if (!balance || balance.heldUnits - balance.earmarkedUnits < maximumCost) return null;
    node.earmarkUnits(balance, maximumCost);
    return this.reservations.addEarmark(balance, maximumCost);
  }

  /** Charges `actualCost` to the path that `reserve` used. A completed or unknown `id` has no effect. */
  complete(id: ReservationId, actualCost: number): void {
    const earmark = this.reservations.findEarmark(id);
    if (!earmark) return;
    checkCharge(actualCost, earmark.units);
    this.node.settleEarmark(earmark.balance as PathBalance, earmark.units, actualCost);
    this.reservations.removeEarmark(earmark);
    if (actualCost > 0) this.handleLocalChange();
  }

  cancel(id: ReservationId): void {
    this.complete(id, 0);
  }

  earmarked(leaf: string): number {
    return this.node.ledger
      .getBalancesAtGroup(leaf, this.node.row)
      .reduce((sum, balance) => sum + balance.earmarkedUnits, 0);
  }

  /** Returns unearmarked `units` across an edge to its parent, in any lifecycle state of the edge. */
  release(edgeId: string, units: number): boolean {
    this.checkOpen();
    let remainingUnits = checkInteger('units', units);
    const balances =
      this.findEdge(edgeId)?.paths.flatMap((path) => this.node.row.balancesByPath.get(path) ?? []) ?? [];
    if (units === 0 || balances.reduce((sum, balance) => sum + balance.availableUnits, 0) < units)
      return false;
    for (const balance of balances) {
      const releasedUnits = Math.min(remainingUnits, balance.availableUnits);
      if (releasedUnits > 0) this.node.releaseToParent(balance, releasedUnits);
      remainingUnits -= releasedUnits;
    }
    return this.handleLocalChange();
  }

  /** Transfers unearmarked root holdings to a peer that is in the roster or in the ledger. */
  transfer(to: string, units: number): boolean {
    this.checkOpen();
    checkName('to', to);
    checkInteger('units', units);
    const { node } = this;
    const isKnownPeer = node.ledger.rows.has(to) || this.options.multiplexer.seam.peers().includes(to);
    if (!isKnownPeer || to === this.self || this.state === 'syncing') return false;
    if (units === 0 || node.row.rootBalance.availableUnits < units) return false;
    node.transferUnits(to, units);
    return this.handleLocalChange();
  }

  prepare(record: EdgeRecord): boolean {
    this.checkOpen();
    const checkedRecord = checkEdgeRecord('record', record);
    if (this.findEdge(checkedRecord.id)) return false;
    this.node.writeEdge(checkedRecord, PREPARED);
    return this.handleLocalChange();
  }

  activate(edgeId: string): boolean {
    return this.advanceLifecycle(edgeId, ACTIVE, (_, record) => {
      this.node.ledger.topology.checkAttachable(record);
      return true;
    });
  }

  /** Stops delegation across an edge. Units below it can still be spent or released. */
  close(edgeId: string): boolean {
    return this.advanceLifecycle(edgeId, CLOSING, () => true);
  }

  /** Applies only to a closing edge with no outstanding units. */
  retire(edgeId: string): boolean {
    return this.advanceLifecycle(
      edgeId,
      RETIRED,
      (edge) => edge.lifecycle === CLOSING && edge.outstanding === 0,
    );
  }

  boundMetrics(parent: string): BoundMetrics {
    this.checkGroup('parent', parent);
    const { ledger } = this.node;
    const { multiplexer, maxHoldingsPerPeer, policy } = this.options;
    const getDemand = this.demandBoard.createDemandLookup();
    return computeBoundMetrics({
      peerCount: new Set([this.self, ...multiplexer.peers.keys(), ...multiplexer.seam.peers()]).size,
      maxHoldingsPerPeer,
      delegableUnits: ledger.sumRows(({ peerId: peer }) => ledger.holdings(parent, peer)),
      quantum: policy.quantum,
      demandingChildren: ledger.topology
        .getActiveChildEdges(parent)
        .filter((edge) => isDemanding(edge, getDemand(edge))),
    });
  }

  onLedgerChange(listener: (ledger: LedgerView) => void): Unsubscribe {
    checkFunction('listener', listener);
    return this.ledgerChanges.on(listener);
  }

  onPartitionEvent(listener: (event: PartitionEvent) => void): Unsubscribe {
    checkFunction('listener', listener);
    return this.partitionEvents.on(listener);
  }

  /** Sends pending changes and stops every timer. The seam stays open for its owner to close. */
  dispose(): void {
    if (this.state === 'disposed') return;
    this.flushChanges();
    this.state = 'disposed';
    this.leafBalances.clear();
    this.flushTimer.stop();
    this.channel.stop();
    this.options.multiplexer.stop();
    this.ledgerChanges.clear();
  }

  private advanceLifecycle(
    edgeId: string,
    lifecycle: Lifecycle,
    isAllowed: (edge: Edge, record: EdgeRecord) => boolean,
  ): boolean {
    this.checkOpen();
    const edge = this.findEdge(edgeId);
    const record = edge?.records[0];
    if (!edge || !record || edge.lifecycle >= lifecycle || !isAllowed(edge, record)) return false;
    this.node.writeEdge(record, lifecycle);
    return this.handleLocalChange();
  }

  /** Prefers a balance on a replaced path, so that it drains first. */
  private findLeafBalance(leaf: string, cost: number): PathBalance | undefined {
    this.checkOpen();
    this.checkGroup('leaf', leaf);
    const { ledger, row } = this.node;
    const { topology } = ledger;
    const leafPath = topology.resolvePath(leaf);
    if (
      this.state === 'syncing' ||
      !(leafPath instanceof Path) ||
      topology.getActiveChildEdges(leaf).length > 0
    )
      return undefined;
    const currentBalance = row.getOrCreateBalance(leafPath);
    const olderBalances = ledger
      .getBalancesAtGroup(leaf, row)
      .filter(({ path }) => path !== leafPath && path.edges.every(({ lifecycle }) => lifecycle !== RETIRED));
    if (this.cachedTopologyVersion !== topology.version) this.leafBalances.clear();
    this.cachedTopologyVersion = topology.version;
    if (olderBalances.length === 0) this.leafBalances.set(leaf, currentBalance);
    return olderBalances.find(({ availableUnits: available }) => available >= cost) ?? currentBalance;
  }

  private findEdge(id: string): Edge | undefined {
    const edge = this.node.ledger.topology.edges.get(checkName('edge', id));
    return edge?.records.length ? edge : undefined;
  }

  private checkGroup(field: string, group: string): void {
    if (this.node.ledger.topology.groups.has(checkName(field, group))) return;
    throw new HeddleError(
      'unknown-lane',
      `${field} "${group}" is not a group of the topology; check its name.`,
    );
  }

  private checkOpen(): void {
    if (this.state === 'disposed')
      throw new HeddleError('closed', 'The node was disposed; create a new one.');
  }

  private markSynchronized(): void {
    if (this.state !== 'syncing') return;
    this.state = 'running';
    this.ledgerChanges.emit(this.ledger);
  }

  /** This driver has no storage, so after a restart it merges its earlier counters from a peer. */
  private restoreRowFromPeers(entries: LedgerEntry[], epoch: number): void {
    const { node, channel } = this;
    const replica = channel.replicas.get(this.self);
    node.ledger.mergeEntries(this.self, entries);
    const publishedEntries = replica?.log.entries.listEntries() ?? [];
    const completeRow = [
      ...entries,
      ...publishedEntries,
      ...node.drainChanges(),
      ...node.row.listCounterEntries(),
    ];
    channel.publishBoot(this.self, epoch + 1, completeRow, replica?.slot?.status);
    this.handleMerge();
  }

  private handleMerge(): void {
    this.node.acceptCredits();
    if (this.node.hasChanges) this.scheduleFlush();
    this.ledgerChanges.emit(this.ledger);
  }

  private handleLocalChange(): true {
    if (!this.flushTimer.isScheduled) this.scheduleFlush();
    if (this.ledgerChanges.listenerCount > 0) this.ledgerChanges.emit(this.ledger);
    return true;
  }

  private scheduleFlush(): void {
    if (this.state !== 'disposed') this.flushTimer.scheduleWithin(this.coalesceMs);
  }

  private flushChanges(): void {
    const entries = this.node.drainChanges();
    this.coalesceMs = Math.min(COALESCE_MS_MAX, COALESCE_MS + entries.length * COALESCE_MS_PER_ENTRY);
    this.channel.writeChanges(entries, this.demandChanged ? this.demandBoard.listLocalDemand() : undefined);
    this.demandChanged = false;
    this.channel.pushChanges();
  }
}
