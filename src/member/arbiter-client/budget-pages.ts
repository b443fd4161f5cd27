import { encodeUtf8 } from 'lib0/string';
import { Emitter } from '../../base/emitter.ts';
import { HeddleError } from '../../base/errors.ts';
import type { RequestResult } from '../../protocol/arbiter-replies.ts';
import {
  type BudgetArbiter,
  type BudgetSyncRequest,
  type KeySyncRequest,
  mergeBudgetStates,
} from '../../protocol/budget-arbiter.ts';
import { type BudgetPage, isDeletedPage, isNewerPage } from '../../protocol/budget-page.ts';
import { type BudgetPool, type BudgetState, getPoolShardId } from '../../protocol/budget-pool.ts';
import type { BudgetChange, BudgetTerms } from '../../protocol/budget-terms.ts';
import { ARBITER_TIMEOUT_MS } from '../../protocol/budget-types.ts';
import type { ArbiterTime } from '../../protocol/decision-types.ts';
import type { ArbiterRpcClient } from './arbiter-rpc-client.ts';
import { handleBackgroundError } from './background-error.ts';

/** A page must fit in one message together with its pool. */
const LANES_BYTES_MAX = 768 * 1024;

function checkLanesSize(change: BudgetChange | undefined): void {
  const byteCount = encodeUtf8(JSON.stringify(change ?? {})).length;
  if (byteCount <= LANES_BYTES_MAX) return;
  const message = `lanes is ${byteCount} bytes as JSON, over the limit of ${LANES_BYTES_MAX}; use fewer lanes or shorter names.`;
  throw new HeddleError('limit-exceeded', message);
}

/** The member's cache of the room's budgets, synchronized with the arbiter in both directions. */
export class RemoteBudgetPages implements BudgetArbiter {
  readonly arbiterTimeEmitter = new Emitter<[ArbiterTime]>();
  private readonly stateEmitter = new Emitter<[string, BudgetState]>();
  readonly onState = this.stateEmitter.on;
  private readonly keyEmitter = new Emitter<[string, string[]]>();
  readonly onKeyNotification = this.keyEmitter.on;
  readonly onArbiterTime = this.arbiterTimeEmitter.on;
  /** The newest state of each budget from any source. These are restored if the arbiter's store is lost. */
  private readonly cachedStates = new Map<string, BudgetState>();
  /** The genesis and the highest revision of each page received from the arbiter. */
  private readonly confirmedRevisions = new Map<string, [genesis: string, revision: number]>();
  /** The arbiter's counter of budget page changes, from its last status. */
  private reportedChangeCount = 0;
  /** `reportedChangeCount` at the start of the last fetch; -1 forces a fetch. */
  private fetchedChangeCount = 0;
  private isFetching = false;
  private eraCount = 0;
  private readonly rpcClient: ArbiterRpcClient;

  constructor(rpcClient: ArbiterRpcClient) {
    this.rpcClient = rpcClient;
    rpcClient.unmatchedReplies.on(({ pools = [], keys = [] }) => {
      for (const notification of keys) this.keyEmitter.emit(...notification);
      for (const [name, genesis, pool] of pools) this.acceptUpdate(name, genesis, null, pool);
    });
  }

  async openBudget(name: string, terms: BudgetTerms | undefined, timeoutMs: number): Promise<void> {
    checkLanesSize(terms);
    const { rpcClient } = this;
    const state = this.cachedStates.get(name);
    if (state)
      this.acceptState(name, await rpcClient.sendRequest({ op: 'restore-budget', name, state }, timeoutMs));
    if (state && !isDeletedPage((this.cachedStates.get(name) ?? state).page)) return;
    try {
      this.acceptState(
        name,
        await rpcClient.sendRequest({ op: 'open-budget', name, terms: terms ?? null }, timeoutMs),
      );
    } catch (error) {
      // Fetch before rejecting, so that the caller can list the existing budgets.
      if (error instanceof HeddleError && error.code === 'unknown-budget') await this.fetchChanges();
      throw error;
    }
  }

  cacheState(name: string, state: BudgetState): void {
    const cachedState = this.cachedStates.get(name);
    const mergedState = mergeBudgetStates(cachedState, state);
    this.cachedStates.set(name, mergedState);
    if (!cachedState || isNewerPage(state.page, cachedState.page)) this.restoreState(name, mergedState);
  }

  async changeBudget(name: string, { genesis, revision }: BudgetPage, change: BudgetChange): Promise<void> {
    checkLanesSize(change);
    try {
      this.acceptState(
        name,
        await this.rpcClient.sendRequest({ op: 'change-budget', name, genesis, base: revision, change }),
      );
    } catch (error) {
      // Fetch the conflicting revision before rejecting, so that the caller can retry immediately.
      if (error instanceof HeddleError && error.code === 'conflict') await this.fetchChanges();
      throw error;
    }
  }

  async deleteBudget(name: string, genesis: string): Promise<void> {
    this.acceptState(
      name,
      await this.rpcClient.sendRequest({ op: 'delete-budget', name, genesis }, ARBITER_TIMEOUT_MS),
    );
  }

  async syncBudget(request: BudgetSyncRequest, timeoutMs: number): Promise<RequestResult<'sync-budget'>> {
    const result = await this.rpcClient.sendRequest({ op: 'sync-budget', ...request }, timeoutMs);
    const { name, genesis, shard, recoveredId } = request;
    const cachedPool = this.cachedStates.get(name)?.pool;
    // The reply to an earlier request must not undo a later change of shard.
    const canChangeShard =
      recoveredId === null && !!cachedPool && getPoolShardId(cachedPool) === (shard?.knownId ?? 0);
    this.acceptUpdate(name, genesis, result.page, result.pool, canChangeShard);
    return result;
  }

  syncKeys(request: KeySyncRequest): Promise<RequestResult<'sync-keys'>> {
    return this.rpcClient.sendRequest({ op: 'sync-keys', ...request });
  }

  evictMember(peerId: string, shardId: number): Promise<boolean> {
    return this.rpcClient.sendRequest({ op: 'evict', peer: peerId, shardId }, ARBITER_TIMEOUT_MS);
  }

  fetchBudgets(): Promise<void> {
    return this.fetchChanges(true);
  }

  handleChangeCount(changeCount: number, isNewEra: boolean): void {
    if (isNewEra && this.eraCount++ > 0) {
      this.fetchedChangeCount = -1;
      for (const [name, state] of this.cachedStates) this.restoreState(name, state);
    }
    this.reportedChangeCount = changeCount;
    if (changeCount !== this.fetchedChangeCount && !this.isFetching) void this.fetchUntilCurrent();
  }

  private async fetchChanges(isExplicit = false): Promise<void> {
    const knownRevisions = Array.from(
      this.confirmedRevisions,
      ([name, version]): [string, string, number] => [name, ...version],
    );
    const request = { op: 'list-budgets', known: knownRevisions, waitsForGrace: isExplicit } as const;
    const result = await this.rpcClient.sendRequest(request, isExplicit ? ARBITER_TIMEOUT_MS : undefined);
    for (const [name, state] of result.budgets) this.acceptState(name, state);
    if (result.more) await this.fetchChanges(isExplicit);
  }

  private async fetchUntilCurrent(): Promise<void> {
    this.isFetching = true;
    while (this.reportedChangeCount !== this.fetchedChangeCount) {
      this.fetchedChangeCount = this.reportedChangeCount;
      await this.fetchChanges().catch(handleBackgroundError);
    }
    this.isFetching = false;
  }

  private restoreState(name: string, state: BudgetState): void {
    this.rpcClient
      .sendRequest({ op: 'restore-budget', name, state })
      .then((storedState) => this.acceptState(name, storedState))
      .catch(handleBackgroundError);
  }

  /** Accepts the parts of a cached budget that a message contains. */
  private acceptUpdate(
    name: string,
    genesis: string,
    page: BudgetPage | null,
    pool: BudgetPool | null,
    canChangeShard = false,
  ): void {
    const cachedState = this.cachedStates.get(name);
    if (cachedState?.page.genesis !== genesis || !(page || pool)) return;
    const state = mergeBudgetStates(
      cachedState,
      {
        page: page ?? cachedState.page,
        pool: pool ?? cachedState.pool,
      },
      canChangeShard,
    );
    this.cachedStates.set(name, state);
    this.stateEmitter.emit(name, state);
  }

  private acceptState(name: string, state: BudgetState): void {
    const { genesis, revision } = state.page;
    const [confirmedGenesis, confirmedRevision = 0] = this.confirmedRevisions.get(name) ?? [];
    this.confirmedRevisions.set(name, [
      genesis,
      Math.max(revision, confirmedGenesis === genesis ? confirmedRevision : 0),
    ]);
    const mergedState = mergeBudgetStates(this.cachedStates.get(name), state);
    this.cachedStates.set(name, mergedState);
    // These replies have the pool of shard 0, which must not replace that of the member's shard.
    this.stateEmitter.emit(name, mergedState.page.genesis === genesis ? mergedState : state);
    // The page now exists, so an `open-budget` request that was deferred for the grace period can succeed.
    if (confirmedGenesis === undefined) this.rpcClient.retryDeferredCalls();
  }
}
