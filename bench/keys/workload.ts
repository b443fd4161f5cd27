export const KEY_COUNT = 100_000;
export const PROCESS_COUNT = 3;
/** Under the skewed load, it binds for the busiest keys. */
export const LIMIT = { units: 1000, renewAfterMs: 1000 };

export interface LimiterOptions {
  signalingUrl: string;
  redisPort: number;
  sharedId: string;
  dataDir: string;
}

export interface KeyLoad {
  /** `cold` uses each key once, and ends early when it has. */
  distribution: 'skewed' | 'cold';
  durationMs: number;
  /** The number of concurrent callers in each process. */
  concurrency: number;
  keyPrefix: string;
}

/** The key and the time of each admission in one process. */
export interface KeyRun {
  keyIndexes: number[];
  timesMs: number[];
  elapsedMs: number;
}

/** The highest number of admissions of one key in any interval of the window. */
export function getPeakPerKey(runs: KeyRun[]): number {
  const timesByKey = new Map<number, number[]>();
  for (const { keyIndexes, timesMs } of runs)
    for (const [index, keyIndex] of keyIndexes.entries())
      timesByKey.getOrInsert(keyIndex, []).push(timesMs[index] as number);
  let peakCount = 0;
  for (const timesMs of timesByKey.values()) {
    let firstIndex = 0;
    for (const [index, timeMs] of timesMs.sort((left, right) => left - right).entries()) {
      while (timeMs - (timesMs[firstIndex] as number) >= LIMIT.renewAfterMs) firstIndex++;
      peakCount = Math.max(peakCount, index - firstIndex + 1);
    }
  }
  return peakCount;
}
