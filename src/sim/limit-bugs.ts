import { BudgetAccount } from '../budget/model/account.ts';
import { BucketDebt } from '../budget/renewal/bucket-debt.ts';
import { CalendarRenewal } from '../budget/renewal/calendar-renewal.ts';
import { RenewalQueue } from '../budget/renewal/renewal-queue.ts';
import { Requirement } from '../member/admission/requirement.ts';
import type { ConstraintKind } from '../protocol/constraints.ts';
import { patchGetter, patchMethod } from './patch.ts';

/** A joint request charges nothing to its limits of `kind`. Undefined selects the budgets themselves. */
function skipCharges(kind: ConstraintKind | undefined): () => void {
  return patchMethod(
    Requirement.prototype,
    'settleUnits',
    (settleUnits) =>
      function (this: Requirement, cost) {
        if (this.limit.kind === kind) this.releaseUnits();
        else settleUnits.call(this, cost);
      },
  );
}

/** Bugs in the limits that providers state. Each function patches production code, and returns an undo function. */
export const LIMIT_BUGS: Record<string, () => () => void> = {
  'ignore-margin': () =>
    patchMethod(
      RenewalQueue.prototype,
      'addCharge',
      (addCharge) =>
        function (this: RenewalQueue, nowMs, units, inDoubtUnits, work) {
          addCharge.call(
            this,
            nowMs,
            units,
            inDoubtUnits,
            work && { ...work, countedAtMs: work.countedAtMs - 100 },
          );
        },
    ),
  'refill-bucket-twice': () =>
    patchMethod(
      BucketDebt.prototype,
      'addUnits',
      (addUnits) =>
        function (this: BucketDebt, units) {
          addUnits.call(this, units < 0 ? 2 * units : units);
        },
    ),
  'reset-early': () =>
    patchMethod(
      CalendarRenewal.prototype as unknown as { getNextResetMs(epochMs: number): number },
      'getNextResetMs',
      () => (epochMs) => epochMs + 500,
    ),
  'skip-burst-charge': () => skipCharges('burst'),
  'skip-max-charge': () => skipCharges('max'),
  'skip-reserved-charge': () => skipCharges('reserved'),
  'skip-joint-charge': () => skipCharges(undefined),
  'ignore-overdraft': () => patchGetter(BudgetAccount.prototype, 'withheldUnits', () => 0),
};
