import {
  flattenLanes,
  HeddleError,
  type LaneLimits,
  type LaneSpec,
  nestLanes,
} from '../../platform/browser/index.ts';

export interface LaneDraft extends LaneLimits {
  /** The parent lane's path, or null for a top-level lane. */
  parent: string | null;
  name: string;
  weight: number;
}

export function isInSubtree(lane: string, ancestor: string): boolean {
  return lane === ancestor || lane.startsWith(`${ancestor}/`);
}

export function getLaneBasename(lane: string): string {
  return lane.slice(lane.lastIndexOf('/') + 1);
}

/** Returns the name, parent, weight and limits of the lane at `path`. Throws if `spec` has no such lane. */
export function getLaneDraft(spec: LaneSpec, path: string): LaneDraft {
  const record = flattenLanes(spec).find(({ lane }) => lane === path);
  if (!record) throw new HeddleError('invalid-topology', `“${path}” has been removed or renamed.`);
  const { lane, ...fields } = record;
  return {
    ...fields,
    name: getLaneBasename(lane),
    parent: lane.includes('/') ? lane.slice(0, lane.lastIndexOf('/')) : null,
  };
}

/**
 * Returns `spec` with a new lane. If `existingPath` is given, sets that lane's fields
 * instead, and moves its subtree with it.
 */
export function upsertLane(
  spec: LaneSpec,
  { parent, name, ...fields }: LaneDraft,
  existingPath?: string,
): LaneSpec {
  const createTopologyError = (message: string): HeddleError => new HeddleError('invalid-topology', message);
  const laneRecords = flattenLanes(spec);
  const hasLane = (path: string): boolean => laneRecords.some(({ lane }) => lane === path);
  const path = (parent === null ? name : `${parent}/${name}`).normalize();
  if (name.includes('/'))
    throw createTopologyError('A name cannot contain “/”. Choose the parent below instead.');
  const missingPath = [parent, existingPath].find((lane) => typeof lane === 'string' && !hasLane(lane));
  if (missingPath) throw createTopologyError(`“${missingPath}” has just been removed by another member.`);
  if (path !== existingPath && hasLane(path))
    throw createTopologyError(`“${path}” exists already. Choose another name.`);
  if (existingPath === undefined) return nestLanes([...laneRecords, { lane: path, ...fields }]);
  if (parent !== null && isInSubtree(parent, existingPath))
    throw createTopologyError('A lane cannot move below itself.');
  return nestLanes(
    laneRecords.map((laneRecord) => {
      if (laneRecord.lane === existingPath) return { lane: path, ...fields };
      return isInSubtree(laneRecord.lane, existingPath)
        ? { ...laneRecord, lane: path + laneRecord.lane.slice(existingPath.length) }
        : laneRecord;
    }),
  );
}

/** Returns `spec` without the subtree at `removedPath`. */
export function removeLane(spec: LaneSpec, removedPath: string): LaneSpec {
  const remainingLanes = flattenLanes(spec).filter(({ lane }) => !isInSubtree(lane, removedPath));
  if (remainingLanes.length === 0)
    throw new HeddleError('invalid-topology', 'A budget needs one lane. Add another first.');
  return nestLanes(remainingLanes);
}
