/** Short enough that many faults outlast it. */
export const LEASE_MS = 4000;

export interface SoakBudget {
  units: number;
  renewAfterMs: number;
  /** The time for which the mock API delays each response. */
  holdMs: number;
}

export const BUDGETS: Record<string, SoakBudget> = {
  'short-window': { units: 50, renewAfterMs: 1000, holdMs: 0 },
  'long-window': { units: 120, renewAfterMs: 5000, holdMs: 0 },
  concurrency: { units: 5, renewAfterMs: 0, holdMs: 150 },
};
