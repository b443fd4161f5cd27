export type ParseResult = { value: number; error?: undefined } | { value?: undefined; error: string };

/** Matches digit groups of 3 (or 2, in the Indian numbering system) with one consistent separator. */
const GROUPED_DIGITS_PATTERN = /^[1-9]\d{0,2}(?:([,\s_'’])\d{2,3})(?:\1\d{2,3})*$/;

/**
 * Parses `input`, such as " 1,000 ", as an integer from `min` to `max`. Returns `value` or an `error`
 * message.
 */
export function parseInteger(input: string, min: number, max = Number.MAX_SAFE_INTEGER): ParseResult {
  const text = input.normalize('NFKC').trim().replace(/^\+/, '');
  if (text === '') return { error: 'Enter a number.' };
  if (/^[-−–]\s*\d/.test(text)) return { error: `Use ${formatCount(min)} or more.` };
  // A period before 3 digits is ambiguous: a thousands separator or a decimal point, depending on the locale.
  if (/^[1-9]\d{0,2}(\.\d{3})+$/.test(text)) {
    return { error: `Leave out the point: write ${text.replaceAll('.', '')} if you mean thousands.` };
  }
  const integerText = text.replace(/\.0*$/, '');
  const digits =
    GROUPED_DIGITS_PATTERN.test(integerText) && /\d{3}$/.test(integerText)
      ? integerText.replace(/\D/g, '')
      : integerText;
  if (!/^\d+$/.test(digits)) {
    return { error: /^\d*[.,]\d+$/.test(text) ? 'Use a whole number.' : 'Use digits, such as 25 or 1,000.' };
  }
  const value = Number(digits);
  if (value < min) return { error: `Use ${formatCount(min)} or more.` };
  if (value > max) return { error: `Use ${formatCount(max)} or less.` };
  return { value };
}

const COUNT_FORMAT = new Intl.NumberFormat('en', { maximumFractionDigits: 0 });
const COMPACT_FORMAT = new Intl.NumberFormat('en', { notation: 'compact', maximumFractionDigits: 1 });
const TIME_FORMAT = new Intl.DateTimeFormat('en', { timeStyle: 'medium', hourCycle: 'h23' });

export function formatCount(count: number): string {
  return COUNT_FORMAT.format(count);
}

/** Formats `count` in about 5 characters, such as "1.2K", for axis labels and rates. */
export function formatCompactCount(count: number): string {
  return COMPACT_FORMAT.format(count);
}

export function formatPercent(fraction: number): string {
  return `${(fraction * 100).toFixed(fraction > 0 && fraction < 0.1 ? 1 : 0)}%`;
}

export function formatDuration(durationMs: number): string {
  if (durationMs < 1) return '<1 ms';
  if (durationMs < 1_000) return `${Math.round(durationMs)} ms`;
  if (durationMs < 10_000) return `${Number((durationMs / 1_000).toFixed(1))} s`;
  if (durationMs < 120_000) return `${Math.round(durationMs / 1_000)} s`;
  if (durationMs < 7_200_000) return `${Math.round(durationMs / 60_000)} min`;
  return `${formatCount(durationMs / 3_600_000)} h`;
}

/** Rounds up to whole seconds, so that the text changes at most once per second. */
export function formatCountdown(remainingMs: number): string {
  return formatDuration(Math.max(1, Math.ceil(remainingMs / 1_000)) * 1_000);
}

export function formatTime(wallMs: number): string {
  return TIME_FORMAT.format(wallMs);
}

export function formatQuantity(count: number, noun: string): string {
  return `${formatCount(count)} ${noun}${count === 1 ? '' : 's'}`;
}

export function sumBy<Item>(items: readonly Item[], getValue: (item: Item) => number): number {
  return items.reduce((total, item) => total + getValue(item), 0);
}
