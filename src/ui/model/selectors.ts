import type { BudgetSnapshot, DecisionsSnapshot } from '../../platform/browser/index.ts';
import type { LogEntry } from './event-log.ts';
import type { ClusterView, ConsoleState, HistoryFrame } from './stores.ts';

/** Returns the frame at `replay.index` during a replay, otherwise the live cluster state. */
export function selectDisplayedCluster({ cluster, history: { replay } }: ConsoleState): ClusterView {
  return replay?.frames[replay.index] ?? cluster;
}

export function selectDisplayedBudget(state: ConsoleState): BudgetSnapshot | undefined {
  const budgetName = state.view.selectedBudgetName;
  return budgetName === undefined ? undefined : selectDisplayedCluster(state).budgets.get(budgetName);
}

/** The lanes, members and queues in the snapshot of a keyed budget describe none of its keys. */
export function isKeyedBudgetSelected(state: ConsoleState): boolean {
  return selectLiveBudget(state)?.spec.keyed === true;
}

/** If true, the members, and the demand and holdings of each lane, are those of this tab's shard. */
export function isSharded(state: ConsoleState): boolean {
  return (
    selectDisplayedBudget(state)?.shards !== undefined || selectDisplayedCluster(state).snapshot.shardId > 0
  );
}

/** Returns the current snapshot of the selected budget, also during a replay. */
export function selectLiveBudget({ cluster, view }: ConsoleState): BudgetSnapshot | undefined {
  return view.selectedBudgetName === undefined ? undefined : cluster.budgets.get(view.selectedBudgetName);
}

/** Returns true if this tab is not a participant in the selected budget. */
export function isObserver({ cluster, view: { selectedBudgetName } }: ConsoleState): boolean {
  return selectedBudgetName !== undefined && !cluster.participantBudgetNames.has(selectedBudgetName);
}

/** Returns the entries up to the displayed frame during a replay, otherwise all entries. */
export function selectDisplayedEntries({ history: { replay, entries } }: ConsoleState): readonly LogEntry[] {
  const endMs = replay?.frames[replay.index]?.atMs ?? 0;
  return replay ? replay.entries.filter(({ atMs }) => atMs <= endMs) : entries;
}

export function selectDisplayedDecisions(state: ConsoleState): DecisionsSnapshot | undefined {
  return selectDisplayedCluster(state).decisions;
}

/** If false, the holders, leaders and slot owners in the displayed snapshot may have changed. */
export function isArbiterConnected(state: ConsoleState): boolean {
  const { decisions, snapshot } = selectDisplayedCluster(state);
  return Boolean(decisions?.connected) && !snapshot.shape.offline && snapshot.rendezvous.state === 'open';
}

/** Returns the frames up to and including `replay.index` during a replay, otherwise all frames. */
export function selectDisplayedFrames({
  history: { replay, frames },
}: ConsoleState): readonly HistoryFrame[] {
  return replay ? replay.frames.slice(0, replay.index + 1) : frames;
}
