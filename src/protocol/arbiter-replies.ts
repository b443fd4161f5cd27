import * as v from 'valibot';
import type { ErrorCode, Fault } from '../base/errors.ts';
import {
  createBoundedIntSchema,
  DurationMsSchema,
  FiniteNumberSchema,
  NameSchema,
  UintSchema,
} from '../base/schema.ts';
import type { Operation } from './arbiter-requests.ts';
import { BudgetPageSchema } from './budget-page.ts';
import { BudgetPoolSchema, BudgetStateSchema, HolderReplySchema } from './budget-pool.ts';
import { KeySyncResultSchema } from './key-exchange.ts';
import { LaneTotalsSchema } from './lane-charges.ts';
import { SLOTS_MAX } from './limits.ts';
import { RoomSummarySchema } from './shards.ts';

/** How the previous grant of a lock ended. */
export const PredecessorSchema = v.picklist(['none', 'finished', 'expired']);

const SlotRangesSchema = v.array(v.tuple([UintSchema, createBoundedIntSchema(SLOTS_MAX)]));

/** The status of one claim. A claim with no status holds no resource. */
const ClaimStatusSchema = v.variant('is', [
  /** `offered`: the lock is free, and the member's next renewal acquires it. `blocked`: it has a holder, or an earlier petition. */
  v.object({
    is: v.literal('queued'),
    id: UintSchema,
    ticket: FiniteNumberSchema,
    offered: v.boolean(),
    blocked: v.optional(v.literal(true)),
  }),
  v.object({
    is: v.literal('holder'),
    id: UintSchema,
    grant: UintSchema,
    /** The remaining hold time, measured from the renewal `beat`. */
    holdMs: FiniteNumberSchema,
    predecessor: PredecessorSchema,
    /** Omitted once the member has acknowledged that it holds the lock. */
    value: v.nullish(v.string()),
  }),
  v.object({ is: v.literal('owner'), id: UintSchema, runs: SlotRangesSchema, round: UintSchema }),
  v.object({ is: v.literal('leader'), id: UintSchema, term: UintSchema, deposed: v.boolean() }),
  v.object({ is: v.literal('refused'), id: UintSchema, reason: NameSchema }),
]);
export type ClaimStatus = v.InferOutput<typeof ClaimStatusSchema>;

/** A summary of a room's locks, slots, meters and elections, for `watchDecisions`. */
const DecisionsOverviewSchema = v.object({
  locks: v.array(
    v.object({
      name: NameSchema,
      holder: v.nullable(NameSchema),
      grant: UintSchema,
      grantedAtMs: FiniteNumberSchema,
      expiresAtMs: FiniteNumberSchema,
      queue: v.array(NameSchema),
    }),
  ),
  slots: v.array(
    v.object({
      count: createBoundedIntSchema(SLOTS_MAX),
      shares: v.array(v.object({ member: NameSchema, runs: SlotRangesSchema })),
    }),
  ),
  meters: v.array(
    v.object({ key: NameSchema, used: UintSchema, windowMs: UintSchema, limit: v.nullable(UintSchema) }),
  ),
  elections: v.array(
    v.object({
      name: NameSchema,
      leader: v.nullable(NameSchema),
      term: UintSchema,
      quorum: UintSchema,
      voters: v.array(v.object({ member: NameSchema, votes: FiniteNumberSchema })),
    }),
  ),
});
export type DecisionsOverview = v.InferOutput<typeof DecisionsOverviewSchema>;

/**
 * The statuses of all claims of a member, valid for one lease period from the renewal `beat`. Within one
 * `era`, the higher `revision` supersedes the lower.
 */
const LeaseStatusSchema = v.object({
  era: NameSchema,
  revision: UintSchema,
  beat: UintSchema,
  standings: v.array(ClaimStatusSchema),
  /** Exclusive lower bound on the grants and terms of this era. */
  floor: UintSchema,
  /** Incremented whenever a budget page changes. */
  budgets: UintSchema,
  overview: v.optional(DecisionsOverviewSchema),
});
export type LeaseStatus = v.InferOutput<typeof LeaseStatusSchema>;

/**
 * The total if the amount was added; the total and the delay until the amount fits; `-1 - total` if it never fits; or an
 * error code.
 */
export type MeterResult = number | [used: number, retryAfterMs: number] | 'overflow' | 'too-many';

export const MeterResultsSchema = v.custom<MeterResult[]>(
  (results) =>
    Array.isArray(results) &&
    results.every(
      (result) =>
        Number.isInteger(result) ||
        (Array.isArray(result) && result.length === 2 && result.every(Number.isInteger)) ||
        result === 'overflow' ||
        result === 'too-many',
    ),
);

export const ResultSchemas = {
  sync: LeaseStatusSchema,
  meter: MeterResultsSchema,
  push: v.null(),
  'restore-lock': v.null(),
  dead: v.null(),
  'list-budgets': v.object({ budgets: v.array(v.tuple([NameSchema, BudgetStateSchema])), more: v.boolean() }),
  'open-budget': BudgetStateSchema,
  'restore-budget': BudgetStateSchema,
  'change-budget': BudgetStateSchema,
  'delete-budget': BudgetStateSchema,
  'sync-budget': v.object({
    page: v.nullable(BudgetPageSchema),
    pool: v.nullable(BudgetPoolSchema),
    holder: v.nullable(HolderReplySchema),
    /** The arbiter does not have the terms of the declared spec. */
    needsTerms: v.boolean(),
    laneTotals: v.optional(LaneTotalsSchema),
    room: v.optional(RoomSummarySchema),
  }),
  'sync-keys': KeySyncResultSchema,
  evict: v.boolean(),
} satisfies Record<Operation, v.GenericSchema>;
export type RequestResult<O extends Operation> = v.InferOutput<(typeof ResultSchemas)[O]>;

/** `waitMs`: the request had no effect, and must be retried after that delay. */
export type RequestOutcome<O extends Operation = Operation> =
  { result: RequestResult<O> } | { fault: Fault } | { waitMs: number };

const FAULT_CODES = [
  'unknown-budget',
  'budget-deleted',
  'conflict',
  'refused',
  'invalid-argument',
  'overflow',
  'limit-exceeded',
  'lease-lost',
  'storage-version',
  'storage-corrupt',
  'internal-error',
] satisfies ErrorCode[];

/** Contains one `RequestOutcome`. If `id` is null, it has an unsolicited `LeaseStatus` in `result`, or `pools`. */
export const ArbiterReplySchema = v.object({
  epoch: UintSchema,
  id: v.nullable(UintSchema),
  nowMs: FiniteNumberSchema,
  /** The name, genesis and pool of each budget whose pool has a new version. */
  pools: v.optional(v.array(v.tuple([NameSchema, NameSchema, BudgetPoolSchema]))),
  /** The genesis of a keyed budget, and the keys that the member must report again. */
  keys: v.optional(v.array(v.tuple([NameSchema, v.array(NameSchema)]))),
  result: v.optional(v.unknown()),
  fault: v.optional(v.object({ code: v.picklist<ErrorCode[]>(FAULT_CODES), message: v.string() })),
  waitMs: v.optional(DurationMsSchema),
});
export type ArbiterReply = v.InferOutput<typeof ArbiterReplySchema>;
