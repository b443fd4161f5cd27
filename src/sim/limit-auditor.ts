import type { BudgetSpec } from '../protocol/budget-types.ts';
import type { Simulation } from './simulation.ts';

export const MINUTE_MS = 60_000;

/** One call, as a provider observes it. */
export interface CallRecord {
  lane: string;
  /** The reserved cost, and the part of it that was used. An overdraft is outside the bounds. */
  cost: number;
  usedUnits: number;
  startMs: number;
  /** On the arbiter's wall clock. */
  startWallMs: number;
  endMs: number;
}

/** The limits of one budget. `units` is the highest value that was declared or requested in an update. */
export interface StatedLimits extends Omit<BudgetSpec, 'lanes'> {
  /** The `reserved` of the lane `chat`, and the `max` of the lane `batch`. */
  reserved?: number;
  max?: number;
}

/** The most units that count at once, if each call counts from its start until `getExpiryMs`. */
function computePeakUnits(calls: readonly CallRecord[], getExpiryMs: (call: CallRecord) => number): number {
  let countedCalls: CallRecord[] = [];
  let peakUnits = 0;
  for (const call of calls) {
    countedCalls = [...countedCalls.filter((other) => getExpiryMs(other) > call.startMs), call];
    peakUnits = Math.max(
      peakUnits,
      countedCalls.reduce((sum, { usedUnits }) => sum + usedUnits, 0),
    );
  }
  return peakUnits;
}

/** The capacity that a bucket needs to admit `calls`, if it refills by `unitsPerMs`. */
function computePeakDebt(calls: readonly CallRecord[], unitsPerMs: number): number {
  let [debtUnits, peakUnits, previousMs] = [0, 0, 0];
  for (const { startMs, usedUnits } of calls) {
    debtUnits = Math.max(0, debtUnits - (startMs - previousMs) * unitsPerMs) + usedUnits;
    peakUnits = Math.max(peakUnits, debtUnits);
    previousMs = startMs;
  }
  return peakUnits;
}

/** Checks `calls`, which are sorted by start, against the documented definition of each of `limits`. */
export function checkStatedLimits(
  simulation: Simulation,
  name: string,
  limits: StatedLimits,
  calls: readonly CallRecord[],
): void {
  const { units, renewAfterMs = 0, algorithm, resetEvery, marginMs = 0, burst, reserved, max } = limits;
  const scaleDuration = (durationMs: number): number => durationMs / (1 + simulation.clockDriftMax);
  const measureWindow = (laneCalls: readonly CallRecord[]): number =>
    computePeakUnits(laneCalls, ({ startMs, startWallMs, endMs }) =>
      resetEvery
        ? startMs + MINUTE_MS - (startWallMs % MINUTE_MS)
        : Math.min(endMs, startMs + scaleDuration(marginMs)) + scaleDuration(renewAfterMs),
    );
  const measureUsage = (laneCalls: readonly CallRecord[], limitUnits: number): number =>
    algorithm
      ? computePeakDebt(laneCalls, limitUnits / scaleDuration(renewAfterMs))
      : measureWindow(laneCalls);
  const checkBound = (field: string, peakUnits: number, limitUnits: number): void =>
    simulation.checkInvariant(
      // Each lost store can issue the units again.
      peakUnits <= limitUnits * (1 + simulation.storeLossCount) + 1e-6,
      () =>
        `P1 (${field}): budget "${name}" used ${peakUnits} units; expected at most ${limitUnits} under ${JSON.stringify(limits)}.`,
    );

  const variant = (['algorithm', 'resetEvery', 'countFrom'] as const).find((field) => limits[field]);
  checkBound(variant ?? 'units', measureUsage(calls, units), units);
  if (max) checkBound('max', measureWindow(calls.filter(({ lane }) => lane === 'batch')), max);
  if (reserved) {
    const otherCalls = calls.filter(({ lane }) => lane !== 'chat');
    checkBound('reserved', measureUsage(otherCalls, units - reserved), units - reserved);
  }
  if (burst) {
    // A cost above `burst` starts alone, and delays the next start in proportion.
    const starts = calls.map((call) => ({ ...call, usedUnits: Math.min(call.cost, burst) }));
    const getExpiryMs = ({ startMs, cost }: CallRecord): number =>
      startMs + scaleDuration((renewAfterMs * Math.max(cost, burst)) / units);
    checkBound('burst', computePeakUnits(starts, getExpiryMs), burst);
  }
}
