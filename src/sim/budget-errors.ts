import { type ErrorCode, HeddleError } from '../base/errors.ts';
import type { Simulation } from './simulation.ts';
import type { Tab } from './tab.ts';

/** Error codes that a call may reject with while faults are injected. */
const EXPECTED_ERROR_CODES = new Set<ErrorCode>([
  'timeout',
  'aborted',
  'closed',
  'conflict',
  'lane-removed',
  'unknown-lane',
  'unknown-budget',
  'cost-exceeds-budget',
  'storage-failed',
  'arbiter-unreachable',
]);

export function checkErrorIsExpected(simulation: Simulation, tab: Tab, error: unknown): void {
  const isExpected =
    error instanceof HeddleError &&
    (EXPECTED_ERROR_CODES.has(error.code) || (error.code === 'internal-error' && tab.hasInjectedException));
  simulation.checkInvariant(
    isExpected,
    () => `A budget call rejected with an unexpected error: ${(error as Error).stack}`,
  );
}
