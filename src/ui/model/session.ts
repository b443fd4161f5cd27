import type {
  Budget,
  Cluster,
  ClusterEvent,
  ClusterSnapshot,
  DecisionsSnapshot,
} from '../../platform/browser/index.ts';
import type { BudgetEdit } from './budget-changes.ts';
import {
  createMissingBudgets,
  fetchBudgets,
  isDeletionError,
  joinConsoleBudget,
  upgradePlayground,
} from './budget-setup.ts';
import { getDisplayName, registerMembers } from './display-identity.ts';
import { getDraftKey, useDrafts } from './drafts.ts';
import { EditQueue } from './edit-queue.ts';
import { EventLog } from './event-log.ts';
import { appendFrame } from './history.ts';
import { deleteMapEntry, setMapEntry } from './immutable-map.ts';
import { ManualLocks } from './manual-locks.ts';
import { ManualReservations } from './manual-reservations.ts';
import { DEFAULT_BUDGET_NAME, DEFAULT_BUDGET_SPEC } from './presets.ts';
import { type RoomConfig, saveToken } from './room.ts';
import { findRoomEntry, saveRoomEntry } from './room-list.ts';
import { SavedWork } from './saved-work.ts';
import {
  type ConsoleState,
  type ConsoleStores,
  combineStores,
  createStores,
  type DialogState,
  type ReadonlyStore,
} from './stores.ts';
import { TabCoordinator } from './tab-coordinator.ts';
import { saveTabValue, takeTabValue } from './tab-storage.ts';
import { createThrottledStore } from './throttled-store.ts';

const SAMPLE_INTERVAL_MS = 1_000;
const GENERATOR_INTERVAL_MS = 50;
const SERVER_TIMEOUT_MS = 2_000;
const ANIMATIONS_MAX = 8;
const ANIMATION_DURATION_MS = 1_200;

const serializePeerStates = ({ peers }: ClusterSnapshot): string =>
  peers.map(({ id, state }) => id + state).join();

/** The model of one tab in one room. Writes the snapshots and events of `cluster` to `stores`. */
export class ConsoleSession {
  readonly stores: ConsoleStores;
  /** The combined state of `stores`, updated synchronously, also while the tab is hidden. */
  readonly liveState: ReadonlyStore<ConsoleState>;
  /** The copy of `liveState` for rendering. All stores share one flush, so their updates render together. */
  readonly throttledState: ReadonlyStore<ConsoleState>;
  readonly tabCoordinator: TabCoordinator;
  readonly manualReservations: ManualReservations;
  readonly manualLocks: ManualLocks;
  readonly editQueue: EditQueue;
  private readonly savedWork: SavedWork;
  private readonly eventLog: EventLog;
  private readonly budgetsByName = new Map<string, Budget>();
  private readonly abortController = new AbortController();
  private readonly tickerWorker = new Worker(new URL('./ticker.ts', import.meta.url), { type: 'module' });
  private tickIntervalMs = 0;
  private sampledAtMs = 0;
  private serverReachableAtMs = performance.now();
  private nextAnimationId = 0;
  private isTokenSaved = false;
  readonly cluster: Cluster;
  readonly room: RoomConfig;

  constructor(cluster: Cluster, room: RoomConfig) {
    this.cluster = cluster;
    this.room = room;
    const { signal } = this.abortController;
    this.stores = createStores(cluster.snapshot());
    this.liveState = combineStores(this.stores);
    this.throttledState = createThrottledStore(this.liveState, signal);
    this.eventLog = new EventLog(cluster.self);
    this.manualReservations = new ManualReservations(this.stores.manualWork);
    this.manualLocks = new ManualLocks(cluster, this.stores.decisions);
    this.savedWork = new SavedWork(this);
    this.editQueue = new EditQueue(cluster, this.stores.edits, signal, (text) => this.logEditResult(text));
    this.tabCoordinator = new TabCoordinator({
      secret: room.secret,
      cluster,
      store: this.stores.cluster,
      getBudget: (name) => this.getBudget(name),
      onLinkChange: (memberId, previousShape, nextShape) =>
        this.updateEventLog((atMs) =>
          this.eventLog.recordLinkChange(memberId, previousShape, nextShape, atMs),
        ),
      onTabRemoved: (memberId) => {
        const { view } = this.stores;
        if (view.getState().networkTarget === memberId) view.setState({ networkTarget: cluster.self });
      },
    });
    for (const unsubscribe of [
      cluster.subscribe((snapshot) => this.handleClusterSnapshot(snapshot)),
      cluster.onEvent((event) => this.handleClusterEvent(event)),
      cluster.watchDecisions((snapshot) => this.handleDecisionsSnapshot(snapshot)),
      this.stores.cluster.subscribe(() => this.updateTickInterval()),
    ]) {
      signal.addEventListener('abort', unsubscribe);
    }
    addEventListener('pagehide', () => this.handlePageHide(), { signal });
    this.tickerWorker.onmessage = () => this.handleTick();
    this.handleClusterSnapshot(cluster.snapshot());
    this.sampleState();
    this.savedWork.restoreTabWork();
    this.editQueue.appendEdits(takeTabValue<BudgetEdit[]>(`${room.secret}/edits`) ?? []);
    this.createRoomBudgets().catch(this.handleBudgetError);
  }

  /** Displays `budgetError`, unless it only reports that the budget was deleted or that the tab has left. */
  readonly handleBudgetError = (budgetError: Error & { code?: string }): void => {
    if (!isDeletionError(budgetError) && budgetError.code !== 'closed')
      this.stores.cluster.setState({ budgetError });
  };

  getBudget(name: string): Budget | undefined {
    return this.budgetsByName.get(name);
  }

  /** Selects budget `name` whenever this tab opens it, also after a reload. */
  preferBudget(name: string): void {
    useDrafts.setState({ [getDraftKey(this.room.secret, 'budget')]: name });
  }

  selectBudget(name: string): void {
    this.preferBudget(name);
    this.stores.view.setState({ selectedBudgetName: name });
  }

  logEditResult(text: string): void {
    this.updateEventLog((atMs) => this.eventLog.recordEditResult(text, atMs));
  }

  showDialog(openDialog: DialogState | undefined): void {
    this.stores.view.setState({ openDialog });
  }

  /** Writes each snapshot of `budget` to the cluster store. Returns the unsubscribe function. */
  subscribeToBudget(budget: Budget): () => void {
    const { name } = budget;
    const { cluster, view } = this.stores;
    const storeSnapshot = (): void => {
      const { budgets } = cluster.getState();
      const snapshot = budget.snapshot();
      const wasPaused = Boolean(budgets.get(name)?.paused);
      cluster.setState({ budgets: setMapEntry(budgets, name, snapshot) });
      this.updateEventLog((atMs) => this.eventLog.recordPauseChange(wasPaused, snapshot, atMs));
    };
    this.budgetsByName.set(name, budget);
    storeSnapshot();
    cluster.setState({ hasNoBudgets: false });
    const preferredName = useDrafts.getState()[getDraftKey(this.room.secret, 'budget')];
    if (view.getState().selectedBudgetName === undefined || name === preferredName)
      view.setState({ selectedBudgetName: name });
    if (this.cluster.snapshot().state === 'joined' && joinConsoleBudget(this.room, budget))
      cluster.setState(({ participantBudgetNames }) => ({
        participantBudgetNames: new Set(participantBudgetNames).add(name),
      }));
    upgradePlayground(this.room, budget).catch(this.handleBudgetError);
    this.savedWork.restoreBudgetWork(budget);
    const unsubscribe = budget.subscribe(storeSnapshot);
    return () => {
      unsubscribe();
      if (isDeletionError(budget.snapshot().fault) || !this.cluster.snapshot().budgets.includes(name))
        this.removeDeletedBudget(name);
    };
  }

  addDefaultBudget(): void {
    this.editQueue.submitEdit(DEFAULT_BUDGET_NAME, 'Add a playground budget', {
      kind: 'create',
      spec: DEFAULT_BUDGET_SPEC,
    });
  }

  /** Restores the links of this browser's tabs, and replaces the playground budget with a new one. */
  resetPlayground(): void {
    this.tabCoordinator.restoreLinks([...this.stores.cluster.getState().tabs.keys()]);
    this.preferBudget(DEFAULT_BUDGET_NAME);
    this.editQueue.submitEdit(DEFAULT_BUDGET_NAME, 'Reset the playground', {
      kind: 'recreate',
      spec: DEFAULT_BUDGET_SPEC,
    });
  }

  /** Copies the history to `replay` and displays its last frame. Sampling and generators continue. */
  startReplay(): void {
    this.sampleState();
    this.stores.history.setState(({ frames, entries }) => ({
      replay: { frames, entries, index: frames.length - 1 },
    }));
  }

  seekReplay(frameIndex: number): void {
    if (!this.stores.history.getState().replay) this.startReplay();
    this.stores.history.setState(({ replay }) => ({
      replay: replay && { ...replay, index: Math.min(frameIndex, replay.frames.length - 1) },
    }));
  }

  stopReplay(): void {
    this.stores.history.setState({ replay: null });
  }

  async leaveRoom(): Promise<void> {
    this.stopWork();
    await this.cluster.leave();
  }

  close(): void {
    this.saveEdits();
    this.stopWork();
    this.abortController.abort();
  }

  private stopWork(): void {
    this.tickerWorker.terminate();
    this.tabCoordinator.close();
    this.manualReservations.cancelAllReservations();
    this.manualLocks.releaseAllLocks();
  }

  private handlePageHide(): void {
    this.savedWork.saveWork();
    this.saveEdits();
    this.tabCoordinator.close();
  }

  private saveEdits(): void {
    saveTabValue(`${this.room.secret}/edits`, this.stores.edits.getState().edits);
  }

  private async createRoomBudgets(): Promise<void> {
    const { cluster, room } = this;
    await createMissingBudgets(cluster, room.budgets);
    const entry = findRoomEntry(room.secret);
    if (entry?.pendingBudgetsJson) saveRoomEntry({ ...entry, pendingBudgetsJson: undefined });
    if (Object.keys(room.budgets).length === 0 && (await fetchBudgets(cluster)).length === 0)
      this.stores.cluster.setState({ hasNoBudgets: true });
  }

  private removeDeletedBudget(name: string): void {
    const { cluster, view } = this.stores;
    const budgets = deleteMapEntry(cluster.getState().budgets, name);
    this.budgetsByName.delete(name);
    this.updateEventLog((atMs) => this.eventLog.recordDeletion(name, atMs));
    this.manualReservations.discardBudget(name);
    this.tabCoordinator.stopBudgetGenerators(name);
    if (view.getState().selectedBudgetName === name)
      view.setState({ selectedBudgetName: budgets.keys().next().value });
    cluster.setState({ budgets, hasNoBudgets: budgets.size === 0 });
  }

  private handleClusterSnapshot(snapshot: ClusterSnapshot): void {
    const previousSnapshot = this.stores.cluster.getState().snapshot;
    const previousNames = new Map(snapshot.peers.map(({ id }) => [id, getDisplayName(id)]));
    registerMembers([{ id: snapshot.self, label: snapshot.label }, ...snapshot.peers]);
    this.updateEventLog(() => {
      for (const [id, previousName] of previousNames) this.eventLog.renameMember(id, previousName);
    });
    this.stores.cluster.setState({ snapshot });
    if (!this.isTokenSaved && this.room.token && snapshot.rendezvous.state === 'open') {
      this.isTokenSaved = true;
      saveToken(this.room.token);
    }
    for (const memberId of snapshot.recoverable) {
      if (!previousSnapshot.recoverable.includes(memberId)) this.tabCoordinator.removeDeadTab(memberId);
    }
    if (serializePeerStates(snapshot) === serializePeerStates(previousSnapshot)) return;
    this.tabCoordinator.broadcastState();
    this.sampleState();
  }

  private handleClusterEvent(event: ClusterEvent): void {
    this.updateEventLog((atMs) => this.eventLog.recordEvent(event, atMs));
    if (event.type === 'LeaseExpired' && event.peer === this.cluster.self)
      this.stores.cluster.setState(({ expiredBudgetNames }) => ({
        expiredBudgetNames: [...expiredBudgetNames, event.budget],
      }));
    if (event.type !== 'Transfer') return;
    const { transferAnimations, selectedBudgetName } = this.stores.view.getState();
    const atMs = performance.now();
    const activeAnimations = transferAnimations.filter(
      (animation) => atMs - animation.atMs < ANIMATION_DURATION_MS,
    );
    if (event.budget !== selectedBudgetName || activeAnimations.length >= ANIMATIONS_MAX) return;
    this.stores.view.setState({
      transferAnimations: [...activeAnimations, { ...event, id: this.nextAnimationId++, atMs }],
    });
  }

  private handleDecisionsSnapshot(snapshot: DecisionsSnapshot): void {
    const previousSnapshot = this.stores.cluster.getState().decisions;
    this.stores.cluster.setState({ decisions: snapshot });
    if (!previousSnapshot) return;
    this.updateEventLog((atMs) => this.eventLog.recordDecisionChanges(previousSnapshot, snapshot, atMs));
  }

  private updateEventLog(recordChange: (atMs: number) => void): void {
    recordChange(Date.now());
    const { entries } = this.eventLog;
    if (entries !== this.stores.history.getState().entries) this.stores.history.setState({ entries });
  }

  private updateTickInterval(): void {
    const intervalMs = this.tabCoordinator.isGenerating ? GENERATOR_INTERVAL_MS : SAMPLE_INTERVAL_MS / 2;
    if (intervalMs !== this.tickIntervalMs) this.tickerWorker.postMessage(intervalMs);
    this.tickIntervalMs = intervalMs;
  }

  private handleTick(): void {
    this.tabCoordinator.tickGenerators();
    if (performance.now() - this.sampledAtMs < SAMPLE_INTERVAL_MS - GENERATOR_INTERVAL_MS) return;
    this.tabCoordinator.broadcastState();
    this.sampleState();
  }

  /** Appends a history frame, updates the connection state, and clears the animations once all have ended. */
  private sampleState(): void {
    const { cluster, history, view } = this.stores;
    const nowMs = performance.now();
    this.sampledAtMs = nowMs;
    history.setState(({ frames }) => ({ frames: appendFrame(frames, cluster.getState(), Date.now()) }));

    const { rendezvous, shape } = cluster.getState().snapshot;
    if (rendezvous.state !== 'connecting' || shape.offline) this.serverReachableAtMs = nowMs;
    const isServerUnreachable =
      rendezvous.kind === 'server' && nowMs - this.serverReachableAtMs > SERVER_TIMEOUT_MS;
    cluster.setState({ isServerUnreachable, ...(rendezvous.state === 'open' && { expiredBudgetNames: [] }) });
    if (isServerUnreachable || rendezvous.state === 'open')
      this.updateEventLog((atMs) => this.eventLog.recordServerState(isServerUnreachable, atMs));

    const lastAnimation = view.getState().transferAnimations.at(-1);
    if (lastAnimation && nowMs - lastAnimation.atMs >= ANIMATION_DURATION_MS)
      view.setState({ transferAnimations: [] });
  }
}
