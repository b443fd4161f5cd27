import * as v from 'valibot';
import { hashString } from '../base/codec.ts';
import { UintSchema } from '../base/schema.ts';
import { LANES_MAX } from './lanes.ts';

/** With `LANES_MAX` lanes, this many reports fit in one message. */
export const LANE_REPORTS_MAX = 3;

/** The units charged through each edge, by `computeEdgeKey`. An edge with no charges is omitted. */
export const EdgeChargesSchema = v.array(v.strictTuple([UintSchema, UintSchema]));
export type EdgeCharges = v.InferOutput<typeof EdgeChargesSchema>;

/** What one member knows when it leaves a generation. */
export const LaneChargesReportSchema = v.object({
  generationId: UintSchema,
  /** An edge key, and the charges through that edge: in the member's row, in all rows, and in earlier generations. */
  edges: v.pipe(
    v.array(v.strictTuple([UintSchema, UintSchema, UintSchema, UintSchema])),
    v.maxLength(LANES_MAX),
  ),
});
export type LaneChargesReport = v.InferOutput<typeof LaneChargesReportSchema>;

/** The charges of all generations before `generationId`. `version` changes with each report. */
export const LaneTotalsSchema = v.object({
  generationId: UintSchema,
  version: UintSchema,
  edges: EdgeChargesSchema,
});
export type LaneTotals = v.InferOutput<typeof LaneTotalsSchema>;

/** The arbiter's record of the reports. It is not part of the pool, which is sent to every member on each exchange. */
export const LaneHistorySchema = v.object({
  version: UintSchema,
  /** `retiredEdges` has the charges of the generations before `firstGenerationId`, which accept no more reports. */
  firstGenerationId: UintSchema,
  retiredEdges: EdgeChargesSchema,
  /** Oldest first. */
  generations: v.array(
    v.object({
      id: UintSchema,
      reporterIds: v.array(v.string()),
      /** An edge key, the sum of the reporters' own charges, and the highest total that a reporter has seen. */
      edges: v.array(v.strictTuple([UintSchema, UintSchema, UintSchema])),
    }),
  ),
});
export type LaneHistory = v.InferOutput<typeof LaneHistorySchema>;

/** The id of the edge that the revision `since` created for `lane`. */
export function formatEdgeId({ lane, since }: { lane: string; since: number }): string {
  return `${lane}@${since}`;
}

/** A 53-bit hash, so that the size of a report does not depend on the length of lane names. */
export function computeEdgeKey(edgeId: string): number {
  return hashString(edgeId) * 2 ** 22 + (hashString(`${edgeId.length} ${edgeId}`) >>> 9);
}

/** Cumulative charges saturate, because their schemas accept only safe integers. */
export function addSaturating(leftUnits: number, rightUnits: number): number {
  return Math.min(Number.MAX_SAFE_INTEGER, leftUnits + rightUnits);
}
