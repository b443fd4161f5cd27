import { HeddleError } from '../../base/errors.ts';

/**
 * Rejection handler for a request that no caller awaits. A `HeddleError` (a timeout, a closed agent or a store
 * error that other requests also report) is expected. Any other `error` is a bug, and is logged.
 */
export function handleBackgroundError(error: unknown): void {
  if (!(error instanceof HeddleError)) console.error('Heddle: internal error in an arbiter request:', error);
}
