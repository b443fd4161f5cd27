import { checkName, checkNumber, checkOptions, createArgumentError } from '../base/check.ts';
import type { LinkShape } from '../seam/seam.ts';

const DELAY_MS_MAX = 60_000;

/** Validates `shape` and returns a copy without its undefined fields. */
export function checkLinkShape(shape: LinkShape): LinkShape {
  checkOptions('shape', shape, ['latencyMs', 'jitterMs', 'lossRate', 'bytesPerSecond', 'offline', 'cutFrom']);
  const { latencyMs, jitterMs, lossRate, bytesPerSecond, offline, cutFrom } = shape;
  const validatedShape: LinkShape = {};
  if (latencyMs !== undefined)
    validatedShape.latencyMs = checkNumber('latencyMs', latencyMs, 0, DELAY_MS_MAX);
  if (jitterMs !== undefined) validatedShape.jitterMs = checkNumber('jitterMs', jitterMs, 0, DELAY_MS_MAX);
  if (lossRate !== undefined) validatedShape.lossRate = checkNumber('lossRate', lossRate, 0, 1);
  if (bytesPerSecond !== undefined && bytesPerSecond !== Number.POSITIVE_INFINITY) {
    validatedShape.bytesPerSecond = checkNumber('bytesPerSecond', bytesPerSecond, 1);
  }
  if (offline !== undefined) {
    if (typeof offline !== 'boolean') throw createArgumentError('offline', 'true or false', offline);
    validatedShape.offline = offline;
  }
  if (cutFrom !== undefined) {
    if (!Array.isArray(cutFrom)) throw createArgumentError('cutFrom', 'an array of member ids', cutFrom);
    validatedShape.cutFrom = cutFrom.map((memberId, index) => checkName(`cutFrom[${index}]`, memberId));
  }
  return validatedShape;
}
