import { type ScaleContinuousNumeric, scaleLinear, scaleLog } from 'd3-scale';
import { line } from 'd3-shape';
import {
  CALL_TIMEOUT_MS,
  CALLS_PER_SECOND,
  DURATION_MS,
  PHASES,
  REQUEST_LIMIT,
  type RecordsByVariant,
  VARIANT_LABELS,
  VARIANT_NAMES,
} from './scenario.ts';
import { type CallSummary, summarizeCalls } from './summary.ts';

const WIDTH = 880;
const PLOT_LEFT = 72;
const PLOT_RIGHT = WIDTH - 24;
const LEGEND_TOP = 76;
const LEGEND_ROW_HEIGHT = 20;
const PLOT_TOP = 190;
const PANEL_HEIGHT = 100;
const PANEL_PITCH = 142;
const BIN_MS = 2000;
const WAIT_MS_MIN = 1;

/** The series differ in their dash pattern too. The background is opaque, because a page's theme can differ from the system's. */
const STYLE = `
svg { --background: #fff; --band: #f1f3f5; --grid: #d8dee4; --text: #1f2328; --muted: #59636e;
  --heddle: #0969da; --heddle-fresh: #1a9ba6; --bottleneck: #c27400; --flexible: #bf3989; }
@media (prefers-color-scheme: dark) {
  svg { --background: #0d1117; --band: #1a202a; --grid: #30363d; --text: #f0f6fc; --muted: #9da7b3;
    --heddle: #58a6ff; --heddle-fresh: #56d4dd; --bottleneck: #e3b341; --flexible: #f778ba; }
}
text { font: 13px system-ui, sans-serif; fill: var(--text); }
.heading { font-weight: 600; } .title { font-size: 16px; } .muted { fill: var(--muted); font-size: 12px; }
.middle { text-anchor: middle; } .end { text-anchor: end; }
.background { fill: var(--background); } .band { fill: var(--band); } .grid { stroke: var(--grid); }
.series { fill: none; stroke-width: 2; stroke-linejoin: round; }
.heddle { stroke: var(--heddle); stroke-width: 2.5; }
.heddle-fresh { stroke: var(--heddle-fresh); stroke-dasharray: 7 3; }
.bottleneck { stroke: var(--bottleneck); }
.flexible { stroke: var(--flexible); stroke-dasharray: 2 2; }
`;

interface Panel {
  title: string;
  scale: ScaleContinuousNumeric<number, number>;
  ticks: number[];
  formatValue(value: number): string;
  getValue(summary: CallSummary): number;
}

const scaleTime = scaleLinear([0, DURATION_MS], [PLOT_LEFT, PLOT_RIGHT]);
const formatCount = new Intl.NumberFormat('en', { maximumFractionDigits: 0 }).format;
const formatWait = (waitMs: number): string =>
  waitMs < 1000 ? `${Math.round(waitMs)} ms` : `${Number((waitMs / 1000).toFixed(1))} s`;
const renderText = (x: number, y: number, className: string, text: string): string =>
  `<text x="${x.toFixed(1)}" y="${y.toFixed(1)}" class="${className}">${text}</text>`;

/** The legend is also the table of totals. */
function renderLegend(recordsByVariant: RecordsByVariant): string[] {
  const renderRow = (y: number, className: string, cells: string[]) =>
    cells.map((cell, columnIndex) => renderText(376 + 160 * columnIndex, y, `end ${className}`, cell));
  return [
    ...renderRow(LEGEND_TOP, 'muted', ['Useful calls', 'Lost calls', '429s', 'p99 added latency']),
    ...VARIANT_NAMES.flatMap((name, rowIndex) => {
      const y = LEGEND_TOP + LEGEND_ROW_HEIGHT * (rowIndex + 1);
      const { usefulPercent, lostCount, rejectedCount, p99WaitMs } = summarizeCalls(recordsByVariant[name]);
      return [
        `<path class="series ${name}" d="M${PLOT_LEFT},${y - 4}h28"/>`,
        renderText(PLOT_LEFT + 38, y, '', VARIANT_LABELS[name]),
        ...renderRow(y, '', [
          `${usefulPercent.toFixed(2)}%`,
          formatCount(lostCount),
          formatCount(rejectedCount),
          formatWait(p99WaitMs),
        ]),
      ];
    }),
  ];
}

function renderPhases(bottom: number): string[] {
  return Object.values(PHASES).flatMap(({ label, fromMs, toMs }, phaseIndex) => {
    const [left, right] = [fromMs, toMs].map((timeMs) => Math.round(scaleTime(timeMs)));
    const top = PLOT_TOP - 18;
    return [
      ...(phaseIndex % 2
        ? [`<rect class="band" x="${left}" y="${top}" width="${right - left}" height="${bottom - top}"/>`]
        : []),
      renderText((left + right) / 2, PLOT_TOP, 'muted middle', label),
    ];
  });
}

function renderPanel(panel: Panel, bottom: number, binsBySeries: CallSummary[][]): string[] {
  const scale = panel.scale.range([bottom, bottom - PANEL_HEIGHT]).clamp(true);
  const formatPath = line<CallSummary>(
    (_, binIndex) => scaleTime((binIndex + 0.5) * BIN_MS),
    (summary) => scale(panel.getValue(summary)),
  ).digits(1);
  return [
    renderText(PLOT_LEFT, bottom - PANEL_HEIGHT - 12, 'heading', panel.title),
    ...panel.ticks.flatMap((tick) => [
      `<path class="grid" d="M${PLOT_LEFT},${scale(tick).toFixed(1)}H${PLOT_RIGHT}"/>`,
      renderText(PLOT_LEFT - 8, scale(tick) + 4, 'muted end', panel.formatValue(tick)),
    ]),
    ...VARIANT_NAMES.map(
      (name, index) => `<path class="series ${name}" d="${formatPath(binsBySeries[index])}"/>`,
    ).reverse(),
  ];
}

/** Returns an SVG document of useful calls, 429s and p99 added latency, by the arrival time of the calls. */
export function renderChart(recordsByVariant: RecordsByVariant): string {
  const binsBySeries = VARIANT_NAMES.map((name) =>
    Array.from({ length: DURATION_MS / BIN_MS }, (_, binIndex) =>
      summarizeCalls(recordsByVariant[name], { fromMs: binIndex * BIN_MS, toMs: (binIndex + 1) * BIN_MS }),
    ),
  );
  const getRejectionRate = ({ rejectedCount }: CallSummary) => (1000 * rejectedCount) / BIN_MS;
  const rejectionScale = scaleLinear()
    .domain([0, Math.max(2, ...binsBySeries.flat().map(getRejectionRate))])
    .nice(2);
  const panels: Panel[] = [
    {
      title: 'Useful calls',
      scale: scaleLinear().domain([0, 100]),
      ticks: [0, 50, 100],
      formatValue: (percent) => `${percent}%`,
      getValue: ({ usefulPercent }) => usefulPercent,
    },
    {
      title: '429s per second',
      scale: rejectionScale,
      ticks: rejectionScale.ticks(2),
      formatValue: formatCount,
      getValue: getRejectionRate,
    },
    {
      title: 'p99 added latency',
      scale: scaleLog().domain([WAIT_MS_MIN, CALL_TIMEOUT_MS]),
      ticks: [WAIT_MS_MIN, 10, 100, 1000, CALL_TIMEOUT_MS],
      formatValue: formatWait,
      getValue: ({ p99WaitMs }) => p99WaitMs,
    },
  ];
  const bottom = PLOT_TOP + panels.length * PANEL_PITCH;
  const height = bottom + 36;
  const title = 'A bad day for three processes that share one rate limit';
  const limitPerSecond = (1000 * REQUEST_LIMIT.units) / REQUEST_LIMIT.windowMs;
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${height}" width="${WIDTH}" height="${height}" role="img">`,
    `<title>${title}</title>`,
    `<style>${STYLE}</style>`,
    `<rect class="background" width="${WIDTH}" height="${height}" rx="6"/>`,
    renderText(PLOT_LEFT, 30, 'heading title', title),
    renderText(
      PLOT_LEFT,
      50,
      'muted',
      `${CALLS_PER_SECOND} calls a second against a limit of ${limitPerSecond}. A call is lost if it gets a 429, waits ${formatWait(CALL_TIMEOUT_MS)}, or its process is killed.`,
    ),
    ...renderLegend(recordsByVariant),
    ...renderPhases(bottom),
    ...panels.flatMap((panel, index) =>
      renderPanel(panel, PLOT_TOP + (index + 1) * PANEL_PITCH, binsBySeries),
    ),
    ...scaleTime
      .ticks(9)
      .map((timeMs) => renderText(scaleTime(timeMs), bottom + 20, 'muted middle', `${timeMs / 1000} s`)),
    '</svg>\n',
  ].join('\n');
}
