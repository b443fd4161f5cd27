import { DeadlineTimer } from '../base/clock.ts';
import type { Unsubscribe } from '../base/emitter.ts';
import { HeddleError, isStorageFault } from '../base/errors.ts';
import { generateRandomId } from '../base/random.ts';
import type { LedgerEntry } from '../ledger/entry.ts';
import type { BudgetState } from '../protocol/budget-pool.ts';
import type { BudgetTerms } from '../protocol/budget-terms.ts';
import { AdmissionController } from './admission/admission-controller.ts';
import type { WaitDescription } from './admission/admission-errors.ts';
import { Pause } from './admission/pause.ts';
import { type AllocationMode, Allocator } from './allocation/allocator.ts';
import type { BudgetHost, RestoredBudget } from './budget-host.ts';
import { CatchUpBarrier } from './demand/catch-up-barrier.ts';
import { LocalDemand } from './demand/local-demand.ts';
import { RemoteState } from './demand/remote-state.ts';
import { SupplierSelector } from './demand/supplier-selector.ts';
import { WriteAhead } from './durability/write-ahead.ts';
import { createGenerationChannel, type GenerationChannel } from './generation-channel.ts';
import { BudgetAccount } from './model/account.ts';
import type { CostTally } from './model/cost-tally.ts';
import type { JointWaits } from './model/lane-tree.ts';
import type { PreparedCommit } from './model/record.ts';
import type { BudgetStatus } from './model/status.ts';
import { getGenerationTerms } from './pool/lease.ts';
import { PoolDriver } from './pool/pool-driver.ts';
import { canSupplyUnits } from './pool/unit-supply.ts';
import { SnapshotSource } from './snapshot/snapshot-source.ts';

/**
 * A pause and a lease are polled every `DEADLINE_POLL_MS`, because a timer does not count the duration of
 * a device sleep.
 */
const DEADLINE_POLL_MS = 1000;
const SMALL_ROOM_MEMBERS_MAX = 16;

type SchedulerState =
  /** `syncing` admits nothing, because the peers' statuses, which may hold a pause, have not been received. */
  | { phase: 'syncing' | 'running'; error?: undefined }
  /** `halted` transfers nothing, and is permanent unless `error` is a storage fault. `leaving` returns its units. */
  | { phase: 'halted' | 'leaving'; error: HeddleError }
  | { phase: 'closed'; error: HeddleError | undefined };

/** Drives one member's `HeddleNode` in one budget. Each cycle applies credits, allocates, and schedules a commit. */
export class BudgetScheduler {
  readonly name: string;
  readonly account: BudgetAccount;
  readonly admission: AdmissionController;
  readonly pool: PoolDriver;
  readonly snapshots: SnapshotSource;
  channel: GenerationChannel;
  private readonly host: BudgetHost;
  private readonly localDemand: LocalDemand;
  private readonly allocator: Allocator;
  private readonly writeAhead: WriteAhead;
  readonly pause: Pause;
  private readonly catchUpBarrier: CatchUpBarrier;
  private readonly supplierSelector = new SupplierSelector();
  private readonly cycleTimer: DeadlineTimer;
  private readonly subscriptions: Unsubscribe[];
  /** Peers whose next change resets the lag, because it shows the service that they received while disconnected. */
  private readonly reconnectedPeerIds = new Set<string>();
  private state: SchedulerState = { phase: 'syncing' };
  private mode: 'automatic' | 'manual' = 'automatic';
  /** False for an observer, which has neither declared a spec nor made a call. */
  private isParticipant = false;
  private isLeaseExpired = false;
  private isCyclePending = false;
  private isContended = false;
  private cachedRemoteState: RemoteState | undefined;

  constructor(
    name: string,
    { page, pool }: BudgetState,
    restoredBudget: RestoredBudget | undefined,
    host: BudgetHost,
  ) {
    const { multiplexer, clock, tuning } = host;
    const record = restoredBudget?.record;
    const generation = record?.lease.generation ?? getGenerationTerms(pool);
    const account = new BudgetAccount(multiplexer.localId, page, generation, clock, host.arbiterClock);
    this.name = name;
    this.host = host;
    this.account = account;
    this.pause = new Pause(clock);
    this.localDemand = new LocalDemand(account, tuning);
    this.cycleTimer = new DeadlineTimer(clock, () => this.runCycle());
    if (restoredBudget) account.restoreRecord(restoredBudget.record, restoredBudget.openRequests);
    if (record?.pause) this.pause.mergeRecord(record.pause, Math.max(0, clock.wall() - record.wallMs));
    this.channel = this.openChannel();
    if (record?.lease.isHolder) this.channel.replication.requestLocalRow(() => host.onProgress(false));
    this.writeAhead = new WriteAhead(account, this.channel.publisher, clock, tuning, () =>
      host.requestCommit(),
    );
    this.pool = new PoolDriver(account, pool, record, {
      ...host,
      localDemand: this.localDemand,
      pause: this.pause,
      onLeaseChange: (wasRevoked) => this.handleLeaseChange(wasRevoked),
      listContenders: () => [
        ...this.remoteState.contenders,
        ...new Set([...this.localDemand.demands.keys(), ...this.localDemand.activeLanes])
          .values()
          .map((lane) => [lane, account.row] as const),
      ],
      onPoolChange: () => {
        this.runCycle();
        host.onProgress(false);
      },
    });
    this.admission = new AdmissionController(name, account, this.writeAhead.ceiling, clock, {
      canAdmitImmediately: (lane) => this.mode === 'automatic' && this.allocator.canAdmitImmediately(lane),
      getTryTimeoutMs: (cost) => (this.canAcquireUnits(cost) ? tuning.tryTimeoutMs : 0),
      describeWait: (laneName, cost) => this.describeWait(laneName, cost),
      runCycle: () => this.runCycle(),
      requestWrite: () => this.requestWrite(),
      onEnqueued: (lane) => {
        this.isParticipant = true;
        this.localDemand.activateLane(lane);
        this.isContended = true;
        this.handleLocalChange();
      },
      onChange: () => this.handleLocalChange(),
      onJobCompleted: (lane, jobMs) => this.localDemand.predictor?.recordJobDuration(lane, jobMs),
      onInternalError: host.onInternalError,
    });
    this.allocator = new Allocator(account, this.localDemand, clock, tuning, {
      pool: this.pool,
      canTransfer: () => this.pool.lease.canTransfer,
      grantRequest: (request, lane) => this.admission.grantRequest(request, lane),
      getPublishDelayMs: () =>
        this.channel.publisher.getIntervalMs('contended') + 2 * this.writeAhead.writeLatencyMs,
      onTransfer: (peerId) => this.writeAhead.markPeerUrgent(peerId),
      scheduleCycle: (delayMs) => this.cycleTimer.scheduleWithin(delayMs),
    });
    this.snapshots = new SnapshotSource(
      {
        name,
        account,
        multiplexer,
        pool: this.pool,
        pause: this.pause,
        localDemand: this.localDemand,
        allocator: this.allocator,
        admission: this.admission,
      },
      {
        runPendingCycle: () => this.isCyclePending && this.runCycle(),
        readState: () => ({
          remoteState: this.remoteState,
          replicas: this.channel.replication.replicas,
          isLeaseExpired: this.isLeaseExpired,
          isAutomatic: this.mode === 'automatic',
          error: this.error,
        }),
        getLocalStatus: () => this.getLocalStatus(),
        onStale: host.onSnapshotStale,
      },
    );
    this.catchUpBarrier = new CatchUpBarrier(
      multiplexer,
      (peerId) => this.channel.replication.isRowOutdated(peerId),
      this.cycleTimer,
      () => this.allocator.handleCatchUp(),
    );
    this.subscriptions = [
      multiplexer.registerHoldings(() => account.ownedUnits > 0),
      multiplexer.resumptions.on(() => this.catchUpBarrier.waitForPeers(this.remoteState.demands)),
      multiplexer.peerChanges.on(() => this.invalidateRemoteState()),
      multiplexer.peerEvents.on(({ peer }) => this.reconnectedPeerIds.delete(peer)),
      multiplexer.reconnections.on((peerId) => this.reconnectedPeerIds.add(peerId)),
    ];
  }

  get phase(): SchedulerState['phase'] {
    return this.state.phase;
  }

  /** The reason why requests are rejected, if they are. */
  get error(): HeddleError | undefined {
    return this.state.error;
  }

  /** Whether the arbiter has the member's declaration, and no exchange is pending. */
  get isRegistered(): boolean {
    const { lease, client } = this.pool;
    return client.isDeclared && !lease.exchange && !this.isCyclePending;
  }

  private get remoteState(): RemoteState {
    const { name, replication } = this.channel;
    this.cachedRemoteState ??= new RemoteState(
      this.account,
      this.host.multiplexer,
      replication.replicas,
      name,
    );
    return this.cachedRemoteState;
  }

  /** Call when the statuses of the connected peers have been received, or the wait for them has timed out. */
  markSynchronized(): void {
    if (this.phase === 'syncing') this.state = { phase: 'running' };
    // The adopted reservations of a replaced worker were admitted under a lease whose deadline is not stored.
    if (this.account.node.earmarkedUnits > 0) this.pool.wasLeaseValid = true;
    this.runCycle();
  }

  /** `terms` is undefined for the hidden budget of a constraint, whose terms the arbiter derives. */
  declareSpec(terms: BudgetTerms | undefined): void {
    this.isParticipant = true;
    this.pool.client.declareSpec(terms);
    this.queueCycle();
  }

  applyState({ page, pool }: BudgetState): void {
    const { account } = this;
    this.pool.mergePool(pool);
    if (page.revision > account.page.revision) {
      const isReshape = JSON.stringify(page.lanes) !== JSON.stringify(account.page.lanes);
      const removedLeaves = account.applyPage(page);
      this.admission.handlePageChange(removedLeaves);
      if (isReshape) this.localDemand.handleReshape(removedLeaves);
      this.writeRecord();
    }
    this.invalidateRemoteState();
  }

  advertiseDemand(laneName: string, units: number): void {
    const lane = this.account.lanes.leaves.get(laneName);
    if (!lane || this.phase === 'leaving') return;
    this.isParticipant = true;
    this.account.setAdvertisedUnits(lane, units);
    this.localDemand.activateLane(lane);
    this.runCycle();
    this.requestWrite();
  }

  /** Adds `backlog` to the demand of a lane, or removes it. */
  setBacklog(laneName: string, backlog: CostTally, isDemand: boolean): void {
    const lane = this.account.lanes.leaves.get(laneName);
    if (!lane) return;
    lane.backlogs[isDemand ? 'add' : 'delete'](backlog);
    this.localDemand.activateLane(lane);
    this.handleLocalChange();
  }

  /** Adds `waits` to the status and the snapshot of a lane, or removes them. Call after each change. */
  setJointWaits(laneName: string, waits: JointWaits, isListed: boolean): void {
    this.account.lanes.leaves.get(laneName)?.jointWaits[isListed ? 'add' : 'delete'](waits);
    this.writeAhead.markDirty();
    this.snapshots.invalidateSnapshot();
  }

  describeWait(laneName: string, cost: number): WaitDescription {
    return this.snapshots.describeWait(laneName, cost);
  }

  pauseAdmission(durationMs: number, reason: string): void {
    const { random, arbiterClock } = this.host;
    if (this.pause.startPause(generateRandomId(random), durationMs, reason, arbiterClock.estimateTimeMs()))
      this.broadcastPause();
  }

  endPause(): void {
    this.pause.endPause(this.host.arbiterClock.estimateTimeMs());
    this.broadcastPause();
  }

  setAutomatic(isAutomatic: boolean): void {
    this.mode = isAutomatic ? 'automatic' : 'manual';
    this.runCycle();
  }

  /** Rejects all requests, and tells the peers to exclude this member's units from their plans. Its lease then expires. */
  haltAdmission(error: HeddleError): void {
    if (this.error && !isStorageFault(this.error)) return;
    this.state = { phase: 'halted', error };
    this.admission.rejectRequests(error);
    this.snapshots.invalidateSnapshot();
    if (!isStorageFault(error)) this.pool.client.stop();
    this.writeAhead.forceNextWrite();
    this.channel.publisher.publishStatus(this.getLocalStatus());
  }

  resumeAdmission(): void {
    if (this.phase !== 'halted' || !isStorageFault(this.error)) return;
    this.state = { phase: 'running' };
    this.admission.acceptRequests();
    this.runCycle();
    this.requestWrite();
  }

  /** Returns the member's units to the pool as they become free, and then ends its lease. */
  startLeaving(error: HeddleError): void {
    this.state = { phase: this.error && this.phase !== 'leaving' ? 'halted' : 'leaving', error };
    this.admission.rejectRequests(error);
    for (const lane of this.account.lanes.leaves.values()) this.account.setAdvertisedUnits(lane, 0);
    this.pool.client.declareSpec(undefined);
    this.runCycle();
    this.requestWrite();
  }

  deleteBudget(error: HeddleError): void {
    this.state = { phase: 'halted', error };
    this.admission.rejectRequests(error);
    this.snapshots.invalidateSnapshot();
    this.close();
  }

  close(): void {
    this.state = { phase: 'closed', error: this.error };
    this.cycleTimer.stop();
    this.writeAhead.stop();
    this.pool.client.stop();
    this.channel.publisher.stop();
    for (const unsubscribe of this.subscriptions) unsubscribe();
  }

  requestWrite(): void {
    this.writeAhead.requestWrite();
  }

  prepareCommit(): PreparedCommit {
    this.allocator.endRound();
    this.runCycle();
    const { lease, client } = this.pool;
    const { publisher } = this.channel;
    const status = this.getLocalStatus();
    const holderRequest = lease.createRequest();
    const opensChannel = !publisher.isStarted && this.phase !== 'syncing';
    const { record, completeCommit } = this.writeAhead.prepareCommit({
      // A member without a lease publishes no status, so peers create no ledger row for it.
      status: lease.isHolder || this.pause.needsPublication || publisher.hasPublished ? status : undefined,
      pause: status.pause,
      isContended: this.isContended,
      hasWaitingRequests: this.admission.waitingCount > 0,
      isHalted: this.error !== undefined,
      admitRequests: this.admission.beginCommit(),
    });
    return {
      record: record && lease.createRecord(record),
      completeCommit: () => {
        completeCommit();
        client.handleCommit(holderRequest);
        if (opensChannel) this.host.onChannelOpened();
      },
    };
  }

  /** A counter overflow halts this budget; any other exception halts the member. */
  runCycle(mode: AllocationMode = this.mode): void {
    if (this.phase === 'closed') return;
    try {
      this.executeCycle(mode);
    } catch (error) {
      this.isCyclePending = false;
      if (error instanceof HeddleError && error.code === 'overflow') this.haltAdmission(error);
      else this.host.onInternalError(error);
    }
  }

  handleRemoteChange(peerIds: readonly string[]): void {
    const { clock, onProgress } = this.host;
    const { replicas } = this.channel.replication;
    for (const peerId of peerIds) {
      if (this.reconnectedPeerIds.delete(peerId)) this.localDemand.resetLag();
      const slot = replicas.get(peerId)?.slot;
      if (slot?.status.pause && this.pause.mergeRecord(slot.status.pause, clock.now() - slot.receivedAtMs))
        this.handlePause();
    }
    this.invalidateRemoteState();
    // An incoming transfer is usable only once it is stored, so that write is not delayed.
    if (this.account.row.pendingCredit > 0 && this.pool.lease.canTransfer) this.requestWrite();
    onProgress(peerIds.some((peerId) => replicas.get(peerId)?.missingEntries.length));
  }

  handleArbiterTime(): void {
    if (this.account.renewals?.nextDueAtMs === undefined) return;
    // The record needs an arbiter timestamp, so that elapsed time can be confirmed after a restart.
    if (!this.account.hasArbiterTimestamp) {
      this.writeAhead.forceNextWrite();
      this.writeAhead.scheduleWrite();
    }
    this.account.confirmElapsedTime();
    this.queueCycle();
  }

  private executeCycle(mode: AllocationMode): void {
    const { account, localDemand, writeAhead, admission, pool, host } = this;
    const { lease } = pool;
    this.isCyclePending = true;
    if (account.isStaleCopy && this.error?.code !== 'identity-copied') this.handleLocalRowStale([]);
    lease.followPool();
    if (this.channel.generationId !== account.generation.id) this.handleLeaseChange(false);
    admission.runningRequests.chargeDueRequests(this.isContended);
    account.renewDueCharges();
    account.headroomUnits = admission.runningRequests.getHeadroomUnits();
    if (lease.canTransfer) account.acceptTransfers();
    pool.shard.updateRecall(pool.client.isArbiterReachable);
    if (pool.mergeSharedPause()) this.handlePause();
    const pausedMs = this.pause.getRemainingMs();
    const leaseMs = pool.checkLease();
    if (this.isLeaseExpired !== (leaseMs === 0)) writeAhead.scheduleWrite(true);
    this.isLeaseExpired = leaseMs === 0;
    for (const remainingMs of [pausedMs, leaseMs])
      if (remainingMs > 0 && Number.isFinite(remainingMs))
        this.cycleTimer.scheduleWithin(Math.min(remainingMs, DEADLINE_POLL_MS));
    admission.leaseDeadline = pool.client.getDeadline();
    admission.setSuspended(this.phase === 'syncing' || pausedMs > 0 || this.isLeaseExpired);

    const { remoteState } = this;
    const previousDemandCount = localDemand.demands.size;
    const canAllocate =
      this.phase === 'running' &&
      pausedMs === 0 &&
      !this.isLeaseExpired &&
      this.catchUpBarrier.tryPassBarrier();
    const canContinue =
      canAllocate && this.allocator.allocateUnits(remoteState, this.sharesFreeUnits(), mode);
    const isLeaving = this.phase === 'leaving';
    if (this.phase !== 'halted') {
      pool.updateHoldings({
        isParticipant: this.isParticipant,
        isLeaving,
        isHidden: host.isHidden(),
        publishesRow: this.channel.publisher.hasPublished || this.pause.needsPublication,
        hasDemand: canAllocate && localDemand.activeLanes.size > 0,
        getDemandUnits: () => this.allocator.sumDemandUnits(),
        getMemberCount: () =>
          (host.multiplexer.getAlivePeerIds().length + 1) * (pool.shard.summary?.shardCount ?? 1),
      });
      const reportDelayMs = pool.shard.recordAllocation(remoteState, canAllocate);
      if (Number.isFinite(reportDelayMs)) pool.client.scheduleSync(false, reportDelayMs);
      if (host.isHidden() && account.freeUnits > 0) this.cycleTimer.scheduleWithin(host.tuning.hiddenIdleMs);
    }
    if (!lease.exchange) admission.rejectTryRequests((cost) => !this.canAcquireUnits(cost));
    const waitStateChanged = localDemand.consumeWaitStateChange();
    if (localDemand.hasRequests) this.notifySuppliers(remoteState, waitStateChanged);
    if (account.ownedUnits > 0) host.multiplexer.holderMonitor.startBeacons();
    const demandCount = localDemand.activeLanes.size + localDemand.demands.size + remoteState.demands.length;
    this.isContended = demandCount + account.withheldUnits > 0 || isLeaving;
    this.isCyclePending = false;

    const chargeDueAtMs = admission.runningRequests.getNextDueAtMs(this.isContended);
    const renewalAtMs = Math.min(account.renewals?.nextDueAtMs ?? Number.POSITIVE_INFINITY, chargeDueAtMs);
    const delayMsMin = this.isContended ? 0 : host.tuning.writeDelayMsMax;
    if (Number.isFinite(renewalAtMs))
      this.cycleTimer.scheduleWithin(Math.max(delayMsMin, renewalAtMs - host.clock.now()));
    if (writeAhead.hasUrgentPeers) {
      this.cachedRemoteState = undefined;
      writeAhead.requestWrite(waitStateChanged);
    } else if (
      waitStateChanged ||
      account.node.hasChanges ||
      localDemand.demands.size !== previousDemandCount
    )
      writeAhead.scheduleWrite(waitStateChanged);
    if (canContinue) this.queueCycle();
    if (isLeaving) host.onProgress(false);
    this.snapshots.invalidateSnapshot();
  }

  /** In a small room one peer suffices, because the others receive a broadcast within 130 ms. */
  private notifySuppliers(remoteState: RemoteState, isNewDemand: boolean): void {
    const { seam, otherMemberCount } = this.host.multiplexer;
    const isLargeRoom = seam.peers().length >= SMALL_ROOM_MEMBERS_MAX || otherMemberCount > 0;
    if (!isNewDemand && !isLargeRoom) return;
    const shortfallUnits = isLargeRoom ? this.allocator.sumDemandUnits() : 1;
    for (const peerId of this.supplierSelector.selectSuppliers(remoteState, shortfallUnits, isNewDemand))
      this.writeAhead.markPeerUrgent(peerId);
  }

  /** Only with an infinite lease are free units spread equally; otherwise they follow usage. */
  private sharesFreeUnits(): boolean {
    return this.isParticipant && this.account.generation.leaseMs === null;
  }

  private getLocalStatus(): BudgetStatus {
    const { account } = this;
    const pause = this.pause.getRecord();
    const canTransfer = !this.error && !this.isLeaseExpired && this.pool.lease.canTransfer;
    return {
      gives: canTransfer,
      takes: canTransfer && this.sharesFreeUnits(),
      earmarked: account.node.earmarkedUnits,
      doubted: account.inDoubtUnits,
      ...(account.headroomUnits > 0 && { headroom: account.headroomUnits }),
      lanes: this.localDemand.getLaneStatuses(),
      ...(pause && { pause }),
    };
  }

  /** Whether a `tryReserve` of `cost` may wait for a transfer. */
  private canAcquireUnits(cost: number): boolean {
    if (
      this.phase !== 'running' ||
      this.mode !== 'automatic' ||
      this.isLeaseExpired ||
      this.pause.getRemainingMs() > 0
    )
      return false;
    return canSupplyUnits(this.account, this.pool, this.remoteState, cost);
  }

  private openChannel(): GenerationChannel {
    const { multiplexer, random, tuning, onEvent } = this.host;
    this.account.ledger.transferEvents.on((from, to, units) => {
      if (this.phase !== 'syncing') onEvent({ type: 'Transfer', from, to, units });
    });
    return createGenerationChannel(this.account, tuning, {
      multiplexer,
      random,
      onRemoteChange: (peerIds) => this.handleRemoteChange(peerIds),
      onLocalRowStale: (entries) => this.handleLocalRowStale(entries),
    });
  }

  private handleLeaseChange(wasRevoked: boolean): void {
    if (wasRevoked || this.channel.generationId !== this.account.generation.id) {
      this.channel.publisher.stop();
      this.channel = this.openChannel();
      this.writeAhead.publisher = this.channel.publisher;
      this.localDemand.handleNewGeneration(this.host.clock.now());
      // A member that lost its lease has neither units nor buffered rows, and the barrier would delay its join.
      if (!this.pool.lease.isHolder) this.catchUpBarrier.cancelWait();
      this.allocator.endRound();
      this.cachedRemoteState = undefined;
    }
    if (wasRevoked) this.admission.requeueEarmarkedRequests();
    this.writeAhead.forceNextWrite();
    this.writeAhead.requestWrite(true);
  }

  private handleLocalRowStale(entries: LedgerEntry[]): void {
    if (this.account.detectStaleCopy(entries)) this.writeRecord();
    this.host.onIdentityCopied();
  }

  private broadcastPause(): void {
    this.handlePause();
    this.pool.shard.reportPause();
    this.snapshots.invalidateSnapshot();
    for (const peerId of this.host.multiplexer.getAlivePeerIds()) this.writeAhead.markPeerUrgent(peerId);
    this.requestWrite();
  }

  private handlePause(): void {
    if (this.pause.getRemainingMs() > 0) this.admission.setSuspended(true);
    else this.queueCycle();
    this.writeAhead.forceNextWrite();
    this.writeAhead.scheduleWrite(true);
  }

  private handleLocalChange(): void {
    if (this.isContended) this.queueCycle();
    this.writeAhead.markDirty();
    this.snapshots.invalidateSnapshot();
  }

  private writeRecord(): void {
    this.writeAhead.forceNextWrite();
    this.requestWrite();
  }

  private invalidateRemoteState(): void {
    this.cachedRemoteState = undefined;
    this.queueCycle();
  }

  /** Runs a cycle in a microtask, unless one runs earlier. */
  private queueCycle(): void {
    if (this.isCyclePending) return;
    this.isCyclePending = true;
    void Promise.resolve().then(() => this.isCyclePending && this.runCycle());
  }
}
