import * as v from 'valibot';
import { IdSchema, UintSchema } from '../base/schema.ts';
import { PAUSE_REASON_LENGTH_MAX } from './budget-types.ts';

/** Pause id, remaining milliseconds, reason; then the timestamps of the pause and of the last resume, absent in version 1. */
export const PauseRecordSchema = v.strictTuple([
  IdSchema,
  UintSchema,
  v.pipe(v.string(), v.maxLength(PAUSE_REASON_LENGTH_MAX)),
  v.optional(UintSchema),
  v.optional(UintSchema),
]);
export type PauseRecord = v.InferOutput<typeof PauseRecordSchema>;
