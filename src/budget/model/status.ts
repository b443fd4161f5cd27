import * as v from 'valibot';
import { IdSchema, UintSchema } from '../../base/schema.ts';
import { PauseRecordSchema } from '../../protocol/pause-record.ts';

/**
 * Lane name; the `nextShortfall`, `requestCount` and `units` of its `LaneDemand`; then, for snapshots, the
 * waiting, advertised and earmarked units. While requests wait, also their count and the arrival of the oldest,
 * in seconds on the sender's monotonic clock.
 */
const LaneStatusSchema = v.strictTuple([
  IdSchema,
  UintSchema,
  UintSchema,
  UintSchema,
  UintSchema,
  UintSchema,
  UintSchema,
  v.optional(v.strictTuple([UintSchema, UintSchema])),
]);
export type LaneStatus = v.InferOutput<typeof LaneStatusSchema>;

/** Published together with a member's row. It guides allocation and never authorises spending. Keys are wire format. */
export const BudgetStatusSchema = v.object({
  /** Whether the member transfers free units as a plan requires. */
  gives: v.boolean(),
  /** Whether the member receives an equal part of the free units. */
  takes: v.boolean(),
  earmarked: UintSchema,
  /** Unrenewed units that are in doubt. */
  doubted: UintSchema,
  /** Free units that the member neither uses nor transfers. */
  headroom: v.optional(UintSchema),
  lanes: v.array(LaneStatusSchema),
  pause: v.optional(PauseRecordSchema),
});
export type BudgetStatus = v.InferOutput<typeof BudgetStatusSchema>;
