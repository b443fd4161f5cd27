import { memo, type ReactElement } from 'react';
import { Subsection } from '../controls/containers.tsx';
import { useThrottledState } from '../controls/session-context.ts';
import { type ChartSeries, LINE_STYLES, TimeChart } from '../controls/time-chart.tsx';
import { computeLaneRates } from '../model/history.ts';
import { formatCount, formatQuantity, sumBy } from '../model/numbers.ts';
import { selectDisplayedFrames } from '../model/selectors.ts';
import type { HistoryFrame } from '../model/stores.ts';

/**
 * Slightly less than two sample intervals, which smooths the rate of a budget with `renewAfterMs` of 1,000.
 */
const RATE_WINDOW_MS = 1_900;

/** Frames are immutable, so the rates of each are computed once and cached. */
const rateCacheByFrame = new WeakMap<HistoryFrame, { budgetName: string; rates: Map<string, number> }>();

function getTopLevelRates(frames: readonly HistoryFrame[], budgetName: string): Map<string, number>[] {
  return frames.map((frame, index) => {
    const cacheEntry = rateCacheByFrame.get(frame);
    if (cacheEntry?.budgetName === budgetName) return cacheEntry.rates;
    const rates = computeLaneRates(frames, index, budgetName, RATE_WINDOW_MS, true);
    rateCacheByFrame.set(frame, { budgetName, rates });
    return rates;
  });
}

/**
 * Returns one series per top-level lane. If the lane count exceeds `LINE_STYLES.length`, the last series sums
 * the remaining lanes.
 */
function buildThroughputSeries(frames: readonly HistoryFrame[], budgetName: string): ChartSeries[] {
  const rates = getTopLevelRates(frames, budgetName);
  const lanes = (frames.at(-1)?.budgets.get(budgetName)?.lanes ?? []).filter(({ parent }) => parent === null);
  const createSeries = (label: string, seriesLanes: typeof lanes): ChartSeries => ({
    label,
    values: rates.map((rateByLane) => sumBy(seriesLanes, ({ lane }) => rateByLane.get(lane) ?? 0)),
  });
  const separateLaneCount = lanes.length > LINE_STYLES.length ? LINE_STYLES.length - 1 : lanes.length;
  const remainingLanes = lanes.slice(separateLaneCount);
  return [
    ...lanes.slice(0, separateLaneCount).map((lane) => createSeries(lane.lane, [lane])),
    ...(remainingLanes.length > 0
      ? [createSeries(formatQuantity(remainingLanes.length, 'other lane'), remainingLanes)]
      : []),
  ];
}

export const LaneCharts = memo(function LaneCharts({ budgetName }: { budgetName: string }): ReactElement {
  const frames = useThrottledState(selectDisplayedFrames);
  const timestampsMs = frames.map(({ atMs }) => atMs);
  const fairness = frames.map(({ budgets }) => budgets.get(budgetName)?.fairness);
  const worstCase = fairness.at(-1)?.configuredWorstCase;
  return (
    <div className="columns">
      <Subsection title="Throughput" subtitle="Units charged a second">
        <TimeChart
          label="Throughput of each top lane over time"
          timestampsMs={timestampsMs}
          series={buildThroughputSeries(frames, budgetName)}
        />
      </Subsection>
      <Subsection
        title="Fairness"
        subtitle={`Units off share${worstCase ? `, worst case ${formatCount(worstCase)}` : ''}`}
      >
        <TimeChart
          label="Observed deviation against its bound over time"
          timestampsMs={timestampsMs}
          series={[
            {
              label: 'observed deviation',
              values: fairness.map((sample) => sample?.observedDeviation ?? null),
            },
            { label: 'bound', values: fairness.map((sample) => sample?.currentBound ?? null) },
          ]}
        />
      </Subsection>
    </div>
  );
});
