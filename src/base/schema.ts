import * as v from 'valibot';
import { NAME_LENGTH_MAX } from './check.ts';

/** Primitive schemas for validating peer messages and stored records. */
export const UintSchema = v.pipe(v.number(), v.safeInteger(), v.minValue(0));
export const PositiveIntSchema = v.pipe(UintSchema, v.minValue(1));
export const FiniteNumberSchema = v.pipe(v.number(), v.finite());
export const DurationMsSchema = v.pipe(FiniteNumberSchema, v.minValue(0));
export const NameSchema = v.pipe(v.string(), v.nonEmpty(), v.maxLength(NAME_LENGTH_MAX));
export const IdSchema = v.pipe(v.string(), v.nonEmpty(), v.maxLength(512));
export const BytesSchema = v.custom<Uint8Array>((value) => value instanceof Uint8Array);

export function createBoundedIntSchema(maxValue: number) {
  return v.pipe(PositiveIntSchema, v.maxValue(maxValue));
}
