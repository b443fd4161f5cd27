import type { ReactElement } from 'react';
import type { BudgetSnapshot } from '../../platform/browser/index.ts';
import { Card, Chip, EmptyState } from '../controls/containers.tsx';
import { Table } from '../controls/tables.tsx';
import { formatCount, formatQuantity } from '../model/numbers.ts';
import { describeBudget } from '../model/presets.ts';

const HEADER_CELLS = (
  <>
    <th>Key</th>
    <th className="numeric-cell">In use</th>
    <th className="numeric-cell">Waiting</th>
  </>
);

/** Replaces the Books panel for a keyed budget, whose balances describe no key. */
export function KeysPanel({ budget: { spec, keys } }: { budget: BudgetSnapshot }): ReactElement {
  return (
    <Card
      title="Busiest keys"
      className="balances"
      subtitle={describeBudget(spec)}
      actions={<Chip>{formatQuantity(keys?.count ?? 0, 'key')}</Chip>}
    >
      {keys?.busiest.length ? (
        <Table label="Keys" headerCells={HEADER_CELLS}>
          {keys.busiest.map(({ key, used, waiting, paused }) => (
            <tr key={key}>
              <th scope="row" className="wrap-text">
                {key} {paused && <Chip severity="warning">paused</Chip>}
              </th>
              <td className="numeric-cell">
                {formatCount(used)} of {formatCount(spec.units)}
              </td>
              <td className="numeric-cell">{formatCount(waiting)}</td>
            </tr>
          ))}
        </Table>
      ) : (
        <EmptyState>No key is in use.</EmptyState>
      )}
    </Card>
  );
}
