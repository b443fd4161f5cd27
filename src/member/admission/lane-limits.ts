import { HeddleError } from '../../base/errors.ts';
import type { BudgetScheduler } from '../../budget/budget-scheduler.ts';
import { isWithinLane } from '../../protocol/lanes.ts';
import type { ReservationRequest } from '../../protocol/reservation-request.ts';
import type { LaneLimit } from './requirement.ts';

/**
 * Returns the limits on the requests of `lane`, or undefined until the hidden budget of each is open. Their keys put
 * the narrowest limit first and `burst` last, so that a waiting request holds the units that block the fewest others.
 */
export function listLaneLimits(
  scheduler: BudgetScheduler,
  lane: string,
  findScheduler: (name: string) => BudgetScheduler | undefined,
): LaneLimit[] | undefined {
  const { lanes, constraints = [] } = scheduler.account.page;
  const limits: LaneLimit[] = [{ key: `2 ${scheduler.name}`, kind: undefined, schedulers: [scheduler] }];
  const reserves: BudgetScheduler[] = [];
  for (const constraint of constraints) {
    if (!isWithinLane(lane, constraint.lane)) continue;
    const { kind, name } = constraint;
    const constraintScheduler = findScheduler(name);
    if (!constraintScheduler?.account.lanes.leaves.has(lane)) return undefined;
    if (kind === 'reserved' || kind === 'shared') reserves.unshift(constraintScheduler);
    else limits.push({ key: `${kind === 'max' ? 0 : 3} ${name}`, kind, schedulers: [constraintScheduler] });
  }
  const isOnlyReservingLane =
    !constraints.some(({ kind }) => kind === 'reserved') &&
    lanes.some((record) => record.reserved && isWithinLane(lane, record.lane));
  if (reserves.length > 0 && !isOnlyReservingLane)
    limits.push({ key: `1 ${scheduler.name}`, kind: 'reserved', schedulers: reserves });
  return limits;
}

/** Returns an error if `request` exceeds the `max` of its lane, or the units that `reserved` leaves to it. */
export function findLimitError(
  budgetName: string,
  { lane, cost }: ReservationRequest,
  limits: readonly LaneLimit[],
): HeddleError | undefined {
  for (const { kind, schedulers } of limits) {
    if (kind !== 'max' && kind !== 'reserved') continue;
    const units = Math.max(...schedulers.map(({ account }) => account.page.units));
    if (cost <= units) continue;
    const message = `cost ${cost} exceeds the ${units} units that ${kind} allows a request in lane "${lane}" of budget "${budgetName}".`;
    return new HeddleError('cost-exceeds-budget', message);
  }
  return undefined;
}
