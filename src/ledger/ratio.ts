/** An exact rational number in lowest terms. */
export interface Ratio {
  readonly numerator: bigint;
  /** Always positive. */
  readonly denominator: bigint;
  /** The value as a float, for comparisons whose operands differ by more than the rounding error. */
  readonly approximation: number;
  /** Whether the value is a safe integer, in which case `approximation` is exact. */
  readonly isSafeInteger: boolean;
}

function computeGcd(a: bigint, b: bigint): bigint {
  let [dividend, divisor] = [a < 0n ? -a : a, b];
  while (divisor !== 0n) [dividend, divisor] = [divisor, dividend % divisor];
  return dividend;
}

export function createRatio(dividend: bigint, divisor = 1n): Ratio {
  const commonFactor = divisor === 1n ? 1n : computeGcd(dividend, divisor);
  const numerator = dividend / commonFactor;
  const denominator = divisor / commonFactor;
  const approximation = Number(numerator) / Number(denominator);
  const isSafeInteger = denominator === 1n && Number.isSafeInteger(approximation);
  return { numerator, denominator, approximation, isSafeInteger };
}

export const ZERO_RATIO = createRatio(0n);

export function addRatios(a: Ratio, b: Ratio): Ratio {
  if (b.numerator === 0n) return a;
  if (a.numerator === 0n) return b;
  return createRatio(
    a.numerator * b.denominator + b.numerator * a.denominator,
    a.denominator * b.denominator,
  );
}

export function subtractRatios(a: Ratio, b: Ratio): Ratio {
  return createRatio(
    a.numerator * b.denominator - b.numerator * a.denominator,
    a.denominator * b.denominator,
  );
}

export function isRatioLess(a: Ratio, b: Ratio): boolean {
  return a.numerator * b.denominator < b.numerator * a.denominator;
}

export const RATIO_PATTERN = /^\d{1,80}\/[1-9]\d{0,79}$/;

export function formatRatio({ numerator, denominator }: Ratio): string {
  return `${numerator}/${denominator}`;
}

export function parseRatio(text: string): Ratio {
  const [numerator, denominator] = text.split('/') as [string, string];
  return createRatio(BigInt(numerator), BigInt(denominator));
}
