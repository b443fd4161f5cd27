import type { BudgetPage } from '../../protocol/budget-page.ts';
import {
  addSaturating,
  computeEdgeKey,
  type EdgeCharges,
  formatEdgeId,
  type LaneChargesReport,
  type LaneHistory,
} from '../../protocol/lane-charges.ts';

/** The number of generations that accept late reports. */
const GENERATIONS_MAX = 4;

/**
 * Returns `history` with `report`, and without the edges that `page` has replaced. A repeated report adds nothing. A
 * generation's total is exact if all its members report, or if one of them has seen every charge; otherwise it is lower.
 */
export function mergeLaneReport(
  storedHistory: LaneHistory | undefined,
  page: BudgetPage,
  memberId: string,
  report: LaneChargesReport,
): LaneHistory {
  const { generationId: id } = report;
  const history = storedHistory ?? createLaneHistory(report);
  if (id < history.firstGenerationId) return history;
  const { reporterIds = [], edges = [] } = history.generations.find((other) => other.id === id) ?? {};
  const isRepeated = reporterIds.includes(memberId);
  const edgesByKey = new Map(edges.map((edge) => [edge[0], edge]));
  for (const [key, ownUnits, ledgerUnits] of report.edges) {
    const [, summedUnits = 0, observedUnits = 0] = edgesByKey.get(key) ?? [];
    if (ledgerUnits === 0) continue;
    edgesByKey.set(key, [
      key,
      addSaturating(summedUnits, isRepeated ? 0 : ownUnits),
      Math.max(observedUnits, ledgerUnits),
    ]);
  }
  const currentKeys = new Set(page.lanes.map((record) => computeEdgeKey(formatEdgeId(record))));
  const isCurrentEdge = ([key]: readonly [number, ...number[]]): boolean => currentKeys.has(key);
  const generation = {
    id,
    reporterIds: isRepeated ? reporterIds : [...reporterIds, memberId],
    edges: [...edgesByKey.values()].filter(isCurrentEdge),
  };
  // Generations with no charges must not displace one that still awaits a report.
  if (storedHistory && generation.edges.length === 0) return storedHistory;
  const generations = [...history.generations.filter((other) => other.id !== id), generation].sort(
    (left, right) => left.id - right.id,
  );
  const retiredId = generations.at(-GENERATIONS_MAX - 1)?.id;
  const firstGenerationId = retiredId === undefined ? history.firstGenerationId : retiredId + 1;
  return {
    version: history.version + 1,
    firstGenerationId,
    retiredEdges: sumLaneCharges({ ...history, generations }, firstGenerationId).filter(isCurrentEdge),
    generations: generations.slice(-GENERATIONS_MAX),
  };
}

/** The charges of the generations before `generationId`, which must be at least `history.firstGenerationId`. */
export function sumLaneCharges(history: LaneHistory, generationId: number): EdgeCharges {
  const unitsByKey = new Map(history.retiredEdges);
  for (const { edges } of history.generations.filter(({ id }) => id < generationId))
    for (const [key, summedUnits, observedUnits] of edges)
      unitsByKey.set(key, addSaturating(unitsByKey.get(key) ?? 0, Math.max(summedUnits, observedUnits)));
  return [...unitsByKey];
}

export const EMPTY_LANE_HISTORY: LaneHistory = {
  version: 0,
  firstGenerationId: 0,
  retiredEdges: [],
  generations: [],
};

/** The first report has earlier charges if the store was lost, and then restores them. */
function createLaneHistory({ generationId, edges }: LaneChargesReport): LaneHistory {
  const retiredEdges = edges.flatMap(([key, , , units]): EdgeCharges => (units > 0 ? [[key, units]] : []));
  const firstGenerationId = retiredEdges.length > 0 ? generationId : 0;
  return { version: 0, firstGenerationId, retiredEdges, generations: [] };
}
