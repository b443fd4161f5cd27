import { SYNC_TIMEOUT_MS } from '../arbiter/shards/shard-usage.ts';
import { sleep } from '../base/clock.ts';
import type { BudgetSnapshot, BudgetSpec } from '../protocol/budget-types.ts';
import type { Budget } from '../protocol/client-types.ts';
import { flattenLanes, type LaneSpec } from '../protocol/lanes.ts';
import { LEASE_MS } from '../protocol/limits.ts';
import { AdmissionAuditor } from './admission-auditor.ts';
import {
  checkConservation,
  checkConvergence,
  checkFairness,
  checkProgress,
  countUsableUnits,
  getLeafLanes,
  isSupplyAvailable,
} from './budget-checks.ts';
import { checkErrorIsExpected } from './budget-errors.ts';
import { drawChangedSpec, drawSpec } from './budget-specs.ts';
import { trackUndetectableSleep } from './decision-exemptions.ts';
import { LeaseMonitor } from './lease-monitor.ts';
import { trackLostVersions } from './lost-store-exemption.ts';
import {
  checkBoundedState,
  checkDeparture,
  checkWholeSupply,
  getSpareUnitsMax,
  RECLAIM_MARGIN_MS,
} from './reclaim-checks.ts';
import { checkRestoredCopy } from './restored-copy-check.ts';
import type { Simulation } from './simulation.ts';
import { SpecHistory } from './spec-history.ts';
import type { Tab } from './tab.ts';
import type { Workload } from './workload.ts';

const SETTLE_TIMEOUT_MS = 20_000;
/** The longest finite lease that `drawTiming` returns. */
const LEASE_MS_MAX = 6000;

/** Makes every tab spend from, declare and update one budget with a random spec. */
export class BudgetWorkload implements Workload {
  /** The specs that tabs declare. */
  private specs: BudgetSpec[];
  private readonly canChangeTiming: boolean;
  private readonly auditor: AdmissionAuditor;
  private readonly history: SpecHistory;
  private readonly leases: LeaseMonitor;
  private readonly budgets = new Map<Tab, Budget>();
  private readonly sleepDetectors = new Map<Tab, () => boolean>();
  private readonly tabsWithPendingChange = new Set<Tab>();
  private readonly pendingCallCounts = new Map<Tab, number>();
  /** For each tab, the units that it requested or advertised, minus those that it charged. */
  private readonly unchargedUnitsByTab = new Map<Tab, number>();
  /** The members whose records were erased, or whose device has disappeared. */
  private readonly lostIds = new Set<string>();
  /** The members whose device has disappeared, and which therefore never run again. */
  private readonly stoppedIds = new Set<string>();
  private hasRequestedEviction = false;
  /** Whether a documented limit applied: lost pool versions, or an admission after an undetectable sleep. */
  private hasExemption = false;
  private isFinalPhase = false;
  private wholeSupplyCheck: Promise<void> = Promise.resolve();
  private readonly simulation: Simulation;

  constructor(simulation: Simulation) {
    const spec = drawSpec(simulation);
    this.simulation = simulation;
    this.canChangeTiming = simulation.drawBoolean(0.3);
    this.specs = [spec];
    if (simulation.drawBoolean(0.25))
      this.specs.push(drawChangedSpec(simulation, spec, this.canChangeTiming));
    const auditor = new AdmissionAuditor(simulation, 0, (admittedAtMs) =>
      this.history.getWindowMsMin(admittedAtMs),
    );
    this.auditor = auditor;
    this.history = new SpecHistory(simulation, (units) => {
      auditor.supplyMax = Math.max(auditor.supplyMax, units);
    });
    this.leases = new LeaseMonitor(simulation);
    trackLostVersions(simulation, (units) => {
      this.hasExemption = true;
      auditor.exemptUnits += Math.min(units, this.history.getUnitsMax(0));
    });
  }

  async addTab(tab: Tab): Promise<void> {
    const { simulation } = this;
    this.sleepDetectors.set(tab, trackUndetectableSleep(tab, LEASE_MS_MAX));
    tab.terminations.on(() => {
      this.budgets.delete(tab);
      this.pendingCallCounts.delete(tab);
    });
    tab.cluster.onEvent(({ type }) => {
      if (type !== 'UnitsReclaimed' || this.hasRequestedEviction) return;
      simulation.checkInvariant(
        this.history.entries.some(({ windowMs, leaseMs }) => Number.isFinite(windowMs + leaseMs)),
        () => `P7: ${tab.id} reported reclaimed units, although no lease can expire.`,
      );
    });
    while (!this.budgets.has(tab) && !tab.isLeaving) {
      try {
        // P1 excludes a second creation of the budget after a store loss, so its existence is required first.
        if (simulation.storeWasLost || this.auditor.admissionCount > 0) await tab.cluster.budget('b');
        const budget = await tab.cluster.budget('b', simulation.pickItem(this.specs));
        if (!tab.clock.isTerminated) this.budgets.set(tab, budget);
        return;
      } catch (error) {
        checkErrorIsExpected(this.simulation, tab, error);
        await sleep(tab.clock, 500);
      }
    }
  }

  onStorageLoss(memberIds: readonly string[], haveStopped: boolean): void {
    for (const id of memberIds) {
      this.lostIds.add(id);
      if (haveStopped) this.stoppedIds.add(id);
    }
  }

  runRandomAction(tab: Tab): void {
    const { simulation } = this;
    const budget = this.budgets.get(tab);
    if (!budget) return;
    const snapshot = budget.snapshot();
    checkConservation(simulation, snapshot);
    if (snapshot.supply === snapshot.spec.units && !simulation.storeWasLost)
      this.auditor.supplyMax = Math.min(this.auditor.supplyMax, this.history.getUnitsMax(snapshot.revision));
    const lane = simulation.pickItem(getLeafLanes(snapshot)) as string;
    const randomValue = simulation.random();
    if (randomValue < 0.03) this.updateBudget(tab, budget);
    else if (randomValue < 0.08) {
      const units = simulation.pickItem([0, 0, 2, 9]) as number;
      this.addUnchargedUnits(tab, units);
      budget.advertise(lane, units);
    } else if (randomValue < 0.09) budget.pause(simulation.drawInteger(10, 400));
    else if (randomValue < 0.11 && this.stoppedIds.size > 0)
      this.trackCall(tab, this.evictMember(tab, simulation.pickItem(this.stoppedIds) as string));
    else if (randomValue < 0.14 && snapshot.spec.renewAfterMs !== undefined)
      this.trackCall(tab, this.runJobLoop(tab, budget, lane, Math.ceil(snapshot.spec.units / 3)));
    else {
      const cost = simulation.drawInteger(1, simulation.drawBoolean(0.1) ? snapshot.spec.units : 2);
      for (let jobCount = simulation.drawInteger(1, 4); jobCount > 0; jobCount--)
        this.trackCall(tab, this.runJob(tab, budget, lane, cost));
    }
  }

  onFaultsCleared(): void {
    const { simulation, history } = this;
    this.isFinalPhase = true;
    this.withdrawAdvertisedDemand();
    const clearedAtMs = simulation.clock.now();
    const getDeadlineMs = (): number => {
      if (!history.isAlwaysReclaimable) return Number.NaN;
      const startMs = Math.max(clearedAtMs, simulation.getGraceEndMs(), history.changedAtMs);
      // A restarted arbiter expires no lease for LEASE_MS.
      return (
        Math.max(startMs + history.getReclaimDelayMs(), simulation.serverStartedAtMs + LEASE_MS) +
        RECLAIM_MARGIN_MS
      );
    };
    this.wholeSupplyCheck = checkWholeSupply(
      simulation,
      this.budgets,
      (tab, cost) => this.recordAdmission(tab, cost),
      getDeadlineMs,
    );
  }

  async runFinalChecks(): Promise<number> {
    const { simulation, budgets, auditor, history } = this;
    await simulation.runUntilSettled(this.wholeSupplyCheck, 60_000, 100);
    const areAllCallsSettled = (): boolean =>
      budgets.size === simulation.tabs.size &&
      budgets.values().every((budget) => !budget.snapshot().fault) &&
      this.pendingCallCounts.values().every((count) => count === 0);
    simulation.checkInvariant(
      await simulation.advanceUntil(areAllCallsSettled, SETTLE_TIMEOUT_MS, 100),
      () => `P6: a call did not settle, or a member did not resume, within ${SETTLE_TIMEOUT_MS} ms.`,
    );
    this.withdrawAdvertisedDemand();
    if (this.specs.length > 1) await this.declareFinalSpec();
    if (!history.isAlwaysReclaimable) await this.evictLostMembers();
    if (simulation.violations.length === 0) await checkBoundedState(simulation, this.leases);
    const allBudgets = [...budgets.values()];
    // A member that is ahead of a restored pool loses its record, and a lease that cannot expire strands its units.
    const canHaveStrandedUnits = this.hasExemption && !history.isAlwaysReclaimable;
    if (
      simulation.violations.length > 0 ||
      !(await checkConvergence(simulation, budgets, canHaveStrandedUnits))
    )
      return auditor.admissionCount;

    const snapshot = (allBudgets[0] as Budget).snapshot();
    history.retireEarlierSpecs();
    if (snapshot.spec.renewAfterMs !== undefined) auditor.exemptUnits = 0;
    if (!this.hasExemption) this.checkTotals(snapshot);
    if (simulation.seed % 4 === 1 && isSupplyAvailable(snapshot))
      await checkDeparture(simulation, budgets, auditor);
    else await checkProgress(simulation, allBudgets, auditor);
    if (simulation.seed % (simulation.shardDirectory ? 2 : 8) === 0)
      await checkFairness(simulation, budgets, (tab, cost) => this.recordAdmission(tab, cost));
    // The check relies on peers that have the member's row, which a shard of one lacks.
    if (simulation.seed % 16 === 4 && !simulation.shardDirectory && isSupplyAvailable(snapshot))
      await checkRestoredCopy(simulation, budgets, auditor).catch((error) =>
        simulation.checkInvariant(false, () => `The setup of the restored copy failed: ${error.stack}`),
      );
    return auditor.admissionCount;
  }

  /** P3, and P8 for a fixed total, in the converged `snapshot`. */
  private checkTotals(snapshot: BudgetSnapshot): void {
    const { simulation, auditor, history } = this;
    // The last charges of a member are lost with its lease. With renewAfterMs 0, a crash may also lose them.
    const canLoseCharges =
      this.lostIds.size > 0 ||
      this.leases.hasAnyExpiry ||
      history.entries.some(({ windowMs }) => windowMs === 0);
    simulation.checkInvariant(
      canLoseCharges || snapshot.charged >= auditor.chargedUnits,
      () => `P3: callers charged ${auditor.chargedUnits} units, but charged is ${snapshot.charged}.`,
    );
    if (
      history.entries.some(({ windowMs, leaseMs }) => Number.isFinite(windowMs) || !Number.isFinite(leaseMs))
    )
      return;
    const spareUnitsMax = getSpareUnitsMax(history.getUnitsMax(0));
    const lostUnitsMax = this.sleepDetectors
      .keys()
      .filter((tab) => tab.clock.isTerminated)
      .reduce((sum, tab) => sum + (this.unchargedUnitsByTab.get(tab) ?? 0) + spareUnitsMax, 0);
    const lostUnits = snapshot.supply - auditor.chargedUnits - countUsableUnits(snapshot);
    simulation.checkInvariant(
      lostUnits <= lostUnitsMax,
      () => `P8: a fixed total lost ${lostUnits} units; terminated members can account for ${lostUnitsMax}.`,
    );
  }

  private withdrawAdvertisedDemand(): void {
    for (const [tab, budget] of this.budgets)
      if (tab.isRunning) for (const lane of getLeafLanes(budget.snapshot())) budget.advertise(lane, 0);
  }

  /** Makes all tabs declare one new spec, so that no expiring declaration causes a rollback in a later check. */
  private async declareFinalSpec(): Promise<void> {
    const { simulation, budgets } = this;
    const lanes: LaneSpec = { a: 2, final: 1 };
    const spec = { ...(this.specs[0] as BudgetSpec), lanes };
    this.specs = [spec];
    // A retransmission of an earlier request would restore its member's previous declaration until the next request.
    await simulation.clock.advance(1500);
    await simulation.runUntilSettled(
      Promise.all(budgets.keys().map(({ cluster }) => cluster.budget('b', spec))),
    );
    const isApplied = (): boolean =>
      budgets.values().every((budget) => {
        const snapshot = budget.snapshot();
        return snapshot.differences.length === 0 && snapshot.lanes.length === flattenLanes(lanes).length;
      });
    simulation.checkInvariant(
      await simulation.advanceUntil(isApplied, SETTLE_TIMEOUT_MS, 250),
      () => `A spec that all members declare was not applied within ${SETTLE_TIMEOUT_MS} ms.`,
    );
  }

  /** The units of a lease that cannot expire return only by `evict`. */
  private async evictLostMembers(): Promise<void> {
    const { simulation } = this;
    const tab = simulation.pickItem(simulation.tabs) as Tab;
    // Until then, a member of another shard counts as alive.
    if (simulation.shardDirectory) await simulation.clock.advance(SYNC_TIMEOUT_MS);
    const liveIds = new Set(simulation.tabs.values().map(({ id }) => id));
    for (const id of this.lostIds.difference(liveIds))
      await simulation.runUntilSettled(this.evictMember(tab, id));
  }

  private async evictMember(tab: Tab, memberId: string): Promise<void> {
    this.hasRequestedEviction = true;
    await tab.cluster.evict(memberId).catch((error) => {
      // The member still appears to be reachable, or the room has no record of it.
      if (error.code !== 'refused' && error.code !== 'invalid-argument') throw error;
    });
  }

  /** Checks P1 and P7. If `isSlot`, the job outlasts its member's lease only if the process is suspended. */
  private recordAdmission(tab: Tab, cost: number, isSlot = false): (chargedUnits: number) => void {
    if (this.sleepDetectors.get(tab)?.()) {
      this.hasExemption = true;
      return () => {};
    }
    const lease = this.leases.checkAdmission(tab);
    const { suspensionCount } = tab.clock;
    return this.auditor.recordAdmission(cost, () =>
      isSlot && tab.clock.suspensionCount === suspensionCount ? Number.POSITIVE_INFINITY : lease.endMs,
    );
  }

  private async runJobLoop(tab: Tab, budget: Budget, lane: string, cost: number): Promise<void> {
    while (!this.isFinalPhase && !tab.isLeaving) {
      await this.runJob(tab, budget, lane, cost, 2500);
      await sleep(tab.clock, 100);
    }
  }

  private async runJob(
    tab: Tab,
    budget: Budget,
    lane: string,
    cost: number,
    maxWaitMs = this.simulation.pickItem([0, 300, 2500]),
  ): Promise<void> {
    const { simulation } = this;
    const abortController = new AbortController();
    const options = { signal: abortController.signal, maxWaitMs };
    if (simulation.drawBoolean(0.1))
      tab.clock.after(simulation.drawInteger(0, 200), () => abortController.abort());
    this.addUnchargedUnits(tab, cost);
    if (simulation.drawBoolean(0.3)) {
      await budget.run(lane, ({ signal }) => this.performWork(tab, cost, cost, signal), { ...options, cost });
      return;
    }
    const reservation = await (simulation.drawBoolean(0.25)
      ? budget.tryReserve(lane, cost)
      : budget.reserve(lane, cost, options));
    if (!reservation) return;
    const chargedUnits = simulation.drawBoolean(0.8) ? cost : simulation.drawInteger(0, cost);
    await this.performWork(tab, cost, chargedUnits);
    // The second call checks that complete() is idempotent.
    reservation.complete(chargedUnits);
    reservation.complete(chargedUnits);
  }

  /** Holds an admitted `cost` for a random duration. A slot of a concurrency limit is held until `signal` aborts. */
  private async performWork(
    tab: Tab,
    cost: number,
    chargedUnits: number,
    signal?: AbortSignal,
  ): Promise<void> {
    const { simulation, history } = this;
    if (tab.clock.isTerminated) return;
    const isSlot = !!signal && !this.canChangeTiming && history.entries[0]?.windowMs === 0;
    const settleJob = this.recordAdmission(tab, cost, isSlot);
    const unsubscribe = tab.terminations.on(() => settleJob(cost));
    if (isSlot) signal.addEventListener('abort', () => settleJob(cost));
    // A long job can outlast a lease. It ends when the faults are cleared, so that it does not delay the check of P8.
    const durationMs = simulation.drawBoolean(0.03) ? 8000 : simulation.pickItem([0, 5, 60, 1400]);
    let remainingMs = durationMs as number;
    do {
      await sleep(tab.clock, Math.min(remainingMs, 350));
      remainingMs -= 350;
    } while (remainingMs > 0 && !this.isFinalPhase && !tab.isLeaving);
    unsubscribe();
    settleJob(chargedUnits);
    this.addUnchargedUnits(tab, -chargedUnits);
  }

  private addUnchargedUnits(tab: Tab, units: number): void {
    this.unchargedUnitsByTab.set(tab, (this.unchargedUnitsByTab.get(tab) ?? 0) + units);
  }

  private updateBudget(tab: Tab, budget: Budget): void {
    const { tabsWithPendingChange } = this;
    if (tabsWithPendingChange.has(tab)) return;
    const spec = drawChangedSpec(this.simulation, budget.snapshot().spec, this.canChangeTiming);
    tabsWithPendingChange.add(tab);
    this.trackCall(
      tab,
      budget
        .update({ ...spec, renewAfterMs: spec.renewAfterMs ?? null })
        .finally(() => tabsWithPendingChange.delete(tab)),
    );
  }

  private trackCall(tab: Tab, callPromise: Promise<unknown>): void {
    const adjustCount = (delta: number): void => {
      if (!tab.clock.isTerminated)
        this.pendingCallCounts.set(tab, (this.pendingCallCounts.get(tab) ?? 0) + delta);
    };
    adjustCount(1);
    void callPromise
      .catch((error) => checkErrorIsExpected(this.simulation, tab, error))
      .then(() => adjustCount(-1));
  }
}
