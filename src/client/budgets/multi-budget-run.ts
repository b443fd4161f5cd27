import { createArgumentError } from '../../base/check.ts';
import type { BudgetHandle, JointRunContext } from '../../protocol/client-types.ts';
import type { MemberPort } from '../../protocol/member-port.ts';
import type { WorkStage } from '../../protocol/reservation-request.ts';
import { isSameHandle } from './budget-handle.ts';
import type { ClientContext } from './client-context.ts';
import type { ClientRequest } from './client-request.ts';
import { type AdmittedRequest, RoutineRun } from './run.ts';

/**
 * Submits the requests of `requestByBudget` as one, so that the member admits all or none of them. It calls `startRun`
 * synchronously after it has checked the lease of each, and submits them again if one has ended.
 */
export async function reserveAllBudgets<T>(
  port: MemberPort,
  requestByBudget: Map<BudgetHandle, ClientRequest>,
  startRun: (requestByBudget: Map<BudgetHandle, ClientRequest>) => Promise<T>,
): Promise<T> {
  const requests = [...requestByBudget.values()];
  for (const request of requests) request.throwIfCancelled();
  port.submitJointRequest(Array.from(requestByBudget, ([{ name }, request]) => [name, request]));
  try {
    if (!requests.every(({ isAdmitted }) => isAdmitted))
      await Promise.all(requests.map((request) => request.waitForAdmission()));
    for (const request of requests) request.throwIfCancelled();
    if (!requests.some((request) => request.releaseIfLeaseEnded())) return startRun(requestByBudget);
  } catch (error) {
    for (const request of requests) request.settleReservation(0);
    throw error;
  }
  for (const request of requests) request.settleReservation(0);
  // The retry is asynchronous, because the caller may be a listener inside the cycle that suspends admission.
  await undefined;
  const retries = Array.from(
    requestByBudget,
    ([budget, request]) => [budget, request.createRetry()] as const,
  );
  return reserveAllBudgets(port, new Map(retries), startRun);
}

export class MultiBudgetRun extends RoutineRun implements JointRunContext {
  private readonly chargedCostByRequest = new Map<AdmittedRequest, number>();
  private readonly requestByBudget: ReadonlyMap<BudgetHandle, AdmittedRequest>;

  constructor(
    context: ClientContext,
    requestByBudget: ReadonlyMap<BudgetHandle, AdmittedRequest>,
    signal: AbortSignal | undefined,
  ) {
    super(context, signal);
    this.requestByBudget = requestByBudget;
  }

  readonly charge = (budget: BudgetHandle, cost: number): void => {
    // `get(key)` returns a new handle for each call.
    const request =
      this.requestByBudget.get(budget) ??
      this.requestByBudget.entries().find(([other]) => isSameHandle(other, budget))?.[1];
    if (!request)
      throw createArgumentError(
        'budget',
        'one of the budgets of this run, as in charge(tokens, 120)',
        budget,
      );
    request.checkCharge(cost);
    this.chargedCostByRequest.set(request, cost);
  };

  /** Charges `cost` to `budget` before the routine ends. */
  settleBudget(budget: BudgetHandle, cost: number): void {
    this.requestByBudget.get(budget)?.settleReservation(cost);
  }

  protected getLeaseSignals(): AbortSignal[] {
    return Array.from(this.requestByBudget.values(), ({ leaseSignal }) => leaseSignal);
  }

  reportProgress(stage: WorkStage): void {
    for (const request of this.requestByBudget.values()) request.reportProgress(stage);
  }

  protected settleReservations(isRefundable: boolean): void {
    for (const request of this.requestByBudget.values()) {
      const cost = this.chargedCostByRequest.get(request) ?? request.cost;
      request.settleReservation(isRefundable ? cost : Math.max(cost, request.cost));
    }
  }
}
