import type { ReactElement } from 'react';
import { InviteDialog } from '../controls/invite.tsx';
import { useThrottledState } from '../controls/session-context.ts';
import { DeleteBudgetDialog, ResizeDialog, SpecDialog } from '../panels/budget-dialogs.tsx';
import { LaneDialog } from '../panels/lane-dialogs.tsx';
import { EvictDialog } from '../panels/member-status.tsx';

/** Renders the dialog that `view.openDialog` selects. */
export function OpenDialog(): ReactElement | null {
  const state = useThrottledState(({ view }) => view.openDialog);
  switch (state?.dialog) {
    case 'invite':
      return <InviteDialog />;
    case 'create-budget':
      return <SpecDialog />;
    case 'spec':
      return <SpecDialog budgetName={state.budgetName} />;
    case 'resize':
      return <ResizeDialog budgetName={state.budgetName} />;
    case 'delete-budget':
      return <DeleteBudgetDialog budgetName={state.budgetName} />;
    case 'lane':
      return <LaneDialog budgetName={state.budgetName} lane={state.lane} />;
    case 'evict':
      return <EvictDialog memberId={state.memberId} />;
    default:
      return null;
  }
}
