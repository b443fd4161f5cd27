import * as v from 'valibot';
import { UintSchema } from '../../base/schema.ts';
import { type LedgerEntry, LedgerEntrySchema } from '../../ledger/entry.ts';
import {
  BudgetStateSchema,
  ExchangeSchema,
  GenerationTermsSchema,
  getCurrentGeneration,
  ObservedRowsSchema,
  pickGenerationTerms,
} from '../../protocol/budget-pool.ts';
import { LegacyPageSchema, migrateLegacyPage } from '../../protocol/legacy-budget.ts';
import { PauseRecordSchema } from '../../protocol/pause-record.ts';
import { RenewalScheduleSchema } from '../../protocol/renewal.ts';
import { LaneChargesRecordSchema } from './lane-charges.ts';

const AccountRecordSchema = v.object({
  row: v.array(LedgerEntrySchema),
  /** An upper bound of the charges plus earmarks of admitted work. */
  ceiling: UintSchema,
  /** The units of `row` that were minted for overdrafts, and that no exchange has announced to the arbiter. */
  overdrawnUnits: v.optional(UintSchema),
  /** In a fixed total, only the units in doubt are used. */
  renewals: RenewalScheduleSchema,
  /** The time of the write on the wall clock, and an upper bound of it on the arbiter's clock, if known. */
  wallMs: v.number(),
  arbiterMs: v.nullable(v.number()),
  pause: v.nullable(PauseRecordSchema),
  laneCharges: v.optional(LaneChargesRecordSchema),
  /** Present once a peer or the arbiter has shown counters that exceed `row`. The identity then never admits or transfers. */
  isStaleCopy: v.optional(v.literal(true)),
});
export type AccountRecord = v.InferOutput<typeof AccountRecordSchema>;

const LeaseRecordSchema = v.object({
  /** The generation of `row`. */
  generation: GenerationTermsSchema,
  isHolder: v.boolean(),
  /** The sequence number of the last exchange, and that exchange until its reply is received. */
  sequence: UintSchema,
  exchange: v.nullable(ExchangeSchema),
  observedRows: v.optional(ObservedRowsSchema),
});

/** The stored state of one identity in one budget. It is written atomically. Keys are storage format. */
export const BudgetRecordSchema = v.object({
  ...AccountRecordSchema.entries,
  ...BudgetStateSchema.entries,
  lease: LeaseRecordSchema,
});
export type BudgetRecord = v.InferOutput<typeof BudgetRecordSchema>;

export interface PreparedCommit<Record = BudgetRecord> {
  /** Undefined if the stored record is still current. */
  record: Record | undefined;
  /** Call once `record` is durable. */
  completeCommit(): void;
}

/** Reads a budget in format version 1, whose member becomes a holder of the legacy generation. */
export const LegacyBudgetRecordSchema = v.pipe(
  v.object({ ...AccountRecordSchema.entries, page: LegacyPageSchema }),
  v.transform((record): BudgetRecord => {
    const [, , burnedUnits = 0, , inDoubtUnits = 0] = record.row.find((entry) => entry[0] === 'root') ?? [];
    const { page, pool } = migrateLegacyPage(record.page, burnedUnits);
    const generation = pickGenerationTerms(getCurrentGeneration(pool));
    const quotas = record.page.quotas.map(({ peer, mint }): LedgerEntry => ['quota', peer, mint, 0]);
    return {
      ...record,
      page,
      pool,
      row: [...record.row, ...quotas],
      renewals: generation.renewAfterMs === null ? [[0, inDoubtUnits, inDoubtUnits]] : record.renewals,
      lease: { generation, isHolder: true, sequence: 0, exchange: null },
    };
  }),
);
