import type { BudgetAccount } from '../model/account.ts';
import { RateEstimator } from '../model/rate-estimator.ts';
import type { Tuning } from '../model/tuning.ts';

export interface CeilingProposal {
  limit: number;
  /** The `creditedUnits` of the account that the same write stores. */
  creditedUnits: number;
  /** The delay after which the limit should be recomputed in order to lower it; undefined if it can stay. */
  recomputeInMs: number | undefined;
}

/** The write-ahead limit on the `usedUnits` of an account. */
export class Ceiling {
  private storedLimit = 0;
  /** Credits above `storedCredits` may be earmarked, but are not usable until they are stored. */
  private storedCredits = 0;
  /** Usage above `refillThreshold` starts the next write early, so that a steady load never waits for one. */
  private refillThreshold = 0;
  private previousUsedUnits: number | undefined;
  private isIdle = true;
  private lastUsedAtMs = Number.NEGATIVE_INFINITY;
  private readonly chargeRate: RateEstimator;
  private readonly account: BudgetAccount;
  private readonly tuning: Tuning;

  constructor(account: BudgetAccount, tuning: Tuning) {
    this.account = account;
    this.tuning = tuning;
    this.chargeRate = new RateEstimator(tuning.rateSpanMsMin);
  }

  /** Whether the stored record covers all charges and earmarks. */
  coversUsage(): boolean {
    const { account } = this;
    return (
      account.usedUnits <= this.storedLimit && account.freeUnits >= account.creditedUnits - this.storedCredits
    );
  }

  needsRefill(): boolean {
    return this.account.usedUnits > this.refillThreshold;
  }

  hasUnstoredCredits(): boolean {
    return this.account.creditedUnits > this.storedCredits;
  }

  /**
   * Computes the limit for the next write. A lower limit applies immediately, because the write can complete at
   * any time. Only charges contribute to the rate, so a single reservation adds no headroom.
   */
  proposeLimit(
    nowMs: number,
    hasWaitingRequests: boolean,
    isHalted: boolean,
    writeLatencyMs = 0,
  ): CeilingProposal {
    const { usedUnits, ownedUnits, freeUnits, creditedUnits, renewals, row, node } = this.account;
    const { headroomMs, ceilingIdleMs, coveredWindowMsMax, slowWriteFraction } = this.tuning;
    if (this.isIdle) this.chargeRate.resetSamples(nowMs, row.chargedUnits);
    if (usedUnits !== (this.previousUsedUnits ?? usedUnits)) this.lastUsedAtMs = nowMs;
    this.previousUsedUnits = usedUnits;
    this.isIdle = isHalted || nowMs - this.lastUsedAtMs >= ceilingIdleMs;
    // If no unit is available within headroomMs, headroom would only add the write that removes it.
    const isExhausted =
      hasWaitingRequests &&
      freeUnits + node.earmarkedUnits === 0 &&
      (renewals?.nextDueAtMs ?? 0) > nowMs + headroomMs;
    const rateHeadroom =
      this.isIdle || isExhausted
        ? 0
        : Math.floor(this.chargeRate.updateRate(nowMs, row.chargedUnits) * headroomMs);
    // Slots in doubt renew immediately, so extra headroom has no cost, and no slot is idle during a write.
    const hasActiveSlots =
      renewals?.renewAfterMs === 0 && !isHalted && (node.earmarkedUnits > 0 || !this.isIdle);
    // Otherwise each renewed unit would wait for a slow write, which lengthens a short window. A crash delays it by one.
    const windowMs = renewals?.renewAfterMs ?? Number.POSITIVE_INFINITY;
    const coversWindow =
      hasWaitingRequests &&
      !isHalted &&
      windowMs <= coveredWindowMsMax &&
      writeLatencyMs > slowWriteFraction * windowMs;
    const headroom = Math.max(rateHeadroom, hasActiveSlots ? 2 * ownedUnits : coversWindow ? ownedUnits : 0);
    const limit = Math.min(Number.MAX_SAFE_INTEGER, usedUnits + headroom);
    this.storedLimit = Math.min(this.storedLimit, limit);
    this.refillThreshold = usedUnits + headroom / 2;
    // The end of the last waiting request causes a write by itself.
    const mustLower = headroom > (coversWindow ? ownedUnits : 0) && !this.isIdle;
    return { limit, creditedUnits, recomputeInMs: mustLower ? ceilingIdleMs : undefined };
  }

  markStored({ limit, creditedUnits }: CeilingProposal): void {
    this.storedLimit = limit;
    this.storedCredits = creditedUnits;
  }
}
