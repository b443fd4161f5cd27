import { markdownTable } from 'markdown-table';
import type { Measurement, QuotaUsage, Result } from './results.ts';

const formatNumber = new Intl.NumberFormat('en', { maximumSignificantDigits: 3 }).format;
const formatAmount = (value: number, unit: string): string =>
  `${formatNumber(value)}${/^[/%]|^$/.test(unit) ? '' : ' '}${unit}`;
const formatRatio = (ratio: number): string => `${formatNumber(ratio)}×`;

function formatMeasurement({ value, p99Ms }: Measurement, unit: string): string {
  return formatAmount(value, unit) + (p99Ms === undefined ? '' : `, p99 ${formatAmount(p99Ms, 'ms')}`);
}

const formatUsage = (usage?: QuotaUsage): string =>
  usage ? `${usage.usedPercent.toFixed(1)}% (${usage.rejectedCount})` : '';

const PEER_LABELS = ['Bottleneck', 'rate-limiter-flexible', 'p-throttle'];

const TABLE_HEADINGS = {
  utilization: [
    'Limit used (429s)',
    'Heddle',
    ...PEER_LABELS,
    'Possible',
    'Unused plus rejected: Heddle, best peer, possible',
    'Target',
    'Met',
  ],
  comparison: ['Workload', 'Heddle', 'Baseline', 'Baseline value', 'Advantage', 'Target', 'Met'],
  metric: ['Metric', 'Value', 'Target', 'Met'],
  scaling: ['Feature', 'Small', 'Large', 'Time ratio', 'Input ratio', 'Met'],
};

function formatCells(result: Result): string[] {
  switch (result.kind) {
    case 'utilization': {
      const { heddle, peers, ideal, bestPeerLossPercent, maxLossPercent, minUsedPercent } = result;
      const peerUsages = PEER_LABELS.map((label) => peers.find((peer) => peer.label === label));
      return [
        ...[heddle, ...peerUsages].map(formatUsage),
        `${ideal.usedPercent.toFixed(1)}%`,
        [heddle?.lossPercent, bestPeerLossPercent, ideal.lossPercent]
          .map((percent) => percent?.toFixed(1) ?? '-')
          .join(', '),
        `${minUsedPercent ? `≥ ${minUsedPercent}%, ` : ''}≤ ${maxLossPercent.toFixed(1)} points`,
      ];
    }
    case 'comparison': {
      const { heddle, baselineLabel, peer, unit, advantage, target } = result;
      return [
        formatMeasurement(heddle, unit),
        baselineLabel,
        formatMeasurement(peer, unit),
        formatRatio(advantage),
        target ? formatRatio(target) : '',
      ];
    }
    case 'metric': {
      const { value, unit, atMost, atLeast } = result;
      const formatBound = (sign: string, limit?: number) =>
        limit === undefined ? [] : `${sign} ${formatAmount(limit, unit)}`;
      return [
        formatAmount(value, unit),
        [formatBound('≥', atLeast), formatBound('≤', atMost)].flat().join(', '),
      ];
    }
    case 'scaling':
      return [
        ...[result.small, result.large].map(({ input, ms }) => `${input}: ${formatAmount(ms, 'ms')}`),
        formatRatio(result.timeRatio),
        formatRatio(result.inputRatio),
      ];
  }
}

/** Formats one Markdown table per result kind. `isAligned` pads the cells for terminal output. */
export function formatTables(results: Result[], isAligned: boolean): string {
  return Object.entries(TABLE_HEADINGS)
    .flatMap(([kind, headings]) => {
      const rows = results
        .filter((result) => result.kind === kind)
        .map((result) => [
          result.label,
          ...formatCells(result),
          result.isTargetMet === null ? '' : result.isTargetMet ? 'yes' : '**no**',
        ]);
      return rows.length > 0 ? markdownTable([headings, ...rows], { alignDelimiters: isAligned }) : [];
    })
    .join('\n\n');
}
