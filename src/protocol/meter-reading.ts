import { checkInteger, checkOptions } from '../base/check.ts';
import { HeddleError } from '../base/errors.ts';
import type { MeterResult } from './arbiter-replies.ts';
import type { MeterAddition } from './arbiter-requests.ts';
import { normalizeKey } from './check-key.ts';
import { PAGES_MAX, WINDOW_MS_MAX } from './limits.ts';

export interface MeterOptions {
  windowMs: number;
  limit?: number;
}

export interface MeterReading {
  used: number;
  allowed: boolean;
  /** If refused: the time until the amount fits, unless others add first. Absent if it exceeds `limit` by itself. */
  retryAfterMs?: number;
}

const METER_OPTION_NAMES = ['windowMs', 'limit'];

export function validateMeterAddition(key: string, amount: number, options: MeterOptions): MeterAddition {
  const name = normalizeKey('key', key);
  checkInteger('amount', amount);
  checkOptions('options', options, METER_OPTION_NAMES);
  const windowMs = checkInteger('windowMs', options.windowMs, 1, WINDOW_MS_MAX);
  const limit = options.limit === undefined ? null : checkInteger('limit', options.limit);
  return [name, amount, windowMs, limit];
}

export function decodeMeterResult(result: MeterResult): MeterReading | HeddleError {
  if (typeof result === 'number') {
    return result >= 0 ? { used: result, allowed: true } : { used: -1 - result, allowed: false };
  }
  if (Array.isArray(result)) return { used: result[0], allowed: false, retryAfterMs: result[1] };
  return result === 'overflow'
    ? new HeddleError(
        'overflow',
        'amount would increase the meter total above Number.MAX_SAFE_INTEGER; use smaller amounts.',
      )
    : new HeddleError(
        'limit-exceeded',
        `The room has reached its limit of ${PAGES_MAX.meter} active meters, or another page limit; use fewer keys.`,
      );
}
