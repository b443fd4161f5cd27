import type { Budget, Cluster, ElectOptions, LinkShape } from '../../platform/browser/index.ts';
import type { GeneratorConfig } from './generators.ts';
import type { PulseStatus } from './manual-pulses.ts';
import type { ManualReservations } from './manual-reservations.ts';
import type { RoomConfig } from './room.ts';
import type { ConsoleState, ConsoleStores, ManualReservation, ReadonlyStore } from './stores.ts';
import type { TabCoordinator } from './tab-coordinator.ts';
import { readTabValue, saveTabValue, takeTabValue } from './tab-storage.ts';

/** The members of `ConsoleSession` that hold a tab's work. */
interface WorkSession {
  readonly cluster: Cluster;
  readonly room: RoomConfig;
  readonly stores: ConsoleStores;
  readonly liveState: ReadonlyStore<ConsoleState>;
  readonly manualReservations: ManualReservations;
  readonly tabCoordinator: TabCoordinator;
}

interface BudgetWork {
  name: string;
  reservations: ManualReservation[];
  demands: [lane: string, units: number][];
  generators: GeneratorConfig[];
  isAutomatic: boolean;
}

interface TabWork {
  budgets: BudgetWork[];
  shape: LinkShape;
  pulses: PulseStatus[];
  slotCounts: readonly number[];
  candidacies: [string, ElectOptions][];
}

const getStorageKey = (room: RoomConfig): string => `${room.secret}/work`;

/** Returns the link conditions that the previous page of this tab had in `room`. */
export function readSavedShape(room: RoomConfig): LinkShape | undefined {
  return readTabValue<TabWork>(getStorageKey(room))?.shape;
}

/** Saves the work and link conditions of a tab when its page unloads, and restores them in the next page. */
export class SavedWork {
  /** The work of the budgets that this page has not opened yet. */
  private unrestoredBudgets: BudgetWork[] = [];
  private readonly session: WorkSession;
  private readonly storageKey: string;

  constructor(session: WorkSession) {
    this.session = session;
    this.storageKey = getStorageKey(session.room);
  }

  saveWork(): void {
    const { cluster, manualWork, decisions } = this.session.liveState.getState();
    const tab = cluster.tabs.get(cluster.snapshot.self);
    if (!tab || cluster.snapshot.state !== 'joined') return;
    const budgets = [...cluster.budgets.values()].map(({ name, automatic }) => ({
      name,
      reservations: manualWork.reservations.filter(({ budgetName }) => budgetName === name),
      demands: [...(this.session.manualReservations.demandsByBudget.get(name) ?? [])],
      generators: tab.generators.filter(({ budget }) => budget === name),
      isAutomatic: automatic,
    }));
    saveTabValue(this.storageKey, {
      budgets: [...this.unrestoredBudgets, ...budgets],
      shape: tab.shape,
      pulses: tab.pulses,
      slotCounts: decisions.slotCounts,
      candidacies: [...decisions.candidacies],
    } satisfies TabWork);
  }

  restoreTabWork(): void {
    const work = takeTabValue<TabWork>(this.storageKey);
    if (!work) return;
    const { cluster, stores, tabCoordinator } = this.session;
    this.unrestoredBudgets = work.budgets;
    tabCoordinator.setLinkShape(cluster.self, work.shape);
    for (const { name, everyMs } of work.pulses) tabCoordinator.pulses.startPulse(name, everyMs);
    stores.decisions.setState({ slotCounts: work.slotCounts, candidacies: new Map(work.candidacies) });
  }

  restoreBudgetWork(budget: Budget): void {
    const work = this.unrestoredBudgets.find(({ name }) => name === budget.name);
    if (!work) return;
    this.unrestoredBudgets = this.unrestoredBudgets.filter((candidate) => candidate !== work);
    const { cluster, manualReservations, tabCoordinator } = this.session;
    const restoreReservations = (expectedIsReserved: boolean): void => {
      for (const { lane, cost, id, isReserved } of work.reservations.toReversed())
        if (isReserved === expectedIsReserved) void manualReservations.reserveUnits(budget, lane, cost, id);
    };
    // Earmarks are restored first, so that they need no Step and no waiting request takes their units.
    restoreReservations(true);
    if (!work.isAutomatic) budget.setAutomatic(false);
    restoreReservations(false);
    for (const [lane, units] of work.demands) manualReservations.advertiseDemand(budget, lane, units);
    for (const config of work.generators) tabCoordinator.startGenerator(cluster.self, config);
  }
}
