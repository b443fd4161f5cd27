import { useMemo } from 'react';
import type { BudgetSnapshot } from '../../platform/browser/index.ts';
import { computeLaneRates } from '../model/history.ts';
import { getShareWindowMs } from '../model/lane-shares.ts';
import { selectDisplayedFrames } from '../model/selectors.ts';
import { useThrottledState } from './session-context.ts';

/** Returns the units charged per second by lane, over the share window. Empty until a frame has `budget.revision`. */
export function useLaneRates(budget: BudgetSnapshot | undefined): ReadonlyMap<string, number> {
  const frames = useThrottledState(selectDisplayedFrames);
  const { name = '', revision } = budget ?? {};
  const windowMs = budget ? getShareWindowMs(budget.spec) : 0;
  return useMemo(
    () =>
      frames.at(-1)?.budgets.get(name)?.revision === revision
        ? computeLaneRates(frames, frames.length - 1, name, windowMs)
        : new Map(),
    [frames, name, revision, windowMs],
  );
}
