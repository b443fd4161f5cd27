import { Emitter } from '../../base/emitter.ts';
import {
  convertToFault,
  createClosedError,
  createErrorFromFault,
  HeddleError,
  serializeFault,
} from '../../base/errors.ts';
import type { CheckedJoinOptions } from '../../client/join-options.ts';
import type { BudgetChange, BudgetTerms } from '../../protocol/budget-terms.ts';
import type { BudgetListEntry, BudgetSnapshot } from '../../protocol/budget-types.ts';
import type { ClusterSnapshot } from '../../protocol/cluster-types.ts';
import type { DecisionCommand } from '../../protocol/decision-types.ts';
import type { InheritedState } from '../../protocol/inherited-state.ts';
import type { JointPart, MemberNotification, MemberPort } from '../../protocol/member-port.ts';
import type { MessageBatcher } from '../../protocol/message-batcher.ts';
import type { ReservationService } from '../../protocol/reservation-request.ts';
import { getRemainingMs } from '../../protocol/timestamp.ts';
import type { MessageToWorker, WorkerCommand, WorkerRequest } from '../../protocol/worker-messages.ts';
import type { LinkShape } from '../../seam/seam.ts';
import type { PageEnvironment } from './page-environment.ts';
import { PageServices } from './page-services.ts';
import { PendingRequests, type RequestBudget } from './pending-requests.ts';
import { RetiringWorkers } from './retiring-workers.ts';
import {
  type MemberMessage,
  openWorkerConnection,
  type WorkerConnection,
  type WorkerEvents,
} from './worker-connection.ts';

/** Startup fails after `START_ATTEMPTS_MAX` consecutive workers have terminated before sending `started`. */
const START_ATTEMPTS_MAX = 3;
/**
 * How long `pagehide` blocks so that the worker can release the page's claims at the arbiter. The browser terminates
 * the worker with its page and discards its unread messages, and an unloading page cannot await a response.
 */
const UNLOAD_DELAY_MS = 30;

interface PendingCall extends PromiseWithResolvers<unknown> {
  request: WorkerRequest;
}

interface OpenBudget extends RequestBudget {
  readonly genesis: string;
  declaredTerms: BudgetTerms | undefined;
}

/** The `MemberPort` of a member that runs in a worker. It replaces a terminated worker and replays its state. */
export class WorkerPort implements MemberPort {
  private readonly notificationEmitter = new Emitter<[MemberNotification]>();
  private readonly pageServices: PageServices;
  private readonly pendingRequests: PendingRequests;
  private readonly retiringWorkers: RetiringWorkers;
  private readonly pendingCallById = new Map<number, PendingCall>();
  /** The last command for each setting, which is replayed to a replacement worker. */
  private readonly persistentCommands = new Map<string, WorkerCommand>();
  /** Other commands that were issued while no worker was running. */
  private readonly queuedCommands: WorkerCommand[] = [];
  /** Excludes deleted budgets. */
  private readonly openBudgets = new Map<string, OpenBudget>();
  private readonly budgetSnapshots = new Map<string, BudgetSnapshot>();
  private clusterSnapshot: ClusterSnapshot | undefined;
  private connection: WorkerConnection | undefined;
  /** The batcher of `connection` once its worker has sent `started`, and otherwise undefined. */
  private batcher: MessageBatcher<MessageToWorker> | undefined;
  private terminalError: HeddleError | undefined;
  /** Defined from `storage-cleared` until the replacement worker has started. */
  private inheritedState: InheritedState | undefined;
  private wasStorageCleared = false;
  /** A replacement worker starts with this shape, so that it sends no frame before the replay of the commands. */
  private linkShape: LinkShape | undefined;
  private isSlim: boolean;
  private isLeaving = false;
  private lastCallId = 0;
  private isUnloading = false;
  private epoch = 0;
  private readonly options: CheckedJoinOptions;
  private readonly environment: PageEnvironment;

  readonly onNotification = this.notificationEmitter.on;

  constructor(options: CheckedJoinOptions, environment: PageEnvironment) {
    this.options = options;
    this.environment = environment;
    this.linkShape = options.shape;
    this.isSlim = options.signaling !== undefined;
    this.pageServices = new PageServices(environment);
    this.pendingRequests = new PendingRequests(environment.clock, () => this.batcher?.getPendingBatch());
    this.retiringWorkers = new RetiringWorkers(environment.clock, (notification) =>
      this.notificationEmitter.emit(notification),
    );
  }

  async startMember(): Promise<void> {
    try {
      await this.startWorker();
      // The batch that contained `started` may also have contained `failed`.
      if (this.terminalError) throw this.terminalError;
      this.environment.pageLifecycle.addEventListener('pagehide', this.handlePageHide);
      this.environment.pageLifecycle.addEventListener('visibilitychange', this.handleVisibilityChange);
      this.handleVisibilityChange();
    } catch (error) {
      await this.releasePageLock();
      throw error;
    }
  }

  getReservationService(budgetName: string): ReservationService | undefined {
    const budget = this.openBudgets.get(budgetName);
    return budget && this.pendingRequests.createReservationService(budget);
  }

  submitJointRequest(parts: readonly JointPart[]): void {
    this.pendingRequests.submitJointRequest(
      parts.map(([budgetName, request]) => [this.openBudgets.get(budgetName) as OpenBudget, request]),
    );
  }

  getBudgetGenesis(budgetName: string): string | undefined {
    return this.openBudgets.get(budgetName)?.genesis;
  }

  getClusterSnapshot(): ClusterSnapshot {
    return this.clusterSnapshot as ClusterSnapshot;
  }

  getBudgetSnapshot(budgetName: string): BudgetSnapshot {
    return this.budgetSnapshots.get(budgetName) as BudgetSnapshot;
  }

  getLeafLanes(budgetName: string): string[] {
    return this.getBudgetSnapshot(budgetName).lanes.flatMap(({ lane, leaf }) => (leaf ? lane : []));
  }

  advertise(...args: [budgetName: string, lane: string, units: number]): void {
    this.sendCommand({ method: 'advertise', args }, JSON.stringify(args.slice(0, 2)));
  }

  pause(...args: [budgetName: string, durationMs: number, reason: string, key?: string]): void {
    this.sendCommand({ method: 'pause', args });
  }

  resume(...args: [budgetName: string, key?: string]): void {
    this.sendCommand({ method: 'resume', args });
  }

  setAutomatic(...args: [budgetName: string, isAutomatic: boolean]): void {
    this.sendCommand({ method: 'setAutomatic', args }, `automatic ${args[0]}`);
  }

  setHidden(isHidden: boolean): void {
    this.sendCommand({ method: 'setHidden', args: [isHidden] }, 'hidden');
  }

  step(budgetName: string): void {
    this.sendCommand({ method: 'step', args: [budgetName] });
  }

  shape(linkShape: LinkShape): void {
    this.linkShape = linkShape;
    this.sendCommand({ method: 'shape', args: [linkShape] }, 'link shape');
  }

  decide(command: DecisionCommand): void {
    const sendDecisionCommand = (): void => this.sendCommand({ method: 'decide', args: [command] });
    if (this.isUnloading && this.batcher && command.type === 'claims') {
      this.batcher.runBatched(sendDecisionCommand);
      this.environment.blockThread(UNLOAD_DELAY_MS);
    } else sendDecisionCommand();
  }

  async openBudget(name: string, terms: BudgetTerms | undefined, timeoutMs: number): Promise<string[]> {
    const differences = await this.sendRequest<string[]>({
      method: 'openBudget',
      args: [name, terms, timeoutMs],
    });
    const budget = this.openBudgets.get(name);
    if (budget && terms) budget.declaredTerms = terms;
    return differences;
  }

  changeBudget(name: string, change: BudgetChange): Promise<void> {
    return this.sendRequest({ method: 'changeBudget', args: [name, change] });
  }

  listBudgets(): Promise<BudgetListEntry[]> {
    return this.sendRequest({ method: 'listBudgets', args: [] });
  }

  getArbiterTimeMs(): Promise<number> {
    return this.sendRequest({ method: 'getArbiterTimeMs', args: [] });
  }

  deleteBudget(name: string): Promise<void> {
    return this.sendRequest({ method: 'deleteBudget', args: [name] });
  }

  evict(peerId: string): Promise<void> {
    return this.sendRequest({ method: 'evict', args: [peerId] });
  }

  recover(peerId: string): Promise<void> {
    return this.sendRequest({ method: 'recover', args: [peerId] });
  }

  async leave(drainTimeoutMs: number): Promise<void> {
    this.isLeaving = true;
    await Promise.all([
      // If the worker has failed, the member's units are not returned, and stay recoverable.
      this.sendRequest({ method: 'leave', args: [drainTimeoutMs] }).catch(() => {}),
      this.retiringWorkers.waitForTermination(drainTimeoutMs),
    ]);
    this.closePort(createClosedError());
  }

  releasePageLock(): Promise<void> {
    return this.pageServices.releaseLocks();
  }

  private readonly handleVisibilityChange = (): void => this.setHidden(this.environment.isHidden());

  /** Registered before the `pagehide` listener of `ClusterClient`, which releases the page's claims. */
  private readonly handlePageHide = (): void => {
    this.isUnloading = true;
    const reservations = this.pendingRequests.listCancelledOnReload();
    if (reservations.length > 0) {
      const identityId = this.getClusterSnapshot().self;
      this.environment.saveCancelledReservations({ identityId, epoch: this.epoch, reservations });
    }
    // This timer fires only if the page is restored from the back/forward cache.
    this.environment.clock.after(0, () => {
      this.isUnloading = false;
      this.environment.saveCancelledReservations(undefined);
    });
    this.pageServices.closeLinks();
  };

  /** A command with a `settingKey` replaces the previous command with that key in `persistentCommands`. */
  private sendCommand(command: WorkerCommand, settingKey?: string): void {
    if (settingKey) this.persistentCommands.set(settingKey, command);
    if (this.batcher) this.batcher.sendMessage({ type: 'command', ...command });
    else if (!settingKey && !this.terminalError) this.queuedCommands.push(command);
  }

  private sendRequest<Result>(request: WorkerRequest): Promise<Result> {
    if (this.terminalError) return Promise.reject(this.terminalError);
    const id = ++this.lastCallId;
    const pendingCall = { request, ...Promise.withResolvers() };
    this.pendingCallById.set(id, pendingCall);
    this.batcher?.sendMessage({ type: 'request', id, ...request });
    return pendingCall.promise as Promise<Result>;
  }

  private async startWorker(): Promise<void> {
    for (let attemptCount = 1; !(await this.tryStartWorker()); attemptCount++) {
      if (attemptCount < START_ATTEMPTS_MAX) continue;
      throw new HeddleError(
        'worker-failed',
        `The Heddle worker terminated during startup ${START_ATTEMPTS_MAX} times in a row; check the browser console for its error.`,
      );
    }
    this.pageServices.retainIdentity(this.getClusterSnapshot().self);
  }

  /** Resolves to false if the worker terminates before it sends `started`. */
  private tryStartWorker(): Promise<boolean> {
    const { environment, pendingRequests, clusterSnapshot, inheritedState } = this;
    const { promise, resolve, reject } = Promise.withResolvers<boolean>();
    let hasStarted = false;
    const handleTermination = (): void => {
      this.terminateWorker();
      if (hasStarted) this.restartWorker();
      else resolve(false);
    };
    const events: WorkerEvents = {
      onStart: (epoch) => {
        this.epoch = epoch;
        hasStarted = true;
        this.inheritedState = undefined;
        this.replayState(connection.batcher);
        resolve(true);
      },
      onStorageCleared: (state) => {
        this.wasStorageCleared = true;
        if (!hasStarted) handleTermination();
        else if (!this.isLeaving) this.replaceIdentity(connection, state);
      },
      onAdmission: (requestId) => pendingRequests.admitRequest(requestId),
      onMessage: (message) => this.handleMessage(message, connection.batcher),
      onTermination: handleTermination,
      onFailure: (error) => {
        this.terminateWorker();
        if (hasStarted) this.closePort(error);
        else if (this.isSlim && error.code === 'worker-failed') {
          // A site that copies the worker's script itself may serve only `worker.js`.
          this.isSlim = false;
          resolve(this.tryStartWorker());
        } else reject(error);
      },
    };
    const connection = openWorkerConnection(environment, events, {
      isSlim: this.isSlim,
      sharesLockScope: !this.wasStorageCleared,
    });
    this.connection = connection;
    const { dataDir: _, ...joinOptions } = this.options;
    connection.batcher.sendMessage({
      type: 'start',
      options: {
        ...joinOptions,
        shape: this.linkShape,
        hasWebRtc: environment.hasWebRtc,
        preferredIdentity: clusterSnapshot
          ? { id: clusterSnapshot.self, isTerminating: true }
          : environment.readPreferredIdentity(),
        adoptedReservations: clusterSnapshot && !inheritedState ? pendingRequests.beginAdoption() : undefined,
        inheritedState,
        cancelledReservations: clusterSnapshot ? undefined : environment.readCancelledReservations(),
      },
    });
    return promise;
  }

  private terminateWorker(): void {
    this.connection?.terminateWorker();
    this.connection = this.batcher = undefined;
    this.pageServices.closeLinks();
  }

  /** Starts a worker with a new identity, while that of `connection` settles its open reservations and leaves. */
  private replaceIdentity(connection: WorkerConnection, state: InheritedState): void {
    this.inheritedState = state;
    this.connection = this.batcher = undefined;
    this.pageServices.closeLinks();
    this.pendingRequests.detachOpenRequests(() => connection.batcher.getPendingBatch());
    for (const [name, { paused }] of this.budgetSnapshots)
      if (paused && this.openBudgets.has(name)) this.pause(name, paused.forMs, paused.reason);
    // The page drops its grants in `restartWorker`, before the retiring member releases them.
    this.restartWorker();
    this.retiringWorkers.retireWorker(connection);
  }

  private restartWorker(): void {
    // `changeBudget` and `deleteBudget` are not idempotent, so they are rejected instead of replayed.
    for (const [id, { request, reject }] of this.pendingCallById) {
      if (request.method !== 'changeBudget' && request.method !== 'deleteBudget') continue;
      this.pendingCallById.delete(id);
      const description = `The worker terminated during an update or deletion of budget "${request.args[0]}"`;
      reject(new HeddleError('worker-failed', `${description}; listBudgets() shows whether it was applied.`));
    }
    // The client drops its locks, slots and leadership now, before the new epoch lets the arbiter reassign them.
    this.notificationEmitter.emit({ type: 'event', event: { type: 'WorkerRestarted' } });
    this.startWorker().catch((error) =>
      this.closePort(createErrorFromFault(convertToFault(error, 'worker-failed'))),
    );
  }

  /** Sends a started worker the pending calls, open budgets, commands and reservation requests, in that order. */
  private replayState(batcher: MessageBatcher<MessageToWorker>): void {
    this.batcher = batcher;
    this.sendPageTime();
    for (const [id, { request }] of this.pendingCallById)
      batcher.sendMessage({ type: 'request', id, ...request });
    for (const budget of this.openBudgets.values()) this.reopenBudget(budget);
    for (const command of [...this.persistentCommands.values(), ...this.queuedCommands.splice(0)])
      this.sendCommand(command);
    this.pendingRequests.replayRequests(batcher.getPendingBatch());
  }

  /** Passes `genesis`, so that the worker does not create the budget again if it has been deleted. */
  private reopenBudget(budget: OpenBudget): void {
    const { name, declaredTerms, genesis } = budget;
    const args: Parameters<MemberPort['openBudget']> = [
      name,
      declaredTerms,
      Number.POSITIVE_INFINITY,
      genesis,
    ];
    // After any other error, the budget's reservation requests reject, which reports the error to callers.
    this.sendRequest({ method: 'openBudget', args }).catch(({ code }: HeddleError) => {
      if (code !== 'budget-deleted' || budget.isDeleted) return;
      this.removeDeletedBudget(budget);
      this.notificationEmitter.emit({ type: 'changed', budget: name });
    });
  }

  private removeDeletedBudget(budget: OpenBudget): void {
    this.openBudgets.delete(budget.name);
    this.pendingRequests.markBudgetDeleted(budget);
    for (const [settingKey, { args }] of this.persistentCommands)
      if (args[0] === budget.name) this.persistentCommands.delete(settingKey);
  }

  /** Replaces the entry of `name` in `openBudgets` if `genesis` shows that the budget is new or deleted. */
  private updateBudgetGenesis(name: string, genesis: string | undefined): void {
    const budget = this.openBudgets.get(name);
    if (budget?.genesis === genesis) return;
    if (budget) this.removeDeletedBudget(budget);
    if (genesis) this.openBudgets.set(name, { name, genesis, isDeleted: false, declaredTerms: undefined });
  }

  private sendPageTime(): void {
    this.batcher?.sendMessage({ type: 'page-time', nowMs: this.environment.clock.now() });
  }

  private handleMessage(message: MemberMessage, batcher: MessageBatcher<MessageToWorker>): void {
    switch (message.type) {
      case 'reject-reservation':
        this.pendingRequests.rejectRequest(message.id, message.fault);
        break;
      case 'response': {
        const pendingCall = this.pendingCallById.get(message.id);
        this.pendingCallById.delete(message.id);
        if (message.fault) pendingCall?.reject(createErrorFromFault(message.fault));
        else pendingCall?.resolve(message.value);
        break;
      }
      case 'cluster-snapshot':
        this.setClusterSnapshot(message.snapshot);
        break;
      case 'budget-snapshot':
        this.updateBudgetGenesis(message.snapshot.name, message.genesis);
        this.setBudgetSnapshot(message.snapshot);
        break;
      case 'lease-deadline':
        this.pendingRequests.leaseDeadlineByBudget.set(message.budgetName, message.deadline);
        // A reading that was delayed in transit makes deadlines early, until a later reading replaces it.
        this.sendPageTime();
        break;
      case 'notification':
        this.notificationEmitter.emit(message.notification);
        break;
      default:
        this.pageServices.handleMessage(message, batcher);
    }
  }

  private setClusterSnapshot(snapshot: ClusterSnapshot): void {
    this.clusterSnapshot = snapshot;
    this.notificationEmitter.emit({ type: 'changed', budget: undefined });
  }

  private setBudgetSnapshot(snapshot: BudgetSnapshot): void {
    const budget = this.openBudgets.get(snapshot.name);
    if (budget) budget.countsStarts = !!(snapshot.spec.countFrom ?? snapshot.spec.burst);
    this.budgetSnapshots.set(snapshot.name, snapshot);
    this.notificationEmitter.emit({ type: 'changed', budget: snapshot.name });
  }

  /** A failed worker neither renews its leases nor reports their expiry, and routines may still be running. */
  private scheduleLeaseExpiries(): void {
    const { clock } = this.environment;
    for (const [budget, deadline] of this.pendingRequests.leaseDeadlineByBudget) {
      if (!deadline) continue;
      const event = { type: 'LeaseExpired', budget, peer: this.getClusterSnapshot().self } as const;
      clock.after(getRemainingMs(clock, deadline), () =>
        this.notificationEmitter.emit({ type: 'event', event }),
      );
    }
  }

  /** Terminates the worker permanently, and rejects all pending and later calls with `error`. */
  private closePort(error: HeddleError): void {
    if (this.terminalError) return;
    this.terminalError = error;
    this.terminateWorker();
    this.environment.pageLifecycle.removeEventListener('pagehide', this.handlePageHide);
    this.environment.pageLifecycle.removeEventListener('visibilitychange', this.handleVisibilityChange);
    this.pendingRequests.rejectAllRequests(error);
    for (const { reject } of this.pendingCallById.values()) reject(error);
    this.pendingCallById.clear();
    const fault = error.code === 'closed' ? null : serializeFault(error);
    this.setClusterSnapshot({ ...this.getClusterSnapshot(), state: 'left', peers: [], fault });
    if (!fault) return;
    this.scheduleLeaseExpiries();
    for (const snapshot of this.budgetSnapshots.values())
      this.setBudgetSnapshot({ ...snapshot, waiting: [], fault });
    this.notificationEmitter.emit({ type: 'decision', event: { type: 'fault', fault } });
    this.notificationEmitter.emit({ type: 'decision', event: { type: 'closed' } });
  }
}
