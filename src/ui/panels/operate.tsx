import { Pause, Pencil, Play, Plus, Trash2 } from 'lucide-react';
import type { ReactElement } from 'react';
import type { BudgetSnapshot } from '../../platform/browser/index.ts';
import { Button } from '../controls/button.tsx';
import { Chip, EmptyState, Subsection } from '../controls/containers.tsx';
import { Form, NumberField, TextField, useNumberInput, useTextInput } from '../controls/fields.tsx';
import { useSession, useThrottledState } from '../controls/session-context.ts';
import { ActionsHeader, Table } from '../controls/tables.tsx';
import { formatCount, formatCountdown, formatPercent } from '../model/numbers.ts';
import { describeBudget } from '../model/presets.ts';
import { selectDisplayedCluster, selectLiveBudget } from '../model/selectors.ts';
import { QueuesSection } from './queues.tsx';

const PAUSE_SECONDS_MAX = 86_400;

export function OperatePanel(): ReactElement {
  return (
    <>
      <BudgetsSection />
      <PauseSection />
      <QueuesSection />
    </>
  );
}

const HEADER_CELLS = (
  <>
    <th>Budget</th>
    <th className="usage-cell">In use, of the limit</th>
    <th className="numeric-cell optional-column">Charged in all</th>
    <ActionsHeader />
  </>
);

function BudgetsSection(): ReactElement {
  const session = useSession();
  const budgets = useThrottledState((state) =>
    [...selectDisplayedCluster(state).budgets.values()].sort((left, right) =>
      left.name.localeCompare(right.name),
    ),
  );
  const createButton = (
    <Button isSmall icon={Plus} onClick={() => session.showDialog({ dialog: 'create-budget' })}>
      New budget
    </Button>
  );
  return (
    <Subsection
      title="Budgets"
      subtitle="In use: earmarked, or charged and not renewed"
      actions={createButton}
    >
      {budgets.length === 0 ? (
        <EmptyState>This room has no budget.</EmptyState>
      ) : (
        <Table label="Budgets" headerCells={HEADER_CELLS}>
          {budgets.map((budget) => (
            <BudgetRow key={budget.name} budget={budget} />
          ))}
        </Table>
      )}
    </Subsection>
  );
}

function BudgetRow({
  budget: { name, spec, books, charged, paused, keys },
}: {
  budget: BudgetSnapshot;
}): ReactElement {
  const session = useSession();
  const isSelected = useThrottledState(({ view }) => view.selectedBudgetName === name);
  const usedUnits = spec.keyed
    ? (keys?.busiest[0]?.used ?? 0)
    : books.earmarked + books.renewing + books.spent + books.inDoubt;
  return (
    <tr>
      <th scope="row" className="wrap-text">
        <button
          type="button"
          className="link-button"
          aria-label={`Show ${name}`}
          aria-pressed={isSelected}
          onClick={() => session.selectBudget(name)}
        >
          {name}
        </button>{' '}
        {paused && <Chip severity="warning">paused</Chip>}
      </th>
      <td className="usage-cell wrap-text">
        <b>{formatCount(usedUnits)}</b> of {describeBudget(spec)}{' '}
        <span className="hint">{formatPercent(usedUnits / spec.units)}</span>
        <progress aria-label={`Usage of ${name}`} value={usedUnits} max={spec.units} />
      </td>
      <td className="numeric-cell optional-column">{!spec.keyed && formatCount(charged)}</td>
      <td className="actions-cell">
        <span className="row-actions">
          <Button
            isSmall
            variant="tertiary"
            icon={Pencil}
            aria-label={`Edit budget ${name}`}
            title="Edit the spec"
            onClick={() => session.showDialog({ dialog: 'spec', budgetName: name })}
          />
          <Button
            isSmall
            variant="tertiary"
            icon={Trash2}
            aria-label={`Delete budget ${name}`}
            title="Delete"
            onClick={() => session.showDialog({ dialog: 'delete-budget', budgetName: name })}
          />
        </span>
      </td>
    </tr>
  );
}

function PauseSection(): ReactElement | null {
  const session = useSession();
  const { name, paused } = useThrottledState((state) => ({
    name: selectLiveBudget(state)?.name,
    paused: selectLiveBudget(state)?.paused,
  }));
  const secondsInput = useNumberInput(60, 1, PAUSE_SECONDS_MAX, 'pause/seconds');
  const reasonInput = useTextInput('Paused in the console', 'pause/reason');
  if (name === undefined) return null;
  const pauseBudget = (): void => {
    const [seconds, reason] = [secondsInput.parseValue(), reasonInput.parseValue()];
    if (seconds !== undefined && reason !== undefined)
      session.getBudget(name)?.pause(seconds * 1_000, reason);
  };
  return (
    <Subsection
      title="Admission"
      subtitle={
        paused
          ? `“${name}” is paused for ${formatCountdown(paused.forMs)}`
          : `A pause stops “${name}” on every reachable member`
      }
    >
      <Form className="form-row" onSubmit={pauseBudget}>
        <NumberField label="Pause in seconds" input={secondsInput} />
        <TextField label="Reason" input={reasonInput} />
        <Button type="submit" icon={Pause}>
          Pause budget
        </Button>
        <Button icon={Play} disabled={!paused} onClick={() => session.getBudget(name)?.resume()}>
          Resume budget
        </Button>
      </Form>
    </Subsection>
  );
}
