import { checkFunction, checkObject } from '../../base/check.ts';
import { evictOldest } from '../../base/evict-oldest.ts';
import { normalizeKey } from '../../protocol/check-key.ts';
import type { Budget, BudgetKey, KeyedBudget, KeyedFetchOptions } from '../../protocol/client-types.ts';
import { wrapBudgetFetch } from '../fetch/fetch.ts';
import type { BudgetClient } from './budget.ts';
import { BudgetHandleClient } from './budget-handle.ts';

const PAUSED_HANDLES_MAX = 1024;

/** Implements `BudgetKey`. It has no state, so an unused handle costs nothing. */
export class BudgetKeyClient extends BudgetHandleClient implements BudgetKey {
  readonly budgetClient: BudgetClient;
  readonly key: string;
  private readonly pausedHandles: Map<string, BudgetKeyClient>;

  constructor(budgetClient: BudgetClient, key: string, pausedHandles: Map<string, BudgetKeyClient>) {
    super();
    this.budgetClient = budgetClient;
    this.key = key;
    this.pausedHandles = pausedHandles;
  }

  get name(): string {
    return this.budgetClient.name;
  }

  get snapshot(): Budget['snapshot'] {
    return this.budgetClient.snapshot;
  }

  override pause(ms: number, reason?: string): void {
    super.pause(ms, reason);
    this.pausedHandles.set(this.key, this);
    evictOldest(this.pausedHandles, PAUSED_HANDLES_MAX);
  }
}

/** Implements `KeyedBudget` over the `BudgetClient` of the same name. */
export class KeyedBudgetClient implements KeyedBudget {
  readonly name: string;
  readonly snapshot: Budget['snapshot'];
  readonly subscribe: Budget['subscribe'];
  readonly update: Budget['update'] = (update) => this.budgetClient.update(update);
  readonly pause: Budget['pause'] = (ms, reason) => this.budgetClient.pause(ms, reason);
  readonly resume: Budget['resume'] = () => this.budgetClient.resume();
  /** @internal */
  readonly budgetClient: BudgetClient;
  /** `wrapFetch` keeps the count for its backoff by handle, so a recently paused key keeps its handle. */
  private readonly pausedHandles = new Map<string, BudgetKeyClient>();

  constructor(budgetClient: BudgetClient) {
    this.budgetClient = budgetClient;
    this.name = budgetClient.name;
    this.snapshot = budgetClient.snapshot;
    this.subscribe = budgetClient.subscribe;
  }

  get(rawKey: string): BudgetKey {
    const key = normalizeKey('key', rawKey);
    return this.pausedHandles.get(key) ?? new BudgetKeyClient(this.budgetClient, key, this.pausedHandles);
  }

  wrapFetch(lane: string, options: KeyedFetchOptions): typeof fetch {
    checkObject('The options of wrapFetch', options);
    const { getKey, ...otherOptions } = options;
    checkFunction('getKey', getKey);
    const { budgetClient } = this;
    const need = { budget: this, lane: budgetClient.checkLane(lane), getKey };
    return wrapBudgetFetch(budgetClient.fetchHost, need, otherOptions);
  }
}
