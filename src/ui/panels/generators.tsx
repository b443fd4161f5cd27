import { Play, Square } from 'lucide-react';
import type { ReactElement } from 'react';
import type { BudgetSpec } from '../../platform/browser/index.ts';
import { Button } from '../controls/button.tsx';
import { EmptyState, Subsection } from '../controls/containers.tsx';
import { Form, NumberField, SegmentedControl, SelectField, useNumberInput } from '../controls/fields.tsx';
import { MemberLabel } from '../controls/member-label.tsx';
import {
  NameOptions,
  resolveTargetIds,
  TabOptions,
  useLeafLaneNames,
  useTabIds,
} from '../controls/pickers.tsx';
import { useSession, useThrottledState } from '../controls/session-context.ts';
import { ActionsHeader, Table, VirtualTable } from '../controls/tables.tsx';
import { useDraft } from '../controls/use-draft.ts';
import { describeWaitReason } from '../model/balances.ts';
import {
  GENERATORS_MAX,
  type GeneratorConfig,
  JOB_MS_MAX,
  REQUESTS_PER_SECOND_MAX,
} from '../model/generators.ts';
import { formatCount } from '../model/numbers.ts';
import { isKeyedBudgetSelected, selectLiveBudget } from '../model/selectors.ts';

type GeneratorKind = GeneratorConfig['kind'];

const KIND_LABELS: Record<GeneratorKind, string> = {
  steady: 'Steady',
  bursty: 'Bursty',
  large: 'Large jobs',
};
const KIND_DESCRIPTIONS: Record<GeneratorKind, string> = {
  steady: 'An even stream of requests.',
  bursty: 'Four seconds’ worth of requests at once, then silence.',
  large: 'One costly job at a time, which small requests must not starve.',
};

export function GeneratorsPanel(): ReactElement {
  const isKeyed = useThrottledState(isKeyedBudgetSelected);
  return (
    <>
      {isKeyed ? (
        <EmptyState>Generators do not run on a budget with a limit for each key.</EmptyState>
      ) : (
        <GeneratorForm />
      )}
      <RunningGenerators />
      <WaitingRequests />
    </>
  );
}

/**
 * Returns default generator parameters: twice the capacity of a renewing budget, or 0.5% of a fixed budget's
 * `units` per second.
 */
function computeDefaultLoad({ units, renewAfterMs }: Omit<BudgetSpec, 'lanes'>, kind: GeneratorKind) {
  const unitsPerSecond = renewAfterMs === undefined ? units / 200 : (2_000 * units) / (renewAfterMs || 500);
  const cost = Math.ceil(
    kind === 'large' ? units / (renewAfterMs === undefined ? 20 : 2) : unitsPerSecond / 400,
  );
  return {
    cost: Math.min(units, cost),
    perSecond: Math.min(400, Math.ceil(unitsPerSecond / cost)),
    jobMs: kind === 'large' || renewAfterMs === 0 ? 500 : 0,
  };
}

function GeneratorForm(): ReactElement {
  const session = useSession();
  const { budgetName, units, renewAfterMs } = useThrottledState((state) => ({
    budgetName: state.view.selectedBudgetName,
    units: selectLiveBudget(state)?.spec.units ?? 1,
    renewAfterMs: selectLiveBudget(state)?.spec.renewAfterMs,
  }));
  const lanes = useLeafLaneNames();
  const tabIds = useTabIds();
  const [kind, setKind] = useDraft<GeneratorKind>('generator/kind', 'steady');
  const [selectedLane, setSelectedLane] = useDraft(`generator/${budgetName}/lane`, '');
  const [selectedTarget, setSelectedTarget] = useDraft('generator/target', '');
  const lane = lanes.includes(selectedLane) ? selectedLane : '';
  const target = resolveTargetIds(selectedTarget, tabIds).every((id) => tabIds.includes(id))
    ? selectedTarget
    : session.cluster.self;
  const targetIds = resolveTargetIds(target, tabIds);
  const isAtCapacity = useThrottledState(({ cluster: { tabs } }) =>
    targetIds.some((id) => (tabs.get(id)?.generators.length ?? 0) >= GENERATORS_MAX),
  );
  const defaultLoad = computeDefaultLoad({ units, renewAfterMs }, kind);
  const draftPrefix = `generator/${budgetName}/${kind}`;
  const rateInput = useNumberInput(defaultLoad.perSecond, 1, REQUESTS_PER_SECOND_MAX, `${draftPrefix}/rate`);
  const costInput = useNumberInput(defaultLoad.cost, 1, units, `${draftPrefix}/cost`);
  const durationInput = useNumberInput(defaultLoad.jobMs, 0, JOB_MS_MAX, `${draftPrefix}/duration`);

  const startGenerators = (): void => {
    const [perSecond, cost, jobMs] = [
      kind === 'large' ? 1 : rateInput.parseValue(),
      costInput.parseValue(),
      durationInput.parseValue(),
    ];
    if (budgetName === undefined || perSecond === undefined || cost === undefined || jobMs === undefined)
      return;
    for (const id of targetIds)
      session.tabCoordinator.startGenerator(id, {
        kind,
        budget: budgetName,
        lane: lane || null,
        perSecond,
        cost,
        jobMs,
      });
  };
  return (
    <Subsection
      title="New generator"
      subtitle={isAtCapacity ? `A tab runs at most ${GENERATORS_MAX}.` : KIND_DESCRIPTIONS[kind]}
      actions={
        <SegmentedControl label="Kind of generator" value={kind} options={KIND_LABELS} onChange={setKind} />
      }
    >
      <Form className="form-row" onSubmit={startGenerators}>
        <SelectField label="Run in" value={target} onChange={setSelectedTarget}>
          <TabOptions ids={tabIds} />
        </SelectField>
        <SelectField label="Lanes to load" value={lane} onChange={setSelectedLane}>
          <option value="">Every lane</option>
          <NameOptions names={lanes} />
        </SelectField>
        {kind !== 'large' && <NumberField label="Requests a second" input={rateInput} />}
        <NumberField label="Units a request" input={costInput} />
        <NumberField label="Job time in ms" input={durationInput} />
        <Button
          type="submit"
          variant="primary"
          icon={Play}
          disabled={budgetName === undefined || isAtCapacity}
        >
          Start
        </Button>
      </Form>
    </Subsection>
  );
}

function RunningGenerators(): ReactElement {
  const session = useSession();
  const tabs = useThrottledState(({ cluster }) => cluster.tabs);
  const generators = useTabIds().flatMap(
    (memberId) => tabs.get(memberId)?.generators.map((status) => ({ memberId, ...status })) ?? [],
  );
  const stopAllGenerators = (): void => {
    for (const { memberId, id } of generators) session.tabCoordinator.stopGenerator(memberId, id);
  };
  const headerCells = (
    <>
      <th>Tab</th>
      <th>Load</th>
      <th className="optional-column">Budget, lane</th>
      <th className="numeric-cell optional-column">Admitted</th>
      <th className="numeric-cell optional-column">Waiting</th>
      <ActionsHeader />
    </>
  );
  return (
    <Subsection
      title="Running"
      subtitle="They go on while their tab is hidden"
      actions={
        <Button isSmall icon={Square} disabled={generators.length === 0} onClick={stopAllGenerators}>
          Stop all
        </Button>
      }
    >
      {generators.length === 0 ? (
        <EmptyState>No generator is running in this browser.</EmptyState>
      ) : (
        <Table label="Generators" headerCells={headerCells}>
          {generators.map(
            ({
              memberId,
              id,
              kind,
              perSecond,
              cost,
              budget,
              lane,
              admitted: admittedCount,
              waiting: waitingCount,
              problem: errorMessage,
            }) => (
              <tr key={`${memberId} ${id}`}>
                <th scope="row">
                  <MemberLabel id={memberId} />
                </th>
                <td className="wrap-text">
                  {KIND_LABELS[kind]}
                  {kind !== 'large' && `, ${formatCount(perSecond)} a second`}, cost {formatCount(cost)}
                  <p className="hint narrow-only">
                    {budget}, {lane ?? 'every lane'}
                  </p>
                  {errorMessage && <p className="error">{errorMessage}</p>}
                </td>
                <td className="wrap-text optional-column">
                  {budget}, {lane ?? 'every lane'}
                </td>
                <td className="numeric-cell optional-column">{formatCount(admittedCount)}</td>
                <td className="numeric-cell optional-column">{formatCount(waitingCount)}</td>
                <td className="actions-cell">
                  <Button isSmall onClick={() => session.tabCoordinator.stopGenerator(memberId, id)}>
                    Stop
                  </Button>
                </td>
              </tr>
            ),
          )}
        </Table>
      )}
    </Subsection>
  );
}

function WaitingRequests(): ReactElement {
  const budget = useThrottledState(selectLiveBudget);
  return (
    <Subsection title="Waiting in this tab">
      {!budget?.waiting.length ? (
        <EmptyState>No request is waiting.</EmptyState>
      ) : (
        <VirtualTable
          label="Waiting requests"
          className="waiting-requests"
          rows={budget.waiting}
          getRowKey={({ lane, cost, reason }) => `${lane} ${cost} ${reason}`}
          headerCells={
            <>
              <th>Lane</th>
              <th className="numeric-cell">Requests</th>
              <th className="numeric-cell optional-column">Cost</th>
              <th>Why they wait</th>
            </>
          }
          renderCells={({ lane, count, cost, reason }) => (
            <>
              <th scope="row" className="truncate">
                {lane}
              </th>
              <td className="numeric-cell">{formatCount(count)}</td>
              <td className="numeric-cell optional-column">{formatCount(cost)}</td>
              <td className="wrap-text">{describeWaitReason({ reason, cost }, budget.books)}</td>
            </>
          )}
        />
      )}
    </Subsection>
  );
}
