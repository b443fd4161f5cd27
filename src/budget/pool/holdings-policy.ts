import {
  type BudgetPool,
  getRoomUnits,
  isShortWindow,
  LEGACY_GENERATION_ID,
} from '../../protocol/budget-pool.ts';
import type { BudgetAccount } from '../model/account.ts';
import type { Tuning } from '../model/tuning.ts';
import type { ExchangePlan, Lease } from './lease.ts';

export interface HoldingsInput {
  /** The member declared a spec or made a call. */
  isParticipant: boolean;
  isLeaving: boolean;
  /** The page is hidden, so it can be frozen or discarded without notice. */
  isHidden: boolean;
  /** The arbiter has just replied, so returned units are unlikely to be stuck in a pending exchange. */
  hasFreshReply: boolean;
  /** Peers store a row for the member, which only the rollover after its lease ends removes. */
  publishesRow: boolean;
  hasDemand: boolean;
  /** The member's mesh is in another shard than its pool. */
  isMoving: boolean;
  /** The free units of other shards that an exchange can acquire. */
  borrowableUnits: number;
  /** The root units that the waiting requests and the advertised demand need. */
  getDemandUnits(): number;
  /** The number of alive members of the room, including this one. In a sharded room it is an estimate. */
  getMemberCount(): number;
  /** Whether there is a valid reading of the arbiter's clock. There is none just after a restart or a device sleep. */
  hasArbiterTime(): boolean;
}

/** Decides how many units a member acquires from the pool and returns to it. */
export class HoldingsPolicy {
  private lastUsedUnits: number | undefined;
  private lastUsedAtMs = Number.NEGATIVE_INFINITY;
  /** `chargedUnits` at the start of the current usage period and of the previous one. */
  private period = { startMs: Number.NEGATIVE_INFINITY, startCharges: 0, previousStartCharges: 0 };
  private chargesReturnedAtMs = Number.NEGATIVE_INFINITY;
  private readonly account: BudgetAccount;
  private readonly lease: Lease;
  private readonly tuning: Tuning;

  constructor(account: BudgetAccount, lease: Lease, tuning: Tuning) {
    this.account = account;
    this.lease = lease;
    this.tuning = tuning;
  }

  /** Returns the next exchange, or undefined if none is needed. Call only while no exchange is pending. */
  planExchange(input: HoldingsInput, nowMs: number): ExchangePlan | undefined {
    const { account, lease } = this;
    const { pool, isHolder } = lease;
    const { availableUnits } = account.row.rootBalance;
    const needsReport = isHolder && (lease.isSuperseded || (input.isMoving && !input.isLeaving));
    this.recordUsage(nowMs);
    // The legacy generation has no other exchange than a report, which repays part of the pool's debt.
    if (account.generation.id === LEGACY_GENERATION_ID && !needsReport) return undefined;
    if (input.isLeaving) {
      const isFinal = account.node.earmarkedUnits === 0;
      const hasUnits = availableUnits + account.row.unrenewedUnits + account.overdrawnUnits > 0;
      return isHolder && (isFinal || hasUnits || needsReport)
        ? { returnedUnits: availableUnits, returnsCharges: true, isFinal }
        : undefined;
    }
    if (input.isMoving && !isHolder) return undefined;
    // Charges that move to the pool before the elapsed time is confirmed would renew up to a whole window late.
    if (account.renewals?.nextDueAtMs !== undefined && !this.isShortWindow() && !input.hasArbiterTime())
      return undefined;
    if (account.generation.id === LEGACY_GENERATION_ID) return {};

    const isLeased = account.generation.leaseMs !== null;
    const plan = isLeased
      ? this.planLeasedHoldings(input, pool, nowMs)
      : { requestedUnits: this.planUnleasedUnits(input, pool) };
    const requestedUnits =
      account.recalledUnits > 0 ? 0 : Math.max(0, Math.min(plan.requestedUnits ?? 0, getRoomUnits(pool)));
    const returnedUnits = Math.max(plan.returnedUnits ?? 0, Math.min(availableUnits, account.withheldUnits));
    const needsJoin = !isHolder && (isLeased ? input.hasDemand || input.publishesRow : input.isParticipant);
    const isExchangeNeeded =
      needsReport || needsJoin || requestedUnits + returnedUnits + account.overdrawnUnits > 0;
    // In a long window the pool keeps the charges, so that they renew on time if this member disappears.
    // The charges of a token bucket stay with the idle member's units, which determine their refill rate.
    const isLeavingBucket = !!account.generation.algorithm && (plan.returnedUnits ?? 0) > 0;
    const hasCharges =
      isLeased && (!this.isShortWindow() || isLeavingBucket) && account.row.unrenewedUnits > 0;
    const returnsCharges =
      hasCharges &&
      (isExchangeNeeded ||
        (input.hasFreshReply && nowMs >= this.chargesReturnedAtMs + this.tuning.idlePeriodMs));
    if (returnsCharges) this.chargesReturnedAtMs = nowMs;
    return isExchangeNeeded || returnsCharges ? { requestedUnits, returnedUnits, returnsCharges } : undefined;
  }

  private isShortWindow(): boolean {
    return isShortWindow(this.account.generation);
  }

  /** A participant acquires its whole pool, and half of what other shards can lend if its units are used up. */
  private planUnleasedUnits(input: HoldingsInput, pool: BudgetPool): number {
    const needsUnits =
      input.hasDemand && input.borrowableUnits > 0 && this.account.freeUnits < input.getDemandUnits();
    return input.isParticipant ? pool.freeUnits + (needsUnits ? Math.ceil(input.borrowableUnits / 2) : 0) : 0;
  }

  /** Spare units grow with recent usage (slow start), and are prefetched when half of them are used. */
  private planLeasedHoldings(input: HoldingsInput, pool: BudgetPool, nowMs: number): ExchangePlan {
    const { account, tuning } = this;
    const { renewAfterMs } = account.generation;
    const { freeUnits, node, row } = account;
    const roomUnits = getRoomUnits(pool);
    const spareUnitsMax = this.isShortWindow()
      ? roomUnits
      : Math.max(1, Math.floor(roomUnits * tuning.spareFractionMax));
    const idleAfterMs = input.isHidden
      ? tuning.hiddenIdleMs
      : Math.max(tuning.returnIdleMs, this.isShortWindow() ? 2 * (renewAfterMs ?? 0) : 0);
    const isIdle = !input.hasDemand && nowMs - this.lastUsedAtMs >= idleAfterMs;
    if (isIdle) return input.isHidden || input.hasFreshReply ? { returnedUnits: freeUnits } : {};
    const recentCharges = renewAfterMs === 0 ? 0 : row.chargedUnits - this.period.previousStartCharges;
    const targetUnits = Math.min(spareUnitsMax, recentCharges + node.earmarkedUnits);
    if (!input.hasDemand && freeUnits > spareUnitsMax) return { returnedUnits: freeUnits - targetUnits };
    if (pool.freeUnits + input.borrowableUnits <= 0) return {};
    const demandUnits = input.hasDemand ? input.getDemandUnits() : 0;
    if (freeUnits >= demandUnits + targetUnits / 2) return {};
    const requestedUnits = demandUnits + Math.min(spareUnitsMax, targetUnits + demandUnits) - freeUnits;
    // The first request is limited to an equal share. Otherwise, of the members that start together, the first to
    // reach the arbiter would spend the whole supply before it receives the demand of the others.
    const requestedUnitsMax =
      account.ownedUnits > 0 ? roomUnits : Math.ceil(roomUnits / input.getMemberCount());
    return { requestedUnits: Math.min(requestedUnits, requestedUnitsMax) };
  }

  private recordUsage(nowMs: number): void {
    const { account, period, tuning } = this;
    const { chargedUnits } = account.row;
    const periodMs = this.isShortWindow()
      ? Math.max(tuning.idlePeriodMs, account.generation.renewAfterMs ?? 0)
      : tuning.returnIdleMs;
    if (account.usedUnits !== (this.lastUsedUnits ?? account.usedUnits)) this.lastUsedAtMs = nowMs;
    // Restored holdings count as just used, so that a restarted member can resume its work on them.
    if (this.lastUsedUnits === undefined) this.lastUsedAtMs = nowMs;
    this.lastUsedUnits = account.usedUnits;
    if (nowMs - period.startMs < periodMs) return;
    const previousStartCharges = nowMs - period.startMs < 2 * periodMs ? period.startCharges : chargedUnits;
    this.period = { startMs: nowMs, startCharges: chargedUnits, previousStartCharges };
  }
}
