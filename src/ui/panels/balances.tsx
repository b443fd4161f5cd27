import { Check, LifeBuoy, LoaderCircle, X } from 'lucide-react';
import type { ReactElement } from 'react';
import type { BudgetSnapshot } from '../../platform/browser/index.ts';
import { BalanceBar } from '../controls/balance-bar.tsx';
import { Button } from '../controls/button.tsx';
import { Card, Chip, Notice, ScrollArea } from '../controls/containers.tsx';
import { MemberLabel } from '../controls/member-label.tsx';
import { useSession, useThrottledState } from '../controls/session-context.ts';
import { getUnspentUnits, listAccounts, listMemberBalances, sumBalances } from '../model/balances.ts';
import { recoverMembers } from '../model/member-removal.ts';
import { formatCount, formatCountdown, formatQuantity } from '../model/numbers.ts';
import { describeBudget, isFixedTotal } from '../model/presets.ts';
import { isObserver, selectDisplayedBudget } from '../model/selectors.ts';
import { KeysPanel } from './keys.tsx';
import { MemberStatus } from './member-status.tsx';
import { ResetPlaygroundButton } from './rooms.tsx';

export function BalancesPanel(): ReactElement {
  const session = useSession();
  const budget = useThrottledState(selectDisplayedBudget);
  const recoveryOutcome = useThrottledState(({ manualWork }) => manualWork.recoveryOutcome);
  if (!budget) {
    return (
      <Card title="Books" className="balances">
        <BudgetPlaceholder />
      </Card>
    );
  }
  if (budget.spec.keyed) return <KeysPanel budget={budget} />;
  const { books: balances, supply, pendingBurn, overdraft, reclaimInMs, conflicts } = budget;
  const totalChip =
    sumBalances(balances) === supply ? (
      <Chip severity="success" icon={Check}>
        Sums to {formatCount(supply)}
      </Chip>
    ) : (
      <Chip severity="warning">
        {formatCount(sumBalances(balances))} of {formatCount(supply)} seen
      </Chip>
    );
  return (
    <Card title="Books" className="balances" subtitle={describeBudget(budget.spec)} actions={totalChip}>
      <BalanceBar balances={balances} />
      <dl className="accounts">
        {listAccounts(balances).map(({ key, label, description, units }) => (
          <div key={key} title={description} data-zero={units === 0 || undefined}>
            <dt>
              <span className="swatch" data-account={key} />
              {label}
            </dt>
            <dd>{formatCount(units)}</dd>
          </div>
        ))}
      </dl>
      <ScrollArea label="Books by member" className="member-balances">
        {conflicts.map((conflict) => (
          <Notice key={conflict} severity="error">
            <b>Ledger conflict.</b> {conflict}
          </Notice>
        ))}
        {recoveryOutcome && (
          <Notice
            severity={recoveryOutcome.isError ? 'error' : 'neutral'}
            action={
              <Button
                isSmall
                variant="tertiary"
                icon={X}
                aria-label="Dismiss"
                onClick={() => session.stores.manualWork.setState({ recoveryOutcome: undefined })}
              />
            }
          >
            {recoveryOutcome.text}
          </Notice>
        )}
        {overdraft > 0 && (
          <Notice severity="warning">
            Overdraft: the room repays {formatQuantity(overdraft, 'unit')} before it admits more.
          </Notice>
        )}
        {pendingBurn > 0 && (
          <Notice severity="neutral">
            Shrinking: {formatQuantity(pendingBurn, 'unit')} will be burned as they come free.
          </Notice>
        )}
        {reclaimInMs !== null && balances.reclaiming > 0 && (
          <Notice severity="neutral">
            Reclaiming: {formatQuantity(balances.reclaiming, 'unit')} will be in the pool in{' '}
            {formatCountdown(reclaimInMs)}.
          </Notice>
        )}
        {balances.spent + balances.inDoubt === supply && isFixedTotal(budget.spec) && (
          <Notice
            severity="neutral"
            action={
              <>
                <Button
                  isSmall
                  onClick={() => session.showDialog({ dialog: 'resize', budgetName: budget.name })}
                >
                  Add units
                </Button>
                <ResetPlaygroundButton label="Reset" />
              </>
            }
          >
            Every unit is spent.
          </Notice>
        )}
        <BalanceHints />
        <MemberBalanceList budget={budget} />
      </ScrollArea>
    </Card>
  );
}

function BalanceHints(): ReactElement {
  const session = useSession();
  const deadMemberIds = useThrottledState(({ cluster }) => cluster.snapshot.recoverable);
  const isObserving = useThrottledState(isObserver);
  const isLeaseExpired = useThrottledState(
    ({ cluster, history, view }) =>
      !history.replay && cluster.expiredBudgetNames.includes(view.selectedBudgetName ?? ''),
  );
  const recoverAllButton = (
    <Button isSmall icon={LifeBuoy} onClick={() => recoverMembers(session, deadMemberIds)}>
      Recover all
    </Button>
  );
  return (
    <>
      {isLeaseExpired && (
        <Notice severity="warning">
          <b>This tab’s lease has expired.</b> It can use none of these units until it reaches the arbiter.
        </Notice>
      )}
      {deadMemberIds.length > 1 && (
        <Notice severity="neutral" action={recoverAllButton}>
          {deadMemberIds.length} tabs of this browser were closed.
        </Notice>
      )}
      {isObserving && (
        <p className="hint">This tab only looks on. It takes units only for work that you start.</p>
      )}
    </>
  );
}

function BudgetPlaceholder(): ReactElement {
  const session = useSession();
  const { hasNoBudgets, hasLiveBudgets } = useThrottledState(({ cluster }) => ({
    hasNoBudgets: cluster.hasNoBudgets,
    hasLiveBudgets: cluster.budgets.size > 0,
  }));
  if (hasLiveBudgets) return <p className="placeholder">This budget was not open at that moment.</p>;
  if (hasNoBudgets) {
    return (
      <div className="placeholder">
        <p>This room has no budget yet. One will show here as soon as the application creates it.</p>
        <div className="button-row">
          <Button onClick={() => session.addDefaultBudget()}>Add a playground budget</Button>
          <Button onClick={() => session.showDialog({ dialog: 'create-budget' })}>Create a budget</Button>
        </div>
      </div>
    );
  }
  return (
    <div className="placeholder" role="status">
      <b className="loading-label">
        <LoaderCircle aria-hidden /> Waiting for the budget
      </b>
      <p>
        A server that has just started listens for about five seconds first, so that no budget is ever made
        twice.
      </p>
    </div>
  );
}

function MemberBalanceList({ budget }: { budget: BudgetSnapshot }): ReactElement {
  const rows = listMemberBalances(budget);
  const fullScaleUnits = Math.max(1, ...rows.map(({ balances }) => sumBalances(balances)));
  return (
    <ul>
      {rows.map(({ member, balances }) => (
        <li key={member.id} data-state={member.state}>
          <MemberLabel id={member.id} />
          <BalanceBar balances={balances} fullScaleUnits={fullScaleUnits} />
          <span className="held-units">
            <b>{formatCount(getUnspentUnits(member))}</b> held
          </span>
          <MemberStatus member={member} />
        </li>
      ))}
    </ul>
  );
}
