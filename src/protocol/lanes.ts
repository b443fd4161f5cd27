import {
  checkInteger,
  checkName,
  checkObject,
  checkOptions,
  createArgumentError,
  NAME_LENGTH_MAX,
} from '../base/check.ts';
import { HeddleError } from '../base/errors.ts';

export const LANES_MAX = 4096;
const LANE_DEPTH_MAX = 8;
const LANE_WEIGHT_MAX = 1_000_000;

/** The parent group of a budget's top-level lanes. It is not a valid lane name. */
export const ROOT_LANE = '/';

/** Limits on the units of a lane, including the lanes within it. */
export interface LaneLimits {
  /** The units that other lanes never use. */
  reserved?: number;
  /** The most that the lane uses, even while the other lanes are idle. */
  max?: number;
}

/** The public form of a lane tree. Each value is a weight, or an object with a weight, limits and child lanes. */
export interface LaneSpec {
  [name: string]: number | (LaneLimits & { weight?: number; lanes?: LaneSpec });
}

/** One lane. `lane` is its full path, such as `acme/chat`. */
export interface LaneRecord extends LaneLimits {
  lane: string;
  weight: number;
}

export function getParentLane(lane: string): string {
  const separatorIndex = lane.lastIndexOf('/');
  return separatorIndex < 0 ? ROOT_LANE : lane.slice(0, separatorIndex);
}

/** Whether `lane` is `ancestor` or one of its descendants. */
export function isWithinLane(lane: string, ancestor: string): boolean {
  return ancestor === ROOT_LANE || lane === ancestor || lane.startsWith(`${ancestor}/`);
}

/** Returns the limits of `record` that are set, and no other field. */
export function getLaneLimits({ reserved, max }: LaneLimits): LaneLimits {
  return { ...(reserved && { reserved }), ...(max && { max }) };
}

/** Validates `spec` and returns its lanes in pre-order. Names are normalized to Unicode NFC. */
export function flattenLanes(spec: LaneSpec): LaneRecord[] {
  const records: LaneRecord[] = [];
  const visitLanes = (lanes: LaneSpec, fieldName: string, pathPrefix: string, depth: number): void => {
    checkObject(fieldName, lanes);
    if (depth > LANE_DEPTH_MAX) {
      throw new HeddleError(
        'invalid-topology',
        `${fieldName} has a cycle or exceeds the maximum depth of ${LANE_DEPTH_MAX}.`,
      );
    }
    for (const [name, value] of Object.entries(lanes)) {
      const lane = pathPrefix + checkName(`A name in ${fieldName}`, name).normalize();
      if (name.includes('/') || lane.length > NAME_LENGTH_MAX) {
        throw createArgumentError(
          `A name in ${fieldName}`,
          `1 to ${NAME_LENGTH_MAX} characters including its parent path, with no "/"`,
          name,
        );
      }
      const laneFieldName = `${fieldName}.${name}`;
      const isObjectSpec = typeof value === 'object' && value !== null;
      if (isObjectSpec) checkOptions(laneFieldName, value, ['weight', 'lanes', 'reserved', 'max']);
      const weight = checkInteger(
        `The weight of ${laneFieldName}`,
        isObjectSpec ? (value.weight ?? 1) : value,
        1,
        LANE_WEIGHT_MAX,
      );
      const limits = isObjectSpec ? value : {};
      if (limits.reserved !== undefined) checkInteger(`${laneFieldName}.reserved`, limits.reserved);
      if (limits.max !== undefined) checkInteger(`${laneFieldName}.max`, limits.max, 1);
      if (records.push({ lane, weight, ...getLaneLimits(limits) }) > LANES_MAX) {
        throw new HeddleError(
          'limit-exceeded',
          `lanes contains more than ${LANES_MAX} lanes, which is the maximum.`,
        );
      }
      if (isObjectSpec && value.lanes !== undefined)
        visitLanes(value.lanes, `${laneFieldName}.lanes`, `${lane}/`, depth + 1);
    }
  };
  visitLanes(spec, 'lanes', '', 1);
  const errorMessage = findLaneTreeError(records);
  if (errorMessage) throw new HeddleError('invalid-topology', errorMessage);
  return records;
}

/** The inverse of `flattenLanes`. */
export function nestLanes(records: readonly LaneRecord[]): LaneSpec {
  const childrenByParent = new Map<string, LaneRecord[]>(records.map(({ lane }) => [lane, []]));
  childrenByParent.set(ROOT_LANE, []);
  for (const record of records) childrenByParent.get(getParentLane(record.lane))?.push(record);
  const buildLaneSpec = (parent: string): LaneSpec =>
    Object.fromEntries(
      (childrenByParent.get(parent) ?? []).map((record) => {
        const { lane, weight } = record;
        const fields = {
          ...getLaneLimits(record),
          ...(childrenByParent.get(lane)?.length && { lanes: buildLaneSpec(lane) }),
        };
        return [
          lane.slice(lane.lastIndexOf('/') + 1),
          Object.keys(fields).length > 0 ? { weight, ...fields } : weight,
        ];
      }),
    );
  return buildLaneSpec(ROOT_LANE);
}

/** Returns an error message unless `records` is a non-empty tree with each parent before its children. */
export function findLaneTreeError(records: readonly LaneRecord[]): string | undefined {
  if (records.length === 0) return 'lanes is empty; specify at least one lane.';
  const visitedLanes = new Set([ROOT_LANE]);
  for (const { lane } of records) {
    if (visitedLanes.has(lane)) return `lanes contains "${lane}" twice; lane paths must be unique.`;
    if (!visitedLanes.has(getParentLane(lane)))
      return `lane "${lane}" is not preceded by its parent in lanes.`;
    if (lane.split('/').length > LANE_DEPTH_MAX)
      return `lane "${lane}" exceeds the maximum depth of ${LANE_DEPTH_MAX}.`;
    visitedLanes.add(lane);
  }
  return undefined;
}
