import type { BudgetPage } from '../protocol/budget-page.ts';
import { patchMethod } from './patch.ts';
import type { Simulation } from './simulation.ts';

/** An absent window and an infinite lease are Infinity. */
interface SpecEntry {
  revision: number;
  units: number;
  windowMs: number;
  leaseMs: number;
  /** From `validUntilMs`, no member can admit work under this entry. */
  validUntilMs: number;
}

/** The specs that the arbiter has stored for the room's only budget, in order. */
export class SpecHistory {
  readonly entries: SpecEntry[] = [];
  /** The time of the last change of `units`, `renewAfterMs` or `leaseMs`. */
  changedAtMs = 0;
  private readonly simulation: Simulation;

  /** `onStored` is called with the `units` of each stored page. */
  constructor(simulation: Simulation, onStored: (units: number) => void) {
    this.simulation = simulation;
    patchMethod(simulation.store, 'commitRoom', (commitChange) => (roomId, change, ...otherArguments) => {
      for (const [key, pageJson] of change.writes)
        if (key.startsWith('budget"') && pageJson) onStored(this.addPage(JSON.parse(pageJson)[1].page).units);
      return commitChange(roomId, change, ...otherArguments);
    });
  }

  /** Whether every spec so far had a finite lease and a window, so that all units of an absent member return. */
  get isAlwaysReclaimable(): boolean {
    return this.entries.every(({ windowMs, leaseMs }) => Number.isFinite(windowMs + leaseMs));
  }

  /** The shortest window, in simulation time, under which the charge of a job admitted at `admittedAtMs` can renew. */
  getWindowMsMin(admittedAtMs: number): number {
    let windowMsMin = Number.POSITIVE_INFINITY;
    for (const { windowMs, validUntilMs } of this.entries)
      if (validUntilMs > admittedAtMs) windowMsMin = Math.min(windowMsMin, windowMs);
    return windowMsMin / (1 + this.simulation.clockDriftMax);
  }

  /** The largest `units` of `revision` and all later ones. */
  getUnitsMax(revision: number): number {
    return Math.max(...this.entries.filter((entry) => entry.revision >= revision).map(({ units }) => units));
  }

  /** The bound of P8: the longest lease plus the longest window. */
  getReclaimDelayMs(): number {
    return (
      Math.max(...this.entries.map(({ leaseMs }) => leaseMs)) +
      Math.max(...this.entries.map(({ windowMs }) => windowMs))
    );
  }

  /** Call when every member is known to use the current spec. */
  retireEarlierSpecs(): void {
    for (const entry of this.entries.slice(0, -1))
      entry.validUntilMs = Math.min(entry.validUntilMs, this.simulation.clock.now());
  }

  private addPage(page: BudgetPage): SpecEntry {
    const nowMs = this.simulation.clock.now();
    const previousEntry = this.entries.at(-1);
    const entry = {
      revision: page.revision,
      units: page.units,
      windowMs: page.renewAfterMs ?? Number.POSITIVE_INFINITY,
      leaseMs: page.leaseMs ?? Number.POSITIVE_INFINITY,
      validUntilMs: Number.POSITIVE_INFINITY,
    };
    // A lease on a fixed total never expires.
    if (previousEntry && Number.isFinite(previousEntry.windowMs))
      previousEntry.validUntilMs = nowMs + previousEntry.leaseMs;
    if ((['units', 'windowMs', 'leaseMs'] as const).some((key) => previousEntry?.[key] !== entry[key]))
      this.changedAtMs = nowMs;
    this.entries.push(entry);
    return entry;
  }
}
