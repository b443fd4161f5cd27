import type { ReactElement } from 'react';
import { useThrottledState } from '../controls/session-context.ts';
import { formatCount, formatQuantity } from '../model/numbers.ts';
import { selectDisplayedBudget } from '../model/selectors.ts';

/** The totals of the selected budget in the shards that the mesh does not include. */
export function ShardSummary(): ReactElement | null {
  const budget = useThrottledState(selectDisplayedBudget);
  if (!budget?.shards) return null;
  const { count, holderCount, waitingCount } = budget.shards;
  return (
    <figure className="shard-summary" aria-label="Other shards">
      <figcaption>
        <span className="swatch" data-account="otherShards" /> {formatQuantity(count - 1, 'other shard')}
      </figcaption>{' '}
      <span>{formatQuantity(holderCount, 'holder')}</span>{' '}
      <span>{formatQuantity(budget.books.otherShards ?? 0, 'unit')}</span>{' '}
      <span>{formatCount(waitingCount)} waiting</span>
    </figure>
  );
}
