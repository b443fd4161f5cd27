import {
  getCurrentGeneration,
  type Holder,
  type HolderReply,
  type HolderRequest,
} from '../../protocol/budget-pool.ts';
import { applyHolderRequest } from '../pages/pool-exchange.ts';
import { openGeneration } from '../pages/pool-page.ts';
import { ensureLaterGeneration, moveHolder } from '../shards/shard-accounts.ts';
import type { ShardSet } from './shard-set.ts';

/**
 * The shard whose pool answers `memberId`: the one that has its lease, or a record that `request` may repeat; else the
 * one whose generation `request` names. Undefined if there is none.
 */
export function findHolderShard(
  shards: ShardSet,
  memberId: string,
  request: HolderRequest | null,
): number | undefined {
  let latestRecord: { shardId: number; holder: Holder } | undefined;
  let generationShardId: number | undefined;
  for (const [shardId, { pool }] of shards.pages) {
    const holder = pool.holders.find(({ id }) => id === memberId);
    if (holder && holder.sequence >= (latestRecord?.holder.sequence ?? 0)) latestRecord = { shardId, holder };
    if (pool.generations.some(({ id }) => id === request?.generationId)) generationShardId = shardId;
  }
  const { state = 'closed', sequence = -1 } = latestRecord?.holder ?? {};
  const isRelevant = state !== 'closed' || sequence >= (request?.sequence ?? Number.POSITIVE_INFINITY);
  return isRelevant ? latestRecord?.shardId : generationShardId;
}

/** The later charges of a member that joins again belong to its new record. */
function forgetRetiredHolder(shards: ShardSet, memberId: string): void {
  for (const [shardId, { pool }] of shards.pages) {
    const retiredHolders = pool.retiredHolders?.filter(([id]) => id !== memberId);
    if (retiredHolders?.length !== pool.retiredHolders?.length)
      shards.editPool(shardId).retiredHolders = retiredHolders;
  }
}

/** Applies `request` in `shardId`. A new report moves the holder to `targetId`, and acquires nothing if that differs. */
export function applyRoutedRequest(
  shards: ShardSet,
  { shardId, targetId }: { shardId: number; targetId: number },
  memberId: string,
  request: HolderRequest,
): { shardId: number; reply: HolderReply | null } {
  const { nowMs } = shards.transaction;
  const pool = shards.editPool(shardId);
  const allowsDelays = !!shards.page.parent;
  const { exchange, sequence, summary } = request;
  const holder = pool.holders.find(({ id }) => id === memberId);
  const isNewReport = exchange?.kind === 'report' && sequence > (holder?.sequence ?? 0);
  // Only a member that changes its shard reports from the current generation. It must not receive that one again.
  const generation = getCurrentGeneration(pool);
  if (isNewReport && holder?.generationId === generation.id) openGeneration(pool, generation, nowMs);
  if (!isNewReport || shardId === targetId) {
    const reply = applyHolderRequest(pool, memberId, request, nowMs, allowsDelays);
    if (reply && exchange?.kind === 'join') forgetRetiredHolder(shards, memberId);
    return { shardId, reply };
  }

  const report = { ...request, exchange: { ...exchange, requestedUnits: 0 } };
  if (!applyHolderRequest(pool, memberId, report, nowMs, allowsDelays)) return { shardId, reply: null };
  const targetPool = shards.editPool(targetId);
  ensureLaterGeneration(targetPool, request.generationId, nowMs);
  const movedHolder = pool.holders.find(({ id }) => id === memberId) as Holder;
  moveHolder(pool, targetPool, movedHolder, summary.heldUnits + summary.unrenewedUnits);
  return { shardId: targetId, reply: applyHolderRequest(targetPool, memberId, report, nowMs, allowsDelays) };
}
