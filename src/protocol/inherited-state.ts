import type { BudgetState } from './budget-pool.ts';

export interface CachedLockValue {
  grant: number;
  /** Sequence number of the push within `grant`; 0 for the value received with the grant. */
  order: number;
  value: string;
}

/** What a member whose storage was cleared passes to its successor. With no server, this may be the only copy. */
export interface InheritedState {
  /** The open budgets, which the successor opens with no units. */
  budgets: ReadonlyMap<string, BudgetState>;
  lockValues: ReadonlyMap<string, CachedLockValue>;
}
