import type { ErrorCode, Fault } from '../../base/errors.ts';
import { generateRandomId } from '../../base/random.ts';
import type { RequestOutcome } from '../../protocol/arbiter-replies.ts';
import type { OperationRequest } from '../../protocol/arbiter-requests.ts';
import {
  changeBudgetPage,
  createBudgetPage,
  isDeletedPage,
  isNewerPage,
} from '../../protocol/budget-page.ts';
import { type BudgetState, getPoolShardId, getRoomUnits } from '../../protocol/budget-pool.ts';
import { findTermsError } from '../../protocol/budget-spec.ts';
import { LANES_MAX } from '../../protocol/lanes.ts';
import { LEASE_RENEWAL_INTERVAL_MS, PAGES_MAX, ROOM_LENGTH_MAX } from '../../protocol/limits.ts';
import { restoreBudgetPage } from '../pages/declarations.ts';
import { createShardPool } from '../shards/shard-accounts.ts';
import {
  createStoredBudget,
  createTombstone,
  readBudget,
  reserveBudgetPage,
  type StoredBudget,
  writeBudget,
} from './budget-store.ts';
import { hasConstraintCapacity, updateConstraintBudgets } from './constraint-budgets.ts';
import { updateKeyPages } from './keys.ts';
import { applyPage } from './shard-planner.ts';
import type { RoomTransaction } from './transaction.ts';

const EDIT_HISTORY_LENGTH = 64;
/** The weight of one budget in a `list-budgets` reply, in lane records, excluding its lanes and holders. */
const LIST_ENTRY_WEIGHT = 16;

export function createFaultOutcome(code: ErrorCode, message: string): { fault: Fault } {
  return { fault: { code, message } };
}

function createUnknownBudgetOutcome(name: string): { fault: Fault } {
  return createFaultOutcome('unknown-budget', `The room has no budget "${name}"; pass a spec to create it.`);
}

function storeBudget(
  transaction: RoomTransaction,
  name: string,
  budget: StoredBudget,
): RequestOutcome<'open-budget'> {
  const { pages } = transaction;
  if (!Number.isSafeInteger(budget.page.revision))
    return createFaultOutcome(
      'overflow',
      `The revision of budget "${name}" would exceed Number.MAX_SAFE_INTEGER.`,
    );
  const previousPage = pages.budget.get(name)?.page;
  if (
    !hasConstraintCapacity(transaction, name, budget.page) ||
    (previousPage
      ? pages.isOversized && budget.page.lanes.length > previousPage.lanes.length
      : !reserveBudgetPage(transaction))
  ) {
    const message = `Budget "${name}" exceeds the room's limit of ${PAGES_MAX.budget} budgets or ${ROOM_LENGTH_MAX} characters; delete a budget, or use another room.`;
    return createFaultOutcome('limit-exceeded', message);
  }
  return { result: writeBudget(transaction, name, budget) };
}

/** Stores a page that a caller has created, changed or deleted, together with the hidden budgets of its constraints. */
function storeEditedBudget(
  transaction: RoomTransaction,
  name: string,
  budget: StoredBudget,
): RequestOutcome<'open-budget'> {
  const previousPage = transaction.pages.budget.get(name)?.page;
  const outcome = storeBudget(transaction, name, budget);
  if (!('result' in outcome)) return outcome;
  const state = writeBudget(transaction, name, applyPage(transaction, name, budget, budget.page));
  updateConstraintBudgets(transaction, name, budget.page, previousPage);
  updateKeyPages(transaction, budget.page);
  return { result: state };
}

export function openBudget(
  transaction: RoomTransaction,
  { name, terms }: OperationRequest<'open-budget'>,
): RequestOutcome<'open-budget'> {
  const storedBudget = readBudget(transaction, name);
  if (storedBudget && !isDeletedPage(storedBudget.page))
    return { result: { page: storedBudget.page, pool: storedBudget.pool } };
  if (transaction.remainingGraceMs > 0) return { waitMs: transaction.remainingGraceMs };
  if (!terms) return createUnknownBudgetOutcome(name);
  const page = createBudgetPage(
    terms,
    generateRandomId(transaction.random),
    storedBudget?.page.deletedGeneses,
  );
  return storeEditedBudget(transaction, name, createStoredBudget(transaction, page));
}

/** If the stored page has an unrelated genesis, it is retained and returned to the member. */
export function restoreBudget(
  transaction: RoomTransaction,
  { name, state: { page: restoredPage, pool } }: OperationRequest<'restore-budget'>,
): RequestOutcome<'restore-budget'> {
  // A member's copy can lack later writes even if it is from this era, so it must always be adopted.
  const state = {
    page: restoredPage,
    pool: pool.eraId === transaction.eraId ? { ...pool, eraId: '' } : pool,
  };
  const storedBudget = readBudget(transaction, name);
  const isSameBudget = storedBudget?.page.genesis === state.page.genesis;
  const shardId = getPoolShardId(state.pool);
  const isReplacement = !storedBudget || (!isSameBudget && isNewerPage(state.page, storedBudget.page));
  const budget = isReplacement
    ? createRestoredBudget(transaction, state)
    : {
        ...storedBudget,
        page: isSameBudget ? restoreBudgetPage(storedBudget.page, state.page) : storedBudget.page,
      };
  const poolsByShard = new Map([
    [0, budget],
    ...(isReplacement ? [] : transaction.pages.listShardPages(name)),
  ]);
  // Once a pool has been used in this era, none can be replaced.
  const isNewerPool =
    (isSameBudget || isReplacement) &&
    (shardId === 0 || !isDeletedPage(budget.page)) &&
    poolsByShard.values().every(({ pool }) => pool.eraId !== transaction.eraId) &&
    state.pool.version > (poolsByShard.get(shardId)?.pool.version ?? -1);
  const outcome = storeBudget(
    transaction,
    name,
    isNewerPool && shardId === 0 ? { ...budget, pool: state.pool } : budget,
  );
  if (isNewerPool && shardId !== 0 && 'result' in outcome)
    transaction.pages.setShardPage(name, shardId, { pool: state.pool, declarations: [] });
  return outcome;
}

/** If `state` has the pool of another shard, shard 0 starts with an empty one, which any copy of its own replaces. */
function createRestoredBudget(transaction: RoomTransaction, { page, pool }: BudgetState): StoredBudget {
  // The applied spec counts as declared until its members have had time to reconnect.
  const specId = page.appliedSpecId;
  const declarations = specId === null ? [] : [{ memberId: '', specId, renewedAtMs: transaction.nowMs }];
  const firstPool =
    getPoolShardId(pool) === 0
      ? pool
      : { ...createShardPool(page, 0, getRoomUnits(pool), transaction), version: 0, eraId: '' };
  return { page, pool: firstPool, editIds: [], specs: [], declarations };
}

export function changeBudget(
  transaction: RoomTransaction,
  memberId: string,
  { name, genesis, base, change, epoch, id }: OperationRequest<'change-budget'>,
): RequestOutcome<'change-budget'> {
  const storedBudget = readBudget(transaction, name);
  const editId = `${epoch} ${id} ${memberId}`;
  if (storedBudget?.editIds.includes(editId))
    return { result: { page: storedBudget.page, pool: storedBudget.pool } };
  if (transaction.remainingGraceMs > 0) return { waitMs: transaction.remainingGraceMs };
  if (storedBudget?.page.deletedGeneses.includes(genesis))
    return createFaultOutcome('budget-deleted', `Budget "${name}" was deleted.`);
  // The member has a newer revision than the store, so a `restore-budget` request will follow.
  if (!storedBudget || base > storedBudget.page.revision) return { waitMs: LEASE_RENEWAL_INTERVAL_MS };
  if (base < storedBudget.page.revision || genesis !== storedBudget.page.genesis) {
    const message = `Budget "${name}" was changed concurrently (revision ${storedBudget.page.revision}, expected ${base}); read it and retry.`;
    return createFaultOutcome('conflict', message);
  }
  const page = changeBudgetPage(storedBudget.page, change);
  const errorMessage = findTermsError(page);
  if (errorMessage) return createFaultOutcome('invalid-argument', errorMessage);
  const editIds = [...storedBudget.editIds.slice(1 - EDIT_HISTORY_LENGTH), editId];
  return storeEditedBudget(transaction, name, { ...storedBudget, page, editIds });
}

/** Replaces the budget with a tombstone, so that a member that still has its page does not restore it. */
export function deleteBudget(
  transaction: RoomTransaction,
  { name, genesis }: OperationRequest<'delete-budget'>,
): RequestOutcome<'delete-budget'> {
  const storedBudget = readBudget(transaction, name);
  if (storedBudget?.page.deletedGeneses.includes(genesis))
    return { result: { page: storedBudget.page, pool: storedBudget.pool } };
  if (transaction.remainingGraceMs > 0) return { waitMs: transaction.remainingGraceMs };
  if (storedBudget?.page.genesis !== genesis) return createUnknownBudgetOutcome(name);
  return storeEditedBudget(transaction, name, createTombstone(transaction, storedBudget.page));
}

/** Lists the budgets that are missing or outdated in `request.known`, about `LANES_MAX` records per reply. */
export function listBudgets(
  transaction: RoomTransaction,
  request: OperationRequest<'list-budgets'>,
): RequestOutcome<'list-budgets'> {
  if (request.waitsForGrace && transaction.remainingGraceMs > 0)
    return { waitMs: transaction.remainingGraceMs };
  const knownVersions = new Map(
    request.known.map(([name, genesis, revision]) => [name, { genesis, revision }]),
  );
  const budgets: [string, BudgetState][] = [];
  let recordCount = 0;
  for (const name of transaction.pages.budget.pagesByName.keys()) {
    const { page, pool } = readBudget(transaction, name) as StoredBudget;
    const knownVersion = knownVersions.get(name);
    if (knownVersion?.genesis === page.genesis && knownVersion.revision >= page.revision) continue;
    recordCount += LIST_ENTRY_WEIGHT + page.lanes.length + pool.holders.length;
    if (budgets.length > 0 && recordCount > LANES_MAX) return { result: { budgets, more: true } };
    budgets.push([name, { page, pool }]);
  }
  return { result: { budgets, more: false } };
}
