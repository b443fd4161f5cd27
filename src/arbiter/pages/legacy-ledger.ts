import type { BudgetPool, Exchange, Generation, Holder } from '../../protocol/budget-pool.ts';
import { createLegacyHolder } from '../../protocol/legacy-budget.ts';
import { deleteHolders } from './pool-page.ts';
import { matchTransfers } from './transfer-matching.ts';

/** A legacy report lists every row that owns units, so it identifies the holders that the arbiter must wait for. */
export function mergeLegacyLedger(
  pool: BudgetPool,
  generation: Generation,
  reporter: Holder,
  { legacyTotals: report, peers }: Exchange,
): void {
  const totals = generation.legacyTotals;
  if (!totals || !report) return;
  const mintQuotas = new Map(report.mintQuotas);
  // The quota of a resize that the report's ledger lacks; `grantedUnits` is the quota that the arbiter has issued.
  const getUnseenQuota = ({ id, grantedUnits }: Holder): number =>
    Math.max(0, grantedUnits - (mintQuotas.get(id) ?? 0));
  const burnedUnits = Math.max(0, report.burnedUnits - totals.burnedUnits);
  const inFlightUnits = matchTransfers(
    totals,
    reporter.id,
    report.transfers,
    (peerId) => !totals.reporterIds.includes(peerId),
  );
  const unownedUnits = burnedUnits + getUnseenQuota(reporter) + inFlightUnits;
  const releasedUnits = Math.min(generation.units, unownedUnits);
  generation.units -= releasedUnits;
  pool.freeUnits += releasedUnits;
  totals.burnedUnits += burnedUnits;
  // A later reporter may have a stale ledger, in which members that have since reported still own units.
  const isFirstReport = totals.reporterIds.push(reporter.id) === 1;
  if (isFirstReport) totals.departedCharges = report.departedCharges;

  // If every unit is accounted for, the rows that still own units are stale.
  const isComplete = generation.units <= (generation.renewAfterMs === null ? totals.departedCharges : 0);
  const ownerIds = new Set(isComplete ? [] : peers.map(([peerId]) => peerId));
  const hasZeroBalance = (holder: Holder): boolean =>
    isComplete || (!holder.summary && !ownerIds.has(holder.id) && getUnseenQuota(holder) === 0);
  deleteHolders(
    pool,
    (holder) => holder.generationId === generation.id && holder !== reporter && hasZeroBalance(holder),
  );
  for (const ownerId of ownerIds)
    if (!totals.reporterIds.includes(ownerId) && !pool.holders.some(({ id }) => id === ownerId))
      pool.holders.push(createLegacyHolder(ownerId));
}
