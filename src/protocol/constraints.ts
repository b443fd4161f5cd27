import type { BudgetTerms } from './budget-terms.ts';
import { getParentLane, isWithinLane, type LaneRecord, ROOT_LANE } from './lanes.ts';
import { getMarginMs } from './renewal.ts';

/** The maximum number of lanes of one budget that have `reserved` or `max`. */
export const CONSTRAINED_LANES_MAX = 32;

/**
 * A constraint is a hidden budget from which a request also takes units, so it holds room-wide by the same rules.
 * - `max`: the limit of a lane.
 * - `reserved`: the units of a lane that no other lane may use.
 * - `shared`: the units that no lane has reserved.
 * - `burst`: the starts in one burst interval.
 *
 * Requests acquire them in this order, with the budget itself before `burst`.
 */
export const CONSTRAINT_KINDS = ['max', 'reserved', 'shared', 'burst'] as const;
export type ConstraintKind = (typeof CONSTRAINT_KINDS)[number];

export interface ConstraintLimit {
  kind: ConstraintKind;
  /** The subtree whose requests may take its units. */
  lane: string;
  units: number;
}

/** Maps the root and each lane with `reserved` to its units, minus those that lanes within it reserve. */
export function computeReserves({ units, lanes }: Pick<BudgetTerms, 'units' | 'lanes'>): Map<string, number> {
  const reserves = new Map([[ROOT_LANE, units]]);
  for (const { lane, reserved } of lanes) {
    if (!reserved) continue;
    let owner = getParentLane(lane);
    while (!reserves.has(owner)) owner = getParentLane(owner);
    reserves.set(owner, (reserves.get(owner) as number) - reserved).set(lane, reserved);
  }
  return reserves;
}

export function listConstraintLimits(terms: BudgetTerms): ConstraintLimit[] {
  const { units, burst = units, lanes } = terms;
  const limits = lanes.flatMap(({ lane, max }): ConstraintLimit[] =>
    max ? [{ kind: 'max', lane, units: max }] : [],
  );
  const reserves = computeReserves(terms);
  for (const [lane, reserveUnits] of reserves) {
    // A single reserve needs no budget: it is what the shared units leave of the whole.
    const isNeeded = reserves.size > (lane === ROOT_LANE ? 1 : 2) && reserveUnits > 0;
    if (isNeeded)
      limits.push({ kind: lane === ROOT_LANE ? 'shared' : 'reserved', lane, units: reserveUnits });
  }
  if (burst < units) limits.push({ kind: 'burst', lane: ROOT_LANE, units: burst });
  return limits;
}

/** The terms of the hidden budget that enforces `limit`. It has the same weights, so it is as fair when it binds. */
export function deriveConstraintTerms(
  terms: BudgetTerms,
  { kind, lane, units }: ConstraintLimit,
): BudgetTerms {
  const { renewAfterMs, leaseMs, algorithm, resetEvery, timeZone, countFrom, marginMs } = terms;
  const lanes = terms.lanes
    .filter((record) => isWithinLane(record.lane, lane) || isWithinLane(lane, record.lane))
    .map((record): LaneRecord => ({ lane: record.lane, weight: record.weight }));
  if (kind !== 'burst') {
    const variant = { algorithm: kind === 'max' ? undefined : algorithm, resetEvery, timeZone };
    return { units, renewAfterMs, leaseMs, lanes, countFrom, marginMs, ...variant };
  }
  const scaleDuration = (durationMs: number): number => Math.ceil((durationMs * units) / terms.units);
  return {
    units,
    renewAfterMs: scaleDuration(renewAfterMs ?? 0),
    leaseMs,
    lanes,
    countFrom: 'start',
    marginMs: scaleDuration(getMarginMs(terms)),
  };
}

/** The highest cost that `units`, `reserved` and `max` allow a request in `lane`. */
export function computeCostMax(terms: Pick<BudgetTerms, 'units' | 'lanes'>, lane: string): number {
  const reserves = [...computeReserves(terms)].filter(([owner]) => isWithinLane(lane, owner));
  return Math.min(
    Math.max(...reserves.map(([, reserveUnits]) => reserveUnits)),
    ...terms.lanes.flatMap(({ lane: other, max }) => (max && isWithinLane(lane, other) ? max : [])),
  );
}
