import { getRenewalTimeMs } from '../../protocol/budget-pool.ts';
import type { BudgetTerms } from '../../protocol/budget-terms.ts';
import {
  type ConstraintLimit,
  deriveConstraintTerms,
  listConstraintLimits,
} from '../../protocol/constraints.ts';
import { isWithinLane, ROOT_LANE } from '../../protocol/lanes.ts';
import { getRefillRate } from '../../protocol/renewal.ts';
import { findCheapestMerge, RENEWALS_MAX } from '../pages/pool-renewal.ts';
import type { Charge } from './key-log.ts';

/** Consecutive charges up to this part of the units renew together, so that the record of a busy key stays short. */
const MERGED_FRACTION_MAX = 1 / 64;

export const NO_CHARGES: Charge[] = [];

/** The renewal rules of a budget or of one of its constraints, applied to the charges of a key. It modifies no list. */
export class KeyLimit {
  readonly id: string;
  readonly kind: ConstraintLimit['kind'] | undefined;
  readonly lane: string;
  readonly terms: BudgetTerms;
  /** The `reserved` limits directly within this one. */
  readonly reserves: KeyLimit[] = [];
  /** Units per millisecond in a token bucket; otherwise 0. */
  private readonly refillRate: number;
  private readonly clockOffsetMs: number;
  /** The last calendar lookup, because `Temporal` costs more than the rest of an exchange. */
  private period = { fromMs: 0, resetAtMs: 0 };

  constructor(terms: BudgetTerms, clockOffsetMs: number, constraint?: ConstraintLimit) {
    this.kind = constraint?.kind;
    this.lane = constraint?.lane ?? ROOT_LANE;
    this.id = `${this.kind} ${this.lane}`;
    this.terms = constraint ? deriveConstraintTerms(terms, constraint) : terms;
    this.refillRate = this.terms.algorithm ? getRefillRate(this.terms, this.terms.units, 0) : 0;
    this.clockOffsetMs = clockOffsetMs;
  }

  /** A `shared` limit covers the lanes outside its `reserves`. */
  coversLane(lane: string): boolean {
    if (this.kind === 'shared') return !this.reserves.some((reserve) => isWithinLane(lane, reserve.lane));
    return isWithinLane(lane, this.lane);
  }

  /** Returns the charges that have not renewed at `nowMs`. Those of a token bucket become one, made at `nowMs`. */
  renewCharges(charges: Charge[], nowMs: number): Charge[] {
    if (charges.length === 0) return charges;
    if (this.refillRate > 0) {
      let [debtAtMs, debtUnits] = [0, 0];
      for (const [chargedAtMs, units] of [...charges, [nowMs, 0] as Charge]) {
        debtUnits = Math.max(0, debtUnits - this.refillRate * Math.max(0, chargedAtMs - debtAtMs)) + units;
        debtAtMs = Math.max(debtAtMs, chargedAtMs);
      }
      return debtUnits > 0 ? [[debtAtMs, debtUnits]] : NO_CHARGES;
    }
    const index = charges.findIndex(([chargedAtMs]) => this.getDueAtMs(chargedAtMs) > nowMs);
    return index === 0 ? charges : index < 0 ? NO_CHARGES : charges.slice(index);
  }

  /** `charges` must be renewed up to `nowMs`. */
  addCharge(charges: Charge[], chargedAtMs: number, units: number, nowMs: number): Charge[] {
    const { renewAfterMs, resetEvery } = this.terms;
    if (renewAfterMs === 0) return charges;
    if (this.refillRate > 0) {
      // A backdated charge would refill during time that earlier charges have already used.
      const debtUnits = sumCharges(charges) + units;
      return [[nowMs, this.kind === 'reserved' ? Math.min(debtUnits, this.terms.units) : debtUnits]];
    }
    const atMs = Math.ceil(chargedAtMs);
    if (this.getDueAtMs(atMs) <= nowMs) return charges;
    const index = charges.findLastIndex(([otherAtMs]) => otherAtMs <= atMs) + 1;
    const mergedUnits = units + (charges[index - 1]?.[1] ?? Number.POSITIVE_INFINITY);
    if (mergedUnits <= this.terms.units * MERGED_FRACTION_MAX)
      return charges.with(index - 1, [atMs, mergedUnits]);
    const result = charges.toSpliced(index, 0, [atMs, units]);
    if (result.length <= (resetEvery || renewAfterMs === null ? 1 : RENEWALS_MAX)) return result;
    const mergeIndex = findCheapestMerge(result);
    const mergedCharges = result.slice(mergeIndex, mergeIndex + 2);
    return result.toSpliced(mergeIndex, 2, [(mergedCharges[1] as Charge)[0], sumCharges(mergedCharges)]);
  }

  /** The time until `units` of `charges` have renewed; Infinity if they never do. */
  getRenewalDelayMs(charges: Charge[], units: number, nowMs: number): number {
    let renewedUnits = 0;
    for (const [chargedAtMs, chargedUnits] of charges) {
      renewedUnits += chargedUnits;
      if (renewedUnits < units) continue;
      return this.refillRate > 0 ? units / this.refillRate : this.getDueAtMs(chargedAtMs) - nowMs;
    }
    return Number.POSITIVE_INFINITY;
  }

  private getDueAtMs(chargedAtMs: number): number {
    const { terms, period } = this;
    if (!terms.resetEvery) return chargedAtMs + (terms.renewAfterMs ?? Number.POSITIVE_INFINITY);
    if (chargedAtMs >= period.fromMs && chargedAtMs < period.resetAtMs) return period.resetAtMs;
    const resetAtMs = getRenewalTimeMs({ clockOffsetMs: this.clockOffsetMs }, terms, chargedAtMs);
    this.period = { fromMs: chargedAtMs, resetAtMs };
    return resetAtMs;
  }
}

export function sumCharges(charges: Charge[]): number {
  let totalUnits = 0;
  for (const charge of charges) totalUnits += charge[1];
  return totalUnits;
}

/** The limits that the spec of a keyed budget places on each key. */
export class KeyRules {
  readonly budgetLimit: KeyLimit;
  readonly constraints: KeyLimit[];
  readonly weightByLane: Map<string, number>;

  constructor(terms: BudgetTerms, clockOffsetMs: number) {
    const createLimit = (constraint: ConstraintLimit) => new KeyLimit(terms, clockOffsetMs, constraint);
    this.budgetLimit = new KeyLimit(terms, clockOffsetMs);
    this.weightByLane = new Map(terms.lanes.map(({ lane, weight }) => [lane, weight]));
    const reserves = terms.lanes.flatMap(({ lane, reserved }) =>
      reserved ? createLimit({ kind: 'reserved', lane, units: reserved }) : [],
    );
    for (const reserve of reserves) {
      const parent = reserves.findLast(
        (other) => other !== reserve && isWithinLane(reserve.lane, other.lane),
      );
      (parent ?? this.budgetLimit).reserves.push(reserve);
    }
    // In a token bucket, a reserve also withholds its part of the refill rate, which takes a `shared` limit.
    const upperLimits = listConstraintLimits(terms)
      .filter(({ kind }) => kind !== 'reserved' && (kind !== 'shared' || terms.algorithm))
      .map(createLimit);
    upperLimits.find(({ kind }) => kind === 'shared')?.reserves.push(...reserves);
    this.constraints = [...upperLimits, ...reserves];
  }
}
