import type { BudgetArbiter } from '../../../protocol/budget-arbiter.ts';
import type { BudgetState } from '../../../protocol/budget-pool.ts';
import type { BudgetTerms } from '../../../protocol/budget-terms.ts';

const TIMEOUT_MS = 60_000;

/** Resolves to the last state of budget `name` that `pages` emits during `call`. */
export async function captureState(
  pages: BudgetArbiter,
  name: string,
  call: () => Promise<unknown>,
): Promise<BudgetState> {
  const states = new Map<string, BudgetState>();
  const unsubscribe = pages.onState((stateName, state) => states.set(stateName, state));
  await call().finally(unsubscribe);
  return states.get(name) as BudgetState;
}

export function openBudgetState(pages: BudgetArbiter, name: string, terms?: BudgetTerms) {
  return captureState(pages, name, () => pages.openBudget(name, terms, TIMEOUT_MS));
}

export function createTerms(overrides: Partial<BudgetTerms> = {}): BudgetTerms {
  return {
    units: 100,
    renewAfterMs: null,
    leaseMs: 60_000,
    lanes: [{ lane: 'default', weight: 1 }],
    ...overrides,
  };
}
