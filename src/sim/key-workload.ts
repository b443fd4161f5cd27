import { sleep } from '../base/clock.ts';
import type { RequestResult } from '../protocol/arbiter-replies.ts';
import type { BudgetSpec } from '../protocol/budget-types.ts';
import type { KeyedBudget, RunContext } from '../protocol/client-types.ts';
import { AdmissionAuditor } from './admission-auditor.ts';
import { checkErrorIsExpected } from './budget-errors.ts';
import { trackUndetectableSleep } from './decision-exemptions.ts';
import type { Simulation } from './simulation.ts';
import type { Tab } from './tab.ts';
import type { Workload } from './workload.ts';

const KEYS = ['example.com', '__proto__', 'a b\0{c}', 'é😀'];
const LANES = ['chat', 'batch'];
const BATCH_MAX = 4;

/** Uses a keyed budget, and checks from outside the bound of each key (P1), no decay (P8) and bounded state (P9). */
export class KeyWorkload implements Workload {
  private readonly spec: BudgetSpec & { renewAfterMs: number; leaseMs: number };
  private readonly budgetByTab = new Map<Tab, KeyedBudget>();
  /** For each key, the auditors of the budget and of the `max` of lane `batch`. */
  private readonly auditorsByKey: Map<string, AdmissionAuditor[]>;
  /** The latest lease that the arbiter has granted to each tab. */
  private readonly leaseByTab = new Map<Tab, { id: string; sequence: number; endMs: number }>();
  private readonly sleepDetectors = new Map<Tab, () => boolean>();
  private readonly abortController = new AbortController();
  private readonly simulation: Simulation;

  constructor(simulation: Simulation) {
    this.simulation = simulation;
    const spec = {
      units: simulation.pickItem([BATCH_MAX + 1, 40]) as number,
      renewAfterMs: simulation.pickItem([0, 300, 1000, 4000]) as number,
      leaseMs: simulation.pickItem([2000, 5000]) as number,
      lanes: { chat: 3, batch: { max: BATCH_MAX } },
    };
    const createAuditors = () =>
      [spec.units, BATCH_MAX].map((units) => new AdmissionAuditor(simulation, units, spec.renewAfterMs));
    this.spec = spec;
    this.auditorsByKey = new Map(KEYS.map((key) => [key, createAuditors()]));
    simulation.arbiterReplies.on((tab, request, { result }) => {
      const grantedLease = (result as RequestResult<'sync-keys'> | undefined)?.lease;
      const previousLease = this.leaseByTab.get(tab);
      if (request.op !== 'sync-keys' || !grantedLease || request.sequence <= (previousLease?.sequence ?? 0))
        return;
      const id = `${simulation.storeLossCount} ${grantedLease.id}`;
      const renewal = { id, sequence: request.sequence, endMs: simulation.clock.now() + spec.leaseMs };
      this.leaseByTab.set(tab, previousLease?.id === id ? Object.assign(previousLease, renewal) : renewal);
    });
  }

  async addTab(tab: Tab): Promise<void> {
    this.sleepDetectors.set(tab, trackUndetectableSleep(tab, this.spec.leaseMs));
    try {
      // P1 excludes a second creation of a budget after a store loss, so an existing one is opened by name first.
      if (this.budgetByTab.size > 0) await tab.cluster.keyedBudget('hosts');
      this.budgetByTab.set(tab, await tab.cluster.keyedBudget('hosts', this.spec));
    } catch (error) {
      checkErrorIsExpected(this.simulation, tab, error);
    }
  }

  runRandomAction(tab: Tab): void {
    const { simulation } = this;
    const handle = this.budgetByTab.get(tab)?.get(simulation.pickItem(KEYS) as string);
    if (!handle) return;
    if (simulation.drawBoolean(0.05)) handle.pause(simulation.drawInteger(1, 1000));
    if (simulation.drawBoolean(0.05)) handle.resume();
    const lane = simulation.pickItem(LANES) as string;
    const options = {
      cost: simulation.drawInteger(1, 3),
      maxWaitMs: simulation.pickItem([0, 500, Number.POSITIVE_INFINITY]) as number,
      signal: this.abortController.signal,
    };
    const runJob = async ({ charge }: RunContext): Promise<void> => {
      const settleJob = this.recordAdmission(tab, handle.key, lane, options.cost);
      const jobMs = simulation.pickItem([0, 0, 1, 30, 30, 400, 3000]) as number;
      if (jobMs > 0) await sleep(tab.clock, jobMs);
      const cost = simulation.drawBoolean(0.5) ? options.cost : simulation.drawInteger(0, options.cost);
      charge(cost);
      settleJob(cost);
    };
    const runJobs = async (): Promise<void> => {
      for (let count = simulation.drawInteger(1, 6); count > 0; count--)
        await handle.run(lane, runJob, options);
    };
    for (let count = simulation.drawInteger(1, 8); count > 0; count--)
      runJobs().catch((error) => checkErrorIsExpected(simulation, tab, error));
  }

  async runFinalChecks(): Promise<number> {
    const { simulation, spec } = this;
    const { clock, tabs } = simulation;
    this.abortController.abort();
    await clock.advance(Math.max(0, simulation.getGraceEndMs() - clock.now()) + 6000);
    await clock.advance(spec.leaseMs + 2 * spec.renewAfterMs + 3000);
    const tab = [...tabs].find((other) => this.budgetByTab.get(other)?.snapshot().fault === null);
    const budget = tab && this.budgetByTab.get(tab);
    if (tab && budget) {
      const isEmpty = await simulation.advanceUntil(() => budget.snapshot().keys?.count === 0, 10_000, 500);
      simulation.checkInvariant(
        isEmpty,
        () => `P9: idle keys remain: ${JSON.stringify(budget.snapshot().keys)}.`,
      );
      for (const key of KEYS) {
        const reservation = await simulation.runUntilSettled(budget.get(key).tryReserve('chat', spec.units));
        simulation.checkInvariant(!!reservation, () => `P8: key ${JSON.stringify(key)} has lost units.`);
        if (reservation) this.recordAdmission(tab, key, 'chat', spec.units);
      }
    }
    return this.auditorsByKey.values().reduce((sum, [auditor]) => sum + (auditor?.admissionCount ?? 0), 0);
  }

  /** Returns the function that settles the job. A job that outlasts its lease counts as charged at the end of that. */
  private recordAdmission(tab: Tab, key: string, lane: string, cost: number): (chargedUnits: number) => void {
    if (this.sleepDetectors.get(tab)?.()) return () => {};
    const lease = this.leaseByTab.get(tab);
    const getExpiryMs = (): number => lease?.endMs ?? Number.NEGATIVE_INFINITY;
    this.simulation.checkInvariant(
      this.simulation.clock.now() < getExpiryMs(),
      () => `P7: ${tab.id} admitted a request for key ${JSON.stringify(key)} without a lease.`,
    );
    const auditors = this.auditorsByKey.get(key)?.slice(0, lane === 'batch' ? 2 : 1) ?? [];
    const settleCallbacks = auditors.map((auditor) => auditor.recordAdmission(cost, getExpiryMs));
    const settleJob = (chargedUnits: number): void => {
      unsubscribe();
      for (const settleCallback of settleCallbacks) settleCallback(chargedUnits);
    };
    const unsubscribe = tab.terminations.on(() => settleJob(cost));
    return settleJob;
  }
}
