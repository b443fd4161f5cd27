import { createArgumentError } from '../base/check.ts';
import type { Clock } from '../base/clock.ts';
import { Emitter } from '../base/emitter.ts';
import {
  createClosedError,
  createDeletedError,
  createErrorFromFault,
  HeddleError,
  serializeFault,
} from '../base/errors.ts';
import { guardCallback, guardClock } from '../base/internal-error.ts';
import { waitUntil } from '../base/wait-until.ts';
import type { BudgetScheduler } from '../budget/budget-scheduler.ts';
import { DEFAULT_TUNING, type Tuning } from '../budget/model/tuning.ts';
import type { BudgetChange, BudgetTerms } from '../protocol/budget-terms.ts';
import type { BudgetListEntry, BudgetSnapshot } from '../protocol/budget-types.ts';
import type { ClusterEvent, ClusterSnapshot } from '../protocol/cluster-types.ts';
import type { DecisionCommand } from '../protocol/decision-types.ts';
import type { InheritedState } from '../protocol/inherited-state.ts';
import type { JointPart, MemberNotification, MemberPort } from '../protocol/member-port.ts';
import type { ReservationRequest, ReservationService } from '../protocol/reservation-request.ts';
import { HEARTBEAT_DEFAULTS } from '../replication/failure-detector.ts';
import { PeerMultiplexer } from '../replication/peer-multiplexer.ts';
import type { LinkShape, Network } from '../seam/seam.ts';
import type { JointEntry } from './admission/joint-request.ts';
import { DecisionAgent } from './arbiter-client/agent.ts';
import { BudgetCommands } from './budgets/budget-commands.ts';
import { BudgetRegistry } from './budgets/budget-registry.ts';
import { drainBudgets } from './budgets/drain-budgets.ts';
import type { Identity, IdentityOptions } from './identity/identity.ts';
import type { CachedReplicas } from './identity/identity-record.ts';
import { KeyedGate } from './keys/keyed-gate.ts';
import { publishLabel } from './labels.ts';
import { getPeerSnapshot } from './peer-snapshot.ts';
import { Recovery } from './recovery/recovery.ts';
import { SnapshotNotifier } from './snapshot-notifier.ts';

/**
 * `joinCluster` waits `JOIN_TIMEOUT_MS` for the rendezvous to accept or reject the member, then continues
 * offline.
 */
const JOIN_TIMEOUT_MS = 3000;

export interface MemberOptions extends IdentityOptions {
  /** `siblingIds` are the other identities in the same storage. */
  connect(memberId: string, epoch: number, siblingIds: string[]): Network | Promise<Network>;
  recover: 'automatic' | 'manual';
  /** Set when this member replaces a terminated worker under `preferredIdentity`: returns its page's open reservations. */
  getOpenRequests?: ((budgetName: string) => ReservationRequest[]) | undefined;
  label?: string | undefined;
  /** The initial link shape. */
  shape?: LinkShape | undefined;
  /** Called with the identity's new `epoch`. Returns reservations of its previous epoch that are known to be unused. */
  onEpochStart?(identityId: string, epoch: number): (ReservationRequest & { budgetName: string })[];
  /** Set when this member replaces one whose storage was cleared. */
  inheritedState?: InheritedState | undefined;
  onStorageCleared?: ((state: InheritedState) => void) | undefined;
  tuning?: Tuning;
}

/** One tab or process in a room. Workers, Node processes and the simulator all run this class. */
export class Member implements MemberPort {
  readonly budgets: BudgetRegistry;
  readonly multiplexer: PeerMultiplexer;
  private readonly budgetCommands: BudgetCommands;
  private readonly identity: Identity;
  private readonly network: Network;
  private readonly agent: DecisionAgent;
  private readonly recovery: Recovery;
  private readonly clock: Clock;
  private readonly handleError = (error: unknown): HeddleError => this.budgets.handleInternalError(error);
  private readonly notifications = new Emitter<[MemberNotification]>();
  private readonly stateChanges = new Emitter(this.handleError);
  private readonly label: string | undefined;
  private readonly snapshotNotifier: SnapshotNotifier;
  private cachedSnapshot: ClusterSnapshot | undefined;
  private linkShape: LinkShape = {};
  private state: ClusterSnapshot['state'] = 'joined';
  private leavePromise: Promise<void> | undefined;

  readonly onNotification = this.notifications.on;

  constructor(identity: Identity, epoch: number, network: Network, options: MemberOptions) {
    const { random, storage, tuning = DEFAULT_TUNING } = options;
    const clock = guardClock(options.clock, this.handleError);
    const { seam } = network;
    const multiplexer = new PeerMultiplexer({
      seam,
      clock,
      epoch,
      heartbeat: HEARTBEAT_DEFAULTS,
      onError: this.handleError,
    });
    const onEvent = (event: ClusterEvent): void => this.notifications.emit({ type: 'event', event });
    this.identity = identity;
    this.network = network;
    if (options.shape) {
      network.setShape(options.shape);
      this.linkShape = options.shape;
    }
    this.clock = clock;
    this.multiplexer = multiplexer;
    this.label = options.label;
    if (options.label) publishLabel(multiplexer, options.label);
    this.snapshotNotifier = new SnapshotNotifier(clock, tuning.notifyIntervalMs, (budget) =>
      this.notifications.emit({ type: 'changed', budget }),
    );
    this.agent = new DecisionAgent({
      epoch,
      transport: network.arbiter,
      lockValues: options.inheritedState?.lockValues,
      clock: guardClock(options.clock, (error) => {
        this.notifications.emit({
          type: 'decision',
          event: { type: 'fault', fault: serializeFault(this.handleError(error)) },
        });
      }),
      random,
      emitEvent: (event) => this.notifications.emit({ type: 'decision', event }),
    });
    this.budgets = new BudgetRegistry({
      multiplexer,
      network,
      arbiter: this.agent.pages,
      storage,
      clock,
      random,
      tuning,
      stateChanges: this.stateChanges,
      onEvent,
      onStorageCleared: (budgets) =>
        options.onStorageCleared?.({ budgets, lockValues: this.agent.lockValuesByName }),
      onSnapshotStale: (budgetName) => this.invalidateSnapshot(budgetName),
    });
    this.budgetCommands = new BudgetCommands(this.budgets, {
      arbiter: this.agent.pages,
      network,
      stateChanges: this.stateChanges,
      clock,
    });
    this.recovery = new Recovery({
      storage,
      multiplexer,
      budgets: this.budgets,
      arbiter: this.agent.pages,
      clock,
      isAutomatic: options.recover === 'automatic',
      onTerminated: (peerId, lastEpoch) => this.agent.reportDeadPeer(peerId, lastEpoch),
      onRecovered: (peer) => onEvent({ type: 'UnitsRecovered', peer }),
      onRecoverableChange: () => this.invalidateSnapshot(),
    });
    multiplexer.peerEvents.on(onEvent);
  }

  start(
    cachedReplicas: CachedReplicas,
    getOpenRequests: (budgetName: string) => ReservationRequest[],
    inheritedState?: InheritedState,
  ): void {
    const { multiplexer, network, budgets } = this;
    const handleNetworkChange = (): void => {
      const { state, fault } = network.getStatus();
      const isFatal = fault?.code === 'identity-copied' || fault?.code === 'internal-error';
      if (state === 'refused' && isFatal) budgets.haltBudgets(createErrorFromFault(fault));
      this.invalidateSnapshot();
      this.stateChanges.emit();
    };
    multiplexer.peerChanges.on(handleNetworkChange);
    network.onStatusChange(guardCallback(handleNetworkChange, this.handleError));
    // rttMs, staleForMs, reclaimInMs and paused.forMs change without an event.
    multiplexer.heartbeatTicks.on(() => {
      if (multiplexer.peers.size > 0) this.invalidateSnapshot();
      const hasStalePeers = multiplexer.getUnreachablePeerIds().length > 0;
      for (const scheduler of budgets.listSchedulers())
        if (hasStalePeers || scheduler.snapshots.hasCountdown) scheduler.snapshots.invalidateSnapshot();
    });
    budgets.start(this.identity.record, cachedReplicas, getOpenRequests, inheritedState?.budgets);
    this.identity.record = undefined;
    multiplexer.start();
    this.recovery.start();
  }

  /** Rejects if the rendezvous refuses the member. An unreachable rendezvous is retried in the background. */
  async waitForJoin(): Promise<void> {
    const { network } = this;
    const hasResult = (): boolean =>
      network.getStatus().state !== 'connecting' || !!network.getStatus().fault || !!this.linkShape.offline;
    await waitUntil(this.stateChanges, hasResult, this.clock, JOIN_TIMEOUT_MS);
    const { state, fault } = network.getStatus();
    if (state !== 'refused' || !fault) return;
    await this.leave(0);
    await this.releasePageLock();
    throw createErrorFromFault(fault);
  }

  getReservationService(budgetName: string): ReservationService | undefined {
    return this.budgets.findGate(budgetName);
  }

  submitJointRequest(parts: readonly JointPart[]): void {
    const entries = parts.map(([budgetName, request]) => ({
      target: this.budgets.findGate(budgetName)?.getJointTarget(request),
      request,
    }));
    const [missingName] = parts.find(([budgetName]) => !this.budgets.findGate(budgetName)) ?? [];
    if (missingName !== undefined)
      for (const [, request] of parts) request.reject(createDeletedError(missingName));
    else this.budgets.jointAdmission.submitRequests(entries as JointEntry[]);
  }

  getBudgetGenesis(budgetName: string): string | undefined {
    const scheduler = this.budgets.findScheduler(budgetName);
    return scheduler?.error?.code === 'budget-deleted' ? undefined : scheduler?.account.page.genesis;
  }

  openBudget(
    name: string,
    terms: BudgetTerms | undefined,
    timeoutMs: number,
    genesis?: string,
  ): Promise<string[]> {
    return this.budgetCommands.openBudget(name, terms, timeoutMs, genesis);
  }

  changeBudget(name: string, change: BudgetChange): Promise<void> {
    return this.budgetCommands.changeBudget(name, change);
  }

  listBudgets(): Promise<BudgetListEntry[]> {
    return this.budgetCommands.listBudgets();
  }

  async getArbiterTimeMs(): Promise<number> {
    return this.budgets.arbiterClock.estimateTimeMs();
  }

  deleteBudget(name: string): Promise<void> {
    return this.budgetCommands.deleteBudget(name);
  }

  async evict(peerId: string): Promise<void> {
    const { multiplexer } = this;
    if (peerId === multiplexer.localId || multiplexer.isReachable(peerId))
      throw new HeddleError('refused', `Member ${peerId} is alive, so it cannot be evicted; stop it first.`);
    const peer = multiplexer.peers.get(peerId);
    if (
      !(await this.agent.pages.evictMember(peerId, multiplexer.seam.getShardId?.() ?? 0)) &&
      !peer &&
      !multiplexer.departureEpochs.has(peerId)
    )
      throw createArgumentError(
        'peer',
        'the id of a member that holds units or is listed in peers()',
        peerId,
      );
    peer?.detector.markLost();
  }

  setHidden(isHidden: boolean): void {
    this.budgets.setHidden(isHidden);
  }

  advertise(budgetName: string, lane: string, units: number): void {
    this.runCommand(budgetName, (scheduler) => scheduler.advertiseDemand(lane, units));
  }

  pause(budgetName: string, durationMs: number, reason: string, key?: string): void {
    if (key === undefined)
      this.runCommand(budgetName, (scheduler) => scheduler.pauseAdmission(durationMs, reason));
    else this.setKeyPause(budgetName, key, durationMs);
  }

  resume(budgetName: string, key?: string): void {
    if (key === undefined) this.runCommand(budgetName, (scheduler) => scheduler.endPause());
    else this.setKeyPause(budgetName, key, undefined);
  }

  setAutomatic(budgetName: string, isAutomatic: boolean): void {
    this.runCommand(budgetName, (scheduler) => scheduler.setAutomatic(isAutomatic));
  }

  step(budgetName: string): void {
    this.runCommand(budgetName, (scheduler) => scheduler.runCycle('step'));
  }

  shape(shape: LinkShape): void {
    this.network.setShape(shape);
    this.linkShape = shape;
    this.multiplexer.sendHeartbeat();
    this.invalidateSnapshot();
  }

  decide(command: DecisionCommand): void {
    this.agent.handleCommand(command);
  }

  async recover(peerId: string): Promise<void> {
    await this.recovery.recoverPeer(peerId);
    await this.budgetCommands.waitForExchanges();
  }

  getBudgetSnapshot(budgetName: string): BudgetSnapshot {
    return this.budgets.getSnapshot(budgetName);
  }

  getLeafLanes(budgetName: string): string[] {
    return [...(this.budgets.findScheduler(budgetName)?.account.lanes.leaves.keys() ?? [])];
  }

  getClusterSnapshot(): ClusterSnapshot {
    const { multiplexer, network } = this;
    const { error } = this.budgets;
    const peers = this.state === 'left' ? [] : [...multiplexer.peers.values()];
    this.cachedSnapshot ??= {
      self: multiplexer.localId,
      state: this.state,
      shardId: network.seam.getShardId?.() ?? 0,
      ...(this.label && { label: this.label }),
      peers: peers.map((peer) => getPeerSnapshot(peer, network.seam)),
      recoverable: this.recovery.recoverableIds,
      budgets: this.budgets.listNames(),
      rendezvous: network.getStatus(),
      webrtc: network.hasWebRtc ?? false,
      shape: this.linkShape,
      droppedFrames: multiplexer.droppedFrameCount,
      fault: error && error.code !== 'closed' ? serializeFault(error) : null,
    };
    return this.cachedSnapshot;
  }

  leave(workTimeoutMs: number): Promise<void> {
    this.leavePromise ??= this.leaveRoom(workTimeoutMs);
    return this.leavePromise;
  }

  /** Leaves with no timeout, because no recovery can return the units of an identity whose storage was cleared. */
  retire(): Promise<void> {
    this.leavePromise ??= this.leaveRoom(Number.POSITIVE_INFINITY, true);
    return this.leavePromise;
  }

  releasePageLock(): Promise<void> {
    return this.identity.releasePageLock();
  }

  private setKeyPause(budgetName: string, key: string, durationMs: number | undefined): void {
    const gate = this.budgets.findGate(budgetName);
    if (gate instanceof KeyedGate) gate.setKeyPause(key, durationMs);
  }

  private runCommand(budgetName: string, command: (scheduler: BudgetScheduler) => void): void {
    const scheduler = this.budgets.findScheduler(budgetName);
    if (scheduler) guardCallback(command, this.handleError)(scheduler);
  }

  private async leaveRoom(workTimeoutMs: number, isRetiring = false): Promise<void> {
    const { budgets, multiplexer, network, stateChanges, clock } = this;
    this.state = 'leaving';
    budgets.haltBudgets(createClosedError());
    void this.agent.releaseClaims();
    const recoveryStopped = this.recovery.stop();
    await drainBudgets({ budgets, network, stateChanges, clock }, workTimeoutMs, isRetiring);
    await budgets.close().catch(this.handleError);
    multiplexer.broadcastLeave(multiplexer.localId, multiplexer.epoch);
    multiplexer.stop();
    await this.agent.close();
    await recoveryStopped;
    await network.close();
    await this.identity.releaseWorkerLock();
    this.state = 'left';
    this.invalidateSnapshot();
    this.snapshotNotifier.close();
  }

  private invalidateSnapshot(budgetName?: string): void {
    if (budgetName === undefined) this.cachedSnapshot = undefined;
    this.snapshotNotifier.markStale(budgetName);
  }
}
