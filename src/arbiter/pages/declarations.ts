import {
  type BudgetPage,
  isDeletedPage,
  PAGE_HISTORY_LENGTH,
  replaceTerms,
} from '../../protocol/budget-page.ts';
import { type BudgetTerms, computeSpecId } from '../../protocol/budget-terms.ts';
import {
  findLaneTreeError,
  getParentLane,
  LANES_MAX,
  type LaneRecord,
  ROOT_LANE,
} from '../../protocol/lanes.ts';

/**
 * Returns `page` with the latest spec that a live member declares. Changes made by `update` are kept while that
 * spec stays the same. `liveSpecs` maps a spec id to its terms, or to undefined if they have not been received.
 */
export function applyDeclaredSpecs(
  page: BudgetPage,
  liveSpecs: ReadonlyMap<number, BudgetTerms | undefined>,
): BudgetPage {
  const newSpecIds = [...liveSpecs.keys()].filter((id) => !page.specIds.includes(id));
  const allSpecIds = [...page.specIds, ...newSpecIds];
  const specId = allSpecIds.findLast((id) => liveSpecs.has(id));
  const spec = specId === undefined ? undefined : liveSpecs.get(specId);
  if (specId === undefined || !spec || page.revision === Number.MAX_SAFE_INTEGER) return page;
  const isApplied = specId === page.appliedSpecId;
  if (isApplied && liveSpecs.size === 1 && page.retainedLanes.length === 0) return page;

  const previouslyRetained = new Set(page.retainedLanes);
  const baseLanes = isApplied ? page.lanes.filter(({ lane }) => !previouslyRetained.has(lane)) : spec.lanes;
  // A spec whose terms are unknown may declare any existing lane.
  const otherLanes = [...liveSpecs.values()].flatMap((terms) =>
    terms === spec ? [] : (terms ?? page).lanes,
  );
  const retainedRecords = selectRetainedLanes(baseLanes, spec.lanes, otherLanes);
  const retainedLanes = retainedRecords.map(({ lane }) => lane);
  const hasSameLanes =
    retainedLanes.length === previouslyRetained.size &&
    retainedLanes.every((lane) => previouslyRetained.has(lane));
  if (isApplied && hasSameLanes) return page;
  const specIds = allSpecIds.filter(
    (id, index) => liveSpecs.has(id) || index >= allSpecIds.length - PAGE_HISTORY_LENGTH,
  );
  const nextPage = replaceTerms(page, {
    ...(isApplied ? page : spec),
    lanes: [...baseLanes, ...retainedRecords],
  });
  return { ...nextPage, specIds, appliedSpecId: specId, retainedLanes };
}

/** The `otherLanes` that the applied spec does not declare, and that fit into `baseLanes` without splitting a leaf. */
function selectRetainedLanes(
  baseLanes: LaneRecord[],
  specLanes: LaneRecord[],
  otherLanes: LaneRecord[],
): LaneRecord[] {
  const names = new Set([...baseLanes, ...specLanes].map(({ lane }) => lane));
  const parents = new Set([ROOT_LANE, ...baseLanes.map(({ lane }) => getParentLane(lane))]);
  const retainedLanes: LaneRecord[] = [];
  for (const record of otherLanes) {
    if (names.has(record.lane) || !parents.has(getParentLane(record.lane))) continue;
    names.add(record.lane);
    parents.add(record.lane);
    // The applied spec may have reserved all units.
    retainedLanes.push({ ...record, reserved: undefined });
  }
  const lanes = [...baseLanes, ...retainedLanes];
  return lanes.length <= LANES_MAX && findLaneTreeError(lanes) === undefined ? retainedLanes : [];
}

/**
 * Merges `restoredPage`, a member's copy, into `storedPage`, which has the same genesis. The copies have forked only if
 * the page was changed after a stale restore. The result then gets a revision above both, so that every member
 * adopts it, and a new edge for each lane that differs. A deletion supersedes any change.
 */
export function restoreBudgetPage(storedPage: BudgetPage, restoredPage: BudgetPage): BudgetPage {
  const [older, newer] =
    restoredPage.revision > storedPage.revision ? [storedPage, restoredPage] : [restoredPage, storedPage];
  const revision = newer.revision + 1;
  if (isDeletedPage(older) && !isDeletedPage(newer)) return { ...older, revision };
  let isForked = older.revision === newer.revision && !hasEqualTerms(older, newer);
  const previousLanes = new Map(older.lanes.map((record) => [record.lane, record]));
  const lanes = newer.lanes.map((record) => {
    const previousRecord = previousLanes.get(record.lane);
    const isUnchanged = previousRecord?.since === record.since && previousRecord.weight === record.weight;
    if (isUnchanged || record.since > older.revision) return record;
    isForked = true;
    return { ...record, since: revision };
  });
  return isForked ? { ...newer, revision, lanes } : newer;
}

function hasEqualTerms(left: BudgetPage, right: BudgetPage): boolean {
  return (
    computeSpecId(left) === computeSpecId(right) && `${left.deletedGeneses}` === `${right.deletedGeneses}`
  );
}
