import type { Unsubscribe } from '../base/emitter.ts';
import type { RequestResult } from './arbiter-replies.ts';
import type { OperationRequest } from './arbiter-requests.ts';
import type { BudgetPage } from './budget-page.ts';
import { type BudgetPool, type BudgetState, getPoolShardId } from './budget-pool.ts';
import type { BudgetChange, BudgetTerms } from './budget-terms.ts';
import type { ArbiterTime } from './decision-types.ts';

export type BudgetSyncRequest = Omit<OperationRequest<'sync-budget'>, 'op' | 'epoch' | 'id'>;
export type KeySyncRequest = Omit<OperationRequest<'sync-keys'>, 'op' | 'epoch' | 'id'>;

/**
 * A member's access to the budgets at the arbiter. Calls are retried across disconnections and the loss of its
 * store. Each state that a reply contains reaches `onState` before the call resolves.
 */
export interface BudgetArbiter {
  /** Fetches budget `name`, creating it from `terms` if needed. Rejects with `unknown-budget` if neither exists. */
  openBudget(name: string, terms: BudgetTerms | undefined, timeoutMs: number): Promise<void>;
  /** Fetches the room's budgets, after the grace period in which members restore them to a new store. */
  fetchBudgets(): Promise<void>;
  /** Caches a `state` from local storage or a peer, and restores it if the arbiter does not have it. */
  cacheState(name: string, state: BudgetState): void;
  /** Applies `change` to `page` once, even if it is resent. Rejects with `conflict` if `page` is stale. */
  changeBudget(name: string, page: BudgetPage, change: BudgetChange): Promise<void>;
  deleteBudget(name: string, genesis: string): Promise<void>;
  syncBudget(request: BudgetSyncRequest, timeoutMs: number): Promise<RequestResult<'sync-budget'>>;
  syncKeys(request: KeySyncRequest): Promise<RequestResult<'sync-keys'>>;
  /** Calls `listener` when the arbiter asks this member to report `keys` again. */
  onKeyNotification(listener: (genesis: string, keys: string[]) => void): Unsubscribe;
  /** Resolves to whether the arbiter had a record of `peerId`. */
  evictMember(peerId: string, senderShardId: number): Promise<boolean>;
  /** Calls `listener` with each state received from the arbiter, including budgets that are not open locally. */
  onState(listener: (name: string, state: BudgetState) => void): Unsubscribe;
  /** Calls `listener` after each round trip, with bounds that are valid at the time of that call. */
  onArbiterTime(listener: (time: ArbiterTime) => void): Unsubscribe;
}

/**
 * Combines the newer page and the newer pool of two states. For unrelated geneses, returns `knownState`. The pool of
 * another shard is not comparable, and is adopted only if `canChangeShard`.
 */
export function mergeBudgetStates(
  knownState: BudgetState | undefined,
  receivedState: BudgetState,
  canChangeShard = false,
): BudgetState {
  if (!knownState || knownState.page.genesis !== receivedState.page.genesis)
    return !knownState || receivedState.page.deletedGeneses.includes(knownState.page.genesis)
      ? receivedState
      : knownState;
  const page = receivedState.page.revision > knownState.page.revision ? receivedState.page : knownState.page;
  return { page, pool: selectPool(knownState.pool, receivedState.pool, canChangeShard) };
}

export function selectPool(
  knownPool: BudgetPool,
  receivedPool: BudgetPool,
  canChangeShard: boolean,
): BudgetPool {
  const isSameShard = getPoolShardId(knownPool) === getPoolShardId(receivedPool);
  return (isSameShard ? receivedPool.version >= knownPool.version : canChangeShard)
    ? receivedPool
    : knownPool;
}
