import type { LinkShape } from '../../platform/browser/index.ts';
import { formatCount, formatPercent, formatQuantity } from './numbers.ts';

/** Formats the impairments in `shape`. Returns an empty string if there are none. */
export function describeLinkConditions(shape: LinkShape): string {
  if (shape.offline) return 'offline';
  return [
    shape.cutFrom?.length && `cut from ${formatQuantity(shape.cutFrom.length, 'other')}`,
    shape.latencyMs && `${shape.latencyMs} ms delay`,
    shape.jitterMs && `${shape.jitterMs} ms jitter`,
    shape.lossRate && `${formatPercent(shape.lossRate)} loss`,
    shape.bytesPerSecond && `${formatCount(shape.bytesPerSecond / 1_000)} kB/s`,
  ]
    .filter(Boolean)
    .join(', ');
}

/** Returns true if `nextShape` unblocks a link that `previousShape` blocked. */
export function isConnectivityRestored(previousShape: LinkShape, nextShape: LinkShape): boolean {
  if (nextShape.offline) return false;
  return Boolean(
    previousShape.offline || previousShape.cutFrom?.some((id) => !nextShape.cutFrom?.includes(id)),
  );
}

export function hasBlockedLinks(shape: LinkShape): boolean {
  return Boolean(shape.offline || shape.cutFrom?.length);
}
