import type { WaitReason } from '../../base/errors.ts';
import { type KeyLimit, type KeyRules, NO_CHARGES, sumCharges } from './key-limit.ts';
import type { Charge, Demand, Hold, KeyRecord } from './key-log.ts';

const NO_HOLDS: Hold[] = [];

/** The limit that leaves a lane too few units, and by how many. */
export interface Shortfall {
  reason: WaitReason;
  limit: KeyLimit;
  missingUnits: number;
}

/**
 * A working copy of one key's record, advanced to `nowMs`. Units are free unless a member holds them or their charge
 * has not renewed, and only free units are granted.
 */
export class KeyPool {
  holds: Hold[];
  demands: Demand[];
  services: [string, number][] | undefined;
  pausedUntilMs: number | undefined;
  private charges: Charge[];
  private readonly chargesByConstraint: Map<KeyLimit, Charge[]> | undefined;
  readonly key: string;
  readonly rules: KeyRules;
  readonly nowMs: number;

  constructor(key: string, record: KeyRecord | undefined, rules: KeyRules, nowMs: number) {
    const details = record?.[3];
    this.key = key;
    this.rules = rules;
    this.nowMs = nowMs;
    this.charges = rules.budgetLimit.renewCharges(record?.[1] ?? NO_CHARGES, nowMs);
    this.holds = record?.[2] ?? NO_HOLDS;
    this.demands = details?.demands?.filter((demand) => demand[4] > nowMs).map((demand) => [...demand]) ?? [];
    this.services = details?.services;
    this.pausedUntilMs = (details?.pausedUntilMs ?? 0) > nowMs ? details?.pausedUntilMs : undefined;
    if (rules.constraints.length === 0) return;
    const chargesById = new Map(details?.limitCharges);
    this.chargesByConstraint = new Map(
      rules.constraints.map((limit) => [
        limit,
        limit.renewCharges(chargesById.get(limit.id) ?? NO_CHARGES, nowMs),
      ]),
    );
  }

  /** Its length is 3 and its lists are empty if the key is whole and idle. */
  createRecord(): KeyRecord {
    const { key, charges, holds, demands, services, pausedUntilMs, chargesByConstraint } = this;
    const limitCharges =
      chargesByConstraint &&
      [...chargesByConstraint].flatMap(([{ id }, list]): [string, Charge[]][] =>
        list.length > 0 ? [[id, list]] : [],
      );
    if (demands.length === 0 && !pausedUntilMs && !limitCharges?.length) return [key, charges, holds];
    return [
      key,
      charges,
      holds,
      { limitCharges, pausedUntilMs, ...(demands.length > 0 && { demands, services }) },
    ];
  }

  /** Charges `units` to the budget and to the constraints of `lane`, and `startedUnits` to `burst`. */
  addCharge(lane: string, units: number, chargedAtMs: number, startedUnits: number): void {
    const { rules, nowMs, chargesByConstraint } = this;
    if (units > 0) this.charges = rules.budgetLimit.addCharge(this.charges, chargedAtMs, units, nowMs);
    if (!chargesByConstraint) return;
    for (const [limit, charges] of chargesByConstraint) {
      if (limit.kind === 'burst' && startedUnits > 0) {
        // A cost above `burst` delays the next start in proportion.
        const { units: burst, renewAfterMs, marginMs = 0 } = limit.terms;
        const delayMs = marginMs + Math.max(0, startedUnits / burst - 1) * (renewAfterMs ?? 0);
        chargesByConstraint.set(limit, limit.addCharge(charges, nowMs + delayMs, startedUnits, nowMs));
      } else if (limit.kind !== 'burst' && units > 0 && limit.coversLane(lane))
        chargesByConstraint.set(limit, limit.addCharge(charges, chargedAtMs, units, nowMs));
    }
  }

  /** Counts the holds of an ended lease as charged at `endedAtMs`, because its member may have spent them. */
  revokeLease(leaseId: number, endedAtMs: number): void {
    for (const hold of this.holds) if (hold[0] === leaseId) this.chargeHold(hold, endedAtMs);
    this.removeLease(leaseId);
  }

  chargeHold(hold: Hold, chargedAtMs: number): void {
    this.addCharge(hold[1], hold[2], chargedAtMs, hold[3]);
    this.holds = this.holds.length === 1 ? NO_HOLDS : this.holds.toSpliced(this.holds.indexOf(hold), 1);
  }

  removeLease(leaseId: number): void {
    if (this.holds.some((hold) => hold[0] === leaseId))
      this.holds = this.holds.filter((hold) => hold[0] !== leaseId);
    if (this.demands.length > 0) this.demands = this.demands.filter((demand) => demand[0] !== leaseId);
  }

  addHold(leaseId: number, lane: string, units: number, unstartedUnits: number): void {
    const index = this.holds.findIndex((hold) => hold[0] === leaseId && hold[1] === lane);
    const hold = index < 0 ? undefined : this.holds[index];
    if (hold) this.holds = this.holds.with(index, [leaseId, lane, hold[2] + units, hold[3] + unstartedUnits]);
    else this.holds = this.holds.toSpliced(this.holds.length, 0, [leaseId, lane, units, unstartedUnits]);
  }

  getCharges(limit: KeyLimit): Charge[] {
    return this.chargesByConstraint?.get(limit) ?? this.charges;
  }

  /** It is negative after an overdraft or a shrink, and fractional in a token bucket. */
  getFreeUnits(limit: KeyLimit): number {
    let freeUnits = limit.terms.units - sumCharges(this.getCharges(limit));
    for (const hold of this.holds)
      if (limit.coversLane(hold[1])) freeUnits -= limit.kind === 'burst' ? hold[3] : hold[2];
    return freeUnits;
  }

  /** The most that `lane` may take now. It exceeds `burst` only for a single request of `nextCost`. */
  getAvailableUnits(lane: string, nextCost: number): number {
    const { budgetLimit, constraints } = this.rules;
    let units = this.getFreeUnits(budgetLimit) - this.getReservedUnits(lane);
    for (const limit of constraints) {
      if (limit.kind === 'reserved' || !limit.coversLane(lane)) continue;
      const freeUnits = this.getFreeUnits(limit);
      const isWholeBurst = limit.kind === 'burst' && freeUnits === limit.terms.units;
      units = Math.min(units, isWholeBurst ? Math.max(freeUnits, nextCost) : freeUnits);
    }
    return Math.floor(units);
  }

  /** Lane-specific limits take precedence, because a request that they block must not delay other lanes. */
  findShortfall(lane: string, cost: number): Shortfall | undefined {
    const { budgetLimit, constraints } = this.rules;
    const findConstraint = (kind: KeyLimit['kind'], reason: WaitReason): Shortfall | undefined =>
      constraints
        .filter((limit) => limit.kind === kind && limit.coversLane(lane))
        .map((limit) => ({
          reason,
          limit,
          missingUnits: Math.min(cost, limit.terms.units) - this.getFreeUnits(limit),
        }))
        .find(({ missingUnits }) => missingUnits > 0);
    const reservedUnits = this.getReservedUnits(lane);
    const missingUnits = cost + reservedUnits - this.getFreeUnits(budgetLimit);
    const reason = reservedUnits > 0 ? 'reserved' : 'no-units';
    return (
      findConstraint('max', 'lane-max') ??
      findConstraint('shared', 'reserved') ??
      (missingUnits > 0 ? { reason, limit: budgetLimit, missingUnits } : findConstraint('burst', 'burst'))
    );
  }

  /** The unused units that the reserves within `limit` withhold from `lane`. */
  getReservedUnits(lane: string, limit = this.rules.budgetLimit): number {
    let totalUnits = 0;
    for (const reserve of limit.reserves) {
      const innerUnits = this.getReservedUnits(lane, reserve);
      totalUnits += reserve.coversLane(lane) ? innerUnits : Math.max(innerUnits, this.getFreeUnits(reserve));
    }
    return totalUnits;
  }
}

export function isIdleRecord(record: KeyRecord): boolean {
  return record.length === 3 && record[1].length === 0 && record[2].length === 0;
}
