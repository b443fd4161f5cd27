import type { ReactElement } from 'react';
import { Button } from '../controls/button.tsx';
import { Notice } from '../controls/containers.tsx';
import { useSession, useThrottledState } from '../controls/session-context.ts';

/** Lists this tab's edits that wait for the arbiter, and those that failed until they are dismissed. */
export function PendingEdits(): ReactElement[] {
  const { editQueue } = useSession();
  const edits = useThrottledState((state) => state.edits.edits);
  return edits.map(({ id, description, state, errorMessage }) => {
    const actionLabel = state === 'failed' ? 'Dismiss' : 'Withdraw';
    const action = (
      <Button
        isSmall
        disabled={state === 'sending'}
        aria-label={`${actionLabel}: ${description}`}
        onClick={() => editQueue.removeEdit(id)}
      >
        {actionLabel}
      </Button>
    );
    return (
      <Notice key={id} severity={state === 'failed' ? 'error' : 'warning'} action={action}>
        <b>{state === 'failed' ? 'Not applied' : 'Waiting for the arbiter'}:</b> {description}. {errorMessage}
      </Notice>
    );
  });
}
