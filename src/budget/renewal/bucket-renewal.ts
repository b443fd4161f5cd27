import type { RenewalSchedule } from '../../protocol/renewal.ts';
import { BucketDebt, type DebtSegment } from './bucket-debt.ts';
import { RenewalQueue, type RunningWork, type Timestamps } from './renewal-queue.ts';

/** Refills are `renewAfterMs / REFILLS_PER_WINDOW` apart within these bounds, which limits transfers and writes. */
const REFILL_INTERVAL_MS = { min: 5, max: 50 };
const REFILLS_PER_WINDOW = 128;
/** Absorbs rounding errors, which would otherwise delay a unit by one refill. */
const TOLERANCE_UNITS = 1e-6;

/**
 * One member's part of a token bucket, which refills at a rate proportional to the units that the member owns at each
 * instant. Charges renew to the extent that they and the earmarks of running work exceed the bucket's debt.
 *
 * The charges are one batch, which is due `renewAfterMs` after the last refill. That is when they have renewed if the
 * member stops, and it lets `confirmElapsedTime` credit a sleep or a restart. The caller calls `removeDueUnits` before
 * the member gains units.
 */
export class BucketRenewal extends RenewalQueue {
  private readonly debt = new BucketDebt();
  private readonly segmentByWork = new WeakMap<RunningWork, DebtSegment>();
  /** The earmarks of the running work in `debt`. */
  private earmarkedUnits = 0;
  private accruedAtMs = 0;
  private nextRefillAtMs = Number.NEGATIVE_INFINITY;
  private previousRate = Number.POSITIVE_INFINITY;
  private readonly getRate: () => number;

  /** `getRate` returns the current refill rate in units per millisecond. */
  constructor(renewAfterMs: number, getRate: () => number) {
    super(renewAfterMs);
    this.getRate = getRate;
  }

  override get nextDueAtMs(): number | undefined {
    const [batch] = this.batches;
    return batch && Math.min(batch.dueAtMs, Math.max(this.nextRefillAtMs, this.estimateRefillAtMs(1)));
  }

  private get chargedUnits(): number {
    return this.batches[0]?.units ?? 0;
  }

  /** Running work is charged only if requests wait for a refill that no other charge can release. */
  override getChargeDueAtMs(_work: RunningWork, isContended: boolean): number {
    return isContended ? this.estimateRefillAtMs(this.chargedUnits + 1) : Number.POSITIVE_INFINITY;
  }

  override estimateDueAtMs(units: number): number {
    return units > this.chargedUnits + this.earmarkedUnits
      ? Number.POSITIVE_INFINITY
      : this.estimateRefillAtMs(units);
  }

  /** The margin is never shortened. It lowers the level once, and absorbs an overdraft until the peers know of it. */
  override startWork(nowMs: number, work: RunningWork): void {
    this.accrueRefill(nowMs);
    this.earmarkedUnits += work.cost;
    this.segmentByWork.set(
      work,
      this.debt.startSegment(work.cost, (work.countedAtMs - nowMs) * this.getRate()),
    );
  }

  override settleWork(work: RunningWork, cost: number | undefined): void {
    const segment = this.segmentByWork.get(work);
    if (!segment) return;
    if (!work.isCharged) this.earmarkedUnits -= work.cost;
    if (cost !== undefined) this.debt.endSegment(segment, cost);
  }

  override addCharge(nowMs: number, units: number, inDoubtUnits: number, work?: RunningWork): void {
    this.accrueRefill(nowMs);
    if (!work || !this.segmentByWork.has(work)) this.debt.addUnits(units);
    this.insertCharge(nowMs + this.renewAfterMs, units, inDoubtUnits);
  }

  override importSchedule(nowMs: number, schedule: RenewalSchedule, exportedAt: Timestamps | null): void {
    const total: RenewalSchedule[number] = [0, 0, 0];
    for (const [remainingMs, units, inDoubtUnits] of schedule) {
      total[0] = Math.min(this.renewAfterMs, Math.max(total[0], remainingMs));
      total[1] += units;
      total[2] += inDoubtUnits;
    }
    if (total[1] > 0) super.importSchedule(nowMs, [total], exportedAt);
    this.debt.addUnits(total[1]);
  }

  override removeDueUnits(nowMs: number): number {
    this.accrueRefill(nowMs);
    if (nowMs < this.nextRefillAtMs) return 0;
    const surplusUnits = this.chargedUnits + this.earmarkedUnits - this.debt.units;
    const units = Math.min(this.chargedUnits, Math.floor(surplusUnits + TOLERANCE_UNITS));
    if (units <= 0) return 0;
    const { min, max } = REFILL_INTERVAL_MS;
    this.nextRefillAtMs = nowMs + Math.min(max, Math.max(min, this.renewAfterMs / REFILLS_PER_WINDOW));
    super.removeOldestUnits(units);
    return units;
  }

  /** The charges leave the member together with their debt. */
  override removeOldestUnits(units: number): void {
    super.removeOldestUnits(units);
    this.debt.addUnits(-units);
  }

  protected override canMergeCharge(): boolean {
    return true;
  }

  /** The time at which the debt is `units` below the charges and earmarks. */
  private estimateRefillAtMs(units: number): number {
    const missingUnits = this.debt.units + units - this.chargedUnits - this.earmarkedUnits;
    return missingUnits <= TOLERANCE_UNITS
      ? this.accruedAtMs
      : this.accruedAtMs + missingUnits / this.getRate();
  }

  private accrueRefill(nowMs: number): void {
    const [batch] = this.batches;
    const { previousRate } = this;
    const rate = this.getRate();
    const elapsedMs = nowMs - (batch ? batch.dueAtMs - this.renewAfterMs : this.accruedAtMs);
    this.debt.addUnits(-elapsedMs * Math.min(rate, previousRate));
    this.previousRate = rate;
    this.accruedAtMs = nowMs;
    if (!batch) return;
    batch.dueAtMs = nowMs + this.renewAfterMs;
    // Time that is confirmed later must be credited neither at a higher rate than the member had, nor to later work.
    const timestamps = rate > previousRate || this.earmarkedUnits > 0 ? undefined : batch.dueTimestamps;
    batch.dueTimestamps = timestamps && [timestamps[0] + elapsedMs, timestamps[1] + elapsedMs];
  }
}
