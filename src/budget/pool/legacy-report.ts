import type { Exchange, RowSummary } from '../../protocol/budget-pool.ts';
import { type BudgetAccount, listTransferTotals } from '../model/account.ts';

/** Describes a ledger of release 0.1.0, of which the arbiter knows only the quotas. `summaries` are the other rows. */
export function createLegacyReport(
  { row, ledger, renewals }: BudgetAccount,
  summaries: [peerId: string, summary: RowSummary][],
): Pick<Exchange, 'peers' | 'legacyTotals'> {
  const { owners = [], departed = [] } = Object.groupBy(summaries, ([, { heldUnits, unrenewedUnits }]) =>
    heldUnits + (renewals ? unrenewedUnits : 0) > 0 ? 'owners' : 'departed',
  );
  const minters = [...ledger.rows.values()].filter(({ mintQuota }) => mintQuota > 0);
  return {
    peers: owners,
    legacyTotals: {
      burnedUnits: ledger.sumRows(({ burnedUnits }) => burnedUnits),
      departedCharges: departed.reduce((sum, [, { chargedUnits }]) => sum + chargedUnits, 0),
      mintQuotas: minters.map(({ peerId, mintQuota }) => [peerId, mintQuota]),
      transfers: listTransferTotals(row, owners),
    },
  };
}
