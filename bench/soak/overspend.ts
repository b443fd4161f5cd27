import { type ApiCall, getPeakInWindow, getPeakOverlap } from '../../e2e/support/mock-api.ts';
import { LEASE_MS, type SoakBudget } from './budgets.ts';

/** `transitMs` is the time from the start of the call's routine to its arrival at the mock API. */
export type TimedCall = ApiCall & { transitMs: number };

/**
 * A member that is frozen between an admission and its request sends it when it resumes, possibly after its units
 * were reclaimed (see "Work that outlasts a lease" in docs/guarantees.md). Such a call counts at its admission.
 */
export const isStalledCall = ({ transitMs }: TimedCall): boolean => transitMs > LEASE_MS / 2;

/** Returns the highest cost that arrived in one window or, for a concurrency limit, was open at one time. */
export function getPeakUsage(calls: TimedCall[], { renewAfterMs }: SoakBudget): number {
  const countedCalls = calls.map((call) => {
    const admittedAtMs = call.atMs - call.transitMs;
    return isStalledCall(call) ? { ...call, atMs: admittedAtMs, endMs: admittedAtMs + 1 } : call;
  });
  return renewAfterMs > 0 ? getPeakInWindow(countedCalls, renewAfterMs) : getPeakOverlap(countedCalls);
}
