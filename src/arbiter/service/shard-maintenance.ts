import { type BudgetPool, getCurrentGeneration, getOverdraftUnits } from '../../protocol/budget-pool.ts';
import type { PauseRecord } from '../../protocol/pause-record.ts';
import type { ShardTerms } from '../../protocol/shards.ts';
import { hasPageTiming } from '../pages/pool-page.ts';
import {
  absorbPool,
  addFreeUnits,
  addLostUnits,
  isPoolUnused,
  markSharded,
} from '../shards/shard-accounts.ts';
import { SYNC_TIMEOUT_MS } from '../shards/shard-usage.ts';
import type { PoolPage } from './pages.ts';
import type { ShardSet } from './shard-set.ts';

/** A pool has no timer, so the requests of other shards advance one that has been unchanged for this long. */
const ADVANCE_INTERVAL_MS = { bucket: 100, other: 500 };
/** A pause must end this much later than the known one to replace it, since every change is sent to every member. */
const PAUSE_TOLERANCE_MS = 100;

function sumPools(shards: ShardSet, getUnits: (pool: BudgetPool) => number): number {
  return shards.pages.values().reduce((sum, { pool }) => sum + getUnits(pool), 0);
}

function updateShardTerms(shards: ShardSet, shardId: number, change: Partial<ShardTerms>): void {
  Object.assign(shards.editPool(shardId).shard ?? {}, change);
}

/** Brings the pools of a sharded budget up to the current time and page, and deletes those that are not needed. */
export function maintainShards(shards: ShardSet): void {
  const { transaction, page } = shards;
  const roomUnits = Math.max(...shards.pages.values().map(({ pool }) => pool.shard?.roomUnits ?? pool.units));
  // A restored pool can predate the split, and would take the whole supply when it is advanced.
  if (!shards.getPool(0).shard) {
    const pool = { ...shards.getPool(0) };
    markSharded(pool, 0, roomUnits);
    shards.updatePage(0, { pool });
  }
  for (const [shardId, poolPage] of shards.pages) {
    if (!isAdvanceDue(shards, poolPage)) continue;
    shards.editPool(shardId);
    shards.updatePage(shardId, { usage: shards.getUsage(shardId) });
  }
  const lostUnits = roomUnits - sumPools(shards, ({ units }) => units);
  if (lostUnits > 0) addLostUnits(shards.editPool(0), lostUnits, transaction.nowMs);
  resizeAccounts(shards, page.units - sumPools(shards, ({ units }) => units));
  for (const [shardId, { pool }] of shards.pages) {
    if (pool.shard?.roomUnits !== page.units) updateShardTerms(shards, shardId, { roomUnits: page.units });
    const { syncedAtMs, servedUnits } = shards.getUsage(shardId);
    if (shardId === 0 || transaction.nowMs < syncedAtMs + SYNC_TIMEOUT_MS || !isPoolUnused(pool)) continue;
    absorbPool(shards.editPool(0), shards.editPool(shardId), transaction.nowMs);
    const usage = shards.getUsage(0);
    shards.updatePage(0, { usage: { ...usage, servedUnits: usage.servedUnits + servedUnits } });
    shards.deleteShard(shardId);
  }
}

/** Call after `maintainShards`, and after the requester's shard is created. */
export function endSharding(shards: ShardSet): void {
  if (shards.pages.size > 1) return;
  delete shards.editPool(0).shard;
  shards.updatePage(0, { usage: undefined });
}

function isAdvanceDue({ transaction, page }: ShardSet, { pool, usage }: PoolPage): boolean {
  const { nowMs, eraId } = transaction;
  const { renewals, holders, generations } = pool;
  const ageMs = nowMs - pool.updatedAtMs;
  const generation = getCurrentGeneration(pool);
  if (pool.eraId !== eraId || !usage || !hasPageTiming(generation, page)) return true;
  if (renewals[0] && (generation.algorithm ? ageMs >= ADVANCE_INTERVAL_MS.bucket : nowMs >= renewals[0][0]))
    return true;
  return ageMs >= ADVANCE_INTERVAL_MS.other && holders.length + usage.reports.length + generations.length > 1;
}

/** A growth goes to shard 0. A shrink is taken from each account in turn, and becomes a debt that the plan repays. */
function resizeAccounts(shards: ShardSet, addedUnits: number): void {
  let remainingUnits = addedUnits;
  for (const [shardId, { pool }] of shards.pages) {
    const units = Math.max(remainingUnits, -pool.units);
    if (units !== 0) addFreeUnits(shards.editPool(shardId), units);
    remainingUnits -= units;
  }
}

/** Tells each shard about the others' debts. Overdrafts change often, so they are updated when they grow or have halved. */
export function shareDebts(shards: ShardSet): void {
  const getShrinkUnits = (pool: BudgetPool): number => Math.max(0, -pool.freeUnits) - getOverdraftUnits(pool);
  const roomShrinkUnits = sumPools(shards, getShrinkUnits);
  const roomOverdraftUnits = shards.page.algorithm ? sumPools(shards, getOverdraftUnits) : 0;
  for (const [shardId, { pool }] of shards.pages) {
    const shrinkUnits = roomShrinkUnits - getShrinkUnits(pool);
    const overdraftUnits = Math.max(0, roomOverdraftUnits - getOverdraftUnits(pool));
    const knownUnits = pool.shard?.overdraftUnits ?? 0;
    if (
      shrinkUnits !== pool.shard?.shrinkUnits ||
      overdraftUnits > knownUnits ||
      overdraftUnits < knownUnits / 2
    )
      updateShardTerms(shards, shardId, { shrinkUnits, overdraftUnits });
  }
}

/** Copies `record` to every pool if it is a later resume or a longer pause. */
export function sharePause(shards: ShardSet, record: PauseRecord): void {
  const { nowMs } = shards.transaction;
  const [id, durationMs, reason, createdAtMs = 0, resumedAtMs = 0] = record;
  const [[knownId, knownDurationMs = 0, , , knownResumedAtMs = 0] = [], receivedAtMs = 0] =
    shards.getPool(0).shard?.pause ?? [];
  const knownRemainingMs = receivedAtMs + knownDurationMs + PAUSE_TOLERANCE_MS - nowMs;
  const isLonger =
    id !== knownId && createdAtMs >= knownResumedAtMs && durationMs > Math.max(0, knownRemainingMs);
  if (!isLonger && resumedAtMs <= knownResumedAtMs) return;
  const pause: PauseRecord = [id, durationMs, reason, createdAtMs, Math.max(resumedAtMs, knownResumedAtMs)];
  for (const shardId of shards.pages.keys()) updateShardTerms(shards, shardId, { pause: [pause, nowMs] });
}
