import type { BudgetAccount } from '../model/account.ts';
import type { PoolDriver } from '../pool/pool-driver.ts';

/**
 * Estimates when `cost` is available, from the charges of this member and of the pool. If other members have the
 * charges, it is the longest time in which those renew. Undefined for a fixed total or a concurrency limit.
 */
export function estimateWaitMs(
  account: BudgetAccount,
  pool: PoolDriver,
  cost: number,
  nowMs: number,
): number | undefined {
  const { renewals, freeUnits, withheldUnits } = account;
  if (!renewals?.renewAfterMs) return undefined;
  const missingUnits = Math.max(1, cost + withheldUnits - freeUnits - pool.freeUnits);
  const delayMs = Math.min(
    renewals.estimateDueAtMs(missingUnits) - nowMs,
    pool.estimateRenewalDelayMs(missingUnits),
  );
  return Math.max(1, Math.ceil(Math.min(delayMs, pool.estimateRenewalBoundMs(missingUnits))));
}
