import type { ReactElement } from 'react';
import { EmptyState, Subsection } from '../controls/containers.tsx';
import { MemberLabel } from '../controls/member-label.tsx';
import { useThrottledState } from '../controls/session-context.ts';
import { VirtualTable } from '../controls/tables.tsx';
import { formatCount, formatDuration } from '../model/numbers.ts';
import { isKeyedBudgetSelected, selectDisplayedBudget } from '../model/selectors.ts';

const HEADER_CELLS = (
  <>
    <th>Member</th>
    <th>Lane</th>
    <th className="numeric-cell">Requests</th>
    <th className="numeric-cell optional-column">Units</th>
    <th className="numeric-cell">Oldest wait</th>
  </>
);

/** Lists the queue of each member in each leaf lane of the selected budget, longest first. */
export function QueuesSection(): ReactElement {
  const lanes = useThrottledState((state) => selectDisplayedBudget(state)?.lanes);
  const isKeyed = useThrottledState(isKeyedBudgetSelected);
  const remoteWaitingCount = useThrottledState((state) => selectDisplayedBudget(state)?.shards?.waitingCount);
  const isWholeRoom = remoteWaitingCount === undefined;
  const queues = (lanes ?? [])
    .filter(({ leaf }) => leaf)
    .flatMap(({ lane, members }) =>
      members.map((member) => ({ ...member, lane, waitingUnits: member.demand - member.advertised })),
    )
    .filter(({ waitingCount }) => waitingCount > 0)
    .sort((left, right) => right.waitingCount - left.waitingCount);
  return (
    <Subsection
      title="Queues"
      subtitle={
        isWholeRoom
          ? 'The waiting requests of all members'
          : `The waiting requests of this shard. Other shards have ${formatCount(remoteWaitingCount)}`
      }
    >
      {queues.length === 0 ? (
        <EmptyState>
          {isKeyed
            ? 'This budget has a queue for each key. See Busiest keys.'
            : `No member${isWholeRoom ? '' : ' of this shard'} is waiting.`}
        </EmptyState>
      ) : (
        <VirtualTable
          label="Queues"
          className="queues"
          rows={queues}
          headerCells={HEADER_CELLS}
          getRowKey={({ id, lane }) => `${id}/${lane}`}
          renderCells={({ id, lane, waitingCount, waitingUnits, oldestWaitMs }) => (
            <>
              <th scope="row">
                <MemberLabel id={id} />
              </th>
              <td className="truncate">{lane}</td>
              <td className="numeric-cell">{formatCount(waitingCount)}</td>
              <td className="numeric-cell optional-column">{formatCount(waitingUnits)}</td>
              <td className="numeric-cell">{formatDuration(oldestWaitMs)}</td>
            </>
          )}
        />
      )}
    </Subsection>
  );
}
