import type { ReactElement } from 'react';
import type { Books } from '../../platform/browser/index.ts';
import { listAccounts, sumBalances } from '../model/balances.ts';
import { formatCount } from '../model/numbers.ts';

/** A stacked bar of `balances`. The full width represents `fullScaleUnits`, which defaults to their sum. */
export function BalanceBar({
  balances,
  fullScaleUnits,
}: {
  balances: Books;
  fullScaleUnits?: number;
}): ReactElement {
  const totalUnits = sumBalances(balances);
  const accounts = listAccounts(balances).filter(({ units }) => units > 0);
  const description = accounts
    .map(({ units, label }) => `${formatCount(units)} ${label.toLowerCase()}`)
    .join(', ');
  return (
    <div className="balance-bar" role="img" aria-label={description || 'No units'} title={description}>
      {accounts.map(({ key, units }) => (
        <span
          key={key}
          data-account={key}
          style={{ width: `${(100 * units) / (fullScaleUnits || totalUnits)}%` }}
        />
      ))}
    </div>
  );
}
