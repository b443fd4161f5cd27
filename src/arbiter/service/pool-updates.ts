import type { BudgetPool } from '../../protocol/budget-pool.ts';
import { isReportWaiting } from '../shards/shard-usage.ts';
import type { PoolPage, RoomPages } from './pages.ts';

/** A smaller recall is left to the members' regular requests. */
const URGENT_RECALL_FRACTION = 0.25;

/** A new version of a pool, and the members that must receive it at once; undefined means all that follow the pool. */
export interface PoolUpdate {
  name: string;
  genesis: string;
  pool: BudgetPool;
  recipientIds: ReadonlySet<string> | undefined;
}

function serializeTerms({ generations, shard, freeUnits }: BudgetPool): string {
  return JSON.stringify([generations.map(({ id }) => id), { ...shard, recalledUnits: 0 }, freeUnits < 0]);
}

function getRecallFraction({ shard, generations }: BudgetPool): number {
  return (shard?.recalledUnits ?? 0) / generations.reduce((sum, { units }) => sum + units, 0) || 0;
}

/**
 * In a sharded room, exchanges are too frequent to send each to every member. A large recall goes to the holders,
 * and free units to the waiting member that has the fewest, whose exchange then selects the next one.
 */
function selectRecipients(
  previousPool: BudgetPool | undefined,
  { pool, usage }: PoolPage,
): PoolUpdate['recipientIds'] {
  if (!pool.shard || !previousPool || serializeTerms(pool) !== serializeTerms(previousPool)) return undefined;
  const unitsByHolder = new Map(
    pool.holders.map(({ id, summary }) => [id, (summary?.heldUnits ?? 0) + (summary?.unrenewedUnits ?? 0)]),
  );
  const [fraction, previousFraction] = [getRecallFraction(pool), getRecallFraction(previousPool)];
  // A peer's transfer is not in a holder's summary, so every holder may have units.
  if (fraction >= previousFraction + URGENT_RECALL_FRACTION) return new Set(unitsByHolder.keys());
  const waitingIds = (usage?.reports ?? []).filter(isReportWaiting).map(({ memberId }) => memberId);
  if (fraction === 0 && previousFraction >= URGENT_RECALL_FRACTION) return new Set(waitingIds);
  const getUnits = (id: string): number => unitsByHolder.get(id) ?? 0;
  return new Set(
    pool.freeUnits > 0 ? waitingIds.sort((left, right) => getUnits(left) - getUnits(right)).slice(0, 1) : [],
  );
}

export function listPoolUpdates(pages: RoomPages): PoolUpdate[] {
  return pages.listChangedPools().flatMap(({ name, page, previousPool }) => {
    const genesis = pages.budget.get(name)?.page.genesis;
    return genesis
      ? { name, genesis, pool: page.pool, recipientIds: selectRecipients(previousPool, page) }
      : [];
  });
}
