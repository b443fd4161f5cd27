import { setTimeout as delay } from 'node:timers/promises';
import type { Member } from '../support/member.ts';
import type { ApiCall } from '../support/mock-api.ts';

/** The half-open interval [`fromMs`, `toMs`) on `performance.now()`. */
export interface TimeWindow {
  fromMs: number;
  toMs: number;
}

/** Waits for `durationMs` and returns the elapsed window. */
export async function waitForWindow(durationMs: number): Promise<TimeWindow> {
  const fromMs = performance.now();
  await delay(durationMs);
  return { fromMs, toMs: fromMs + durationMs };
}

/** Sets the one-way latency between `members`. The sender and the receiver each add `latencyMs / 2`. */
export async function setLatency(members: Member[], latencyMs: number): Promise<void> {
  await Promise.all(members.map((member) => member.setLinkShape({ latencyMs: latencyMs / 2 })));
}

/**
 * Returns the utilization of a limit of `units` per `windowMs`: `windowMs` divided by the mean interval between
 * call `i` and call `i + units`. A call count would depend on the phase of the window relative to the bursts.
 */
export function getQuotaUtilization(
  calls: ApiCall[],
  { units, windowMs }: { units: number; windowMs: number },
): number {
  const cycleDurationsMs = calls.slice(units).map(({ atMs }, index) => atMs - calls[index].atMs);
  return (windowMs * cycleDurationsMs.length) / cycleDurationsMs.reduce((sum, cycleMs) => sum + cycleMs, 0);
}

/**
 * Truncates `calls` to a multiple of `units`. Each peer's units renew in a separate burst, so a partial round
 * would include the bursts of only some peers.
 */
export function truncateToFullRounds(calls: ApiCall[], units: number): ApiCall[] {
  return calls.slice(0, calls.length - (calls.length % units));
}

/** Returns the number of `calls` by which `lane` exceeds `expectedShare`; negative if the lane lags. */
export function getLaneLead(calls: ApiCall[], lane: string, expectedShare: number): number {
  return calls.filter((call) => call.lane === lane).length - expectedShare * calls.length;
}

/** Returns the maximum deviation of any lane from `expectedShares`, in percentage points. */
export function getMaxShareError(calls: ApiCall[], expectedShares: Record<string, number>): number {
  const callCountErrors = Object.entries(expectedShares).map(([lane, share]) =>
    Math.abs(getLaneLead(calls, lane, share)),
  );
  return (100 * Math.max(...callCountErrors)) / calls.length;
}
