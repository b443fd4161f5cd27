import { Play } from 'lucide-react';
import type { ReactElement } from 'react';
import { Button } from '../controls/button.tsx';
import { Notice } from '../controls/containers.tsx';
import { useSession, useThrottledState } from '../controls/session-context.ts';
import { describeError } from '../model/action-outcome.ts';
import { isDeletionError } from '../model/budget-setup.ts';
import { formatTime } from '../model/numbers.ts';
import { selectLiveBudget } from '../model/selectors.ts';
import { PendingEdits } from './pending-edits.tsx';

/** Displays the tab-wide errors and warnings, each with its corrective action. */
export function Notices(): ReactElement {
  const session = useSession();
  const isServerUnreachable = useThrottledState(({ cluster }) => cluster.isServerUnreachable);
  const pausedAtMs = useThrottledState(({ history: { replay } }) => replay?.frames[replay.index]?.atMs);
  const errorMessages = useThrottledState((state) => {
    const { fault, rendezvous } = state.cluster.snapshot;
    const rejection = rendezvous.state === 'refused' ? rendezvous.fault : undefined;
    const errors = [fault, rejection, selectLiveBudget(state)?.fault, state.cluster.budgetError];
    return [
      ...new Set(errors.flatMap((error) => (error && !isDeletionError(error) ? describeError(error) : []))),
    ];
  });
  return (
    <>
      {errorMessages.map((message) => (
        <Notice
          key={message}
          severity="error"
          action={
            <Button isSmall onClick={() => location.reload()}>
              Reload
            </Button>
          }
        >
          {message}
        </Notice>
      ))}
      {isServerUnreachable && (
        <Notice severity="warning">
          <b>The server is out of reach.</b> Linked members continue to spend until their leases expire;
          joins, locks and lane changes wait. Start it again with <code>npm start</code> or{' '}
          <code>heddle serve</code>, and this tab will find it.
        </Notice>
      )}
      {typeof RTCPeerConnection === 'undefined' && (
        <Notice severity="warning">
          <b>WebRTC is switched off in this browser,</b> so every link is relayed. All works, but more slowly.
          For direct links, allow WebRTC in the browser’s settings or in the extension that blocks it.
        </Notice>
      )}
      <div className="toast">
        <PendingEdits />
        {pausedAtMs !== undefined && (
          <Notice
            severity="neutral"
            action={
              <Button isSmall variant="primary" icon={Play} onClick={() => session.stopReplay()}>
                Back to live
              </Button>
            }
          >
            <b>Showing {formatTime(pausedAtMs)}.</b> The cluster goes on working, and the controls act on the
            present.
          </Notice>
        )}
      </div>
    </>
  );
}
