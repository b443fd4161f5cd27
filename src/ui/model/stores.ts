import { createStore, type StoreApi } from 'zustand';
import type {
  BudgetSnapshot,
  ClusterSnapshot,
  DecisionsSnapshot,
  ElectOptions,
  LinkShape,
} from '../../platform/browser/index.ts';
import type { ActionOutcome } from './action-outcome.ts';
import type { BudgetEdit } from './budget-changes.ts';
import type { LogEntry, TransferAnimation } from './event-log.ts';
import type { GeneratorStatus } from './generators.ts';
import type { PulseStatus } from './manual-pulses.ts';

/** The state that a console tab broadcasts to the other console tabs of its browser. */
export interface TabState {
  shape: LinkShape;
  /** Ids of the peers whose state is not `alive` in that tab. */
  cannotHear: string[];
  generators: GeneratorStatus[];
  pulses: PulseStatus[];
}

/** The input of the Mesh, Books, Lanes and Decisions panels. Both the live state and a history frame implement it. */
export interface ClusterView {
  snapshot: ClusterSnapshot;
  budgets: ReadonlyMap<string, BudgetSnapshot>;
  /** Keyed by member id, including this tab. Only these members accept link and generator commands. */
  tabs: ReadonlyMap<string, TabState>;
  decisions: DecisionsSnapshot | undefined;
}

export interface ClusterState extends ClusterView {
  /** The budgets in which this tab is a participant. It observes the others. */
  participantBudgetNames: ReadonlySet<string>;
  /** The budgets on which this tab’s lease has expired since it was last connected to the arbiter. */
  expiredBudgetNames: readonly string[];
  /** True if the arbiter listed no budget, or the last one was deleted. */
  hasNoBudgets: boolean;
  /** The last error from listing or opening a budget. */
  budgetError: Error | undefined;
  /** True once connecting to the server exceeds SERVER_TIMEOUT_MS, unless `shape.offline` is set. */
  isServerUnreachable: boolean;
}

export interface HistoryFrame extends ClusterView {
  atMs: number;
}

/** A copy of the history from when the user paused, and the index of the displayed frame. */
export interface Replay {
  frames: readonly HistoryFrame[];
  entries: readonly LogEntry[];
  index: number;
}

export interface HistoryState {
  frames: readonly HistoryFrame[];
  entries: readonly LogEntry[];
  /** Null while the panels display the live state. */
  replay: Replay | null;
}

/** A reservation requested in the Work panel. `isReserved` is false until it is admitted. */
export interface ManualReservation {
  id: string;
  budgetName: string;
  lane: string;
  cost: number;
  isReserved: boolean;
}

export interface ManualWorkState {
  reservations: readonly ManualReservation[];
  /** The outcome of the last action in the Work panel. */
  workOutcome: ActionOutcome | undefined;
  canRepeatCompletion: boolean;
  /** The outcome of the last recovery or eviction. */
  recoveryOutcome: ActionOutcome | undefined;
}

/** A lock request made in the Decisions panel. */
export type Petition =
  { isHeld: false } | { isHeld: true; grant: number; value: unknown; predecessor: string };

export interface DecisionsState {
  petitions: ReadonlyMap<string, Petition>;
  lockOutcome: ActionOutcome | undefined;
  /** The sizes of the slot maps in which this tab requests slots. */
  slotCounts: readonly number[];
  candidacies: ReadonlyMap<string, ElectOptions>;
}

export type DialogState =
  | { dialog: 'invite' | 'create-budget' }
  | { dialog: 'resize' | 'spec' | 'delete-budget'; budgetName: string }
  | { dialog: 'lane'; budgetName: string; lane?: string }
  | { dialog: 'evict'; memberId: string };

export interface EditsState {
  edits: readonly BudgetEdit[];
}

export interface ViewState {
  selectedBudgetName: string | undefined;
  /** The id of the member that the network controls apply to, or ALL_TABS. */
  networkTarget: string;
  openDialog: DialogState | undefined;
  transferAnimations: readonly TransferAnimation[];
}

/** The states of all stores, as selectors receive them. */
export interface ConsoleState {
  cluster: ClusterState;
  history: HistoryState;
  manualWork: ManualWorkState;
  decisions: DecisionsState;
  edits: EditsState;
  view: ViewState;
}

export type ConsoleStores = { readonly [Name in keyof ConsoleState]: StoreApi<ConsoleState[Name]> };

export type ReadonlyStore<State> = Omit<StoreApi<State>, 'setState'>;

export function createStores(snapshot: ClusterSnapshot): ConsoleStores {
  return {
    cluster: createStore<ClusterState>(() => ({
      snapshot,
      budgets: new Map(),
      tabs: new Map(),
      decisions: undefined,
      participantBudgetNames: new Set(),
      expiredBudgetNames: [],
      hasNoBudgets: false,
      budgetError: undefined,
      isServerUnreachable: false,
    })),
    history: createStore<HistoryState>(() => ({ frames: [], entries: [], replay: null })),
    manualWork: createStore<ManualWorkState>(() => ({
      reservations: [],
      workOutcome: undefined,
      canRepeatCompletion: false,
      recoveryOutcome: undefined,
    })),
    decisions: createStore<DecisionsState>(() => ({
      petitions: new Map(),
      lockOutcome: undefined,
      slotCounts: [],
      candidacies: new Map(),
    })),
    edits: createStore<EditsState>(() => ({ edits: [] })),
    view: createStore<ViewState>(() => ({
      selectedBudgetName: undefined,
      networkTarget: snapshot.self,
      openDialog: undefined,
      transferAnimations: [],
    })),
  };
}

/** Returns a read-only store that contains the current state of each of `stores`. */
export function combineStores(stores: ConsoleStores): ReadonlyStore<ConsoleState> {
  const readStates = (): ConsoleState => ({
    cluster: stores.cluster.getState(),
    history: stores.history.getState(),
    manualWork: stores.manualWork.getState(),
    decisions: stores.decisions.getState(),
    edits: stores.edits.getState(),
    view: stores.view.getState(),
  });
  const combinedStore = createStore(readStates);
  for (const store of Object.values(stores))
    store.subscribe(() => combinedStore.setState(readStates(), true));
  return combinedStore;
}
