import { bindAsyncContext } from '../base/async-context.ts';
import { checkFunction, checkName, checkObject, checkOptions, createArgumentError } from '../base/check.ts';
import type { Clock } from '../base/clock.ts';
import { Emitter, type Unsubscribe } from '../base/emitter.ts';
import { createAbortError, createDeletedError, HeddleError } from '../base/errors.ts';
import { checkBudgetSpec } from '../protocol/budget-spec.ts';
import type { BudgetTerms } from '../protocol/budget-terms.ts';
import { ARBITER_TIMEOUT_MS, type BudgetListEntry, type BudgetSpec } from '../protocol/budget-types.ts';
import type {
  Budget,
  Cluster,
  FetchNeed,
  FetchOptions,
  JointRunContext,
  KeyedBudget,
  Need,
  WaitOptions,
} from '../protocol/client-types.ts';
import type { ClusterEvent, ClusterSnapshot, PeerInfo } from '../protocol/cluster-types.ts';
import { createKindError } from '../protocol/key-exchange.ts';
import { checkLinkShape } from '../protocol/link-shape.ts';
import type { MemberNotification, MemberPort } from '../protocol/member-port.ts';
import type { RoomKeys } from '../protocol/room-keys.ts';
import { BudgetClient } from './budgets/budget.ts';
import { type BudgetHandleClient, isSameHandle } from './budgets/budget-handle.ts';
import { ClientContext } from './budgets/client-context.ts';
import { BudgetKeyClient, KeyedBudgetClient } from './budgets/keyed-budget.ts';
import { MultiBudgetRun, reserveAllBudgets } from './budgets/multi-budget-run.ts';
import { checkWaitOptions, EMPTY_OPTIONS, WAIT_OPTION_KEYS } from './budgets/wait-options.ts';
import { DecisionClient } from './decisions/decisions-client.ts';
import { wrapClusterFetch } from './fetch/fetch.ts';
import type { FetchHost } from './fetch/fetch-host.ts';
import { FETCH_COST_KEYS } from './fetch/fetch-options.ts';

/** How long a leaving member waits for open reservations to settle, so that their units return to the pool. */
const RESERVATION_DRAIN_TIMEOUT_MS = 1000;
/** Replaces `RESERVATION_DRAIN_TIMEOUT_MS` while a routine is running. */
const ROUTINE_DRAIN_TIMEOUT_MS = 30_000;
/** While a routine is running, `leave()` resolves after this timeout and the member continues to leave. */
const LEAVE_TIMEOUT_MS = 2000;

export interface ClusterClientOptions {
  port: MemberPort;
  clock: Clock;
  /** Encrypts lock values. */
  roomKeys: RoomKeys | undefined;
  logWarning(message: string): void;
  /** The target of `pagehide` and `pageshow` events. Absent in Node. */
  pageLifecycle?: Pick<Window, 'addEventListener'>;
}

/** Implements `Cluster` over a `MemberPort`. A page, a Node process and the simulator all use this class. */
export class ClusterClient implements Cluster {
  readonly network: Cluster['network'];
  private readonly port: MemberPort;
  private readonly decisionClient: DecisionClient;
  private readonly context: ClientContext;
  private readonly fetchHost: FetchHost;
  /** The ids of replaced workers. One whose storage was cleared still holds the leases of its running routines. */
  private readonly previousIds = new Set<string>();
  private readonly budgetClients = new Map<string, BudgetClient>();
  private readonly keyedClients = new WeakMap<BudgetClient, KeyedBudgetClient>();
  private readonly snapshotEmitter = new Emitter<[ClusterSnapshot]>();
  private readonly eventEmitter = new Emitter<[ClusterEvent]>();
  private readonly loggedWarnings = new Set<string>();
  private leavePromise: Promise<void> | undefined;

  readonly lock: Cluster['lock'] = (name, routine, options) =>
    this.decisionClient.lock(name, routine, options);
  readonly tryLock: Cluster['tryLock'] = (name, routine, options) =>
    this.decisionClient.lock(name, routine, options, true);
  readonly slots: Cluster['slots'] = (...args) => this.decisionClient.slots(...args);
  readonly releaseSlots: Cluster['releaseSlots'] = (...args) => this.decisionClient.releaseSlots(...args);
  readonly pulse: Cluster['pulse'] = (...args) => this.decisionClient.pulse(...args);
  readonly meter: Cluster['meter'] = (...args) => this.decisionClient.meter(...args);
  readonly elect: Cluster['elect'] = (...args) => this.decisionClient.elect(...args);
  readonly watchDecisions: Cluster['watchDecisions'] = (...args) =>
    this.decisionClient.watchDecisions(...args);
  private readonly options: ClusterClientOptions;

  constructor(options: ClusterClientOptions) {
    this.options = options;
    const { port, clock, roomKeys } = options;
    this.port = port;
    this.context = new ClientContext(clock);
    this.fetchHost = {
      clock,
      random: Math.random,
      logWarning: (message) => options.logWarning(message),
      // The request fails once the worker has terminated, and a response may arrive after that.
      getArbiterTimeMs: () => port.getArbiterTimeMs().catch(() => clock.wall()),
      runInBudgets: (needs, routine, waitOptions) =>
        this.run(needs, (run) => routine(run as MultiBudgetRun), waitOptions),
    };
    this.decisionClient = new DecisionClient({
      clock,
      room: roomKeys,
      sendCommand: (command) => port.decide(command),
    });
    this.decisionClient.onSlotsChange(() => this.notifySubscribers());
    this.network = { shape: (shape) => port.shape(checkLinkShape(shape)) };
    port.onNotification((notification) => this.handleNotification(notification));
    const { signal } = this.context.leaveController;
    // Releasing claims on `pagehide` lets other browsers acquire a closed tab's locks before its lease expires.
    options.pageLifecycle?.addEventListener('pagehide', () => this.decisionClient.suspendClaims(), {
      signal,
    });
    const handlePageShow = ({ persisted }: PageTransitionEvent) =>
      persisted && this.decisionClient.resumeClaims();
    options.pageLifecycle?.addEventListener('pageshow', handlePageShow, { signal });
  }

  get self(): string {
    return this.snapshot().self;
  }

  readonly snapshot = (): ClusterSnapshot => this.port.getClusterSnapshot();

  peers(): PeerInfo[] {
    return this.snapshot().peers;
  }

  readonly subscribe = (listener: (snapshot: ClusterSnapshot) => void): Unsubscribe => {
    checkFunction('listener', listener);
    return this.snapshotEmitter.on(bindAsyncContext(listener));
  };

  onEvent(listener: (event: ClusterEvent) => void): Unsubscribe {
    checkFunction('listener', listener);
    return this.eventEmitter.on(bindAsyncContext(listener));
  }

  async budget(rawName: string, spec?: BudgetSpec, options: WaitOptions = EMPTY_OPTIONS): Promise<Budget> {
    const name = checkName('name', rawName).normalize();
    const terms = spec === undefined ? undefined : checkBudgetSpec(spec);
    checkWaitOptions(options, WAIT_OPTION_KEYS);
    this.context.throwIfLeft();
    const differences = await this.openBudget(name, terms, options);
    const warningMessage = `Heddle: the spec argument of budget "${name}" is not in effect, because a later declaration or update() overrides it. ${differences.slice(0, 8).join(' ')}`;
    if (differences.length > 0 && !this.loggedWarnings.has(warningMessage)) {
      this.loggedWarnings.add(warningMessage);
      this.options.logWarning(warningMessage);
    }
    const previousBudget = this.budgetClients.get(name);
    if (previousBudget && !previousBudget.isDeleted) return previousBudget;
    const budget = new BudgetClient(name, this.port, this.context, this.fetchHost);
    this.budgetClients.set(name, budget);
    // The notification of the deletion may still be pending, and would reach only the new handle.
    previousBudget?.notifySubscribers();
    return budget;
  }

  async keyedBudget(name: string, spec?: BudgetSpec, options?: WaitOptions): Promise<KeyedBudget> {
    if (spec !== undefined) checkObject('A budget', spec);
    if (spec?.keyed === false) throw createArgumentError('keyed', 'true or absent in keyedBudget', false);
    const budget = (await this.budget(
      name,
      spec && { ...spec, keyed: spec.keyed ?? true },
      options,
    )) as BudgetClient;
    if (!budget.snapshot().spec.keyed) throw createKindError(budget.name, false);
    const keyedBudget = this.keyedClients.get(budget) ?? new KeyedBudgetClient(budget);
    this.keyedClients.set(budget, keyedBudget);
    return keyedBudget;
  }

  async listBudgets(): Promise<BudgetListEntry[]> {
    this.context.throwIfLeft();
    return this.port.listBudgets();
  }

  async deleteBudget(rawName: string): Promise<void> {
    const name = checkName('name', rawName).normalize();
    this.context.throwIfLeft();
    await this.port.deleteBudget(name);
  }

  async run<T>(
    needs: Need[],
    routine: (context: JointRunContext) => T | Promise<T>,
    options: WaitOptions = EMPTY_OPTIONS,
  ): Promise<T> {
    this.checkNeeds(needs, ['cost']);
    checkFunction('routine', routine);
    const maxWaitMs = checkWaitOptions(options, WAIT_OPTION_KEYS);
    const budgetRequests = needs.map(({ budget: handle, lane, cost = 1 }) => {
      const budget = handle as BudgetHandleClient;
      return [budget, budget.createRequest(lane, cost, maxWaitMs, options.signal)] as const;
    });
    return reserveAllBudgets(this.port, new Map(budgetRequests), (requestByBudget) =>
      new MultiBudgetRun(this.context, requestByBudget, options.signal).executeRoutine(routine),
    );
  }

  wrapFetch(needs: FetchNeed[], options?: FetchOptions): typeof fetch {
    this.checkNeeds(needs, [...FETCH_COST_KEYS, 'getKey']).forEach((budget, index) => {
      budget.checkLane(needs[index]?.lane as string);
    });
    return wrapClusterFetch(this.fetchHost, needs, options);
  }

  /** Returns the client of each entry of `needs`. An entry may have `budget`, `lane` and `optionKeys`. */
  private checkNeeds(needs: FetchNeed[], optionKeys: string[]): BudgetClient[] {
    if (!Array.isArray(needs) || needs.length === 0)
      throw createArgumentError('needs', 'an array of { budget, lane, cost }', needs);
    return needs.map((entry, index) => {
      checkOptions(`needs[${index}]`, entry, ['budget', 'lane', ...optionKeys]);
      const { budget, getKey } = entry;
      const isFamily = budget instanceof KeyedBudgetClient;
      const isClient = isFamily || budget instanceof BudgetClient || budget instanceof BudgetKeyClient;
      const client = isClient ? budget.budgetClient : undefined;
      if (client?.isDeleted) throw createDeletedError(client.name);
      const isRepeated = needs
        .slice(0, index)
        .some((other) => other.budget === budget || isSameHandle(other.budget, budget));
      if (!client || client !== this.budgetClients.get(client.name) || isRepeated)
        throw createArgumentError(`needs[${index}].budget`, 'a budget of this cluster, listed once', budget);
      if (isFamily && !optionKeys.includes('getKey'))
        throw createArgumentError(
          `needs[${index}].budget`,
          'one key of the keyed budget, from get(key)',
          client.name,
        );
      if (isFamily) checkFunction(`needs[${index}].getKey`, getKey);
      else if (getKey !== undefined)
        throw createArgumentError(`needs[${index}].getKey`, 'absent unless budget is a keyed budget', getKey);
      return client;
    });
  }

  async recover(peer: string): Promise<void> {
    checkName('peer', peer);
    this.context.throwIfLeft();
    await this.port.recover(peer);
  }

  async evict(peer: string): Promise<void> {
    checkName('peer', peer);
    this.context.throwIfLeft();
    await this.port.evict(peer);
  }

  leave(): Promise<void> {
    if (this.leavePromise) return this.leavePromise;
    const hasRunningRoutines = this.context.runningRoutineCount > 0;
    const closePromise = this.closeMember(
      hasRunningRoutines ? ROUTINE_DRAIN_TIMEOUT_MS : RESERVATION_DRAIN_TIMEOUT_MS,
    );
    if (!hasRunningRoutines) this.leavePromise = closePromise;
    // The caller may itself be a running routine, which would block the drain that it awaits.
    this.leavePromise ??= new Promise((resolve, reject) => {
      void closePromise.then(resolve, reject).then(this.options.clock.after(LEAVE_TIMEOUT_MS, resolve));
    });
    return this.leavePromise;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.leave();
  }

  /** Rejects when `signal` aborts, although the member's request to the arbiter cannot be cancelled. */
  private openBudget(name: string, terms: BudgetTerms | undefined, options: WaitOptions): Promise<string[]> {
    const { signal, maxWaitMs } = options;
    const { abortRegistry, clock } = this.context;
    if (signal?.aborted) throw createAbortError(signal);
    const { promise, resolve, reject } = Promise.withResolvers<string[]>();
    const abortable = { abort: (abortedSignal: AbortSignal) => reject(createAbortError(abortedSignal)) };
    if (signal) abortRegistry.registerItem(signal, abortable);
    const rejectWithTimeout = (): void => {
      const message = `The arbiter did not open budget "${name}" within maxWaitMs (${maxWaitMs}).`;
      reject(new HeddleError('timeout', message, { reason: 'unreachable' }));
    };
    // The member's own timeout excludes the arbiter's grace period. A known budget opens without the arbiter.
    const cancelTimeout = Number.isFinite(maxWaitMs)
      ? clock.after(maxWaitMs as number, () => this.snapshot().budgets.includes(name) || rejectWithTimeout())
      : undefined;
    this.port.openBudget(name, terms, maxWaitMs ?? ARBITER_TIMEOUT_MS).then(resolve, (error) => {
      if (maxWaitMs !== undefined && error?.code === 'arbiter-unreachable') rejectWithTimeout();
      else reject(error);
    });
    return promise.finally(() => {
      cancelTimeout?.();
      if (signal) abortRegistry.unregisterItem(signal, abortable);
    });
  }

  private async closeMember(drainTimeoutMs: number): Promise<void> {
    this.context.markLeft();
    this.decisionClient.close();
    await this.port.leave(drainTimeoutMs);
    // Open reservations still count against this identity, so it stays locked against recovery until they settle.
    await this.context.callWhenIdle(() => this.port.releasePageLock());
  }

  private handleNotification(notification: MemberNotification): void {
    if (notification.type === 'decision') this.decisionClient.handleEvent(notification.event);
    else if (notification.type === 'event') {
      const { event } = notification;
      if (event.type === 'WorkerRestarted') {
        this.previousIds.add(this.self);
        this.decisionClient.handleWorkerRestart();
      } else if (
        event.type === 'LeaseExpired' &&
        (event.peer === this.self || this.previousIds.has(event.peer))
      )
        this.budgetClients.get(event.budget)?.handleLeaseExpiry();
      this.eventEmitter.emit(event);
    } else if (notification.budget === undefined) this.notifySubscribers();
    else this.budgetClients.get(notification.budget)?.notifySubscribers();
  }

  private notifySubscribers(): void {
    if (this.snapshotEmitter.listenerCount > 0) this.snapshotEmitter.emit(this.snapshot());
  }
}
