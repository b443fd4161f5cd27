import type { BudgetSpec, LaneSnapshot } from '../../platform/browser/index.ts';
import { HISTORY_RETENTION_MS } from './history.ts';
import { sumBy } from './numbers.ts';

const SHARE_WINDOW_MS_MIN = 10_000;

/** A sliding window can admit all its units at once, so a shorter interval than `renewAfterMs` may contain no charge. */
export function getShareWindowMs({ renewAfterMs = 0, burst, algorithm }: BudgetSpec): number {
  const isPaced = burst !== undefined || algorithm === 'token-bucket';
  return Math.min(HISTORY_RETENTION_MS, Math.max(SHARE_WINDOW_MS_MIN, isPaced ? 0 : renewAfterMs));
}

/** Whether `lane` has demand, open work, or charges in `rates`. */
export function isLaneBusy(
  { lane, demand, earmarked }: LaneSnapshot,
  rates: ReadonlyMap<string, number>,
): boolean {
  return demand + earmarked + (rates.get(lane) ?? 0) > 0;
}

/** Divides the budget by weight among the busy lanes, and omits the idle ones. If all are idle, includes every lane. */
export function computeTargetShares(
  lanes: readonly LaneSnapshot[],
  rates: ReadonlyMap<string, number>,
): Map<string, number> {
  const busyLanes = lanes.filter((lane) => isLaneBusy(lane, rates));
  const shareByLane = new Map<string, number>();
  for (const [parent, siblings] of Map.groupBy(
    busyLanes.length > 0 ? busyLanes : lanes,
    (lane) => lane.parent,
  )) {
    const parentShare = parent === null ? 1 : (shareByLane.get(parent) ?? 0);
    const totalWeight = sumBy(siblings, ({ weight }) => weight);
    for (const { lane, weight } of siblings) shareByLane.set(lane, (parentShare * weight) / totalWeight);
  }
  return shareByLane;
}
