import { checkNumber, checkOptions, checkSignal } from '../../base/check.ts';
import type { WaitOptions } from '../../protocol/client-types.ts';

export const WAIT_OPTION_KEYS = ['signal', 'maxWaitMs'];
/** The default value of `options`. `checkWaitOptions` skips validation for this object. */
export const EMPTY_OPTIONS = {};

/** Validates `options` against `allowedKeys`, and returns `maxWaitMs`, which defaults to Infinity. */
export function checkWaitOptions(options: WaitOptions, allowedKeys: readonly string[]): number {
  if (options === EMPTY_OPTIONS) return Number.POSITIVE_INFINITY;
  checkOptions('options', options, allowedKeys);
  const { signal, maxWaitMs = Number.POSITIVE_INFINITY } = options;
  checkSignal('signal', signal);
  return checkNumber('maxWaitMs', maxWaitMs, 0, Number.POSITIVE_INFINITY);
}
