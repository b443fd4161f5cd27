import type { BudgetPage } from '../../protocol/budget-page.ts';
import {
  type BudgetPool,
  createPool,
  getCurrentGeneration,
  getPoolShardId,
  type Holder,
} from '../../protocol/budget-pool.ts';
import { createGenerationId } from '../../protocol/shards.ts';
import { getClockVersion, openGeneration, type PoolTime } from '../pages/pool-page.ts';
import { addCharges } from '../pages/pool-renewal.ts';

/** Marks `pool` as one of several, with `roomUnits` in all of them. */
export function markSharded(pool: BudgetPool, shardId: number, roomUnits: number): void {
  pool.shard = { recalledUnits: 0, shrinkUnits: 0, overdraftUnits: 0, ...pool.shard, id: shardId, roomUnits };
}

/** A pool with no units. Its version exceeds those of the shard's earlier pools. */
export function createShardPool(
  page: BudgetPage,
  shardId: number,
  roomUnits: number,
  time: PoolTime,
): BudgetPool {
  const { eraId, nowMs, clockOffsetMs } = time;
  const pool = createPool({ ...page, units: 0 }, createGenerationId(shardId, 0, nowMs));
  markSharded(pool, shardId, roomUnits);
  return { ...pool, version: getClockVersion(nowMs), eraId, clockOffsetMs, updatedAtMs: nowMs };
}

/** Changes the account and the free units of `pool` by `units`. */
export function addFreeUnits(pool: BudgetPool, units: number): void {
  pool.units += units;
  pool.freeUnits += units;
}

/** Adds `units` that belong to a pool that was lost. They return like the units of a holder that has just disappeared. */
export function addLostUnits(pool: BudgetPool, units: number, nowMs: number): void {
  const generation = getCurrentGeneration(pool);
  openGeneration(pool, generation, nowMs);
  const lostGeneration = getCurrentGeneration(pool);
  // The holders have not yet learned of this generation, so it contains only the lost units.
  lostGeneration.units = units;
  lostGeneration.untrackedRenewalAtMs = nowMs;
  pool.units += units;
  openGeneration(pool, generation, nowMs);
}

/** Makes the current generation of `pool` follow `generationId`, because the generations of a member must increase. */
export function ensureLaterGeneration(pool: BudgetPool, generationId: number, nowMs: number): void {
  const generation = getCurrentGeneration(pool);
  if (generation.id >= generationId) return;
  openGeneration(pool, generation, nowMs);
  getCurrentGeneration(pool).id = createGenerationId(getPoolShardId(pool), generationId, nowMs);
}

/** Moves `holder`, which has just reported `units` into the current generation of `source`, to that of `target`. */
export function moveHolder(source: BudgetPool, target: BudgetPool, holder: Holder, units: number): void {
  source.holders = source.holders.filter((other) => other !== holder);
  getCurrentGeneration(source).units -= units;
  getCurrentGeneration(target).units += units;
  // The units of a pool in debt can exceed its account, which cannot become negative.
  const accountUnits = Math.min(source.units, units);
  source.freeUnits += units;
  addFreeUnits(source, -accountUnits);
  target.freeUnits -= units;
  addFreeUnits(target, accountUnits);
  target.holders.push({ ...holder, generationId: getCurrentGeneration(target).id });
}

/** Whether `pool` has issued no units, so that `absorbPool` can replace it. */
export function isPoolUnused({ holders, generations }: BudgetPool): boolean {
  return holders.length === 0 && generations.length === 1 && generations[0]?.units === 0;
}

/** Adds all units of the unused pool `source` to `target`. Both must be advanced to `nowMs`. */
export function absorbPool(target: BudgetPool, source: BudgetPool, nowMs: number): void {
  const fields = [
    'units',
    'freeUnits',
    'overdrawnUnits',
    'spentUnits',
    'inDoubtUnits',
    'strandedUnits',
    'retiredCharges',
    'reclaimedUnits',
  ] as const;
  for (const field of fields) target[field] += source[field];
  const charges = source.renewals.map(([dueAtMs, ...units]): [number, number, number] => [
    dueAtMs - nowMs,
    ...units,
  ]);
  addCharges(target, charges, getCurrentGeneration(source), nowMs);
}
