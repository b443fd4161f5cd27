import * as v from 'valibot';
import { hashString } from '../base/codec.ts';
import { NameSchema, PositiveIntSchema, UintSchema } from '../base/schema.ts';
import { findLaneTreeError, LANES_MAX, type LaneRecord } from './lanes.ts';
import { RenewalTermsSchema } from './renewal.ts';

export function createLaneTreeSchema<LaneSchema extends v.GenericSchema<LaneRecord>>(laneSchema: LaneSchema) {
  return v.pipe(
    v.array(laneSchema),
    v.maxLength(LANES_MAX),
    v.check((lanes) => findLaneTreeError(lanes) === undefined),
  );
}

/** The terms that are fixed for one generation. Null stands for an infinite `leaseMs`. */
export const timingEntries = { ...RenewalTermsSchema.entries, leaseMs: v.nullable(PositiveIntSchema) };

export const scalarEntries = {
  units: PositiveIntSchema,
  ...timingEntries,
  countFrom: v.optional(v.literal('start')),
  marginMs: v.optional(UintSchema),
  burst: v.optional(PositiveIntSchema),
  /** It never changes after the creation of a budget. */
  keyed: v.optional(v.literal(true)),
};
/** The fields of a spec other than `lanes`. */
export const SCALAR_FIELDS = Object.keys(scalarEntries) as (keyof typeof scalarEntries)[];

export const laneEntries = {
  lane: NameSchema,
  weight: PositiveIntSchema,
  reserved: v.optional(PositiveIntSchema),
  max: v.optional(PositiveIntSchema),
};

/** A validated `BudgetSpec`. An optional field is absent if it has its default. */
export const BudgetTermsSchema = v.object({
  ...scalarEntries,
  lanes: createLaneTreeSchema(v.object(laneEntries)),
});
export type BudgetTerms = v.InferOutput<typeof BudgetTermsSchema>;

/** An absent field is unchanged, and null removes an optional one. */
export const BudgetChangeSchema = v.object({
  ...v.partial(BudgetTermsSchema).entries,
  algorithm: v.nullish(scalarEntries.algorithm),
  resetEvery: v.nullish(scalarEntries.resetEvery),
  timeZone: v.nullish(scalarEntries.timeZone),
  countFrom: v.nullish(scalarEntries.countFrom),
  marginMs: v.nullish(scalarEntries.marginMs),
  burst: v.nullish(scalarEntries.burst),
  keyed: v.nullish(scalarEntries.keyed),
});
export type BudgetChange = v.InferOutput<typeof BudgetChangeSchema>;

/** Equal for equal terms, in any order of lanes. */
export function computeSpecId(terms: BudgetTerms): number {
  const laneKeys = terms.lanes
    .map(({ lane, weight, reserved, max }) => `${[weight, reserved, max, lane]}`)
    .sort();
  return hashString(JSON.stringify([SCALAR_FIELDS.map((field) => terms[field]), laneKeys]));
}

/** Returns only the terms of `terms`, with `change` applied. A new `renewAfterMs` replaces a calendar reset. */
export function applyChange(terms: BudgetTerms, change: BudgetChange): BudgetTerms {
  const endsCalendar =
    terms.resetEvery &&
    !change.resetEvery &&
    (change.resetEvery === null || change.renewAfterMs !== undefined);
  const baseTerms = endsCalendar ? { ...terms, renewAfterMs: null, resetEvery: null, timeZone: null } : terms;
  const entries = SCALAR_FIELDS.flatMap((field) => {
    const value = change[field] === undefined ? baseTerms[field] : change[field];
    return (value ?? null) === null && scalarEntries[field].type === 'optional' ? [] : [[field, value]];
  });
  return { ...Object.fromEntries(entries), lanes: change.lanes ?? terms.lanes };
}
