import { useEffect, useRef, useState } from 'react';
import { type ActionOutcome, createErrorOutcome } from '../model/action-outcome.ts';
import { type BudgetChange, computeUpdate, type RoomSpec } from '../model/budget-changes.ts';
import { useSession } from './session-context.ts';

/** An edit that has no result after this time continues in the list of pending edits, and its dialog closes. */
const DIALOG_TIMEOUT_MS = 1_500;

const PENDING_OUTCOME: ActionOutcome = { isError: false, text: 'Waiting for the arbiter.' };

/**
 * Returns `submitChange`, which queues an edit from a dialog, and the pending or error `outcome` to display there.
 * Call `clearError` when a field changes, because the error describes the submitted values.
 */
export function useBudgetEdit() {
  const session = useSession();
  const [outcome, setOutcome] = useState<ActionOutcome>();
  const stopWatchingRef = useRef<() => void>(undefined);
  useEffect(() => () => stopWatchingRef.current?.(), []);

  const submitChange = (
    budgetName: string,
    description: string,
    change: BudgetChange,
    closeDialog: () => void,
  ): void => {
    const spec: RoomSpec | undefined = session.getBudget(budgetName)?.snapshot().spec;
    try {
      if (spec && (change.kind === 'add-lane' || change.kind === 'edit-lane' || change.kind === 'update'))
        computeUpdate(spec, change);
    } catch (error) {
      setOutcome(createErrorOutcome(error));
      return;
    }
    setOutcome(PENDING_OUTCOME);
    const id = session.editQueue.submitEdit(budgetName, description, change);
    const timer = setTimeout(closeDialog, DIALOG_TIMEOUT_MS);
    const unsubscribe = session.stores.edits.subscribe(({ edits }) => {
      const edit = edits.find((candidate) => candidate.id === id);
      if (edit && edit.state !== 'failed') return;
      stopWatchingRef.current?.();
      if (!edit) return closeDialog();
      setOutcome({ isError: true, text: edit.errorMessage ?? '' });
      session.editQueue.removeEdit(id);
    });
    stopWatchingRef.current = () => {
      clearTimeout(timer);
      unsubscribe();
    };
  };
  const clearError = (): void => setOutcome((current) => (current?.isError ? undefined : current));
  return { outcome, isPending: outcome === PENDING_OUTCOME, submitChange, clearError };
}
