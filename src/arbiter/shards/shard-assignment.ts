import { SHARDS_MAX } from '../../protocol/shards.ts';

/** A full mesh of more members costs too many links. */
export const SHARD_MEMBERS_MAX = 16;
/**
 * Links cost more than shards, so the shards after the first are small. Once there are `SMALL_SHARDS_MAX`, they grow
 * instead, which bounds the arbiter's work for each request.
 */
const SMALL_SHARD_MEMBERS = 4;
const SMALL_SHARDS_MAX = 64;
/** A shard grows to this size rather than separate the tabs of a browser. */
const SIBLING_SHARD_MEMBERS = 8;
/** Instances that assign concurrently can overfill a shard. Its members move only beyond this factor. */
const OVERSIZE_FACTOR = 1.5;

type ShardIdByMember = ReadonlyMap<string, number>;

export interface ShardPreferences {
  previousShardId?: number | undefined;
  /** Other members of the same browser or data directory. */
  siblingIds?: readonly string[] | undefined;
}

function countMembers(shardIdByMember: ShardIdByMember): number[] {
  const memberCounts = new Array<number>(SHARDS_MAX).fill(0);
  for (const shardId of shardIdByMember.values()) memberCounts[shardId] = (memberCounts[shardId] ?? 0) + 1;
  return memberCounts;
}

/** The number of members up to which `shardId` is filled in a room of `memberCount`. */
function getTargetSize(shardId: number, memberCount: number, shardSizeMax: number): number {
  const size = Math.max(SMALL_SHARD_MEMBERS, Math.ceil(memberCount / SMALL_SHARDS_MAX));
  return shardId === 0 ? shardSizeMax : Math.min(shardSizeMax, size);
}

/** The shard of a joining member: its previous one, that of a sibling, or else the lowest one that has capacity. */
export function selectShard(
  shardIdByMember: ShardIdByMember,
  { previousShardId, siblingIds = [] }: ShardPreferences,
  shardSizeMax = SHARD_MEMBERS_MAX,
): number {
  const memberCounts = countMembers(shardIdByMember);
  const hasCapacity = (shardId: number, sizeMin: number): boolean =>
    (memberCounts[shardId] ?? 0) <
    Math.max(sizeMin, getTargetSize(shardId, shardIdByMember.size + 1, shardSizeMax));
  if (previousShardId !== undefined && hasCapacity(previousShardId, shardSizeMax * OVERSIZE_FACTOR))
    return previousShardId;
  const siblingShardIds = siblingIds.flatMap((id) => shardIdByMember.get(id) ?? []);
  return (
    siblingShardIds.find((shardId) =>
      hasCapacity(shardId, Math.min(SIBLING_SHARD_MEMBERS, shardSizeMax + 1)),
    ) ??
    Math.max(
      0,
      memberCounts.findIndex((_, shardId) => hasCapacity(shardId, 0)),
    )
  );
}

/**
 * The next step towards a balanced room, as the new shard of each member that moves. It depends only on the set of
 * members, so server instances agree on it.
 */
export function planShardMoves(
  shardIdByMember: ShardIdByMember,
  shardSizeMax = SHARD_MEMBERS_MAX,
): Map<string, number> {
  const memberIds = [...shardIdByMember.keys()].sort();
  const moveMembers = (ids: string[], shardId: number): Map<string, number> =>
    new Map(ids.map((id) => [id, shardId]));
  if (memberIds.length <= shardSizeMax)
    return moveMembers(
      memberIds.filter((id) => shardIdByMember.get(id) !== 0),
      0,
    );
  const shards = [...Map.groupBy(memberIds, (id) => shardIdByMember.get(id) ?? 0)].sort(
    ([leftId, left], [rightId, right]) => left.length - right.length || rightId - leftId,
  );
  const [, largestIds = []] = shards.at(-1) ?? [];
  if (largestIds.length > shardSizeMax * OVERSIZE_FACTOR)
    return moveMembers(largestIds.slice(-1), selectShard(shardIdByMember, {}, shardSizeMax));
  // A merged shard has capacity left, so that a single join does not split it again.
  const [[, smallestIds = []] = [], [targetId = 0, targetIds] = []] = shards;
  const canMerge =
    targetIds &&
    smallestIds.length + targetIds.length < getTargetSize(targetId, memberIds.length, shardSizeMax);
  return moveMembers(canMerge ? smallestIds : [], targetId);
}
