import { getQuantile } from '../harness/measure.ts';
import type { CallRecord } from './scenario.ts';

export interface CallSummary {
  usefulPercent: number;
  /** The calls that were rejected, timed out or killed. */
  lostCount: number;
  rejectedCount: number;
  p99WaitMs: number;
}

/** Summarizes the calls that arrived in [`fromMs`, `toMs`). */
export function summarizeCalls(
  records: CallRecord[],
  { fromMs = 0, toMs = Number.POSITIVE_INFINITY } = {},
): CallSummary {
  const calls = records.filter(({ atMs }) => atMs >= fromMs && atMs < toMs);
  const countCalls = (expectedStatus: CallRecord['status']) =>
    calls.filter(({ status }) => status === expectedStatus).length;
  return {
    usefulPercent: (100 * countCalls('useful')) / calls.length,
    lostCount: calls.length - countCalls('useful'),
    rejectedCount: countCalls('rejected'),
    p99WaitMs: getQuantile(
      calls.flatMap(({ waitMs }) => waitMs ?? []),
      0.99,
    ),
  };
}
