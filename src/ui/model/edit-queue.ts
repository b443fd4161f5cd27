import { type Cluster, HeddleError } from '../../platform/browser/index.ts';
import { createErrorOutcome } from './action-outcome.ts';
import { type BudgetChange, type BudgetEdit, computeUpdate, type RoomSpec } from './budget-changes.ts';
import { fetchBudgets } from './budget-setup.ts';
import type { ConsoleStores } from './stores.ts';
import { serializeValue } from './tab-storage.ts';

const RETRYABLE_CODES = ['conflict', 'arbiter-unreachable', 'timeout'];

function matchesUpdate(spec: RoomSpec, update: object): boolean {
  return Object.entries(update).every(
    ([key, value]) => serializeValue(spec[key as keyof RoomSpec] ?? null) === serializeValue(value),
  );
}

/** Sends this tab's budget edits in order, each computed from the arbiter's current spec. */
export class EditQueue {
  private isRunning = false;
  private readonly cluster: Cluster;
  private readonly store: ConsoleStores['edits'];
  private readonly signal: AbortSignal;
  private readonly onSettled: (text: string) => void;

  constructor(
    cluster: Cluster,
    store: ConsoleStores['edits'],
    signal: AbortSignal,
    onSettled: (text: string) => void,
  ) {
    this.cluster = cluster;
    this.store = store;
    this.signal = signal;
    this.onSettled = onSettled;
  }

  /** Returns the id of the edit, which stays in the store until it is applied or removed. */
  submitEdit(budgetName: string, description: string, change: BudgetChange): string {
    const id = crypto.randomUUID();
    this.appendEdits([{ id, budgetName, description, change, state: 'queued' }]);
    return id;
  }

  appendEdits(newEdits: readonly BudgetEdit[]): void {
    this.store.setState(({ edits }) => ({ edits: [...edits, ...newEdits] }));
    if (!this.isRunning) void this.sendEdits();
  }

  /** Cancels a queued edit, or dismisses a failed one. */
  removeEdit(id: string): void {
    this.store.setState(({ edits }) => ({ edits: edits.filter((edit) => edit.id !== id) }));
  }

  private findNextEdit(): BudgetEdit | undefined {
    return this.signal.aborted
      ? undefined
      : this.store.getState().edits.find(({ state }) => state !== 'failed');
  }

  private async sendEdits(): Promise<void> {
    this.isRunning = true;
    for (let edit = this.findNextEdit(); edit; edit = this.findNextEdit()) {
      try {
        const budgets = await fetchBudgets(this.cluster, this.signal);
        if (this.findNextEdit()?.id !== edit.id) continue;
        const { budgetName } = edit;
        if (!(await this.sendEdit(edit, budgets.find(({ name }) => name === budgetName)?.spec))) continue;
        this.removeEdit(edit.id);
        this.onSettled(`Applied: ${edit.description}`);
      } catch (error) {
        if (this.signal.aborted) return;
        const errorMessage = createErrorOutcome(error).text;
        this.updateEdit(edit.id, { state: 'failed', errorMessage });
        this.onSettled(`Not applied: ${edit.description}. ${errorMessage}`);
      }
    }
    this.isRunning = false;
  }

  /** Resolves to false if the edit must be retried. `spec` is undefined if the room has no such budget. */
  private async sendEdit(
    { id, budgetName, change, sentUpdate }: BudgetEdit,
    spec: RoomSpec | undefined,
  ): Promise<boolean> {
    const { cluster } = this;
    const sendRequest = async (update: object, callArbiter: () => Promise<unknown>): Promise<boolean> => {
      this.updateEdit(id, { state: 'sending', sentUpdate: update });
      try {
        await callArbiter();
        return true;
      } catch (error) {
        if (!(error instanceof HeddleError && RETRYABLE_CODES.includes(error.code))) throw error;
        this.updateEdit(id, { state: 'queued' });
        return false;
      }
    };
    switch (change.kind) {
      case 'delete':
        return !spec || sendRequest({}, () => cluster.deleteBudget(budgetName));
      case 'create':
        if (spec && sentUpdate) return true;
        if (spec) throw new HeddleError('conflict', `“${budgetName}” exists already. Choose another name.`);
        return sendRequest({}, () => cluster.budget(budgetName, change.spec));
      case 'recreate':
        return sendRequest({}, async () => {
          if (spec) await cluster.deleteBudget(budgetName);
          await cluster.budget(budgetName, change.spec);
        });
      default: {
        if (!spec) throw new HeddleError('unknown-budget', `“${budgetName}” has been deleted.`);
        if (sentUpdate && matchesUpdate(spec, sentUpdate)) return true;
        const budget = await cluster.budget(budgetName);
        const update = computeUpdate(spec, change);
        return matchesUpdate(spec, update) || sendRequest(update, () => budget.update(update));
      }
    }
  }

  private updateEdit(id: string, fields: Partial<BudgetEdit>): void {
    this.store.setState(({ edits }) => ({
      edits: edits.map((edit) => (edit.id === id ? { ...edit, ...fields } : edit)),
    }));
  }
}
