import {
  addRatios,
  createRatio,
  isRatioLess,
  type Ratio,
  subtractRatios,
  ZERO_RATIO,
} from '../ledger/ratio.ts';

/** The scheduling state of one child of a parent. Its virtual service is `v = (baseService + service) / weight`. */
export interface WeightedService {
  readonly weight: number;
  readonly service: number;
  /** The initial service plus the wake offset, in the same units as `service`. */
  readonly baseService: Ratio;
}

/** A conservative upper bound on the relative rounding error of the float operations in one comparison. */
export const RELATIVE_ERROR_MAX = 2 ** -48;

/** Returns `weight * v` as an exact ratio. */
export function getTotalService(child: WeightedService): Ratio {
  return addRatios(child.baseService, createRatio(BigInt(child.service)));
}

/**
 * Returns a number with the sign of `(v(a) + extraServiceA / a.weight) - (v(b) + extraServiceB / b.weight)`.
 * The float result is used only if it is exact or exceeds the error bound, so rounding never affects the sign.
 */
export function compareVirtualService(
  a: WeightedService,
  extraServiceA: number,
  b: WeightedService,
  extraServiceB: number,
): number {
  const productA = (a.service + a.baseService.approximation + extraServiceA) * b.weight;
  const productB = (b.service + b.baseService.approximation + extraServiceB) * a.weight;
  const difference = productA - productB;
  const magnitude = Math.abs(productA) + Math.abs(productB);
  if (Math.abs(difference) > magnitude * RELATIVE_ERROR_MAX) return difference;
  if (a.baseService.isSafeInteger && b.baseService.isSafeInteger && magnitude <= Number.MAX_SAFE_INTEGER)
    return difference;
  return Number(getExactCrossProduct(a, extraServiceA, b) - getExactCrossProduct(b, extraServiceB, a));
}

function getExactCrossProduct(
  child: WeightedService,
  extraService: number,
  sibling: WeightedService,
): bigint {
  const { numerator, denominator } = child.baseService;
  const scaledService = numerator + (BigInt(child.service) + BigInt(extraService)) * denominator;
  return scaledService * sibling.baseService.denominator * BigInt(sibling.weight);
}

/**
 * Returns the weighted mean of `v` over `demandingChildren`. If that list is empty, returns the maximum `v` of
 * `idleChildren`, or undefined if both are empty.
 */
export function getVirtualTime(
  demandingChildren: readonly WeightedService[],
  idleChildren: readonly WeightedService[],
): Ratio | undefined {
  const children =
    demandingChildren.length > 0
      ? demandingChildren
      : [findMostServed(idleChildren)].filter((child) => child !== undefined);
  if (children.length === 0) return undefined;
  const { numerator, denominator } = children.reduce(
    (sum, child) => addRatios(sum, getTotalService(child)),
    ZERO_RATIO,
  );
  return createRatio(numerator, denominator * children.reduce((sum, { weight }) => sum + BigInt(weight), 0n));
}

function findMostServed(children: readonly WeightedService[]): WeightedService | undefined {
  let mostServed: WeightedService | undefined;
  for (const child of children)
    if (!mostServed || compareVirtualService(child, 0, mostServed, 0) > 0) mostServed = child;
  return mostServed;
}

/** Returns `max(0, weight * (virtualTime - v) - wakeCredit)`: the lag of `child` that exceeds `wakeCredit`. */
export function getLag(child: WeightedService, virtualTime: Ratio, wakeCredit: number): Ratio {
  const { numerator, denominator } = virtualTime;
  const minimumService = createRatio(
    numerator * BigInt(child.weight) - BigInt(wakeCredit) * denominator,
    denominator,
  );
  const serviceDeficit = subtractRatios(minimumService, getTotalService(child));
  return isRatioLess(ZERO_RATIO, serviceDeficit) ? serviceDeficit : ZERO_RATIO;
}

const DENOMINATOR_MAX = 2n ** 64n;
const ROUNDING_DENOMINATOR = 2n ** 32n;

/**
 * Rounds `value` up to a multiple of 2^-32 if its denominator exceeds `DENOMINATOR_MAX`. Each wake clamp can
 * multiply a denominator by the siblings' total weight, so unrounded offsets would make the arithmetic slower
 * over time.
 */
export function limitDenominator(value: Ratio): Ratio {
  if (value.denominator <= DENOMINATOR_MAX) return value;
  return createRatio((value.numerator * ROUNDING_DENOMINATOR) / value.denominator + 1n, ROUNDING_DENOMINATOR);
}
