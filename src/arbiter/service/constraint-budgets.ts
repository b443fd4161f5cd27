import {
  type BudgetPage,
  createBudgetPage,
  isDeletedPage,
  replaceTerms,
} from '../../protocol/budget-page.ts';
import { deriveConstraintTerms, listConstraintLimits } from '../../protocol/constraints.ts';
import { PAGES_MAX } from '../../protocol/limits.ts';
import {
  createStoredBudget,
  createTombstone,
  readBudget,
  reserveBudgetPage,
  writeBudget,
} from './budget-store.ts';
import { applyPage } from './shard-planner.ts';
import type { RoomTransaction } from './transaction.ts';

/** Whether the room can hold budget `name` together with the hidden budgets of its `page`. */
export function hasConstraintCapacity({ pages }: RoomTransaction, name: string, page: BudgetPage): boolean {
  if (!page.constraints) return true;
  const otherBudgets = [...pages.budget.pagesByName].filter(
    ([otherName, other]) =>
      otherName !== name && other.page.parent?.name !== name && !isDeletedPage(other.page),
  );
  return otherBudgets.length + 1 + page.constraints.length <= PAGES_MAX.budget;
}

/**
 * Makes the hidden budgets of budget `name` follow its `page`, and deletes those that only `previousPage` has. After the
 * loss of the store, call it only when members have had time to restore their copies.
 */
export function updateConstraintBudgets(
  transaction: RoomTransaction,
  name: string,
  page: BudgetPage,
  previousPage: BudgetPage | undefined,
): void {
  const { constraints = [], revision } = page;
  for (const constraint of previousPage?.constraints ?? []) {
    const budget =
      !constraints.some((other) => other.name === constraint.name) &&
      readBudget(transaction, constraint.name);
    if (budget) writeBudget(transaction, constraint.name, createTombstone(transaction, budget.page));
  }
  const parent = { name, revision };
  for (const { name: hiddenName, kind, lane } of constraints) {
    const budget = readBudget(transaction, hiddenName);
    if (budget && (budget.page.parent?.revision ?? 0) >= revision) continue;
    const limit = listConstraintLimits(page).find((other) => other.kind === kind && other.lane === lane);
    if (!limit) continue;
    const terms = deriveConstraintTerms(page, limit);
    if (budget) {
      const hiddenPage = { ...replaceTerms(budget.page, terms), parent };
      writeBudget(transaction, hiddenName, applyPage(transaction, hiddenName, budget, hiddenPage));
    } else if (reserveBudgetPage(transaction)) {
      const hiddenPage = { ...createBudgetPage(terms, hiddenName), parent };
      writeBudget(transaction, hiddenName, createStoredBudget(transaction, hiddenPage));
    }
  }
}
