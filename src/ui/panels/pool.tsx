import type { ReactElement } from 'react';
import { useThrottledState } from '../controls/session-context.ts';
import { getLeaseMs } from '../model/leases.ts';
import { formatCompactCount, formatCount, formatCountdown, formatDuration } from '../model/numbers.ts';
import { selectDisplayedBudget } from '../model/selectors.ts';

/** A gauge of the units at the arbiter, and of those that will return to it. */
export function PoolGauge(): ReactElement | null {
  const budget = useThrottledState(selectDisplayedBudget);
  if (!budget || budget.spec.keyed) return null;
  const { books, supply, spec, reclaimInMs } = budget;
  const leaseMs = getLeaseMs(spec);
  // With `leaseMs: Infinity`, the members hold every free unit.
  if (spec.leaseMs === Number.POSITIVE_INFINITY && books.pooled + books.reclaiming === 0) return null;
  const formatUnits = supply < 1_000_000 ? formatCount : formatCompactCount;
  return (
    <figure className="pool" aria-label="Pool">
      <figcaption>Pool</figcaption>
      <div className="pool-gauge" aria-hidden>
        {(['reclaiming', 'pooled'] as const).map((account) => (
          <span
            key={account}
            data-account={account}
            style={{ height: `${(100 * books[account]) / supply}%` }}
          />
        ))}
      </div>
      <b>{formatUnits(books.pooled)}</b>
      <span>
        {reclaimInMs !== null && books.reclaiming > 0
          ? `+${formatUnits(books.reclaiming)} in ${formatCountdown(reclaimInMs)}`
          : Number.isFinite(leaseMs)
            ? `${formatDuration(leaseMs)} leases`
            : 'no expiry'}
      </span>
    </figure>
  );
}
