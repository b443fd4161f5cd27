import type { BudgetPage } from '../../protocol/budget-page.ts';
import { addSaturating, type LaneChargesReport, type LaneTotals } from '../../protocol/lane-charges.ts';
import { getGenerationShardId } from '../../protocol/shards.ts';
import { EMPTY_LANE_HISTORY, mergeLaneReport, sumLaneCharges } from '../pages/lane-history.ts';
import type { StoredBudget } from './budget-store.ts';

type LaneHistories = StoredBudget['laneHistories'];

/** Merges `report` into the history of its generation's shard. Returns `histories` itself if nothing changed. */
export function addLaneReport(
  histories: LaneHistories,
  page: BudgetPage,
  memberId: string,
  report: LaneChargesReport,
): LaneHistories {
  const shardId = getGenerationShardId(report.generationId);
  const historyByShard = new Map(histories);
  // The earlier charges in a report are those of all shards, so only the room's first history restores them.
  const storedHistory = histories && (historyByShard.get(shardId) ?? EMPTY_LANE_HISTORY);
  const history = mergeLaneReport(storedHistory, page, memberId, report);
  return history === storedHistory ? histories : [...historyByShard.set(shardId, history)];
}

/** The reported charges outside generation `generationId`, unless they equal `knownTotals`. */
export function getChangedLaneTotals(
  histories: LaneHistories,
  generationId: number,
  knownTotals: Omit<LaneTotals, 'edges'> | undefined,
): LaneTotals | undefined {
  const version = histories?.reduce((sum, [, history]) => sum + history.version, 0) ?? 0;
  if (!histories || (knownTotals?.generationId === generationId && knownTotals.version === version))
    return undefined;
  const unitsByKey = new Map<number, number>();
  for (const [shardId, history] of histories) {
    const endId = shardId === getGenerationShardId(generationId) ? generationId : Number.POSITIVE_INFINITY;
    for (const [key, units] of sumLaneCharges(history, endId))
      unitsByKey.set(key, addSaturating(unitsByKey.get(key) ?? 0, units));
  }
  return { generationId, version, edges: [...unitsByKey] };
}
