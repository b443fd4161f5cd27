import type { Simulation } from './simulation.ts';

interface Charge {
  units: number;
  admittedAtMs: number;
  chargedAtMs: number;
}

interface OpenJob {
  cost: number;
  admittedAtMs: number;
  getExpiryMs: (() => number) | undefined;
}

/** Checks P1 by counting admitted work independently of the ledger, as an external server would. */
export class AdmissionAuditor {
  admissionCount = 0;
  /** The sum of all charges, including the full cost of jobs whose tab crashed. */
  chargedUnits = 0;
  /** An upper bound of the supply, which accounts for resizes in progress. */
  supplyMax: number;
  /** The units that may have been issued twice because of a lost store. */
  exemptUnits = 0;
  /** The cost of `openJobs` plus the units of `charges`. */
  private usedUnits = 0;
  private charges: Charge[] = [];
  private readonly openJobs = new Set<OpenJob>();
  private readonly simulation: Simulation;
  private readonly getWindowMs: (admittedAtMs: number) => number;

  /** If `renewAfterMs` is a function, it returns the shortest window that can apply to a job admitted at that time. */
  constructor(
    simulation: Simulation,
    supplyMax: number,
    renewAfterMs: number | ((admittedAtMs: number) => number) = Number.POSITIVE_INFINITY,
  ) {
    this.simulation = simulation;
    this.supplyMax = supplyMax;
    this.getWindowMs = typeof renewAfterMs === 'number' ? () => renewAfterMs : renewAfterMs;
  }

  /**
   * Returns an idempotent function that settles the job. A job that is still open at `getExpiryMs()` counts as
   * charged at that time. Only an admission raises usage, so P1 is checked here.
   */
  recordAdmission(cost: number, getExpiryMs?: () => number): (chargedUnits: number) => void {
    const job = { cost, admittedAtMs: this.simulation.clock.now(), getExpiryMs };
    const supplyMax = this.supplyMax + this.exemptUnits;
    this.admissionCount++;
    this.usedUnits += cost;
    while (this.charges[0] && this.hasRenewed(this.charges[0]))
      this.usedUnits -= this.charges.shift()?.units ?? 0;
    if (this.usedUnits > supplyMax) this.removeExpiredUsage();
    this.openJobs.add(job);
    this.simulation.checkInvariant(this.usedUnits <= supplyMax, () => {
      const chargedUnits = this.charges.reduce((sum, { units }) => sum + units, 0);
      return `P1: ${this.usedUnits - chargedUnits} earmarked and ${chargedUnits} charged units exceed a supply of ${supplyMax}.`;
    });
    let isSettled = false;
    return (units) => {
      if (isSettled) return;
      isSettled = true;
      this.chargedUnits += units;
      if (this.openJobs.has(job)) this.chargeJob(job, units);
    };
  }

  private hasRenewed({ admittedAtMs, chargedAtMs }: Charge): boolean {
    return chargedAtMs <= this.simulation.clock.now() - this.getWindowMs(admittedAtMs);
  }

  private chargeJob(job: OpenJob, units: number): void {
    const { cost, admittedAtMs, getExpiryMs } = job;
    const endMs = Math.min(this.simulation.clock.now(), getExpiryMs?.() ?? Number.POSITIVE_INFINITY);
    this.openJobs.delete(job);
    this.usedUnits += units - cost;
    this.charges.push({ units, admittedAtMs, chargedAtMs: Math.max(admittedAtMs, endMs) });
  }

  /** Expiries and changed windows leave `charges` unsorted, so this scans all of them. */
  private removeExpiredUsage(): void {
    const nowMs = this.simulation.clock.now();
    for (const job of this.openJobs)
      if (job.getExpiryMs && job.getExpiryMs() <= nowMs) this.chargeJob(job, job.cost);
    for (const charge of this.charges) if (this.hasRenewed(charge)) this.usedUnits -= charge.units;
    this.charges = this.charges.filter((charge) => !this.hasRenewed(charge));
  }
}
