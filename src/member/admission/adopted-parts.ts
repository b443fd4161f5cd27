import type { BudgetScheduler } from '../../budget/budget-scheduler.ts';
import type { BudgetPage } from '../../protocol/budget-page.ts';
import { ReservationRequest } from '../../protocol/reservation-request.ts';

/** It is open from its creation, so it has no outcome. */
class AdoptedPart extends ReservationRequest {
  admit(): void {}
  reject(): void {}
}

/**
 * The earmarks in hidden budgets of the reservations that a replacement worker adopts. The page does not know which
 * reserve supplied one, so each hidden budget that covers its lane keeps what it can.
 */
export class AdoptedParts {
  private readonly partsByRequest = new Map<ReservationRequest, [budgetName: string, part: AdoptedPart][]>();
  private readonly findScheduler: (name: string) => BudgetScheduler | undefined;

  constructor(findScheduler: (name: string) => BudgetScheduler | undefined) {
    this.findScheduler = findScheduler;
  }

  /** Returns the open requests of the hidden budget `page`, given those of its parent. */
  createParts(page: BudgetPage, parentRequests: readonly ReservationRequest[]): ReservationRequest[] {
    const laneNames = new Set(page.lanes.map(({ lane }) => lane));
    return parentRequests
      .filter(({ lane }) => laneNames.has(lane))
      .map((request) => {
        const part = new AdoptedPart(request.lane, request.cost, null);
        this.partsByRequest.set(request, [...(this.partsByRequest.get(request) ?? []), [page.genesis, part]]);
        return part;
      });
  }

  /** Charges each part in full, because it may stand for units in doubt that other work used. */
  settleParts(request: ReservationRequest): void {
    if (this.partsByRequest.size === 0) return;
    for (const [budgetName, part] of this.partsByRequest.get(request) ?? [])
      this.findScheduler(budgetName)?.admission.settleRequest(part, part.cost);
    this.partsByRequest.delete(request);
  }
}
