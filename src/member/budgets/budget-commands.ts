import { createDeletedError, HeddleError } from '../../base/errors.ts';
import { waitUntil } from '../../base/wait-until.ts';
import type { BudgetScheduler } from '../../budget/budget-scheduler.ts';
import type { BudgetState } from '../../protocol/budget-pool.ts';
import { describeDifferences, getBudgetSpec } from '../../protocol/budget-spec.ts';
import type { BudgetChange, BudgetTerms } from '../../protocol/budget-terms.ts';
import type { BudgetListEntry } from '../../protocol/budget-types.ts';
import { createKindError } from '../../protocol/key-exchange.ts';
import { KeyedGate } from '../keys/keyed-gate.ts';
import type { BudgetRegistry, BudgetRegistryOptions, OpenBudget } from './budget-registry.ts';
import { SYNC_TIMEOUT_MS } from './initial-sync.ts';

type BudgetCommandOptions = Pick<BudgetRegistryOptions, 'arbiter' | 'network' | 'stateChanges' | 'clock'>;

/** Lists, opens, changes and deletes budgets at the arbiter, and waits until the registry shows the result. */
export class BudgetCommands {
  private readonly registry: BudgetRegistry;
  private readonly options: BudgetCommandOptions;

  constructor(registry: BudgetRegistry, options: BudgetCommandOptions) {
    this.registry = registry;
    this.options = options;
  }

  async listBudgets(): Promise<BudgetListEntry[]> {
    await this.options.arbiter.fetchBudgets();
    return this.registry.listNames().map((name) => ({
      name,
      spec: getBudgetSpec((this.registry.findLiveState(name) as BudgetState).page),
    }));
  }

  async openBudget(
    name: string,
    terms: BudgetTerms | undefined,
    timeoutMs: number,
    genesis?: string,
  ): Promise<string[]> {
    const { arbiter, network, stateChanges, clock } = this.options;
    const startMs = clock.now();
    let hasReply = false;
    let arbiterError: unknown;
    void arbiter
      .openBudget(name, genesis ? undefined : terms, timeoutMs)
      .catch((error) => {
        arbiterError = error;
      })
      .then(() => {
        hasReply = true;
        stateChanges.emit();
      });
    const waitForArbiter = (predicate: () => boolean): Promise<boolean> =>
      waitUntil(
        stateChanges,
        () => predicate() || !!network.getStatus().fault,
        clock,
        Math.min(timeoutMs, SYNC_TIMEOUT_MS) - (clock.now() - startMs),
      );
    // A cached budget may have been deleted, so the reply is awaited for a limited time even if the page is known.
    await waitForArbiter(() => hasReply || !!this.registry.error);
    await waitUntil(
      stateChanges,
      () => hasReply || !!this.registry.findLiveState(name) || !!this.registry.error,
      clock,
      Number.POSITIVE_INFINITY,
    );
    if (this.registry.error?.code === 'closed') throw this.registry.error;
    if (genesis && this.registry.findLiveState(name)?.page.genesis !== genesis)
      throw createDeletedError(name);
    if (!this.registry.findLiveState(name))
      throw arbiterError ?? this.registry.error ?? createDeletedError(name);

    const { keyed } = (this.registry.findLiveState(name) as BudgetState).page;
    if (terms && terms.keyed !== keyed) throw createKindError(name, !!keyed);

    const budget = this.registry.openKnownBudget(name, terms);
    const { scheduler } = budget;
    await budget.synchronized;
    if (hasReply)
      await waitUntil(
        stateChanges,
        () => scheduler.isRegistered || !!scheduler.error,
        clock,
        SYNC_TIMEOUT_MS,
      );
    if (hasReply) await this.waitForConstraints(scheduler);
    const { gate } = budget;
    if (hasReply && gate instanceof KeyedGate)
      await waitUntil(stateChanges, () => gate.isSynchronized, clock, SYNC_TIMEOUT_MS);
    // The caller may exit on this error, so the isStaleCopy flag is stored first.
    if (scheduler.error?.code === 'identity-copied') await this.registry.journal.flushCommits();
    if (scheduler.error) throw scheduler.error;
    scheduler.snapshots.invalidateSnapshot();
    return terms ? describeDifferences(terms, scheduler.account.page) : [];
  }

  changeBudget(name: string, change: BudgetChange): Promise<void> {
    const budget = this.registry.findOpenBudget(name) as OpenBudget;
    const { scheduler } = budget;
    const sendChange = async (): Promise<void> => {
      if (scheduler.error) throw scheduler.error;
      await this.options.arbiter.changeBudget(name, scheduler.account.page, change);
      await this.waitForConstraints(scheduler);
      await this.waitForExchanges();
    };
    const result = budget.pendingChange ? budget.pendingChange.then(sendChange) : sendChange();
    const clearPendingChange = (): void => {
      if (budget.pendingChange === pendingChange) budget.pendingChange = undefined;
    };
    const pendingChange = result.then(clearPendingChange, clearPendingChange);
    budget.pendingChange = pendingChange;
    return result;
  }

  /** Waits briefly until no exchange is pending, so that snapshots show the effect of a change to a pool. */
  async waitForExchanges(): Promise<void> {
    const { stateChanges, clock } = this.options;
    for (const scheduler of this.registry.listSchedulers()) scheduler.runCycle();
    const isSettled = (): boolean =>
      this.registry.listSchedulers().every(({ pool, error }) => !pool.lease.exchange || error);
    await waitUntil(stateChanges, isSettled, clock, SYNC_TIMEOUT_MS);
  }

  async deleteBudget(name: string): Promise<void> {
    const { arbiter } = this.options;
    await arbiter.fetchBudgets();
    const state = this.registry.findLiveState(name);
    if (!state) throw new HeddleError('unknown-budget', `The room has no budget "${name}" to delete.`);
    await arbiter.deleteBudget(name, state.page.genesis);
  }

  /** Waits briefly until the hidden budgets of `scheduler` follow its page, and can admit. */
  private async waitForConstraints({ account }: BudgetScheduler): Promise<void> {
    const isReady = ({ name }: { name: string }): boolean => {
      const scheduler = this.registry.findScheduler(name);
      return (
        scheduler?.phase !== 'syncing' &&
        (scheduler?.account.page.parent?.revision ?? 0) >= account.page.revision
      );
    };
    const areAllReady = (): boolean =>
      !!this.registry.error || (account.page.constraints ?? []).every(isReady);
    await waitUntil(this.options.stateChanges, areAllReady, this.options.clock, SYNC_TIMEOUT_MS);
  }
}
