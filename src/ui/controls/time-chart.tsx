import { type ReactElement, useEffect, useRef, useState } from 'react';
import UPlot from 'uplot';
import 'uplot/dist/uPlot.min.css';
import { formatCompactCount, formatTime } from '../model/numbers.ts';
import { useSize } from './use-size.ts';

export interface ChartSeries {
  label: string;
  values: (number | null)[];
}

/**
 * Each series has a distinct `dash` and `stroke`. The colours are legible in both the light and the dark
 * theme.
 */
export const LINE_STYLES = [
  { stroke: '#5470f0', dash: [] },
  { stroke: '#d9730d', dash: [7, 4] },
  { stroke: '#12997a', dash: [2, 3] },
  { stroke: '#c450b8', dash: [10, 3, 2, 3] },
  { stroke: '#7c8496', dash: [4, 6] },
];

const TIME_RANGE_MS_MIN = 30_000;

function createPlotOptions(
  element: HTMLElement,
  seriesCount: number,
  onCursor: (index: number | null) => void,
): UPlot.Options {
  const axis: UPlot.Axis = {
    stroke: () => getComputedStyle(element).color,
    font: '11px "Inter Variable", system-ui, sans-serif',
    ticks: { show: false },
  };
  return {
    width: 0,
    height: 0,
    ms: 1,
    padding: [8, 26, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false }, points: { show: false } },
    scales: {
      x: { range: (_, minMs, maxMs) => [Math.min(minMs, maxMs - TIME_RANGE_MS_MIN), maxMs] },
      y: { range: (_, __, maxValue) => [0, Math.max(maxValue * 1.1, 4)] },
    },
    axes: [
      {
        ...axis,
        size: 24,
        space: 90,
        grid: { show: false },
        values: (_, timestampsMs) => timestampsMs.map(formatTime),
      },
      {
        ...axis,
        size: 42,
        space: 24,
        grid: { stroke: '#8890a030', width: 1 },
        values: (_, tickValues) => tickValues.map(formatCompactCount),
      },
    ],
    series: [
      {},
      ...LINE_STYLES.slice(0, seriesCount).map(({ stroke, dash }) => ({
        stroke,
        dash: dash.map((length) => length * devicePixelRatio),
        width: 2,
        points: { show: false },
      })),
    ],
    hooks: { setCursor: [(plot) => onCursor(plot.cursor.idx ?? null)] },
  };
}

/** A time-series line chart. The legend displays each series' value at `cursorIndex`, or its last value. */
export function TimeChart({
  label,
  timestampsMs,
  series,
}: {
  label: string;
  timestampsMs: number[];
  series: ChartSeries[];
}): ReactElement {
  const [frameRef, size] = useSize();
  const plotContainerRef = useRef<HTMLDivElement>(null);
  const [plot, setPlot] = useState<UPlot>();
  const [cursorIndex, setCursorIndex] = useState<number | null>(null);

  // The plot is created after `size` is measured, which also moves that cost out of the task that mounts the
  // panel.
  const isMeasured = size !== undefined;
  useEffect(() => {
    if (!plotContainerRef.current || !isMeasured) return;
    const newPlot = new UPlot(
      createPlotOptions(plotContainerRef.current, series.length, setCursorIndex),
      [],
      plotContainerRef.current,
    );
    setPlot(newPlot);
    return () => newPlot.destroy();
  }, [series.length, isMeasured]);
  useEffect(() => size && plot?.setSize(size), [plot, size]);
  useEffect(() => {
    if (plot?.series.length === series.length + 1)
      plot.setData([timestampsMs, ...series.map(({ values }) => values)]);
  }, [plot, timestampsMs, series]);

  return (
    <div>
      <div ref={frameRef} className="chart-frame" role="img" aria-label={label}>
        <div ref={plotContainerRef} />
      </div>
      <ul className="legend">
        {series.map(({ label: name, values }, index) => (
          <li key={name}>
            <svg width="22" height="8" aria-hidden="true">
              <path
                d="M0 4h22"
                stroke={LINE_STYLES[index]?.stroke}
                strokeDasharray={LINE_STYLES[index]?.dash.join(' ')}
                strokeWidth="2"
              />
            </svg>
            <span className="truncate">{name}</span>{' '}
            <b>{formatCompactCount(values.at(cursorIndex ?? -1) ?? 0)}</b>
          </li>
        ))}
      </ul>
    </div>
  );
}
