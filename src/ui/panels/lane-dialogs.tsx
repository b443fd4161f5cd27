import { Trash2 } from 'lucide-react';
import { type ReactElement, useState } from 'react';
import { flattenLanes } from '../../platform/browser/index.ts';
import { Button } from '../controls/button.tsx';
import { Dialog, Notice, OutcomeMessage } from '../controls/containers.tsx';
import {
  Form,
  NumberField,
  SelectField,
  TextField,
  useNumberInput,
  useOptionalNumberInput,
  useTextInput,
} from '../controls/fields.tsx';
import { NameOptions } from '../controls/pickers.tsx';
import { useThrottledState } from '../controls/session-context.ts';
import { useBudgetEdit } from '../controls/use-budget-edit.ts';
import { useLaneRates } from '../controls/use-lane-rates.ts';
import { getLaneDraft, isInSubtree } from '../model/lane-edits.ts';
import { isLaneBusy } from '../model/lane-shares.ts';

/** Adds a lane if `lane` is undefined. Otherwise edits or removes `lane`. */
export function LaneDialog({
  budgetName,
  lane,
}: {
  budgetName: string;
  lane: string | undefined;
}): ReactElement {
  const { outcome, isPending, submitChange, clearError } = useBudgetEdit();
  const budget = useThrottledState(({ cluster }) => cluster.budgets.get(budgetName));
  const rates = useLaneRates(budget);
  const lanes = budget?.lanes ?? [];
  // During a replay, the table can list a lane that no longer exists.
  const [base] = useState(() =>
    budget && lane !== undefined && flattenLanes(budget.spec.lanes).some((record) => record.lane === lane)
      ? getLaneDraft(budget.spec.lanes, lane)
      : { name: '', parent: null, weight: 1 },
  );
  const nameInput = useTextInput(base.name);
  const weightInput = useNumberInput(base.weight, 1);
  const reservedInput = useOptionalNumberInput(base.reserved, 0);
  const maxInput = useOptionalNumberInput(base.max, 1);
  const [parent, setParent] = useState(base.parent ?? '');
  const [isRemovalRequested, setIsRemovalRequested] = useState(false);
  const existingLane = lanes.find((candidate) => candidate.lane === lane);
  const parentLane = lanes.find((candidate) => candidate.lane === parent);
  const isBusy = existingLane !== undefined && isLaneBusy(existingLane, rates);
  const isPathChanged = nameInput.text.trim() !== base.name || parent !== (base.parent ?? '');
  const parentOptions = lanes
    .map((candidate) => candidate.lane)
    .filter((candidate) => lane === undefined || !isInSubtree(candidate, lane));

  const saveLane = (closeDialog: () => void): void => {
    const [name, weight, reserved, max] = [
      nameInput.parseValue(),
      weightInput.parseValue(),
      reservedInput.parseValue(),
      maxInput.parseValue(),
    ];
    if (
      isPending ||
      name === undefined ||
      weight === undefined ||
      reserved === undefined ||
      max === undefined
    )
      return;
    const target = {
      parent: parent || null,
      name,
      weight,
      reserved: reserved || undefined,
      max: max ?? undefined,
    };
    if (lane === undefined)
      submitChange(budgetName, `Add lane “${name}”`, { kind: 'add-lane', target }, closeDialog);
    else
      submitChange(
        budgetName,
        `Edit lane “${lane}”`,
        { kind: 'edit-lane', path: lane, base, target },
        closeDialog,
      );
  };
  const removeLane = (path: string, closeDialog: () => void): void => {
    if (isBusy && !isRemovalRequested) setIsRemovalRequested(true);
    else submitChange(budgetName, `Remove lane “${path}”`, { kind: 'remove-lane', path }, closeDialog);
  };
  return (
    <Dialog title={lane === undefined ? 'Add a lane' : `Edit lane ${lane}`}>
      {(closeDialog) => (
        <Form className="stack" onChange={clearError} onSubmit={() => saveLane(closeDialog)}>
          <TextField label="Name" input={nameInput} />
          <div className="form-row">
            <NumberField label="Weight" input={weightInput} />
            <NumberField label="Reserved" input={reservedInput} placeholder="none" />
            <NumberField label="Maximum" input={maxInput} placeholder="none" />
          </div>
          <SelectField label="Parent" value={parent} onChange={setParent}>
            <option value="">None: a top lane</option>
            <NameOptions names={parentOptions} />
          </SelectField>
          {parentLane?.leaf && (
            <Notice severity="warning">
              {isLaneBusy(parentLane, rates) && <b>“{parent}” is in use. </b>}A lane with lanes below it takes
              no work, so requests for “{parent}” will fail.
            </Notice>
          )}
          {isBusy && (isRemovalRequested || isPathChanged) && (
            <Notice severity="warning">
              <b>“{lane}” is in use.</b> Running work finishes, but waiting and later requests under this name
              will fail.
            </Notice>
          )}
          <OutcomeMessage
            outcome={outcome}
            placeholder="A new weight or parent is a new edge. The old edge drains as its work ends."
          />
          <div className="button-row">
            {lane !== undefined && (
              <Button
                variant="danger"
                icon={Trash2}
                disabled={isPending}
                onClick={() => removeLane(lane, closeDialog)}
              >
                {isRemovalRequested
                  ? 'Remove anyway'
                  : `Remove${existingLane?.leaf === false ? ' with its lanes' : ''}`}
              </Button>
            )}
            <Button type="submit" variant="primary" disabled={isPending}>
              Save
            </Button>
          </div>
        </Form>
      )}
    </Dialog>
  );
}
