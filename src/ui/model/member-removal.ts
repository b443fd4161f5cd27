import type { Cluster } from '../../platform/browser/index.ts';
import { type ActionOutcome, createErrorOutcome } from './action-outcome.ts';
import { getUnspentUnits } from './balances.ts';
import { getDisplayName } from './display-identity.ts';
import { formatCount, formatQuantity, sumBy } from './numbers.ts';
import type { ConsoleSession } from './session.ts';

/** Recovers `memberIds`, and reports how many of their units in the selected budget are in doubt instead of pooled. */
export async function recoverMembers(session: ConsoleSession, memberIds: readonly string[]): Promise<void> {
  const budget = session.getBudget(session.stores.view.getState().selectedBudgetName ?? '');
  const previousSnapshot = budget?.snapshot();
  const members = previousSnapshot?.members.filter(({ id }) => memberIds.includes(id)) ?? [];
  await reportOutcome(session, async (cluster) => {
    for (const memberId of memberIds) await cluster.recover(memberId);
    const heldUnits = sumBy(members, getUnspentUnits);
    const inDoubtUnits = Math.min(
      heldUnits,
      (budget?.snapshot().books.inDoubt ?? 0) - (previousSnapshot?.books.inDoubt ?? 0),
    );
    if (inDoubtUnits <= 0) return `Recovered ${formatQuantity(heldUnits, 'unit')}.`;
    return `Recovered ${formatCount(heldUnits - inDoubtUnits)} of ${formatQuantity(heldUnits, 'unit')}. The other ${formatCount(inDoubtUnits)} may have been used just before the tab closed, so they count as charged, under In doubt.`;
  });
}

export function evictMember(session: ConsoleSession, memberId: string): Promise<void> {
  return reportOutcome(session, async (cluster) => {
    await cluster.evict(memberId);
    session.logEditResult(`Applied: Evict ${getDisplayName(memberId)}`);
    return `Evicted ${getDisplayName(memberId)}.`;
  });
}

async function reportOutcome(
  { cluster, stores }: ConsoleSession,
  runAction: (cluster: Cluster) => Promise<string>,
): Promise<void> {
  const setOutcome = (recoveryOutcome: ActionOutcome): void =>
    stores.manualWork.setState({ recoveryOutcome });
  setOutcome({ isError: false, text: 'Waiting for the arbiter.' });
  setOutcome(await runAction(cluster).then((text) => ({ isError: false, text }), createErrorOutcome));
}
