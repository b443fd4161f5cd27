import { useVirtualizer } from '@tanstack/react-virtual';
import { type ReactElement, type ReactNode, useRef } from 'react';
import { ScrollArea } from './containers.tsx';

const ROW_HEIGHT_PX = 36;

interface VirtualTableProps<Row> {
  label: string;
  className: string;
  headerCells: ReactNode;
  rows: readonly Row[];
  getRowKey(row: Row): string | number;
  renderCells(row: Row): ReactNode;
}

/** Renders only the visible elements of `rows`, so the render cost is independent of `rows.length`. */
export function VirtualTable<Row>({
  label,
  className,
  headerCells,
  rows,
  getRowKey,
  renderCells,
}: VirtualTableProps<Row>): ReactElement {
  const scrollAreaRef = useRef<HTMLDivElement>(null);
  const virtualizer = useVirtualizer({
    count: rows.length,
    getScrollElement: () => scrollAreaRef.current,
    estimateSize: () => ROW_HEIGHT_PX,
    overscan: 3,
  });
  const virtualItems = virtualizer.getVirtualItems();
  const renderSpacer = (height: number): ReactNode => height > 0 && <tbody aria-hidden style={{ height }} />;
  return (
    <ScrollArea ref={scrollAreaRef} label={label} className={`virtual-table ${className}`}>
      <table aria-label={label} aria-rowcount={rows.length + 1}>
        <thead>
          <tr aria-rowindex={1}>{headerCells}</tr>
        </thead>
        {renderSpacer(virtualItems[0]?.start ?? 0)}
        <tbody>
          {virtualItems.map(({ index }) => (
            <tr
              key={getRowKey(rows[index] as Row)}
              aria-rowindex={index + 2}
              style={{ height: ROW_HEIGHT_PX }}
            >
              {renderCells(rows[index] as Row)}
            </tr>
          ))}
        </tbody>
        {renderSpacer(virtualizer.getTotalSize() - (virtualItems.at(-1)?.end ?? 0))}
      </table>
    </ScrollArea>
  );
}

export function Table({
  label,
  headerCells,
  children,
}: {
  label: string;
  headerCells: ReactNode;
  children: ReactNode;
}): ReactElement {
  return (
    <ScrollArea label={label} className="static-table">
      <table aria-label={label}>
        <thead>
          <tr>{headerCells}</tr>
        </thead>
        <tbody>{children}</tbody>
      </table>
    </ScrollArea>
  );
}

/** The header cell of a button column. Its text is visible only to screen readers. */
export function ActionsHeader(): ReactElement {
  return (
    <th className="actions-cell">
      <span className="visually-hidden">Actions</span>
    </th>
  );
}
