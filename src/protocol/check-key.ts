import { checkName } from '../base/check.ts';

/**
 * Validates `value` and converts it to Unicode NFC, so that equivalent strings name the same lock or meter.
 */
export function normalizeKey(field: string, value: string): string {
  const normalizedValue = checkName(field, value).normalize();
  return normalizedValue === value ? value : checkName(field, normalizedValue);
}
