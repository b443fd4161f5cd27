import * as v from 'valibot';
import {
  createBoundedIntSchema,
  FiniteNumberSchema,
  NameSchema,
  PositiveIntSchema,
  UintSchema,
} from '../base/schema.ts';
import {
  BudgetStateSchema,
  HolderRequestSchema,
  isPoolConsistent,
  ObservedRowsSchema,
} from './budget-pool.ts';
import { BudgetChangeSchema, BudgetTermsSchema } from './budget-terms.ts';
import { keySyncEntries } from './key-exchange.ts';
import { LANE_REPORTS_MAX, LaneChargesReportSchema } from './lane-charges.ts';
import {
  CLAIMS_MAX,
  ENCRYPTED_VALUE_LENGTH_MAX,
  HOLD_MS_MAX,
  METER_BATCH_MAX,
  PAGES_MAX,
  SLOTS_MAX,
  WINDOW_MS_MAX,
} from './limits.ts';
import { ShardIdSchema, ShardRequestSchema } from './shards.ts';

/** The maximum is far enough below 2^53 for the floor of a new era and for the grants that follow it. */
const GrantSchema = v.pipe(UintSchema, v.maxValue(2 ** 52 + 2 ** 51));
const EncryptedValueSchema = v.pipe(v.string(), v.maxLength(ENCRYPTED_VALUE_LENGTH_MAX));

/** A resource that a member requests or holds. `id` is unique within the member's epoch. */
const LeaseClaimSchema = v.variant('kind', [
  v.object({
    kind: v.literal('lock'),
    id: UintSchema,
    name: NameSchema,
    maxHoldMs: createBoundedIntSchema(HOLD_MS_MAX),
    ticket: v.nullable(FiniteNumberSchema),
    /** A member withdraws a petition by omitting its claim. */
    state: v.picklist(['waiting', 'holding', 'finished', 'lost']),
  }),
  /** `round` is the last revocation round for which the member has released its slots. */
  v.object({
    kind: v.literal('slots'),
    id: UintSchema,
    count: createBoundedIntSchema(SLOTS_MAX),
    round: UintSchema,
  }),
  v.object({
    kind: v.literal('pulse'),
    id: UintSchema,
    name: NameSchema,
    everyMs: PositiveIntSchema,
    round: UintSchema,
  }),
  v.object({
    kind: v.literal('election'),
    id: UintSchema,
    name: NameSchema,
    votes: v.pipe(FiniteNumberSchema, v.minValue(0), v.maxValue(Number.MAX_SAFE_INTEGER)),
    quorum: PositiveIntSchema,
    /** The last term that the member ended as leader. */
    ended: UintSchema,
  }),
]);
export type LeaseClaim = v.InferOutput<typeof LeaseClaimSchema>;

/** One addition to a meter. `limit` is null if the meter is unlimited. */
export type MeterAddition = [key: string, amount: number, windowMs: number, limit: number | null];

const isUint = (value: unknown): value is number => Number.isSafeInteger(value) && (value as number) >= 0;

/** Validates the tuple in one predicate, because a schema per field would cost more than the addition. */
const MeterAdditionSchema = v.custom<MeterAddition>(
  (addition) =>
    Array.isArray(addition) &&
    v.is(NameSchema, addition[0]) &&
    isUint(addition[1]) &&
    isUint(addition[2]) &&
    addition[2] >= 1 &&
    addition[2] <= WINDOW_MS_MAX &&
    (addition[3] === null || isUint(addition[3])),
);

const headerEntries = { epoch: UintSchema, id: UintSchema };

/** Every request is idempotent. */
export const ArbiterRequestSchema = v.variant('op', [
  v.object({
    op: v.literal('sync'),
    ...headerEntries,
    /** The sequence number of the renewal. A duplicate or out-of-order number does not renew the lease. */
    beat: UintSchema,
    claims: v.pipe(v.array(LeaseClaimSchema), v.maxLength(2 * CLAIMS_MAX)),
    /** The last era, and the highest grant or term, that the member has received. */
    era: v.nullable(NameSchema),
    highest: GrantSchema,
    watch: v.boolean(),
    goodbye: v.boolean(),
  }),
  v.object({
    op: v.literal('meter'),
    ...headerEntries,
    /** Every batch with a lower `id` has been answered or has timed out. */
    oldest: UintSchema,
    adds: v.pipe(v.array(MeterAdditionSchema), v.maxLength(METER_BATCH_MAX)),
  }),
  v.object({
    op: v.literal('push'),
    ...headerEntries,
    name: NameSchema,
    grant: GrantSchema,
    order: PositiveIntSchema,
    value: EncryptedValueSchema,
  }),
  v.object({
    op: v.literal('restore-lock'),
    ...headerEntries,
    name: NameSchema,
    grant: GrantSchema,
    value: EncryptedValueSchema,
  }),
  v.object({ op: v.literal('dead'), ...headerEntries, peer: NameSchema, peerEpoch: UintSchema }),
  v.object({
    op: v.literal('list-budgets'),
    ...headerEntries,
    /** The `[name, genesis, revision]` of each budget page that the member has. */
    known: v.pipe(v.array(v.tuple([NameSchema, NameSchema, UintSchema])), v.maxLength(4 * PAGES_MAX.budget)),
    /** If true, the reply waits until members have had time to restore their budgets to a new era. */
    waitsForGrace: v.boolean(),
  }),
  v.object({
    op: v.literal('open-budget'),
    ...headerEntries,
    name: NameSchema,
    terms: v.nullable(BudgetTermsSchema),
  }),
  v.object({
    op: v.literal('restore-budget'),
    ...headerEntries,
    name: NameSchema,
    state: v.pipe(
      BudgetStateSchema,
      v.check(({ pool }) => isPoolConsistent(pool)),
    ),
  }),
  v.object({
    op: v.literal('change-budget'),
    ...headerEntries,
    name: NameSchema,
    genesis: NameSchema,
    base: UintSchema,
    change: BudgetChangeSchema,
  }),
  v.object({ op: v.literal('delete-budget'), ...headerEntries, name: NameSchema, genesis: NameSchema }),
  v.object({
    op: v.literal('sync-budget'),
    ...headerEntries,
    name: NameSchema,
    genesis: NameSchema,
    /** The terminated identity on whose behalf the request is sent; null for the sender itself. */
    recoveredId: v.nullable(NameSchema),
    /** The reply omits the page and the pool unless they differ from these. */
    knownRevision: UintSchema,
    knownVersion: UintSchema,
    /** The declared spec; null withdraws a declaration. `terms` is sent until the arbiter has stored it. */
    specId: v.nullable(UintSchema),
    terms: v.nullable(BudgetTermsSchema),
    holder: v.nullable(HolderRequestSchema),
    observedRows: v.optional(ObservedRowsSchema),
    shard: v.optional(ShardRequestSchema),
    laneReports: v.optional(v.pipe(v.array(LaneChargesReportSchema), v.maxLength(LANE_REPORTS_MAX))),
    /** The reply omits `laneTotals` if they have this generation and version. */
    knownLaneTotals: v.optional(v.object({ generationId: UintSchema, version: UintSchema })),
  }),
  v.object({ op: v.literal('sync-keys'), ...headerEntries, ...keySyncEntries }),
  /** `shardId` is that of the sender, which can see only that shard's members. */
  v.object({
    op: v.literal('evict'),
    ...headerEntries,
    peer: NameSchema,
    shardId: v.optional(ShardIdSchema, 0),
  }),
]);
export type ArbiterRequest = v.InferOutput<typeof ArbiterRequestSchema>;
export type Operation = ArbiterRequest['op'];
export type OperationRequest<O extends Operation> = Extract<ArbiterRequest, { op: O }>;
