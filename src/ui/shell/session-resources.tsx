import { type ReactElement, useEffect, useState } from 'react';
import type { ElectOptions } from '../../platform/browser/index.ts';
import { useBudget, useLeader, useSlots } from '../../react/index.ts';
import { useLiveState, useSession } from '../controls/session-context.ts';
import { isDeletionError } from '../model/budget-setup.ts';

/** Keeps the tab's budgets, slots and candidacies open independently of the active panel. Renders no DOM. */
export function SessionResources(): ReactElement | null {
  const { isJoined, budgetNames, slotCounts, candidacies } = useLiveState(({ cluster, decisions }) => ({
    isJoined: cluster.snapshot.state === 'joined',
    budgetNames: cluster.snapshot.budgets,
    slotCounts: decisions.slotCounts,
    candidacies: decisions.candidacies,
  }));
  if (!isJoined) return null;
  return (
    <>
      {budgetNames.map((name) => (
        <BudgetSubscription key={name} name={name} />
      ))}
      {slotCounts.map((slotCount) => (
        <SlotSubscription key={slotCount} slotCount={slotCount} />
      ))}
      {[...candidacies].map(([name, options]) => (
        <Candidacy key={name} name={name} options={options} />
      ))}
    </>
  );
}

/** The delay before a deleted budget is opened again, in case a new budget has replaced it. */
const REOPEN_DELAY_MS = 200;

function BudgetSubscription({ name }: { name: string }): ReactElement {
  const [attemptCount, setAttemptCount] = useState(0);
  return <OpenBudget key={attemptCount} name={name} onDeleted={() => setAttemptCount(attemptCount + 1)} />;
}

/** Opens the budget without a spec, which leaves the room's spec unchanged. */
function OpenBudget({ name, onDeleted }: { name: string; onDeleted(): void }): null {
  const session = useSession();
  const { budget, error } = useBudget(name);
  const fault = useLiveState(({ cluster }) => cluster.budgets.get(name)?.fault);
  const isDeleted = isDeletionError(error ?? fault);
  useEffect(() => budget && session.subscribeToBudget(budget), [session, budget]);
  useEffect(() => error && session.handleBudgetError(error), [session, error]);
  useEffect(() => {
    if (!isDeleted) return;
    const timer = setTimeout(onDeleted, REOPEN_DELAY_MS);
    return () => clearTimeout(timer);
  }, [isDeleted, onDeleted]);
  return null;
}

function SlotSubscription({ slotCount }: { slotCount: number }): null {
  useSlots(slotCount);
  return null;
}

function Candidacy({ name, options }: { name: string; options: ElectOptions }): null {
  useLeader(name, options);
  return null;
}
