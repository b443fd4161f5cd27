import type { TransferTotals, UnmatchedTransfers } from '../../protocol/budget-pool.ts';

/** Bounds the pool's size. Units in flight between a pair that is not recorded stay in their generation. */
const UNMATCHED_TRANSFERS_MAX = 256;

/**
 * Returns the units in flight between `reporterId` and earlier reporters. Neither side accepts them after its report.
 * The totals for each peer that `canReport` are kept in `record.transfers` until it does.
 */
export function matchTransfers(
  record: { transfers?: UnmatchedTransfers },
  reporterId: string,
  totals: TransferTotals,
  canReport: (peerId: string) => boolean,
): number {
  const transfers = [...(record.transfers ?? [])];
  let inFlightUnits = 0;
  for (const [peerId, sentUnits, receivedUnits] of totals) {
    const match = transfers.find(([from, to]) => from === peerId && to === reporterId);
    if (match) inFlightUnits += Math.max(0, sentUnits - match[3]) + Math.max(0, match[2] - receivedUnits);
    else if (canReport(peerId)) transfers.push([reporterId, peerId, sentUnits, receivedUnits]);
  }
  record.transfers = transfers.filter(([, to]) => to !== reporterId).slice(0, UNMATCHED_TRANSFERS_MAX);
  return inFlightUnits;
}
