import { CornerDownRight, Pencil, Plus, Scaling } from 'lucide-react';
import type { CSSProperties, ReactElement } from 'react';
import type { BudgetSnapshot, LaneFigures, LaneSnapshot } from '../../platform/browser/index.ts';
import { Button } from '../controls/button.tsx';
import { Chip, EmptyState, Notice, Subsection } from '../controls/containers.tsx';
import { Switch } from '../controls/fields.tsx';
import { MemberLabel } from '../controls/member-label.tsx';
import { useSession, useThrottledState } from '../controls/session-context.ts';
import { ActionsHeader, VirtualTable } from '../controls/tables.tsx';
import { useDraft } from '../controls/use-draft.ts';
import { useLaneRates } from '../controls/use-lane-rates.ts';
import { isStale } from '../model/balances.ts';
import { getLaneBasename } from '../model/lane-edits.ts';
import { computeTargetShares, getShareWindowMs } from '../model/lane-shares.ts';
import { formatCount, formatDuration, formatPercent, formatQuantity, sumBy } from '../model/numbers.ts';
import { isKeyedBudgetSelected, isSharded, selectDisplayedBudget } from '../model/selectors.ts';
import { LaneCharts } from './lane-charts.tsx';

const LISTED_DRAINING_EDGES_MAX = 5;

export function LanesPanel(): ReactElement {
  const session = useSession();
  const budgetName = useThrottledState((state) => selectDisplayedBudget(state)?.name);
  const [isGroupedByMember, setIsGroupedByMember] = useDraft('lanes/byMember', true);
  const isKeyed = useThrottledState(isKeyedBudgetSelected);
  const hasShards = useThrottledState(isSharded);
  if (budgetName === undefined) return <EmptyState>A budget’s lanes will show here.</EmptyState>;
  const actions = (
    <>
      {!isKeyed && <Switch label="By member" checked={isGroupedByMember} onChange={setIsGroupedByMember} />}
      <Button isSmall icon={Plus} onClick={() => session.showDialog({ dialog: 'lane', budgetName })}>
        Add lane
      </Button>
      <Button isSmall icon={Scaling} onClick={() => session.showDialog({ dialog: 'resize', budgetName })}>
        Resize
      </Button>
    </>
  );
  return (
    <>
      <Subsection
        title="Lane tree"
        subtitle={
          hasShards
            ? 'Demand, holdings and earmarks are those of this shard'
            : 'While requests wait, busy lanes share the budget by weight'
        }
        actions={actions}
      >
        <LaneTable
          isGroupedByMember={isGroupedByMember}
          onEdit={(lane) => session.showDialog({ dialog: 'lane', budgetName, lane })}
        />
      </Subsection>
      {!isKeyed && <LaneCharts budgetName={budgetName} />}
    </>
  );
}

interface LaneRow {
  lane: LaneSnapshot;
  member?: LaneSnapshot['members'][number];
}

const renderHeaderCells = (spec: BudgetSnapshot['spec']): ReactElement => (
  <>
    <th>Lane</th>
    <th className="numeric-cell">Weight</th>
    <th className="numeric-cell optional-column">Demand</th>
    <th className="numeric-cell optional-column">Holdings</th>
    <th className="numeric-cell optional-column">Earmarked</th>
    <th className="share-cell">
      {spec.keyed ? 'Target share' : `Share, last ${formatDuration(getShareWindowMs(spec))}`}
    </th>
    <ActionsHeader />
  </>
);

function LaneTable({
  isGroupedByMember,
  onEdit,
}: {
  isGroupedByMember: boolean;
  onEdit(lane: string): void;
}): ReactElement | null {
  const budget = useThrottledState(selectDisplayedBudget);
  const rates = useLaneRates(budget);
  if (!budget) return null;
  const { keyed } = budget.spec;
  const targetShares = computeTargetShares(budget.lanes, rates);
  const totalRate = sumBy(budget.lanes, ({ lane, parent }) => (parent === null ? (rates.get(lane) ?? 0) : 0));
  const staleMemberIds = new Set(budget.members.filter(isStale).map(({ id }) => id));
  const rows = budget.lanes.flatMap((lane): LaneRow[] => [
    { lane },
    ...(isGroupedByMember && lane.leaf ? lane.members.map((member) => ({ lane, member })) : []),
  ]);
  const renderCells = ({ lane, member }: LaneRow): ReactElement => {
    const depth = lane.lane.split('/').length - (member ? 0 : 1);
    return (
      <>
        <th scope="row" title={lane.lane} style={{ '--tree-depth': depth } as CSSProperties}>
          <span className="lane-name">
            {depth > 0 && <CornerDownRight aria-hidden />}
            {member ? (
              <MemberLabel id={member.id} />
            ) : (
              <span className="truncate">{getLaneBasename(lane.lane)}</span>
            )}
          </span>
        </th>
        <td className="numeric-cell">{!member && formatCount(lane.weight)}</td>
        <LaneMetricCells metrics={keyed ? undefined : (member ?? lane)} />
        <td className="share-cell">
          {member && <span className="hint narrow-only">holds {formatCount(member.holdings)}</span>}
          {member && staleMemberIds.has(member.id) && <Chip severity="warning">stale</Chip>}
          {keyed && <span className="hint">{formatPercent(lane.targetShare)} of each key</span>}
          {!member && !keyed && (
            <ShareGauge
              targetShare={targetShares.get(lane.lane)}
              isWaiting={lane.waitingCount > 0}
              actualShare={totalRate > 0 ? (rates.get(lane.lane) ?? 0) / totalRate : undefined}
            />
          )}
        </td>
        <td className="actions-cell">
          {!member && (
            <Button
              isSmall
              variant="tertiary"
              icon={Pencil}
              aria-label={`Edit lane ${lane.lane}`}
              onClick={() => onEdit(lane.lane)}
            />
          )}
        </td>
      </>
    );
  };
  return (
    <>
      <VirtualTable
        label="Lanes"
        className="lanes"
        headerCells={renderHeaderCells(budget.spec)}
        rows={rows}
        getRowKey={({ lane, member }) => `${lane.lane}//${member?.id}`}
        renderCells={renderCells}
      />
      <DrainingNotice edges={budget.draining} />
    </>
  );
}

function LaneMetricCells({ metrics }: { metrics: LaneFigures | undefined }): ReactElement[] {
  return (['demand', 'holdings', 'earmarked'] as const).map((key) => (
    <td key={key} className="numeric-cell optional-column" data-zero={!metrics?.[key] || undefined}>
      {metrics ? formatCount(metrics[key]) : '–'}
    </td>
  ));
}

function ShareGauge({
  actualShare,
  targetShare,
  isWaiting,
}: {
  actualShare: number | undefined;
  /** Undefined for an idle lane, while others are busy. */
  targetShare: number | undefined;
  isWaiting: boolean;
}): ReactElement {
  const isIdle = targetShare === undefined || (actualShare === undefined && !isWaiting);
  return (
    <span className="share-gauge">
      <span className="share-track" aria-hidden>
        <span className="share-actual" style={{ width: `${Math.min(1, actualShare ?? 0) * 100}%` }} />
        {targetShare !== undefined && (
          <span className="share-target" style={{ left: `${targetShare * 100}%` }} />
        )}
      </span>
      <b>{isIdle ? 'idle' : actualShare === undefined ? '–' : formatPercent(actualShare)}</b>
      <span>{targetShare === undefined ? 'no target' : `target ${formatPercent(targetShare)}`}</span>
    </span>
  );
}

function DrainingNotice({ edges }: { edges: BudgetSnapshot['draining'] }): ReactElement | null {
  if (edges.length === 0) return null;
  const descriptions = edges
    .slice(0, LISTED_DRAINING_EDGES_MAX)
    .map(
      ({ lane, weight, outstanding }) =>
        `${lane} (weight ${weight}) still holds ${formatQuantity(outstanding, 'unit')}`,
    );
  const omittedCount = edges.length - descriptions.length;
  return (
    <Notice severity="neutral">
      <b>Old edges are draining:</b> {descriptions.join('; ')}
      {omittedCount > 0 && `; and ${omittedCount} more`}. Each retires when its open work ends.
    </Notice>
  );
}
