import { checkInteger, checkName } from '../../base/check.ts';
import { OVERDRAFT_UNITS_MAX } from '../../protocol/budget-types.ts';
import type { BudgetHandle, FetchNeed, KeyedBudget } from '../../protocol/client-types.ts';
import { computeCostMax } from '../../protocol/constraints.ts';
import { flattenLanes } from '../../protocol/lanes.ts';
import type { FetchCall } from './fetch-call.ts';

export interface CheckedNeed extends FetchNeed {
  isConcurrencyLimit: boolean;
}

/** What one request reserves in one budget. */
export interface RequestNeed extends CheckedNeed {
  budget: BudgetHandle;
  estimatedCost: number;
}

/** Selects the budget and computes the cost of `call`. */
export function resolveNeed(need: CheckedNeed, call: FetchCall): RequestNeed | Promise<RequestNeed> {
  const { cost = 1, getKey, budget } = need;
  if (getKey)
    return readRequestCopy(getKey, call.copyRequest()).then((key) => {
      const handle = (budget as KeyedBudget).get(checkName('The return value of getKey', key));
      return resolveNeed({ ...need, budget: handle, getKey: undefined }, call);
    });
  const createNeed = (estimatedCost: number): RequestNeed => ({
    ...need,
    budget: budget as BudgetHandle,
    estimatedCost,
  });
  if (typeof cost !== 'function') return createNeed(cost);
  return readRequestCopy(cost, call.copyRequest()).then((result) =>
    createNeed(checkInteger('The return value of the cost function', result, 1)),
  );
}

async function readRequestCopy<T>(
  readValue: (request: Request) => T | Promise<T>,
  requestCopy: Request,
): Promise<T> {
  try {
    return await readValue(requestCopy);
  } finally {
    // An unread copy would buffer the whole upload. `cancel` rejects if `readValue` has locked the body.
    requestCopy.body?.cancel?.().catch(() => {});
  }
}

/**
 * Lowers an estimate that can never be admitted to the most that its lane can reserve, and returns whether it did.
 * That requires `getUsage`, which charges the real cost, and a renewing budget, which repays an overdraft.
 */
export function capEstimate(need: RequestNeed): boolean {
  const { units, lanes: laneSpec, renewAfterMs, resetEvery } = need.budget.snapshot().spec;
  if (!need.getUsage || !(renewAfterMs || resetEvery)) return false;
  const costMax = computeCostMax({ units, lanes: flattenLanes(laneSpec) }, need.lane.normalize());
  if (need.estimatedCost <= costMax || costMax < 1) return false;
  need.estimatedCost = costMax;
  return true;
}

/** Lowers `cost` to the most that the budget accepts for the reservation of `need`. */
export function capCharge({ budget, estimatedCost }: RequestNeed, cost: number): number {
  if (cost <= estimatedCost) return cost;
  return Math.min(
    cost,
    estimatedCost + (budget.snapshot().spec.renewAfterMs === 0 ? 0 : OVERDRAFT_UNITS_MAX),
  );
}
