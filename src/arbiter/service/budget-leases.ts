import type { RequestOutcome } from '../../protocol/arbiter-replies.ts';
import type { OperationRequest } from '../../protocol/arbiter-requests.ts';
import { getCurrentGeneration, type HolderReply, type ObservedRows } from '../../protocol/budget-pool.ts';
import { LEASE_RENEWAL_INTERVAL_MS } from '../../protocol/limits.ts';
import { getGenerationShardId, NO_USAGE, type RoomSummary } from '../../protocol/shards.ts';
import { mergeObservedRows } from '../pages/pool-exchange.ts';
import { evictHolder } from '../pages/pool-page.ts';
import { ensureLaterGeneration } from '../shards/shard-accounts.ts';
import { isHolderLive } from '../shards/shard-usage.ts';
import { readBudget, type StoredBudget, writeBudget } from './budget-store.ts';
import { createFaultOutcome } from './budgets.ts';
import { updateConstraintBudgets } from './constraint-budgets.ts';
import { endKeyLeases } from './keys.ts';
import { addLaneReport, getChangedLaneTotals } from './lane-totals.ts';
import { closeLease } from './leases.ts';
import { endSharding, maintainShards, sharePause } from './shard-maintenance.ts';
import { ShardPlanner } from './shard-planner.ts';
import { applyRoutedRequest, findHolderShard } from './shard-routing.ts';
import { ShardSet } from './shard-set.ts';
import { removeDeclarations, updateDeclarations } from './spec-declarations.ts';
import type { RoomTransaction } from './transaction.ts';

type SyncRequest = OperationRequest<'sync-budget'>;

/** Renews a member's declaration and lease in one budget, and applies its exchange. */
export function syncBudget(
  transaction: RoomTransaction,
  senderId: string,
  request: SyncRequest,
): RequestOutcome<'sync-budget'> {
  const { name, genesis, knownVersion, specId, recoveredId, shard } = request;
  const storedBudget = readBudget(transaction, name);
  if (transaction.remainingGraceMs > 0) return { waitMs: transaction.remainingGraceMs };
  // A `restore-budget` request will follow.
  if (!storedBudget) return { waitMs: LEASE_RENEWAL_INTERVAL_MS };
  if (storedBudget.page.genesis !== genesis || storedBudget.page.deletedGeneses.includes(genesis))
    return createFaultOutcome('unknown-budget', `Budget "${name}" was deleted or created again.`);

  const memberId = recoveredId ?? senderId;
  const shards = new ShardSet(transaction, name, storedBudget);
  const meshShardId = shard?.id ?? 0;
  const declarer = { memberId, shardId: shards.pages.has(meshShardId) ? meshShardId : 0 };
  const specs = updateDeclarations(shards, storedBudget.specs, declarer, request);
  const { shardId, reply, room } = applyLeaseRequest(shards, memberId, request);
  const poolPage = shards.commitPages();
  const pool = shards.getPool(shardId);
  const generationId = getCurrentGeneration(pool).id;
  const laneHistories = (request.laneReports ?? [])
    .filter((report) => report.generationId <= generationId)
    .reduce(
      (histories, report) => addLaneReport(histories, shards.page, memberId, report),
      storedBudget.laneHistories,
    );
  const laneTotals =
    recoveredId === null && getChangedLaneTotals(laneHistories, generationId, request.knownLaneTotals);
  const { page } = writeBudget(transaction, name, {
    ...storedBudget,
    ...poolPage,
    page: shards.page,
    specs,
    laneHistories,
  });
  updateConstraintBudgets(transaction, name, page, storedBudget.page);
  return {
    result: {
      page: page.revision > request.knownRevision ? page : null,
      pool: pool.version === knownVersion && shardId === (shard?.knownId ?? 0) ? null : pool,
      holder: reply,
      needsTerms: specId !== null && !specs.some(([id]) => id === specId),
      ...(laneTotals && { laneTotals }),
      ...(room && { room }),
    },
  };
}

interface LeaseOutcome {
  /** The shard whose pool the member follows. */
  shardId: number;
  reply: HolderReply | null;
  room?: RoomSummary;
}

function applyLeaseRequest(shards: ShardSet, memberId: string, request: SyncRequest): LeaseOutcome {
  const { holder, observedRows, shard } = request;
  const targetId = shard?.id ?? 0;
  if (shards.isSharded) maintainShards(shards);
  shards.ensureShard(targetId);
  if (shards.isSharded) endSharding(shards);
  const shardId = (shards.isSharded ? findHolderShard(shards, memberId, holder) : 0) ?? targetId;
  shards.editPool(shardId, false);
  if (shard && getGenerationShardId(shard.generationId) !== shardId)
    ensureLaterGeneration(shards.editPool(shardId), shard.generationId, shards.transaction.nowMs);
  if (observedRows) applyObservedRows(shards, observedRows);
  const applyHolder = (): LeaseOutcome =>
    holder ? applyRoutedRequest(shards, { shardId, targetId }, memberId, holder) : { shardId, reply: null };
  if (!shards.isSharded) return applyHolder();

  if (shard?.pause) sharePause(shards, shard.pause);
  const planner = new ShardPlanner(shards);
  // A member that is moving has its demand in the shard that it moves to.
  if (shard)
    planner.recordReport(
      shardId,
      memberId,
      shardId === targetId ? shard.usage : { ...shard.usage, ...NO_USAGE },
    );
  const { requestedUnits = 0, overdrawnUnits } = holder?.exchange ?? {};
  planner.prepareGrant(shardId, requestedUnits);
  const outcome = applyHolder();
  if (holder?.exchange && outcome.reply)
    shards.recordGrant(outcome.shardId, memberId, outcome.reply.grantedUnits);
  planner.rebalanceShards(overdrawnUnits !== undefined);
  return { ...outcome, room: planner.createSummary(outcome.shardId) };
}

function applyObservedRows(shards: ShardSet, observedRows: ObservedRows): void {
  const shardId = getGenerationShardId(observedRows.generationId);
  const pool = shards.editPool(shards.pages.has(shardId) ? shardId : 0);
  if (mergeObservedRows(pool, observedRows)) pool.version++;
}

/** Ends all leases and declarations of `peer`. The result is whether any budget had a record of it. */
export function evictMember(
  transaction: RoomTransaction,
  { peer, shardId: senderShardId }: OperationRequest<'evict'>,
): RequestOutcome<'evict'> {
  const { pages, nowMs, remainingGraceMs } = transaction;
  if (remainingGraceMs > 0) return { waitMs: remainingGraceMs };
  const budgets = Array.from(pages.budget.pagesByName.keys(), (name) => {
    const storedBudget = readBudget(transaction, name) as StoredBudget;
    const shards = new ShardSet(transaction, name, storedBudget);
    const leases = [...shards.pages].flatMap(([shardId, { pool }]) =>
      pool.holders
        .filter(({ id }) => id === peer)
        .map((holder) => ({ shardId, isLive: isHolderLive(pool, holder, nowMs) })),
    );
    return { name, storedBudget, shards, leases };
  });
  if (budgets.some(({ leases }) => leases.some(({ shardId, isLive }) => isLive && shardId !== senderShardId)))
    return createFaultOutcome(
      'refused',
      `Member ${peer} is alive in another shard, so it cannot be evicted; stop it first.`,
    );
  closeLease(transaction, peer, Number.POSITIVE_INFINITY);
  let isKnown = endKeyLeases(transaction, peer, Number.POSITIVE_INFINITY);
  for (const { name, storedBudget, shards, leases } of budgets) {
    if (!removeDeclarations(shards, ({ memberId }) => memberId !== peer) && leases.length === 0) continue;
    for (const { shardId } of leases) evictHolder(shards.editPool(shardId), peer, nowMs);
    writeBudget(transaction, name, { ...storedBudget, ...shards.commitPages() });
    isKnown = true;
  }
  return { result: isKnown };
}
