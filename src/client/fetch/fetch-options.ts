import {
  checkFunction,
  checkInteger,
  checkNumber,
  checkOptions,
  createArgumentError,
} from '../../base/check.ts';
import type { FetchCostOptions, FetchOptions } from '../../protocol/client-types.ts';

export const FETCH_COST_KEYS = ['cost', 'getUsage', 'shouldPause'];
export const FETCH_OPTION_KEYS = ['maxWaitMs', 'fetch', 'getPauseMs'];

/** `prefix` precedes each field name in an error message. */
export function checkFetchCostOptions(
  prefix: string,
  { cost, getUsage, shouldPause }: FetchCostOptions,
): void {
  if (cost !== undefined && typeof cost !== 'function') checkInteger(`${prefix}cost`, cost, 1);
  if (getUsage !== undefined) checkFunction(`${prefix}getUsage`, getUsage);
  if (!['undefined', 'boolean', 'function'].includes(typeof shouldPause))
    throw createArgumentError(`${prefix}shouldPause`, 'true, false or a function', shouldPause);
}

export function checkFetchOptions(options: FetchOptions, allowedKeys: readonly string[]): void {
  checkOptions('The options of wrapFetch', options, allowedKeys);
  const { maxWaitMs, fetch: innerFetch, getPauseMs } = options;
  if (maxWaitMs !== undefined) checkNumber('maxWaitMs', maxWaitMs, 0, Number.POSITIVE_INFINITY);
  if (innerFetch !== undefined) checkFunction('fetch', innerFetch);
  if (getPauseMs !== undefined) checkFunction('getPauseMs', getPauseMs);
}
