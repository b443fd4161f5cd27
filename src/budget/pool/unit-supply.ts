import { getCurrentGeneration } from '../../protocol/budget-pool.ts';
import type { RemoteState } from '../demand/remote-state.ts';
import type { BudgetAccount } from '../model/account.ts';
import type { PoolDriver } from './pool-driver.ts';

/** Whether the pool or a peer can supply `cost` without a renewal. */
export function canSupplyUnits(
  account: BudgetAccount,
  pool: PoolDriver,
  remoteState: RemoteState,
  cost: number,
): boolean {
  if (pool.freeUnits > 0 && cost <= account.freeUnits + pool.freeUnits) return true;
  const isFirstCall = account.creditedUnits === 0;
  if (!isFirstCall && remoteState.demands.length > 0) return false;
  // A peer's row arrives after the pool has issued units to it.
  const unseenUnits = isFirstCall
    ? Math.max(0, getCurrentGeneration(pool.lease.pool).units - account.ledger.supply()) +
      (pool.shard.summary?.others.spareUnits ?? 0)
    : 0;
  const peerUnits = remoteState.holders.reduce((sum, { freeUnits }) => sum + freeUnits, unseenUnits);
  return peerUnits > 0 && cost <= account.freeUnits + pool.freeUnits + peerUnits;
}
