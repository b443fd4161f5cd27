import { HeddleError } from './errors.ts';

export const NAME_LENGTH_MAX = 256;

/** Creates an `invalid-argument` error that names `fieldName`, the `expected` value and the actual `value`. */
export function createArgumentError(
  fieldName: string,
  expectedDescription: string,
  value: unknown,
): HeddleError {
  return new HeddleError(
    'invalid-argument',
    `${fieldName} must be ${expectedDescription}; got ${formatValue(value)}.`,
  );
}

function formatValue(value: unknown): string {
  if (typeof value === 'string') return JSON.stringify(value.slice(0, 60));
  if (typeof value === 'function') return 'a function';
  if (typeof value === 'object' && value !== null) return Array.isArray(value) ? 'an array' : 'an object';
  return String(value);
}

export function checkInteger(
  fieldName: string,
  value: unknown,
  minValue = 0,
  maxValue = Number.MAX_SAFE_INTEGER,
): number {
  if (Number.isSafeInteger(value) && (value as number) >= minValue && (value as number) <= maxValue)
    return value as number;
  throw createArgumentError(fieldName, `an integer from ${minValue} to ${maxValue}`, value);
}

export function checkNumber(
  fieldName: string,
  value: unknown,
  minValue = 0,
  maxValue = Number.MAX_SAFE_INTEGER,
): number {
  if (typeof value === 'number' && value >= minValue && value <= maxValue) return value;
  throw createArgumentError(fieldName, `a number from ${minValue} to ${maxValue}`, value);
}

/** Rejects unpaired surrogates: UTF-8 encoding replaces them, so the stored name would differ from `value`. */
export function checkName(fieldName: string, value: unknown, maxLength = NAME_LENGTH_MAX): string {
  if (typeof value !== 'string' || value.length === 0 || value.length > maxLength) {
    throw createArgumentError(fieldName, `a string of 1 to ${maxLength} characters`, value);
  }
  if (!value.isWellFormed())
    throw createArgumentError(fieldName, 'well-formed Unicode, with no unpaired surrogate', value);
  return value;
}

export function checkChoice<Choice extends string>(
  fieldName: string,
  value: unknown,
  choices: readonly Choice[],
): Choice {
  if (choices.includes(value as Choice)) return value as Choice;
  throw createArgumentError(fieldName, `one of "${choices.join('", "')}"`, value);
}

export function checkFunction(fieldName: string, value: unknown): void {
  if (typeof value !== 'function') throw createArgumentError(fieldName, 'a function', value);
}

export function checkObject(fieldName: string, value: unknown): asserts value is object {
  if (typeof value !== 'object' || value === null || Array.isArray(value))
    throw createArgumentError(fieldName, 'an object', value);
}

/** Throws `unknown-option` for a key of `options` that is not in `knownKeys`, such as a misspelled one. */
export function checkOptions(fieldName: string, options: unknown, knownKeys: readonly string[]): void {
  checkObject(fieldName, options);
  for (const key in options) {
    if (!knownKeys.includes(key)) {
      throw new HeddleError(
        'unknown-option',
        `${fieldName} has no option "${key}"; use ${knownKeys.join(', ')}.`,
      );
    }
  }
}

export function checkSignal(fieldName: string, value: unknown): void {
  if (value !== undefined && !(value instanceof AbortSignal))
    throw createArgumentError(fieldName, 'an AbortSignal', value);
}

/** Throws unless `cost` is an integer from 0 to `reservedUnits`. */
export function checkCharge(cost: number, reservedUnits: number): void {
  if (Number.isInteger(cost) && cost >= 0 && cost <= reservedUnits) return;
  checkInteger('cost', cost);
  throw new HeddleError(
    'cost-exceeds-reservation',
    `cost is ${cost} but ${reservedUnits} was reserved; cost must not exceed the reservation.`,
  );
}
