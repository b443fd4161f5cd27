import type { BudgetSnapshot, MemberState } from '../../platform/browser/index.ts';
import type { ClusterView, HistoryFrame } from './stores.ts';

export const HISTORY_RETENTION_MS = 120_000;

/** Above this lane count, history frames omit `lane.members`, which is most of a snapshot's size. */
const DETAILED_LANES_MAX = 32;

const strippedSnapshots = new WeakMap<BudgetSnapshot, BudgetSnapshot>();

function stripMemberDetails(budget: BudgetSnapshot): BudgetSnapshot {
  if (budget.lanes.length <= DETAILED_LANES_MAX) return budget;
  const members: never[] = [];
  const strippedSnapshot = strippedSnapshots.get(budget) ?? {
    ...budget,
    lanes: budget.lanes.map((lane) => ({ ...lane, members })),
  };
  strippedSnapshots.set(budget, strippedSnapshot);
  return strippedSnapshot;
}

/**
 * Returns `frames` plus a frame at `atMs`, without frames older than HISTORY_RETENTION_MS or later than
 * `atMs`.
 */
export function appendFrame(
  frames: readonly HistoryFrame[],
  { snapshot, budgets, tabs, decisions }: ClusterView,
  atMs: number,
): HistoryFrame[] {
  const strippedBudgets = new Map([...budgets].map(([name, budget]) => [name, stripMemberDetails(budget)]));
  return [
    ...frames.filter((frame) => frame.atMs > atMs - HISTORY_RETENTION_MS && frame.atMs <= atMs),
    { atMs, snapshot, budgets: strippedBudgets, tabs, decisions },
  ];
}

/** Returns the units charged per second by lane, over the `windowMs` ending at `frames[endIndex]`. */
export function computeLaneRates(
  frames: readonly HistoryFrame[],
  endIndex: number,
  budgetName: string,
  windowMs: number,
  isTopLevelOnly = false,
): Map<string, number> {
  const endFrame = frames[endIndex];
  const endRevision = endFrame?.budgets.get(budgetName)?.revision;
  // Earlier revisions have other weights. A top-level chart includes the last interval anyway, to have no gap.
  const canCompare = (budget: BudgetSnapshot | undefined): boolean =>
    budget !== undefined && (budget.revision === endRevision || (isTopLevelOnly && startIndex === endIndex));
  let startIndex = endIndex;
  while (
    endFrame &&
    canCompare(frames[startIndex - 1]?.budgets.get(budgetName)) &&
    endFrame.atMs - (frames[startIndex]?.atMs ?? 0) < windowMs
  )
    startIndex--;
  const startFrame = frames[startIndex];
  const rates = new Map<string, number>();
  if (!endFrame || !startFrame || endFrame.atMs <= startFrame.atMs) return rates;
  const getLanes = (frame: HistoryFrame) =>
    (frame.budgets.get(budgetName)?.lanes ?? []).filter(({ parent }) => !isTopLevelOnly || parent === null);
  const startChargedByLane = new Map(getLanes(startFrame).map(({ lane, charged }) => [lane, charged]));
  for (const { lane, charged } of getLanes(endFrame)) {
    const startChargedUnits = startChargedByLane.get(lane) ?? 0;
    // `charged` restarts at 0 when the lane's weight changes.
    const units = charged >= startChargedUnits ? charged - startChargedUnits : charged;
    rates.set(lane, (units * 1_000) / (endFrame.atMs - startFrame.atMs));
  }
  return rates;
}

export interface StateInterval {
  state: Extract<MemberState, 'alive' | 'unresponsive' | 'lost'>;
  fromMs: number;
  toMs: number;
}

/** Returns each member's intervals of constant state, as recorded in `frames`. The local member is first. */
export function computeStateIntervals(frames: readonly HistoryFrame[]): Map<string, StateInterval[]> {
  const intervalsByMember = new Map<string, StateInterval[]>();
  frames.forEach(({ atMs, snapshot }, index) => {
    const toMs = frames[index + 1]?.atMs ?? atMs;
    for (const { id, state } of [{ id: snapshot.self, state: 'alive' as const }, ...snapshot.peers]) {
      const intervals = intervalsByMember.get(id) ?? [];
      const lastInterval = intervals.at(-1);
      if (lastInterval?.state === state && lastInterval.toMs === atMs) lastInterval.toMs = toMs;
      else intervals.push({ state, fromMs: atMs, toMs });
      intervalsByMember.set(id, intervals);
    }
  });
  return intervalsByMember;
}
