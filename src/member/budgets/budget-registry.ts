import { type Clock, DeadlineTimer } from '../../base/clock.ts';
import type { Emitter } from '../../base/emitter.ts';
import { createDeletedError, HeddleError, isStorageFault } from '../../base/errors.ts';
import { createInternalError, guardCallback } from '../../base/internal-error.ts';
import type { Random } from '../../base/random.ts';
import type { RestoredBudget } from '../../budget/budget-host.ts';
import { BudgetScheduler } from '../../budget/budget-scheduler.ts';
import type { Tuning } from '../../budget/model/tuning.ts';
import { ArbiterClock } from '../../budget/renewal/arbiter-clock.ts';
import { type BudgetArbiter, mergeBudgetStates } from '../../protocol/budget-arbiter.ts';
import { isDeletedPage } from '../../protocol/budget-page.ts';
import type { BudgetState } from '../../protocol/budget-pool.ts';
import type { BudgetTerms } from '../../protocol/budget-terms.ts';
import type { BudgetSnapshot } from '../../protocol/budget-types.ts';
import type { ClusterEvent } from '../../protocol/cluster-types.ts';
import type { ReservationRequest } from '../../protocol/reservation-request.ts';
import type { PeerMultiplexer } from '../../replication/peer-multiplexer.ts';
import type { Network } from '../../seam/seam.ts';
import type { Storage } from '../../storage/storage.ts';
import { StorageClearedError } from '../../storage/storage-errors.ts';
import { AdoptedParts } from '../admission/adopted-parts.ts';
import { BudgetGate } from '../admission/budget-gate.ts';
import { JointAdmission } from '../admission/joint-admission.ts';
import type { CachedReplicas, IdentityRecord } from '../identity/identity-record.ts';
import { Journal } from '../identity/journal.ts';
import { KeyedGate } from '../keys/keyed-gate.ts';
import { synchronizeBudget } from './initial-sync.ts';
import { PAGES_CHANNEL, PageGossip } from './page-gossip.ts';
import { ReplicaCache, restoreCachedReplicas } from './replica-cache.ts';

export interface BudgetRegistryOptions {
  multiplexer: PeerMultiplexer;
  network: Network;
  arbiter: BudgetArbiter;
  storage: Storage;
  clock: Clock;
  random: Random;
  tuning: Tuning;
  /** Emitted whenever a condition that a pending call waits for may have changed. */
  stateChanges: Emitter;
  onEvent(event: ClusterEvent): void;
  /** Called when the identity's record is gone, before any request is rejected for that reason. */
  onStorageCleared(budgets: ReadonlyMap<string, BudgetState>): void;
  /** The snapshot of `budgetName` is stale; with no name, the cluster snapshot is. */
  onSnapshotStale(budgetName?: string): void;
}

export interface OpenBudget {
  /** A deleted budget keeps its closed scheduler, which rejects calls, until the name is opened again. */
  scheduler: BudgetScheduler;
  gate: BudgetGate | KeyedGate;
  synchronized: Promise<void>;
  declaredTerms: BudgetTerms | undefined;
  /** Local changes run serially, so that they do not conflict with each other. */
  pendingChange: Promise<void> | undefined;
}

/** The budgets that a member knows, a scheduler for each open one, and their shared journal. */
export class BudgetRegistry {
  readonly arbiterClock: ArbiterClock;
  readonly journal: Journal;
  readonly jointAdmission: JointAdmission;
  /** The reason why all budgets reject requests, if they do. */
  error: HeddleError | undefined;
  /** Includes the tombstones of deleted budgets. */
  private readonly states = new Map<string, BudgetState>();
  private readonly openBudgets = new Map<string, OpenBudget>();
  private readonly adoptedParts = new AdoptedParts((name) => this.findScheduler(name));
  private readonly replicaCache: ReplicaCache;
  private readonly heartbeatTimer: DeadlineTimer;
  private isHidden = false;
  /** False while the stored budgets are being restored. */
  private isStarted = false;
  private readonly options: BudgetRegistryOptions;

  constructor(options: BudgetRegistryOptions) {
    const { multiplexer, storage, clock, random } = options;
    this.options = options;
    this.arbiterClock = new ArbiterClock(clock);
    this.jointAdmission = new JointAdmission(clock, this.handleInternalError);
    this.heartbeatTimer = new DeadlineTimer(clock, () => multiplexer.sendHeartbeat());
    this.replicaCache = new ReplicaCache(
      storage,
      multiplexer,
      () => this.listSchedulers(),
      this.handleInternalError,
    );
    this.journal = new Journal({
      storage,
      identityId: multiplexer.localId,
      epoch: multiplexer.epoch,
      clock,
      random,
      onWriteResult: (error) => this.handleWriteResult(error),
      onStorageCleared: (error) => this.handleStorageCleared(error),
      onInternalError: this.handleInternalError,
    });
  }

  /** Opens every stored budget, even if no caller asks for it, so that its units stay reachable. */
  start(
    identity: IdentityRecord | undefined,
    cachedReplicas: CachedReplicas,
    getOpenRequests: (name: string) => ReservationRequest[],
    inheritedBudgets: ReadonlyMap<string, BudgetState> = new Map(),
  ): void {
    const { arbiter, multiplexer } = this.options;
    for (const [name, record] of identity?.budgets ?? []) {
      this.mergeState(name, { page: record.page, pool: record.pool }, false);
      const { parent } = record.page;
      const openRequests = parent
        ? this.adoptedParts.createParts(record.page, getOpenRequests(parent.name))
        : getOpenRequests(name);
      restoreCachedReplicas(this.createScheduler(name, { record, openRequests }), cachedReplicas);
      if (record.isStaleCopy) this.handleCopiedIdentity();
    }
    for (const [name, state] of inheritedBudgets) {
      this.mergeState(name, state, false);
      if (!this.openBudgets.has(name) && this.findLiveState(name)) this.createScheduler(name);
    }
    this.isStarted = true;
    arbiter.onState(
      guardCallback((name, state) => this.mergeState(name, state, true), this.handleInternalError),
    );
    arbiter.onArbiterTime(
      guardCallback((time) => {
        this.arbiterClock.recordTime(time);
        for (const scheduler of this.listSchedulers()) scheduler.handleArbiterTime();
      }, this.handleInternalError),
    );
    const gossip = new PageGossip(multiplexer, this.states, (name, state) =>
      this.mergeState(name, state, false),
    );
    multiplexer.openChannel(PAGES_CHANNEL, gossip);
  }

  listSchedulers(): BudgetScheduler[] {
    return Array.from(this.openBudgets.values(), ({ scheduler }) => scheduler).filter(
      ({ error }) => error?.code !== 'budget-deleted',
    );
  }

  findLiveState(name: string): BudgetState | undefined {
    const state = this.states.get(name);
    return state && !isDeletedPage(state.page) ? state : undefined;
  }

  findOpenBudget(name: string): OpenBudget | undefined {
    return this.openBudgets.get(name);
  }

  findScheduler(name: string): BudgetScheduler | undefined {
    return this.openBudgets.get(name)?.scheduler;
  }

  findGate(name: string): BudgetGate | KeyedGate | undefined {
    return this.openBudgets.get(name)?.gate;
  }

  listKeyedGates(): KeyedGate[] {
    return [...this.openBudgets.values()].flatMap(({ gate }) => (gate instanceof KeyedGate ? gate : []));
  }

  /** The sorted names of the budgets that exist, without the hidden ones. */
  listNames(): string[] {
    return [...this.states.keys()]
      .filter((name) => this.findLiveState(name) && !this.isHiddenBudget(name))
      .sort();
  }

  /** Opens the budget `name`, whose page must be known, with its hidden budgets, and declares `terms` if given. */
  openKnownBudget(name: string, terms: BudgetTerms | undefined): OpenBudget {
    const scheduler = this.findScheduler(name);
    if (!scheduler || scheduler.error?.code === 'budget-deleted') this.createScheduler(name);
    const budget = this.openBudgets.get(name) as OpenBudget;
    if (terms) {
      budget.declaredTerms = terms;
      budget.scheduler.declareSpec(terms);
    }
    this.openConstraints(name);
    return budget;
  }

  getSnapshot(name: string): BudgetSnapshot {
    const { scheduler, declaredTerms, gate } = this.openBudgets.get(name) as OpenBudget;
    const snapshot = scheduler.snapshots.getSnapshot(declaredTerms);
    return gate instanceof KeyedGate ? gate.extendSnapshot(snapshot) : snapshot;
  }

  setHidden(isHidden: boolean): void {
    this.isHidden = isHidden;
    for (const scheduler of this.listSchedulers()) scheduler.runCycle();
  }

  /** Adopts the parts of `receivedState` that are newer than the known state. */
  mergeState(name: string, receivedState: BudgetState, isFromArbiter: boolean): void {
    const { arbiter, onEvent, onSnapshotStale, stateChanges } = this.options;
    const knownState = this.states.get(name);
    const scheduler = this.findScheduler(name);
    let state = mergeBudgetStates(knownState, receivedState, isFromArbiter);
    if (state.page.genesis !== receivedState.page.genesis) {
      if (state.page.deletedGeneses.includes(receivedState.page.genesis)) return;
      this.handleGenesisMismatch(name);
      if (scheduler || !isFromArbiter) return;
      state = receivedState;
    }
    const { page } = state;
    this.states.set(name, state);
    if (!isFromArbiter) arbiter.cacheState(name, state);
    if (scheduler && page.deletedGeneses.includes(scheduler.account.page.genesis))
      this.closeDeletedBudget(scheduler);
    else scheduler?.applyState(state);
    if (page === knownState?.page) return;
    this.openConstraints(page.parent?.name ?? name);
    if (knownState && !isDeletedPage(page) && !page.parent)
      onEvent({ type: 'BudgetChanged', budget: name, revision: page.revision });
    onSnapshotStale();
    stateChanges.emit();
  }

  /** Makes every budget reject with `error`; permanently, unless it is a storage fault. `closed` ends the leases. */
  haltBudgets(error: HeddleError): void {
    if (this.error && !isStorageFault(this.error)) return;
    this.error = error;
    const haltScheduler = guardCallback((scheduler: BudgetScheduler) => {
      if (error.code === 'closed') scheduler.startLeaving(error);
      else scheduler.haltAdmission(error);
    }, this.handleInternalError);
    for (const scheduler of this.listSchedulers()) haltScheduler(scheduler);
    for (const { gate } of this.openBudgets.values())
      if (gate instanceof BudgetGate) this.jointAdmission.restartRequests(gate);
    this.options.onSnapshotStale();
    this.options.stateChanges.emit();
  }

  /** After an unexpected exception, the state in memory is neither stored nor used for admission. */
  readonly handleInternalError = (cause: unknown): HeddleError => {
    const error = createInternalError(cause);
    this.journal.abortWrites();
    this.haltBudgets(error);
    return error;
  };

  async close(): Promise<void> {
    const schedulers = this.listSchedulers();
    for (const scheduler of schedulers) scheduler.requestWrite();
    await this.journal.stop(schedulers.every(({ pool: { lease } }) => !lease.isHolder && !lease.exchange));
    for (const scheduler of schedulers) scheduler.close();
    for (const gate of this.listKeyedGates()) gate.close();
    this.heartbeatTimer.stop();
    await this.replicaCache.writeCache();
  }

  private isHiddenBudget(name: string): boolean {
    return !!this.states.get(name)?.page.parent;
  }

  /** Opens the known hidden budgets of budget `name`, if that is open, and applies them to its requests. */
  private openConstraints(name: string): void {
    const budget = this.openBudgets.get(name);
    if (!budget || !this.isStarted) return;
    for (const { name: hiddenName } of budget.scheduler.account.page.constraints ?? []) {
      if (!this.findLiveState(hiddenName)) continue;
      const scheduler = this.findScheduler(hiddenName) ?? this.createScheduler(hiddenName);
      if (budget.declaredTerms) scheduler.declareSpec(undefined);
    }
    budget.gate.handleChange();
  }

  private createScheduler(name: string, restoredBudget?: RestoredBudget): BudgetScheduler {
    const { multiplexer, arbiter, clock, random, tuning, stateChanges, onEvent, onSnapshotStale } =
      this.options;
    const state = this.states.get(name) as BudgetState;
    const scheduler: BudgetScheduler = new BudgetScheduler(
      name,
      state,
      state.page.keyed ? restoredBudget && { ...restoredBudget, openRequests: [] } : restoredBudget,
      {
        multiplexer,
        clock,
        random,
        tuning,
        arbiterClock: this.arbiterClock,
        isHidden: () => this.isHidden,
        sendSync: (request, timeoutMs) =>
          arbiter.syncBudget({ ...request, name, recoveredId: null }, timeoutMs),
        requestCommit: () => this.journal.requestCommit(scheduler),
        onSnapshotStale: () => this.isHiddenBudget(name) || onSnapshotStale(name),
        onProgress: (hasStaleCopy) => {
          if (!this.error) this.replicaCache.scheduleWrite(hasStaleCopy);
          stateChanges.emit();
        },
        onChannelOpened: () => this.heartbeatTimer.scheduleWithin(0),
        onEvent: (event) => this.isHiddenBudget(name) || onEvent({ ...event, budget: name }),
        onIdentityCopied: () => this.handleCopiedIdentity(),
        onInternalError: this.handleInternalError,
      },
    );
    if (this.error) scheduler.haltAdmission(this.error);
    scheduler.requestWrite();
    const gate = state.page.keyed
      ? new KeyedGate(scheduler, restoredBudget?.openRequests ?? [], {
          arbiter,
          clock,
          joint: this.jointAdmission,
          stateChanges,
          onLeaseExpired: () => onEvent({ type: 'LeaseExpired', budget: name, peer: multiplexer.localId }),
          onSnapshotStale: () => onSnapshotStale(name),
          onInternalError: this.handleInternalError,
        })
      : new BudgetGate(scheduler, this.jointAdmission, this.adoptedParts, (hiddenName) =>
          this.findScheduler(hiddenName),
        );
    const syncPromise = synchronizeBudget(
      scheduler,
      restoredBudget !== undefined,
      this.options,
      () => !!this.error,
    );
    this.openBudgets.set(name, {
      scheduler,
      gate,
      synchronized: syncPromise,
      declaredTerms: undefined,
      pendingChange: undefined,
    });
    return scheduler;
  }

  private closeDeletedBudget(scheduler: BudgetScheduler): void {
    if (scheduler.error?.code === 'budget-deleted') return;
    scheduler.deleteBudget(createDeletedError(scheduler.name));
    this.journal.deleteBudget(scheduler);
  }

  private handleWriteResult(error: HeddleError | undefined): void {
    if (error) this.haltBudgets(error);
    else if (isStorageFault(this.error) && !(this.error instanceof StorageClearedError)) {
      this.error = undefined;
      for (const scheduler of this.listSchedulers()) scheduler.resumeAdmission();
      this.options.onSnapshotStale();
    }
    this.options.stateChanges.emit();
  }

  /** The identity cannot restart, so it returns its units and ends its leases, as it does when it leaves. */
  private handleStorageCleared(error: HeddleError): void {
    if (this.error && !isStorageFault(this.error)) return;
    this.error = error;
    this.options.onStorageCleared(
      new Map(this.listSchedulers().map(({ name }) => [name, this.states.get(name) as BudgetState])),
    );
    for (const scheduler of this.listSchedulers()) {
      // An earlier failed write may have halted the scheduler.
      scheduler.resumeAdmission();
      if (!scheduler.error) scheduler.startLeaving(error);
    }
    this.options.onSnapshotStale();
    this.options.stateChanges.emit();
  }

  private handleCopiedIdentity(): void {
    const message =
      `The room holds a newer state of member ${this.options.multiplexer.localId} than its storage, so the browser ` +
      'profile or data directory was copied or restored. Delete its Heddle data to join as a new member.';
    this.haltBudgets(new HeddleError('identity-copied', message));
  }

  private handleGenesisMismatch(name: string): void {
    const message =
      `Budget "${name}" was created twice in this room, which happens if the arbiter's store is lost while ` +
      'all members are offline. The two ledgers cannot be merged; use a new budget name or a new room.';
    this.findScheduler(name)?.haltAdmission(new HeddleError('genesis-mismatch', message));
  }
}
