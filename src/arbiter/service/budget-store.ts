import {
  type BudgetPage,
  isDeletedPage,
  PAGE_HISTORY_LENGTH,
  replaceTerms,
} from '../../protocol/budget-page.ts';
import { type BudgetPool, type BudgetState, createPool } from '../../protocol/budget-pool.ts';
import type { BudgetTerms } from '../../protocol/budget-terms.ts';
import type { LaneHistory } from '../../protocol/lane-charges.ts';
import { createGenerationId } from '../../protocol/shards.ts';
import { advancePool } from '../pages/pool-page.ts';
import { ensureCapacity } from './garbage-collection.ts';
import type { PoolPage } from './pages.ts';
import { getRegister, type RoomTransaction, updateRegister } from './transaction.ts';

/** The `budget` page of one name, and the `pool` page of its shard 0, which is written far more often. */
export interface StoredBudget extends BudgetState, PoolPage {
  /** The ids of the latest changes, to deduplicate retransmissions. */
  editIds: string[];
  /** The terms of the specs that live members declare. */
  specs: [specId: number, terms: BudgetTerms][];
  laneHistories?: [shardId: number, history: LaneHistory][] | undefined;
}

export function createStoredBudget(transaction: RoomTransaction, page: BudgetPage): StoredBudget {
  const { eraId, nowMs, clockOffsetMs } = transaction;
  const pool = {
    ...createPool(page, createGenerationId(0, 0, nowMs)),
    eraId,
    clockOffsetMs,
    updatedAtMs: nowMs,
  };
  return { page, pool, editIds: [], specs: [], declarations: [] };
}

/** A deleted budget. A member that still has its page does not restore it. */
export function createTombstone(transaction: RoomTransaction, page: BudgetPage): StoredBudget {
  const { units, renewAfterMs, leaseMs, genesis } = page;
  const deletedGeneses = [...page.deletedGeneses.slice(1 - PAGE_HISTORY_LENGTH), genesis];
  const terms = { units, renewAfterMs, leaseMs, lanes: [{ lane: 'default', weight: 1 }] };
  return createStoredBudget(transaction, replaceTerms({ ...page, deletedGeneses, retainedLanes: [] }, terms));
}

/** Deletes a tombstone if the room has no capacity for another budget. */
export function reserveBudgetPage(transaction: RoomTransaction): boolean {
  const { budget, pool } = transaction.pages;
  const [deletedName] =
    (budget.isFull && budget.pagesByName.entries().find(([, { page }]) => isDeletedPage(page))) || [];
  if (deletedName !== undefined) for (const table of [budget, pool]) table.set(deletedName, undefined);
  return ensureCapacity(transaction, budget);
}

export function readBudget({ pages }: RoomTransaction, name: string): StoredBudget | undefined {
  const record = pages.budget.get(name);
  const { pool = record?.migratedPool, declarations = [], usage } = pages.pool.get(name) ?? {};
  if (!record || !pool) return undefined;
  const { page, edits: editIds, specs, laneHistories } = record;
  return { page, editIds, specs, laneHistories, pool, declarations, usage };
}

/** Writes the pages in which `budget` differs, by identity, from the stored one. */
export function writeBudget(transaction: RoomTransaction, name: string, budget: StoredBudget): BudgetState {
  const { pages } = transaction;
  const { page, pool, editIds, specs, declarations, usage, laneHistories } = budget;
  const record = pages.budget.get(name);
  const poolRecord = pages.pool.get(name);
  if (
    record?.page !== page ||
    record.specs !== specs ||
    record.laneHistories !== laneHistories ||
    record.migratedPool
  )
    pages.budget.set(name, { page, edits: editIds, specs, ...(laneHistories && { laneHistories }) });
  if (record?.page !== page)
    updateRegister(transaction, { budgetChanges: getRegister(transaction).budgetChanges + 1 });
  if (poolRecord?.pool !== pool || poolRecord.declarations !== declarations)
    pages.pool.set(name, { pool, declarations, ...(usage && { usage }) });
  if (record?.page.genesis !== page.genesis || isDeletedPage(page))
    for (const [shardId] of pages.listShardPages(name)) pages.setShardPage(name, shardId, undefined);
  return { page, pool };
}

/** Serializes the fields whose change is sent to every member and flushed to disk. A lease renewal changes none. */
function serializeVersionedFields(pool: BudgetPool): string {
  const holders = pool.holders.map(({ id, generationId, state, sequence }) => [
    id,
    generationId,
    state,
    sequence,
  ]);
  return JSON.stringify({ ...pool, holders, updatedAtMs: 0, refillCredit: 0 });
}

/** Returns a mutable copy of `pool` that is advanced to the current time. */
export function beginPoolEdit(transaction: RoomTransaction, page: BudgetPage, pool: BudgetPool): BudgetPool {
  const draft = structuredClone(pool);
  advancePool(draft, page, transaction);
  return draft;
}

/** Applies what the edits of `draft` have made due, and increments its version if it differs from `pool`. */
export function finishPoolEdit(
  transaction: RoomTransaction,
  page: BudgetPage,
  pool: BudgetPool,
  draft: BudgetPool,
): BudgetPool {
  advancePool(draft, page, transaction);
  if (serializeVersionedFields(draft) !== serializeVersionedFields(pool)) draft.version++;
  return draft;
}
