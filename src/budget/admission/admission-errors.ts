import { HeddleError, type WaitReason } from '../../base/errors.ts';
import type { ReservationRequest } from '../../protocol/reservation-request.ts';

/** The maximum number of waiting requests of one member in one budget. */
export const QUEUE_LENGTH_MAX = 200_000;

export interface WaitDescription {
  reason: WaitReason;
  /** Undefined if nothing is known to free the units. */
  retryAfterMs: number | undefined;
}

export function createQueueFullError(budgetName: string): HeddleError {
  const message = `The queue of budget "${budgetName}" is at its limit of ${QUEUE_LENGTH_MAX} requests.`;
  return new HeddleError('queue-full', message);
}

export function createTimeoutError(
  budgetName: string,
  { lane, maxWaitMs }: ReservationRequest,
  wait: WaitDescription,
): HeddleError {
  const message = `The request in lane "${lane}" of budget "${budgetName}" was not admitted within maxWaitMs (${maxWaitMs}); reason: ${wait.reason}.`;
  return new HeddleError('timeout', message, wait);
}

export function createCostError(budgetName: string, cost: number, units: number): HeddleError {
  const message = `cost ${cost} exceeds the ${units} units of budget "${budgetName}"; lower the cost, or resize the budget.`;
  return new HeddleError('cost-exceeds-budget', message);
}
