import { Hourglass, Repeat, StepForward } from 'lucide-react';
import type { ReactElement } from 'react';
import type { Budget } from '../../platform/browser/index.ts';
import { Button } from '../controls/button.tsx';
import { Card, Notice, OutcomeMessage, ScrollArea } from '../controls/containers.tsx';
import { Form, NumberField, SelectField, Switch, useNumberInput } from '../controls/fields.tsx';
import { NameOptions, useLeafLaneNames } from '../controls/pickers.tsx';
import { useSession, useThrottledState } from '../controls/session-context.ts';
import { useDraft } from '../controls/use-draft.ts';
import { describeWaitReason } from '../model/balances.ts';
import { formatCount, formatDuration, formatQuantity } from '../model/numbers.ts';
import { selectLiveBudget } from '../model/selectors.ts';
import type { ManualReservation } from '../model/stores.ts';

export function ManualWorkPanel(): ReactElement {
  const session = useSession();
  const { budgetName, isAutomatic, outcome, canRepeatCompletion } = useThrottledState((state) => ({
    budgetName: state.view.selectedBudgetName,
    isAutomatic: selectLiveBudget(state)?.automatic ?? true,
    outcome: state.manualWork.workOutcome,
    canRepeatCompletion: state.manualWork.canRepeatCompletion,
  }));
  const budget = budgetName === undefined ? undefined : session.getBudget(budgetName);
  if (budget?.snapshot().spec.keyed) {
    return (
      <Card title="Work" className="manual-work">
        <PauseNotice budget={budget} />
        <p className="hint">
          This budget has a limit for each key, and its work comes from code. Pause or edit it under Operate.
        </p>
      </Card>
    );
  }
  const schedulerControls = budget && (
    <>
      <Switch
        label="Auto-schedule"
        checked={isAutomatic}
        onChange={(isEnabled) => budget.setAutomatic(isEnabled)}
      />
      <Button
        isSmall
        icon={StepForward}
        disabled={isAutomatic}
        title="Run the scheduler once"
        data-repeatable
        onClick={() => budget.step()}
      >
        Step
      </Button>
    </>
  );
  return (
    <Card title="Work" className="manual-work" actions={schedulerControls}>
      <PauseNotice budget={budget} />
      <RequestForms budget={budget} />
      <ReservationList />
      <div className="status-row">
        <OutcomeMessage
          outcome={outcome}
          placeholder="A completion is charged once, however often it is sent."
        />
        <Button
          isSmall
          variant="tertiary"
          icon={Repeat}
          disabled={!canRepeatCompletion}
          title="Send the last completion again"
          data-repeatable
          onClick={() => session.manualReservations.repeatLastCompletion()}
        >
          Send again
        </Button>
      </div>
    </Card>
  );
}

function PauseNotice({ budget }: { budget: Budget | undefined }): ReactElement | null {
  const pauseState = useThrottledState((state) => selectLiveBudget(state)?.paused);
  if (!pauseState) return null;
  return (
    <Notice
      severity="warning"
      action={
        <Button isSmall onClick={() => budget?.resume()}>
          Resume now
        </Button>
      }
    >
      Paused for {formatDuration(pauseState.forMs)}: {pauseState.reason}
    </Notice>
  );
}

function RequestForms({ budget }: { budget: Budget | undefined }): ReactElement {
  const { manualReservations } = useSession();
  const lanes = useLeafLaneNames();
  const units = useThrottledState((state) => selectLiveBudget(state)?.spec.units ?? 1);
  const [selectedLane, setSelectedLane] = useDraft(`work/${budget?.name}/lane`, '');
  const lane = lanes.includes(selectedLane) ? selectedLane : (lanes[0] ?? '');
  const demandInput = useNumberInput(Math.ceil(units / 12), 0, undefined, `work/${budget?.name}/demand`);
  const costInput = useNumberInput(Math.ceil(units / 30), 1, units, `work/${budget?.name}/units`);
  const advertiseDemand = (): void => {
    manualReservations.clearOutcome();
    const value = demandInput.parseValue();
    if (budget && value !== undefined) manualReservations.advertiseDemand(budget, lane, value);
  };
  const reserveUnits = (): void => {
    manualReservations.clearOutcome();
    const value = costInput.parseValue();
    if (budget && value !== undefined) manualReservations.reserveUnits(budget, lane, value);
  };
  return (
    <>
      <SelectField label="Lane" value={lane} onChange={setSelectedLane}>
        <NameOptions names={lanes} />
      </SelectField>
      <Form onSubmit={advertiseDemand}>
        <NumberField label="Demand" input={demandInput}>
          <Button type="submit" disabled={!budget} title="Keep this many units ready in the lane">
            Advertise
          </Button>
        </NumberField>
      </Form>
      <Form onSubmit={reserveUnits}>
        <NumberField label="Units" input={costInput}>
          <Button
            type="submit"
            variant="primary"
            disabled={!budget}
            title="Earmark this many units for a piece of work"
          >
            Reserve
          </Button>
        </NumberField>
      </Form>
    </>
  );
}

function ReservationList(): ReactElement {
  const { manualReservations } = useSession();
  const reservations = useThrottledState(({ manualWork, view }) =>
    manualWork.reservations.filter(({ budgetName }) => budgetName === view.selectedBudgetName),
  );
  const [selectedId, setSelectedId] = useDraft<string | undefined>('work/reservation', undefined);
  const reservation = reservations.find(({ id }) => id === selectedId) ?? reservations[0];
  const costInput = useNumberInput(
    reservation?.cost ?? 0,
    0,
    reservation?.cost,
    `work/cost/${reservation?.id}`,
  );
  const completeReservation = (): void => {
    manualReservations.clearOutcome();
    const value = costInput.parseValue();
    if (!reservation || value === undefined) return;
    manualReservations.completeReservation(reservation.id, value);
    costInput.resetText();
  };
  const cancelReservation = (): void => {
    if (reservation) manualReservations.cancelReservation(reservation.id);
    costInput.resetText();
  };
  return (
    <>
      <ScrollArea label="Open reservations" className="reservation-list">
        {reservations.length === 0 && <p className="hint">No work is open in this tab.</p>}
        {reservations.map((candidate) => (
          <label key={candidate.id}>
            <input
              type="radio"
              name="reservation"
              checked={candidate === reservation}
              onChange={() => setSelectedId(candidate.id)}
            />
            <span className="truncate">
              <b>{formatQuantity(candidate.cost, 'unit')}</b> in {candidate.lane}
            </span>
            <ReservationStatus reservation={candidate} />
          </label>
        ))}
      </ScrollArea>
      <Form onSubmit={completeReservation}>
        <NumberField
          label="Cost"
          input={costInput}
          title={reservation && `From 0 to ${formatCount(reservation.cost)}`}
        >
          <Button
            type="submit"
            disabled={!reservation?.isReserved}
            title="Charge this cost, and give back the rest"
          >
            Complete
          </Button>
          <Button disabled={!reservation} title="Give the units back" onClick={cancelReservation}>
            Cancel
          </Button>
        </NumberField>
      </Form>
    </>
  );
}

function ReservationStatus({ reservation }: { reservation: ManualReservation }): ReactElement {
  const waitReason = useThrottledState((state) => {
    const budget = selectLiveBudget(state);
    const group = budget?.waiting.find(
      ({ lane, cost }) => lane === reservation.lane && cost === reservation.cost,
    );
    return budget && group && describeWaitReason(group, budget.books);
  });
  if (reservation.isReserved) {
    return (
      <span className="reservation-admitted">
        <span className="swatch" data-account="earmarked" /> earmarked
      </span>
    );
  }
  return (
    <span className="reservation-pending">
      <Hourglass aria-hidden /> Waiting{waitReason && `: ${waitReason}`}
    </span>
  );
}
