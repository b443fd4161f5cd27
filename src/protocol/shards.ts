import * as v from 'valibot';
import { FiniteNumberSchema, NameSchema, UintSchema } from '../base/schema.ts';
import { LANES_MAX } from './lanes.ts';
import { PauseRecordSchema } from './pause-record.ts';

/** Shard ids are below `SHARDS_MAX`. A room that is one mesh has only shard 0. */
export const SHARDS_MAX = 128;
export const REPORT_INTERVAL_MS_MAX = 1000;
const PACED_WINDOW_MS_MIN = 4000;
export const ShardIdSchema = v.pipe(UintSchema, v.ltValue(SHARDS_MAX));

/** The least generation id of `shardId` that exceeds `previousId` and is not behind the clock. No two shards share an id. */
export function createGenerationId(shardId: number, previousId: number, nowMs: number): number {
  return Math.max(Math.floor(previousId / SHARDS_MAX) + 1, Math.ceil(nowMs)) * SHARDS_MAX + shardId;
}

export function getGenerationShardId(generationId: number): number {
  return generationId % SHARDS_MAX;
}

/** In such a window a recall is repaid in proportion to renewals. Repaying it first would starve the shard for too long. */
export function isPacedWindow({ renewAfterMs }: { renewAfterMs: number | null }): boolean {
  return (renewAfterMs ?? 0) >= PACED_WINDOW_MS_MIN;
}

/** Present in each pool of a budget that has several. The `units` of such a pool are its shard's account. */
export const ShardTermsSchema = v.object({
  id: ShardIdSchema,
  /** The sum of the `units` of all pools. */
  roomUnits: UintSchema,
  /** The units that the shard's members must return, for other shards. */
  recalledUnits: UintSchema,
  /** The units that the other shards have yet to return after a shrink. */
  shrinkUnits: UintSchema,
  /** In a token bucket, an upper bound of the overdrafts of the other shards, which lower every refill rate. */
  overdraftUnits: UintSchema,
  /** The room's longest pause, and the room time at which the arbiter received it. */
  pause: v.optional(v.strictTuple([PauseRecordSchema, FiniteNumberSchema])),
});
export type ShardTerms = v.InferOutput<typeof ShardTermsSchema>;

/**
 * A lane; the units that the member could keep in use there; the units that wait now; and the shortfall of the next
 * request, or 0 if the member has not been waiting.
 */
const LaneUsageSchema = v.strictTuple([NameSchema, UintSchema, UintSchema, UintSchema]);
export type LaneUsage = v.InferOutput<typeof LaneUsageSchema>;

/** One member's demand and service. It guides the allocation among shards, and never authorises spending. */
export const UsageReportSchema = v.object({
  /** Cumulative charges plus open earmarks, and their recent increase per second. */
  usedUnits: UintSchema,
  unitsPerSecond: UintSchema,
  freeUnits: UintSchema,
  earmarkedUnits: UintSchema,
  /** The charges that have yet to renew or to move to the pool. Permanent charges are not included. */
  unrenewedUnits: UintSchema,
  waitingCount: UintSchema,
  lanes: v.pipe(v.array(LaneUsageSchema), v.maxLength(LANES_MAX)),
});
export type UsageReport = v.InferOutput<typeof UsageReportSchema>;

/** Makes the arbiter delete a member's report. */
export const NO_USAGE = { lanes: [], unrenewedUnits: 0 };

/** Sent with `sync-budget`, unless the member and its pool are in an unsharded room. */
export const ShardRequestSchema = v.object({
  /** The shard of the member's mesh, and that of the pool to which `knownVersion` refers. */
  id: ShardIdSchema,
  knownId: ShardIdSchema,
  generationId: UintSchema,
  usage: UsageReportSchema,
  pause: v.optional(PauseRecordSchema),
});
export type ShardRequest = v.InferOutput<typeof ShardRequestSchema>;

const ShardTotalsSchema = v.object({
  holderCount: UintSchema,
  waitingCount: UintSchema,
  /** The units of the accounts that neither are free, nor become free through completion and renewal. */
  unreachableUnits: UintSchema,
  /** The units of silent holders, excluding permanent charges. */
  outOfReach: UintSchema,
  /** The free units of the pools, and of members that are not waiting. */
  spareUnits: UintSchema,
  /** As in `Books`. */
  pooled: UintSchema,
  earmarked: UintSchema,
  renewing: UintSchema,
  spent: UintSchema,
  inDoubt: UintSchema,
  stranded: UintSchema,
  overdraftUnits: UintSchema,
  chargedUnits: FiniteNumberSchema,
  reclaimedUnits: FiniteNumberSchema,
});
export type ShardTotals = v.InferOutput<typeof ShardTotalsSchema>;

/** What a member learns about the other shards with each reply. */
export const RoomSummarySchema = v.object({
  shardId: ShardIdSchema,
  shardCount: UintSchema,
  /** The totals over the other shards. */
  others: ShardTotalsSchema,
  /** The free units of the other pools that an exchange can acquire. */
  borrowableUnits: UintSchema,
  /** The interval between the usage reports of an active member. */
  reportIntervalMs: UintSchema,
  /** The part of each lane's allocation that belongs to this shard, unless it is all of it. */
  laneFractions: v.array(v.strictTuple([NameSchema, v.pipe(v.number(), v.gtValue(0), v.maxValue(1))])),
});
export type RoomSummary = v.InferOutput<typeof RoomSummarySchema>;
