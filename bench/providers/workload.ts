import { createSeededRandom, type Random } from '../../src/base/random.ts';

export const PROCESS_COUNT = 3;

/** The minimum and maximum of a uniform distribution. */
export type Range = [number, number];

export interface Workload {
  /** For each process, the number of calls that it keeps waiting or in flight. */
  loopCounts: number[];
  estimatedTokens: Range;
  durationMs: Range;
  /** Real usage as a fraction of the estimate. */
  usedFraction: Range;
  /** Probability that a call uses 100 to 150% of its estimate instead. */
  overrunProbability: number;
  /** If set, the last process also makes open-loop chat calls at these intervals. */
  chatIntervalMs?: Range;
}

export interface Call {
  lane: 'batch' | 'chat';
  estimatedTokens: number;
  usedTokens: number;
  durationMs: number;
}

export const sampleRange = (random: Random, [min, max]: Range): number => min + random() * (max - min);

/** Returns a function that generates the calls of one process, in the same order for every limiter. */
export function createCallGenerator(
  workload: Workload,
  seed: number,
  processIndex: number,
  lane: Call['lane'] = 'batch',
): () => Call {
  const random = createSeededRandom(seed * PROCESS_COUNT + processIndex);
  return () => {
    const estimatedTokens = Math.round(sampleRange(random, workload.estimatedTokens));
    const usedFraction = sampleRange(
      random,
      random() < workload.overrunProbability ? [1, 1.5] : workload.usedFraction,
    );
    return {
      lane,
      estimatedTokens,
      usedTokens: Math.round(estimatedTokens * usedFraction),
      durationMs: Math.round(sampleRange(random, workload.durationMs)),
    };
  };
}
