import type { BudgetScheduler } from '../../budget/budget-scheduler.ts';
import type { BudgetPage } from '../../protocol/budget-page.ts';
import type { ReservationService } from '../../protocol/reservation-request.ts';

/** What a joint request needs from a budget, or from one key of a keyed budget. */
export interface UnitSource
  extends Pick<BudgetScheduler, 'name' | 'setBacklog' | 'setJointWaits' | 'describeWait'> {
  readonly account: { readonly page: Pick<BudgetPage, 'genesis' | 'units' | 'renewAfterMs'> };
  readonly admission: ReservationService & { readonly isSuspended: boolean };
}
