import { type ReactElement, useState } from 'react';
import { DEFAULT_LEASE_MS, type ResetPeriod } from '../../platform/browser/index.ts';
import { Button } from '../controls/button.tsx';
import { Dialog, Notice, OutcomeMessage } from '../controls/containers.tsx';
import {
  Form,
  NumberField,
  SelectField,
  Switch,
  TextField,
  useNumberInput,
  useOptionalNumberInput,
  useTextInput,
} from '../controls/fields.tsx';
import { NameOptions } from '../controls/pickers.tsx';
import { useSession, useThrottledState } from '../controls/session-context.ts';
import { useBudgetEdit } from '../controls/use-budget-edit.ts';
import type { ScalarFields } from '../model/budget-changes.ts';
import { formatCount, formatQuantity } from '../model/numbers.ts';
import { isFixedTotal } from '../model/presets.ts';

const NEW_BUDGET_SPEC: ScalarFields = { units: 100, renewAfterMs: 1_000 };
const RESET_PERIODS: ResetPeriod[] = ['minute', 'hour', 'day', 'month'];
const LIMIT_KIND_LABELS = {
  window: 'Sliding window',
  bucket: 'Token bucket',
  calendar: 'Calendar reset',
  concurrency: 'Concurrency limit',
  total: 'Fixed total',
};
type LimitKind = keyof typeof LIMIT_KIND_LABELS;

function getLimitKind({ renewAfterMs, resetEvery, algorithm }: ScalarFields): LimitKind {
  if (resetEvery) return 'calendar';
  if (renewAfterMs === undefined) return 'total';
  if (renewAfterMs === 0) return 'concurrency';
  return algorithm === 'token-bucket' ? 'bucket' : 'window';
}

/** Returns the spec of `budgetName` at the time of mounting, without its lanes and with an explicit `leaseMs`. */
function useInitialSpec(budgetName: string | undefined): ScalarFields {
  const session = useSession();
  return useState(() => {
    const { lanes: _, ...fields } = session.getBudget(budgetName ?? '')?.snapshot().spec ?? {
      ...NEW_BUDGET_SPEC,
      lanes: {},
    };
    return { leaseMs: DEFAULT_LEASE_MS, ...fields };
  })[0];
}

function SubmitRow({ label, isPending }: { label: string; isPending: boolean }): ReactElement {
  return (
    <div className="button-row">
      <Button type="submit" variant="primary" disabled={isPending}>
        {label}
      </Button>
    </div>
  );
}

export function ResizeDialog({ budgetName }: { budgetName: string }): ReactElement {
  const { outcome, isPending, submitChange, clearError } = useBudgetEdit();
  const spec = useInitialSpec(budgetName);
  const spentUnits = useThrottledState(({ cluster }) => {
    const books = cluster.budgets.get(budgetName)?.books;
    return books && isFixedTotal(spec) ? books.spent + books.inDoubt : 0;
  });
  const unitsInput = useNumberInput(spec.units, 1);
  const saveSize = (closeDialog: () => void): void => {
    const units = unitsInput.parseValue();
    if (units === undefined) return;
    const change = { kind: 'update', base: { units: spec.units }, target: { units } } as const;
    submitChange(budgetName, `Resize “${budgetName}” to ${formatCount(units)}`, change, closeDialog);
  };
  return (
    <Dialog title={`Resize ${budgetName}`}>
      {(closeDialog) => (
        <Form className="stack" onChange={clearError} onSubmit={() => saveSize(closeDialog)}>
          <NumberField label="Size in units" input={unitsInput} />
          {spentUnits > 0 && (
            <Notice severity="neutral">
              The size includes the {formatQuantity(spentUnits, 'unit')} already spent. For{' '}
              {formatCount(spec.units)} unspent units, enter {formatCount(spentUnits + spec.units)}.
            </Notice>
          )}
          <OutcomeMessage
            outcome={outcome}
            placeholder="Added units enter the pool at once. A shrink is burned as units come free."
          />
          <SubmitRow label="Save" isPending={isPending} />
        </Form>
      )}
    </Dialog>
  );
}

/** Creates a budget if `budgetName` is undefined. Otherwise edits every field of its spec except `lanes`. */
export function SpecDialog({ budgetName }: { budgetName?: string }): ReactElement {
  const session = useSession();
  const { outcome, isPending, submitChange, clearError } = useBudgetEdit();
  const base = useInitialSpec(budgetName);
  const [kind, setKind] = useState(getLimitKind(base));
  const [resetEvery, setResetEvery] = useState(base.resetEvery ?? 'day');
  const [isCountedFromStart, setIsCountedFromStart] = useState(base.countFrom === 'start');
  const [isKeyed, setIsKeyed] = useState(base.keyed ?? false);
  const nameInput = useTextInput(budgetName ?? '');
  const unitsInput = useNumberInput(base.units, 1);
  const windowInput = useNumberInput(base.renewAfterMs || 60_000, 1);
  const burstInput = useOptionalNumberInput(base.burst, 1);
  const marginInput = useOptionalNumberInput(base.marginMs, 0);
  const leaseInput = useOptionalNumberInput(Number.isFinite(base.leaseMs) ? base.leaseMs : undefined, 1);
  const timeZoneInput = useTextInput(base.timeZone ?? 'UTC');
  const hasWindow = kind === 'window' || kind === 'bucket';
  const isRenewing = hasWindow || kind === 'calendar';

  const saveSpec = (closeDialog: () => void): void => {
    const values = {
      name: nameInput.parseValue()?.normalize(),
      units: unitsInput.parseValue(),
      windowMs: hasWindow ? windowInput.parseValue() : null,
      burst: hasWindow ? burstInput.parseValue() : null,
      marginMs: isRenewing ? marginInput.parseValue() : null,
      leaseMs: leaseInput.parseValue(),
      timeZone: kind === 'calendar' ? timeZoneInput.parseValue() : null,
    };
    const { name, units, timeZone } = values;
    if (name === undefined || units === undefined || Object.values(values).includes(undefined)) return;
    const target: ScalarFields = {
      units,
      keyed: isKeyed || undefined,
      renewAfterMs: kind === 'concurrency' ? 0 : (values.windowMs ?? undefined),
      algorithm: kind === 'bucket' ? 'token-bucket' : undefined,
      burst: values.burst ?? undefined,
      resetEvery: kind === 'calendar' ? resetEvery : undefined,
      timeZone: timeZone === 'UTC' && !base.timeZone ? undefined : (timeZone ?? undefined),
      countFrom: isRenewing && isCountedFromStart ? 'start' : undefined,
      marginMs: values.marginMs ?? undefined,
      leaseMs: values.leaseMs ?? Number.POSITIVE_INFINITY,
    };
    if (budgetName !== undefined)
      submitChange(budgetName, `Edit budget “${budgetName}”`, { kind: 'update', base, target }, closeDialog);
    else {
      session.preferBudget(name);
      submitChange(name, `Create budget “${name}”`, { kind: 'create', spec: target }, closeDialog);
    }
  };
  return (
    <Dialog title={budgetName === undefined ? 'Create a budget' : `Edit budget ${budgetName}`}>
      {(closeDialog) => (
        <Form className="stack" onChange={clearError} onSubmit={() => saveSpec(closeDialog)}>
          {budgetName === undefined && <TextField label="Name" input={nameInput} />}
          <div className="form-row">
            <NumberField label="Size in units" input={unitsInput} />
            <SelectField label="Kind of limit" value={kind} onChange={(value) => setKind(value as LimitKind)}>
              {Object.entries(LIMIT_KIND_LABELS).map(([value, label]) => (
                <option key={value} value={value}>
                  {label}
                </option>
              ))}
            </SelectField>
          </div>
          {hasWindow && (
            <div className="form-row">
              <NumberField label="Window in ms" input={windowInput} />
              <NumberField label="Burst" input={burstInput} placeholder="the whole size" />
            </div>
          )}
          {kind === 'calendar' && (
            <div className="form-row">
              <SelectField
                label="Reset every"
                value={resetEvery}
                onChange={(value) => setResetEvery(value as ResetPeriod)}
              >
                <NameOptions names={RESET_PERIODS} />
              </SelectField>
              <TextField label="Time zone" input={timeZoneInput} />
            </div>
          )}
          <div className="form-row">
            <NumberField label="Lease in ms" input={leaseInput} placeholder="never ends" />
            {isRenewing && (
              <NumberField label="Transit margin in ms" input={marginInput} placeholder="default" />
            )}
          </div>
          {isRenewing && (
            <Switch
              label="Count from the start of the work"
              checked={isCountedFromStart}
              onChange={setIsCountedFromStart}
            />
          )}
          {budgetName === undefined && (
            <Switch label="A separate limit for each key" checked={isKeyed} onChange={setIsKeyed} />
          )}
          <OutcomeMessage
            outcome={outcome}
            placeholder="Applies to every member, until an application declares a new spec. Edit the lanes under Lanes."
          />
          <SubmitRow label={budgetName === undefined ? 'Create' : 'Save'} isPending={isPending} />
        </Form>
      )}
    </Dialog>
  );
}

export function DeleteBudgetDialog({ budgetName }: { budgetName: string }): ReactElement {
  const { outcome, isPending, submitChange } = useBudgetEdit();
  return (
    <Dialog title={`Delete ${budgetName}?`}>
      {(closeDialog) => (
        <div className="stack">
          <p>
            This deletes the budget and its charges for every member. Their waiting and later requests fail.
          </p>
          <OutcomeMessage outcome={outcome} />
          <div className="button-row">
            <Button onClick={closeDialog}>Keep it</Button>
            <Button
              variant="danger"
              disabled={isPending}
              onClick={() =>
                submitChange(budgetName, `Delete budget “${budgetName}”`, { kind: 'delete' }, closeDialog)
              }
            >
              Delete for everyone
            </Button>
          </div>
        </div>
      )}
    </Dialog>
  );
}
