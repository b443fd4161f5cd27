import { HeddleError } from '../../base/errors.ts';

/** Whether a routine's `error` only reports that `signal` aborted, the lease expired or the member left. */
export function isCausedByAbort(error: unknown, signal: AbortSignal): boolean {
  if (!signal.aborted) return false;
  if (error === signal.reason) return true;
  if (error instanceof HeddleError) return ['aborted', 'lease-lost', 'closed'].includes(error.code);
  return error instanceof Error && (error.name === 'AbortError' || error.cause === signal.reason);
}
