import { LifeBuoy, UserX } from 'lucide-react';
import type { ReactElement } from 'react';
import type { MemberBooks } from '../../platform/browser/index.ts';
import { Button } from '../controls/button.tsx';
import { Chip, Dialog } from '../controls/containers.tsx';
import { useSession, useThrottledState } from '../controls/session-context.ts';
import { getUnspentUnits, isStale } from '../model/balances.ts';
import { useDisplayName } from '../model/display-identity.ts';
import { estimateLeaseRemainingMs, getLeaseMs } from '../model/leases.ts';
import { evictMember, recoverMembers } from '../model/member-removal.ts';
import { formatCountdown, formatDuration } from '../model/numbers.ts';
import { isFixedTotal } from '../model/presets.ts';
import { selectDisplayedBudget, selectLiveBudget } from '../model/selectors.ts';

/** Displays the state and lease of a member whose balances are stale, with a Recover or Evict button if one applies. */
export function MemberStatus({ member }: { member: MemberBooks }): ReactElement | null {
  const { id, state, staleForMs, reclaimInMs } = member;
  const session = useSession();
  const { isRecoverable, isOpenTab, leaseMs } = useThrottledState((consoleState) => ({
    isRecoverable: consoleState.cluster.snapshot.recoverable.includes(id),
    isOpenTab: consoleState.cluster.tabs.has(id),
    leaseMs: getLeaseMs(selectDisplayedBudget(consoleState)?.spec ?? { units: 1 }),
  }));
  if (!isStale(member) && !isRecoverable && reclaimInMs === null) return null;
  const ageText =
    staleForMs === null
      ? ''
      : `, stale ${formatDuration(Math.max(1_000, Math.floor(staleForMs / 1_000) * 1_000))}`;
  const leaseRemainingMs = estimateLeaseRemainingMs(member, leaseMs);
  const isEvictable =
    state === 'lost' && !isRecoverable && !isOpenTab && reclaimInMs === null && getUnspentUnits(member) > 0;
  return (
    <span className="member-status">
      {state === 'left' && <Chip>left</Chip>}
      {state === 'unresponsive' && <Chip severity="warning">unresponsive{ageText}</Chip>}
      {state === 'lost' && <Chip severity="error">lost{ageText}</Chip>}
      {Boolean(leaseRemainingMs) && <Chip>lease ends in about {formatCountdown(leaseRemainingMs ?? 0)}</Chip>}
      {reclaimInMs !== null && (
        <Chip severity="warning">lease expired, reclaimed in {formatCountdown(reclaimInMs)}</Chip>
      )}
      {isRecoverable && (
        <Button
          isSmall
          icon={LifeBuoy}
          title="This tab is proven closed, so its units can be returned to the pool"
          onClick={() => recoverMembers(session, [id])}
        >
          Recover
        </Button>
      )}
      {isEvictable && (
        <>
          <Button isSmall icon={UserX} onClick={() => session.showDialog({ dialog: 'evict', memberId: id })}>
            Evict
          </Button>
          {!Number.isFinite(leaseMs) && (
            <span className="hint">Its units wait for it to return. If it is gone for good, evict it.</span>
          )}
        </>
      )}
    </span>
  );
}

export function EvictDialog({ memberId }: { memberId: string }): ReactElement {
  const session = useSession();
  const name = useDisplayName(memberId);
  const isFixed = useThrottledState((state) => isFixedTotal(selectLiveBudget(state)?.spec ?? { units: 1 }));
  const isLost = useThrottledState((state) =>
    selectLiveBudget(state)?.members.some((member) => member.id === memberId && member.state === 'lost'),
  );
  return (
    <Dialog title={`Evict ${name}?`}>
      {(closeDialog) =>
        !isLost ? (
          <p role="status">{name} has returned or was removed, so there is nothing to evict.</p>
        ) : (
          <div className="stack">
            <p>
              This ends its leases in every budget. Do it only if the member has stopped: if it is still
              running, the room can exceed a limit.
            </p>
            <p>
              {isFixed
                ? 'It may have spent its units of this fixed total, so they will count as in doubt. Resize the budget to replace them.'
                : 'Its units of this budget return to the pool after one window.'}
            </p>
            <div className="button-row">
              <Button onClick={closeDialog}>Keep it</Button>
              <Button
                variant="danger"
                onClick={() => {
                  closeDialog();
                  void evictMember(session, memberId);
                }}
              >
                It has stopped: evict
              </Button>
            </div>
          </div>
        )
      }
    </Dialog>
  );
}
