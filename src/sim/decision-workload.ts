import { sleep } from '../base/clock.ts';
import { type ErrorCode, HeddleError } from '../base/errors.ts';
import type { LockContext } from '../protocol/decision-types.ts';
import { ExclusivityChecker, SLOT_COUNT } from './exclusivity-checker.ts';
import type { Simulation } from './simulation.ts';
import type { Tab } from './tab.ts';
import type { Workload } from './workload.ts';

const LOCK_RESOURCE = 'the lock';
const LEADERSHIP_RESOURCE = 'the leadership';
const METER_OPTIONS = { windowMs: 3_600_000, limit: 6 };
/** Covers the grace period of a restarted arbiter, the lease of a dead holder and a margin. */
const LIVENESS_TIMEOUT_MS = 15_000;

/** Error codes that a call may reject with while faults are injected. */
const EXPECTED_ERROR_CODES = new Set<ErrorCode>(['lease-lost', 'aborted', 'closed', 'arbiter-unreachable']);

/** Makes every tab use the same lock, set of slots, election and meter. */
export class DecisionsWorkload implements Workload {
  private readonly checker: ExclusivityChecker;
  private readonly quorum: number;
  private readonly resignCallbacksByTab = new Map<Tab, () => void>();
  private readonly pendingLockCalls = new Set<{ tab: Tab; abortController: AbortController }>();
  /** The lock's value is a counter. This is its highest value in an acknowledged push. */
  private highestPushedValue = 0;
  private meterCallCount = 0;
  private readonly allowedMeterTotals = new Set<number>();
  private readonly simulation: Simulation;

  constructor(simulation: Simulation) {
    this.simulation = simulation;
    this.checker = new ExclusivityChecker(simulation);
    this.quorum = simulation.drawInteger(1, 2);
  }

  addTab(tab: Tab): void {
    if (tab.clock.isTerminated) return;
    this.checker.registerTab(tab);
    tab.cluster.subscribe(() => this.checker.checkSlots());
    if (this.simulation.drawBoolean(0.6)) this.toggleSlots(tab);
    if (this.simulation.drawBoolean(0.6)) this.toggleCandidacy(tab);
  }

  runRandomAction(tab: Tab): void {
    const { simulation, checker } = this;
    checker.checkIntervals();
    checker.checkSlots();
    const randomValue = simulation.random();
    if (randomValue < 0.3) this.runLockCall(tab, simulation.pickItem([0, 0, 50, 700, 7_000]) as number);
    else if (randomValue < 0.35) {
      simulation
        .pickItem([...this.pendingLockCalls].filter((call) => call.tab === tab))
        ?.abortController.abort();
    } else if (randomValue < 0.45) this.toggleSlots(tab);
    else if (randomValue < 0.55) this.toggleCandidacy(tab);
    else if (randomValue < 0.7) this.incrementMeter(tab);
  }

  async runFinalChecks(): Promise<number> {
    const { simulation, checker } = this;
    const tabs = [...simulation.tabs];
    const completedTabs = new Set<Tab>();
    for (const { abortController } of this.pendingLockCalls) abortController.abort();
    for (const tab of tabs) {
      void this.runLockCallWithRetry(tab).then((hasCompleted) => hasCompleted && completedTabs.add(tab));
      if (!checker.slotClaimants.has(tab)) this.toggleSlots(tab);
      if (!this.resignCallbacksByTab.has(tab)) this.toggleCandidacy(tab);
    }
    const getSlotCounts = () => tabs.map(({ cluster }) => cluster.slots(SLOT_COUNT)?.length ?? Number.NaN);
    const livenessConditions = {
      'every tab has acquired the lock': () => completedTabs.size === tabs.length,
      'all slots are assigned evenly': () =>
        getSlotCounts().reduce((sum, slotCount) => sum + slotCount) === SLOT_COUNT &&
        Math.max(...getSlotCounts()) - Math.min(...getSlotCounts()) <= 1,
      'one leader is elected': () =>
        tabs.length < this.quorum || checker.getActiveIntervals(LEADERSHIP_RESOURCE).length === 1,
      'every lock() call has settled': () =>
        [...this.pendingLockCalls].every(({ tab }) => tab.clock.isTerminated),
    };
    for (const [description, isSatisfied] of Object.entries(livenessConditions)) {
      simulation.checkInvariant(
        await simulation.advanceUntil(isSatisfied, LIVENESS_TIMEOUT_MS, 50),
        () =>
          `Condition "${description}" was false for ${LIVENESS_TIMEOUT_MS} ms after the faults were cleared.`,
      );
    }
    for (const tab of tabs) {
      this.toggleSlots(tab);
      this.toggleCandidacy(tab);
    }
    return checker.grantCount;
  }

  /** Retries once, because a lease last renewed before the faults were cleared may still expire. */
  private async runLockCallWithRetry(tab: Tab): Promise<boolean> {
    return (await this.runLockCall(tab, 0)) || this.runLockCall(tab, 0);
  }

  /** Holds the lock for `holdMs`. Resolves to false if `lock()` rejects. */
  private async runLockCall(tab: Tab, holdMs: number): Promise<boolean> {
    const { simulation, checker } = this;
    const call = { tab, abortController: new AbortController() };
    const incrementValue = async ({ grant, signal, value = 0, push }: LockContext): Promise<void> => {
      const endInterval = checker.beginInterval(tab, LOCK_RESOURCE, grant, signal);
      const nextValue = (value as number) + 1;
      simulation.checkInvariant(
        nextValue > this.highestPushedValue || simulation.storeWasLost || checker.hasUndetectableSleep(tab),
        () => `${tab.id} received lock value ${value} after ${this.highestPushedValue} was pushed.`,
      );
      try {
        if (holdMs > 0) await sleepUnlessAborted(tab, holdMs, signal);
        if (simulation.drawBoolean(0.5)) return;
        await push(nextValue);
        this.highestPushedValue = Math.max(this.highestPushedValue, nextValue);
      } finally {
        endInterval();
      }
    };
    const maxHoldMs = holdMs > 0 && simulation.drawBoolean(0.2) ? 1_500 : undefined;
    this.pendingLockCalls.add(call);
    try {
      await tab.cluster.lock('x', incrementValue, { signal: call.abortController.signal, maxHoldMs });
      return true;
    } catch (error) {
      this.checkErrorIsExpected(error);
      return false;
    } finally {
      this.pendingLockCalls.delete(call);
    }
  }

  private toggleSlots(tab: Tab): void {
    const { slotClaimants } = this.checker;
    if (slotClaimants.delete(tab)) tab.cluster.releaseSlots(SLOT_COUNT);
    else {
      slotClaimants.add(tab);
      tab.cluster.slots(SLOT_COUNT);
    }
  }

  private toggleCandidacy(tab: Tab): void {
    const { simulation, checker, resignCallbacksByTab, quorum } = this;
    resignCallbacksByTab.get(tab)?.();
    if (resignCallbacksByTab.delete(tab)) return;
    const withdrawCandidacy = tab.cluster.elect(
      'x',
      { votes: simulation.drawInteger(1, 4), quorum },
      ({ term, signal }) => {
        checker.beginInterval(tab, LEADERSHIP_RESOURCE, term, signal);
        return simulation.drawBoolean(0.3) && sleep(tab.clock, 1_000);
      },
    );
    resignCallbacksByTab.set(tab, withdrawCandidacy);
  }

  private incrementMeter(tab: Tab): void {
    const { simulation, allowedMeterTotals } = this;
    this.meterCallCount++;
    tab.cluster.meter('k', 1, METER_OPTIONS).then(
      ({ used, allowed }) => {
        const isWithinBound = used <= Math.min(this.meterCallCount, METER_OPTIONS.limit);
        const isDistinct = !allowed || !allowedMeterTotals.has(used) || simulation.storeWasLost;
        simulation.checkInvariant(
          isWithinBound && isDistinct,
          () =>
            `meter() returned a duplicate or excessive total: used is ${used} after ${this.meterCallCount} calls.`,
        );
        if (allowed) allowedMeterTotals.add(used);
      },
      (error) => this.checkErrorIsExpected(error),
    );
  }

  private checkErrorIsExpected(error: unknown): void {
    this.simulation.checkInvariant(
      error instanceof HeddleError && EXPECTED_ERROR_CODES.has(error.code),
      () => `lock() or meter() rejected with an unexpected error: ${error}`,
    );
  }
}

function sleepUnlessAborted(tab: Tab, durationMs: number, signal: AbortSignal): Promise<unknown> {
  return new Promise((resolve) => {
    tab.clock.after(durationMs, () => resolve(undefined));
    signal.addEventListener('abort', resolve);
  });
}
