import { checkName } from '../base/check.ts';
import { HeddleError } from '../base/errors.ts';

const LISTED_NAMES_MAX = 8;

export function createUnknownLaneError(
  budgetName: string,
  lane: string,
  leaves: readonly string[],
): HeddleError {
  checkName('lane', lane);
  const descendants = leaves.filter((leaf) => leaf.startsWith(`${lane}/`));
  const candidates = descendants.length > 0 ? descendants : leaves;
  const problem = descendants.length > 0 ? 'has child lanes, so it accepts no requests' : 'does not exist';
  const names =
    candidates.slice(0, LISTED_NAMES_MAX).join(', ') + (candidates.length > LISTED_NAMES_MAX ? ', …' : '');
  return new HeddleError(
    'unknown-lane',
    `lane "${lane}" of budget "${budgetName}" ${problem}; use one of: ${names}.`,
  );
}
