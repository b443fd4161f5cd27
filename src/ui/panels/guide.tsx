import { Check, X } from 'lucide-react';
import type { ReactElement } from 'react';
import { Button } from '../controls/button.tsx';
import { useThrottledState } from '../controls/session-context.ts';
import { getUnspentUnits } from '../model/balances.ts';
import { hasBlockedLinks } from '../model/link-conditions.ts';
import { usePreferences } from '../model/preferences.ts';
import { LEASE_DEMO_BUDGET_NAME } from '../model/presets.ts';
import { isObserver, selectLiveBudget } from '../model/selectors.ts';
import type { ConsoleState } from '../model/stores.ts';

const MAIN_STEPS = [
  { title: 'Open another tab', text: 'Each tab holds its own part of the budget.' },
  { title: 'Press Advertise', text: 'Demand draws units into a lane of work.' },
  { title: 'Reserve, Complete', text: 'Earmark units, then pay what the work cost.' },
  { title: 'Press Offline', text: 'A cut-off tab spends only what it holds.' },
  { title: 'Press Heal', text: 'The books merge. Nothing is overspent.' },
];

const LEASE_STEPS = [
  { title: 'Open another tab', text: 'The units wait in the pool until a tab needs them.' },
  { title: 'Reserve there', text: 'That tab takes units under a lease.' },
  { title: 'Close that tab', text: 'Its units are stranded. Watch from this one.' },
  { title: 'Its lease ends', text: 'Nobody renews it, so the ring runs down.' },
  { title: 'The pool refills', text: 'One window later, the quota is whole again.' },
];

/** Returns the number of completed LEASE_STEPS. Each step implies the earlier ones. */
function countLeaseSteps(state: ConsoleState): number {
  const { members = [] } = selectLiveBudget(state) ?? {};
  const holders = members.filter((member) => getUnspentUnits(member) > 0);
  const hasEvent = (type: string): boolean => state.history.entries.some((entry) => entry.type === type);
  const conditions = [
    state.cluster.snapshot.peers.length > 0,
    holders.length > 0 && state.cluster.snapshot.peers.length > 0,
    holders.some((member) => member.state === 'lost' || member.state === 'unresponsive'),
    hasEvent('LeaseExpired'),
    hasEvent('UnitsReclaimed'),
  ];
  return conditions.lastIndexOf(true) + 1;
}

export function Guide(): ReactElement | null {
  const { guideHidden, stepsDone } = usePreferences();
  const { hasPeers, isAnyTabCutOff, isObserving, leaseStepCount } = useThrottledState((state) => ({
    hasPeers: state.cluster.snapshot.peers.length > 0,
    isAnyTabCutOff: [...state.cluster.tabs.values()].some(({ shape }) => hasBlockedLinks(shape)),
    isObserving: isObserver(state) || state.cluster.hasNoBudgets,
    leaseStepCount:
      state.view.selectedBudgetName === LEASE_DEMO_BUDGET_NAME ? countLeaseSteps(state) : undefined,
  }));
  if (guideHidden || isObserving) return null;
  const steps = leaseStepCount === undefined ? MAIN_STEPS : LEASE_STEPS;
  // The Heal step is current only while this room has a tab to heal.
  const isDoneByIndex =
    leaseStepCount === undefined
      ? [hasPeers, stepsDone.advertise, stepsDone.reserve, isAnyTabCutOff || stepsDone.heal, stepsDone.heal]
      : steps.map((_, index) => index < leaseStepCount);
  const nextIndex = isDoneByIndex.findIndex((isDone) => !isDone);
  return (
    <section className="card guide" aria-label="Guide">
      <ol>
        {steps.map(({ title, text }, index) => (
          <li
            key={title}
            data-done={isDoneByIndex[index] || undefined}
            aria-current={index === nextIndex ? 'step' : undefined}
          >
            <span className="guide-step-number">
              {isDoneByIndex[index] ? <Check role="img" aria-label="Done" /> : index + 1}
            </span>
            <b>{title}</b>
            <span className="guide-text">{text}</span>
          </li>
        ))}
      </ol>
      <Button
        variant="tertiary"
        isSmall
        icon={X}
        aria-label="Hide the guide"
        onClick={() => usePreferences.setState({ guideHidden: true })}
      />
    </section>
  );
}
