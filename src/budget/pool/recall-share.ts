import { getCurrentGeneration } from '../../protocol/budget-pool.ts';
import { isPacedWindow } from '../../protocol/shards.ts';
import type { BudgetAccount } from '../model/account.ts';
import type { Lease } from './lease.ts';

/** Computes the part of a shard's recall that the local member withholds and returns. */
export class RecallShare {
  /** While a recall is paced: the units that are due, and the counters up to which they are computed. */
  private pacing: { dueUnits: number; renewedUnits: number; sequence: number } | undefined;
  private readonly account: BudgetAccount;
  private readonly lease: Lease;

  constructor(account: BudgetAccount, lease: Lease) {
    this.account = account;
    this.lease = lease;
  }

  /** An idle member returns all that it can. One that `isActive` returns the recalled fraction of its units. */
  computeUnits(isActive: boolean): number {
    const { account, lease, pacing } = this;
    const { pool, exchange, sequence } = lease;
    const returnedUnits = exchange?.returnedUnits ?? 0;
    const recalledUnits = (pool.shard?.recalledUnits ?? 0) - (lease.isExchangeApplied ? 0 : returnedUnits);
    this.pacing = undefined;
    if (recalledUnits <= 0 || !lease.isHolder) return 0;
    const fraction = Math.min(1, recalledUnits / getCurrentGeneration(pool).units);
    if (!isActive || fraction === 1) return recalledUnits;
    const shareUnits = Math.min(recalledUnits, Math.ceil(fraction * account.ownedUnits));
    if (!isPacedWindow(account.generation)) return shareUnits;

    const { renewedUnits, rootBalance } = account.row;
    const previousUnits = pacing ? pacing.dueUnits - (sequence === pacing.sequence ? 0 : returnedUnits) : 0.5;
    const addedUnits = fraction * Math.max(0, renewedUnits - (pacing?.renewedUnits ?? renewedUnits));
    const dueUnits = Math.max(previousUnits + addedUnits, Math.floor(fraction * rootBalance.availableUnits));
    this.pacing = { dueUnits, renewedUnits, sequence };
    return Math.min(shareUnits, Math.floor(dueUnits));
  }
}
