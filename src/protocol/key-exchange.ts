import * as v from 'valibot';
import { NAME_LENGTH_MAX } from '../base/check.ts';
import { HeddleError, type WaitReason } from '../base/errors.ts';
import { DurationMsSchema, NameSchema, UintSchema } from '../base/schema.ts';
import type { PackedRows } from './key-rows.ts';

/** The maximum number of keys of one budget that are in use at one time. */
export const KEYS_MAX = 250_000;
/** The maximum number of keys in one `sync-keys` request. */
export const KEY_BATCH_MAX = 2048;

/** A member's state in one lane of a key. Its holdings are absolute, so a report also restores them to a new lease. */
export type LaneReport = [
  lane: string,
  /** Free and earmarked units. */
  heldUnits: number,
  /** The charges since the last report, and the age of the latest. */
  chargedUnits: number,
  chargeAgeMs: number,
  /** The part of `heldUnits` whose work has not started, and the units that started since the last report. */
  unstartedUnits: number,
  startedUnits: number,
  /** The total cost of the queued requests, and the cost of the first. */
  demandUnits: number,
  nextCost: number,
  /** Further units, which the arbiter grants only if no request waits. */
  spareUnits: number,
  /** The number of queued requests that continue to wait after a refusal. */
  waitingCount: number,
];

/** It lists every lane in which the member holds or requests units. A resume precedes the pause. */
export type KeyReport = [key: string, lanes: LaneReport[], pauseMs: number, isResumed: boolean];

export interface LaneResult {
  grantedUnits: number;
  /** Why the rest of the demand waits. Absent if there is none. */
  reason?: WaitReason;
  retryAfterMs?: number;
}

export interface KeyResultDetails {
  /** In the order of the report. */
  lanes: LaneResult[];
  /** Whether the member must return its free units, instead of reusing them. */
  mustYield: boolean;
  /** The delay after which a member with demand reports again. */
  pollMs: number;
  /** The highest cost that can ever be granted. */
  reachableUnits: number;
}

/** A number is the grant that meets the demand of the only reported lane. `too-many`: the key exceeds a limit. */
export type KeyResult = number | KeyResultDetails | 'too-many';

/** Whether `result` is all that the member holds of the key, and includes no spare units. See `spentAgeMs`. */
export function isExactGrant([, lanes]: KeyReport, result: KeyResult): boolean {
  const [lane] = lanes;
  return typeof result === 'number' && result > 0 && lane?.[1] === 0 && lane[8] === 0;
}

const isUint = (value: unknown): boolean => Number.isSafeInteger(value) && (value as number) >= 0;
const isName = (value: unknown): boolean =>
  typeof value === 'string' && value.length > 0 && value.length <= NAME_LENGTH_MAX;
const isLaneField = (field: unknown, index: number): boolean => (index === 0 ? isName(field) : isUint(field));
const isLaneReport = (report: unknown): boolean =>
  Array.isArray(report) && report.length === 10 && report.every(isLaneField);

/** One predicate, because a schema per field would cost more than the exchange. Only a report of one lane may repeat. */
function isReportList(reports: unknown): boolean {
  if (!Array.isArray(reports) || reports.length > KEY_BATCH_MAX) return false;
  let isRepeatable = false;
  return reports.every((report) => {
    if (!Array.isArray(report)) return isRepeatable && isName(report);
    const lanes = report[1];
    isRepeatable = lanes?.length === 1;
    return (
      report.length === 4 &&
      isName(report[0]) &&
      Array.isArray(lanes) &&
      lanes.every(isLaneReport) &&
      isUint(report[2])
    );
  });
}

export const keySyncEntries = {
  name: NameSchema,
  genesis: NameSchema,
  /** A member sends the next sequence number only after the reply to the previous one. */
  sequence: UintSchema,
  /** Null requests a new lease. Such a request has no reports. */
  leaseId: v.nullable(UintSchema),
  /** `complete`: the member has reported all its running work under this lease. `closing`: it holds nothing, and leaves. */
  phase: v.picklist(['partial', 'complete', 'closing']),
  includesSummary: v.boolean(),
  /** Unless null, each exact grant of the previous reply whose key is not in `reports` was spent, at least this long ago. */
  spentAgeMs: v.nullable(UintSchema),
  reports: v.custom<PackedRows<KeyReport>>(isReportList),
};

const KeySummarySchema = v.object({
  /** The keys that the arbiter stores. An idle key is deleted within about one window. */
  count: UintSchema,
  /** Up to 10 recently active keys, by descending `used`: their held and unrenewed units. */
  busiest: v.array(v.object({ key: NameSchema, used: UintSchema, waiting: UintSchema, paused: v.boolean() })),
});
export type KeySummary = v.InferOutput<typeof KeySummarySchema>;

export const KeyResultsSchema = v.custom<KeyResult[]>(Array.isArray);

export const KeySyncResultSchema = v.object({
  /** Null if the lease has ended, in which case no report was applied. A null `durationMs` is infinite. */
  lease: v.nullable(v.object({ id: UintSchema, durationMs: v.nullable(DurationMsSchema) })),
  results: KeyResultsSchema,
  summary: v.optional(KeySummarySchema),
});

/** Rejects a call that treats budget `name` as keyed although it is not, or the reverse. */
export function createKindError(name: string, isKeyed: boolean): HeddleError {
  const message = isKeyed
    ? `Budget "${name}" is keyed; use keyedBudget() and get(key), or delete the budget first.`
    : `Budget "${name}" is not keyed; use budget(), or delete the budget first.`;
  return new HeddleError('invalid-argument', message);
}
