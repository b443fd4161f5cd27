import { create } from 'lib0/prng';

/** Returns a uniform value in [0, 1). Used for jitter and ids; not cryptographically secure. */
export type Random = () => number;

export function createSeededRandom(seed: number): Random {
  const generator = create(seed);
  return () => generator.next();
}

/** Returns 10 base-36 characters, which is about 51 bits of entropy. */
export function generateRandomId(random: Random): string {
  return Array.from({ length: 10 }, () => Math.floor(random() * 36).toString(36)).join('');
}

/** Exponential backoff from `initialMs` to `maxMs`, scaled by a random factor in [0.5, 1) to desynchronize peers. */
export function computeBackoffMs(
  attemptIndex: number,
  initialMs: number,
  maxMs: number,
  random: Random,
): number {
  return Math.min(maxMs, initialMs * 2 ** attemptIndex) * (0.5 + random() / 2);
}
