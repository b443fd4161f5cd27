import { markdownTable } from 'markdown-table';
import stringWidth from 'string-width';
import { replaceControlCharacters } from './sanitize.ts';

export type TableCell = string | number | null;

export const formatNumber = new Intl.NumberFormat('en', { maximumFractionDigits: 1 }).format;

/** Returns one Markdown table with right-aligned numeric columns, or an empty array if `rows` is empty. */
export function formatTable(headings: string[], rows: TableCell[][]): string[] {
  if (rows.length === 0) return [];
  const formatCell = (cell: TableCell): string =>
    typeof cell === 'number' ? formatNumber(cell) : replaceControlCharacters(cell ?? '-');
  const align = headings.map((_, columnIndex) =>
    rows.some((row) => typeof row[columnIndex] === 'number') ? 'r' : '',
  );
  return [
    markdownTable([headings, ...rows.map((row) => row.map(formatCell))], {
      align,
      stringLength: stringWidth,
    }),
  ];
}
