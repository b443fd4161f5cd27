import { sleep } from '../base/clock.ts';
import type { BudgetSpec } from '../protocol/budget-types.ts';
import type { Budget, BudgetHandle } from '../protocol/client-types.ts';
import { checkConservation } from './budget-checks.ts';
import { checkErrorIsExpected } from './budget-errors.ts';
import { trackUndetectableSleep } from './decision-exemptions.ts';
import { type CallRecord, checkStatedLimits, MINUTE_MS, type StatedLimits } from './limit-auditor.ts';
import type { Simulation } from './simulation.ts';
import type { Tab } from './tab.ts';
import type { Workload } from './workload.ts';

const BUDGET_NAMES = ['requests', 'tokens'] as const;
type BudgetName = (typeof BUDGET_NAMES)[number];
type Budgets = Record<BudgetName, BudgetHandle>;

const LANES = ['chat', 'batch', 'other'];
const LEASE_MS_MAX = 4000;
/** Updates lower `units` by at most this much, which keeps it above `burst`, `reserved` and `max`. */
const SHRINK_UNITS_MAX = 4;
const COST_MAX = 3;
/** Covers the longest backoff after a failed write, until which calls reject with `storage-failed`. */
const WRITE_RETRY_MS_MAX = 1100;
/** Covers a lease, and the calendar periods in which a lost member's units and an overdraft renew. */
const PROGRESS_TIMEOUT_MS = 3 * MINUTE_MS;

function drawLimits(simulation: Simulation, allowsCalendar: boolean): StatedLimits {
  const renewAfterMs = simulation.pickItem([1000, 1500, 4500]);
  const isCalendar = allowsCalendar && simulation.drawBoolean(0.2);
  const units = simulation.drawInteger(12, 24);
  // Only a reserve above the shrink of an update makes the other lanes reach their bound.
  const reservedMax = units - SHRINK_UNITS_MAX - COST_MAX;
  return {
    units,
    leaseMs: simulation.pickItem([2000, LEASE_MS_MAX]),
    ...(isCalendar ? { resetEvery: 'minute' } : { renewAfterMs }),
    ...(!isCalendar && simulation.drawBoolean(0.4) && { algorithm: 'token-bucket' }),
    ...(!isCalendar && simulation.drawBoolean(0.5) && { countFrom: 'start', marginMs: 100 }),
    ...(!isCalendar && simulation.drawBoolean(0.25) && { burst: simulation.drawInteger(2, 5) }),
    ...(simulation.drawBoolean(0.25) && { reserved: simulation.drawInteger(SHRINK_UNITS_MAX, reservedMax) }),
    ...(simulation.drawBoolean(0.25) && { max: simulation.drawInteger(3, 6) }),
  };
}

function createSpec({ reserved, max, ...fields }: StatedLimits): BudgetSpec {
  return { ...fields, lanes: { chat: { weight: 3, reserved }, batch: { weight: 1, max }, other: 1 } };
}

/** Makes every tab spend from two budgets with limits as providers state them, separately and in `cluster.run`. */
export class LimitWorkload implements Workload {
  private readonly limits: Record<BudgetName, StatedLimits>;
  private readonly calls: Record<BudgetName, CallRecord[]> = { requests: [], tokens: [] };
  private readonly budgets = new Map<Tab, Budgets>();
  private readonly sleepDetectors = new Map<Tab, () => boolean>();
  private readonly createdNames = new Set<BudgetName>();
  private isFinalPhase = false;
  private readonly owners = new WeakMap<BudgetHandle, Pick<Budget, 'update'>>();
  private readonly simulation: Simulation;
  private readonly keyedNames: readonly BudgetName[];

  /** With `usesKeys`, one or both budgets are a key of a keyed budget. */
  constructor(simulation: Simulation, usesKeys = false) {
    this.keyedNames = usesKeys
      ? BUDGET_NAMES.filter((name) => name === 'requests' || simulation.drawBoolean(0.7))
      : [];
    this.simulation = simulation;
    this.limits = { requests: drawLimits(simulation, true), tokens: drawLimits(simulation, false) };
  }

  /** Puts a calendar reset within the fault phase. */
  async prepareRoom(): Promise<void> {
    const { clock } = this.simulation;
    if (this.limits.requests.resetEvery)
      await clock.advance(
        2 * MINUTE_MS - (clock.wall() % MINUTE_MS) - this.simulation.drawInteger(2000, 8000),
      );
  }

  async addTab(tab: Tab): Promise<void> {
    this.sleepDetectors.set(tab, trackUndetectableSleep(tab, LEASE_MS_MAX));
    tab.terminations.on(() => this.budgets.delete(tab));
    while (!this.budgets.has(tab) && !tab.isLeaving) {
      try {
        const requests = await this.openBudget(tab, 'requests');
        const tokens = await this.openBudget(tab, 'tokens');
        if (!tab.clock.isTerminated) this.budgets.set(tab, { requests, tokens });
        return;
      } catch (error) {
        checkErrorIsExpected(this.simulation, tab, error);
        await sleep(tab.clock, 500);
      }
    }
  }

  runRandomAction(tab: Tab): void {
    const { simulation } = this;
    const budgets = this.budgets.get(tab);
    if (!budgets) return;
    const name = simulation.pickItem(BUDGET_NAMES) as BudgetName;
    checkConservation(simulation, budgets[name].snapshot());
    const checkError = (error: unknown): void => checkErrorIsExpected(simulation, tab, error);
    if (simulation.drawBoolean(0.03)) {
      const units = this.limits[name].units - simulation.drawInteger(0, SHRINK_UNITS_MAX);
      this.owners.get(budgets[name])?.update({ units }).catch(checkError);
      return;
    }
    const names = simulation.drawBoolean(0.3) ? BUDGET_NAMES : [name];
    const lane = simulation.pickItem(LANES) as string;
    for (let jobCount = simulation.drawInteger(1, 5); jobCount > 0; jobCount--)
      this.runJob(tab, budgets, names, lane, simulation.pickItem([0, 300, 2500]) as number).catch(checkError);
  }

  onFaultsCleared(): void {
    this.isFinalPhase = true;
  }

  async runFinalChecks(): Promise<number> {
    const { simulation, budgets, calls } = this;
    simulation.checkInvariant(
      await simulation.advanceUntil(() => budgets.size === simulation.tabs.size, 20_000, 100),
      () => 'P6: a member did not open its budgets within 20000 ms.',
    );
    this.saturateBudgets();
    await simulation.clock.advance(WRITE_RETRY_MS_MAX);
    const jobs = Array.from(budgets, ([tab, tabBudgets], index) =>
      this.runJob(tab, tabBudgets, BUDGET_NAMES, LANES[index % LANES.length] as string, PROGRESS_TIMEOUT_MS),
    );
    await simulation
      .runUntilSettled(Promise.all(jobs), 2 * PROGRESS_TIMEOUT_MS, 100)
      .then(() => this.checkOverdraft())
      .catch((error) => simulation.checkInvariant(false, () => `P6: a call failed without faults: ${error}`));
    for (const name of BUDGET_NAMES) checkStatedLimits(simulation, name, this.limits[name], calls[name]);
    return calls.requests.length + calls.tokens.length;
  }

  /** Requests more than the supply of each budget outside the reserving lane, so that every bound is reached. */
  private saturateBudgets(): void {
    const { simulation } = this;
    for (const [tab, budgets] of this.budgets)
      for (const name of BUDGET_NAMES)
        for (const lane of ['batch', 'other', 'other', 'batch', 'other', 'other'])
          this.runJob(tab, budgets, [name], lane, 3000).catch((error) =>
            checkErrorIsExpected(simulation, tab, error),
          );
  }

  /** Once the members have heard of an overdraft of several windows, none admits work before it is repaid. */
  private async checkOverdraft(): Promise<void> {
    const { simulation } = this;
    const handles = Array.from(this.budgets.values(), ({ tokens }) => tokens);
    const overdraftCall = simulation
      .pickItem(handles)
      ?.run('chat', ({ charge }) => charge(4 * this.limits.tokens.units), { maxWaitMs: 30_000 });
    await simulation.runUntilSettled(Promise.resolve(overdraftCall), 60_000, 10);
    await simulation.clock.advance(500);
    const reservations = await simulation.runUntilSettled(
      Promise.all(handles.map((budget) => budget.tryReserve('chat'))),
    );
    simulation.checkInvariant(
      reservations.every((reservation) => !reservation),
      () => 'P1 (overdraft): a member admitted work 500 ms after an overdraft that was not repaid.',
    );
  }

  /** P1 excludes a second creation of a budget after a store loss, so an existing one is opened by name first. */
  private async openBudget({ cluster }: Tab, name: BudgetName): Promise<BudgetHandle> {
    if (this.createdNames.has(name)) await cluster.budget(name);
    const spec = createSpec(this.limits[name]);
    const budget = await (this.keyedNames.includes(name)
      ? cluster.keyedBudget(name, spec)
      : cluster.budget(name, spec));
    const handle = 'get' in budget ? budget.get('example.com') : budget;
    this.owners.set(handle, budget);
    this.createdNames.add(name);
    return handle;
  }

  private async runJob(
    tab: Tab,
    budgets: Budgets,
    names: readonly BudgetName[],
    lane: string,
    maxWaitMs: number,
  ): Promise<void> {
    const { simulation } = this;
    const cost = simulation.pickItem([1, 1, 2, COST_MAX]) as number;
    const costDelta = this.isFinalPhase ? 0 : (simulation.pickItem([0, 0, 0, 0, 0, 0, -1, 2]) as number);
    const chargedUnits = cost + costDelta;
    const performWork = async (chargeBudget: (budget: BudgetHandle) => void): Promise<void> => {
      if (tab.clock.isTerminated) return;
      const { clock } = simulation;
      const usedUnits = Math.min(cost, chargedUnits);
      const call = {
        lane,
        cost,
        usedUnits,
        startMs: clock.now(),
        startWallMs: clock.wall(),
        endMs: clock.now(),
      };
      if (!this.sleepDetectors.get(tab)?.()) for (const name of names) this.calls[name].push(call);
      await sleep(tab.clock, simulation.pickItem([0, 5, 150, 1400]) as number);
      call.endMs = clock.now();
      for (const name of names) chargeBudget(budgets[name]);
    };
    if (names.length > 1)
      await tab.cluster.run(
        names.map((name) => ({ budget: budgets[name], lane, cost })),
        ({ charge }) => performWork((budget) => charge(budget, chargedUnits)),
        { maxWaitMs },
      );
    else
      await budgets[names[0] as BudgetName].run(
        lane,
        ({ charge }) => performWork(() => charge(chargedUnits)),
        {
          cost,
          maxWaitMs,
        },
      );
  }
}
