import type { ReactElement } from 'react';
import { Subsection } from '../controls/containers.tsx';
import { MemberLabel } from '../controls/member-label.tsx';
import { useThrottledState } from '../controls/session-context.ts';
import { Table } from '../controls/tables.tsx';
import { LOCAL_ACCOUNTS, listAccounts, listMemberBalances, MEMBER_ACCOUNTS } from '../model/balances.ts';
import { formatCount, formatQuantity } from '../model/numbers.ts';
import { selectDisplayedBudget, selectDisplayedCluster } from '../model/selectors.ts';
import { MemberStatus } from './member-status.tsx';
import { describeLink } from './mesh.tsx';

export function MembersPanel(): ReactElement {
  const { self, peers, droppedFrames } = useThrottledState((state) => selectDisplayedCluster(state).snapshot);
  const budget = useThrottledState(selectDisplayedBudget);
  const rows = budget ? listMemberBalances(budget) : [];
  const accounts = budget?.spec.keyed ? [] : MEMBER_ACCOUNTS;
  const memberIds = new Set([self, ...rows.map(({ member }) => member.id), ...peers.map(({ id }) => id)]);
  const headerCells = (
    <>
      <th>Member</th>
      <th>Link, round trip</th>
      {accounts.map(({ key, label }) => (
        <th key={key} className="numeric-cell">
          {label}
        </th>
      ))}
      <th>Id</th>
    </>
  );
  return (
    <>
      <Subsection
        title="Each member’s books"
        subtitle={`${budget?.shards ? 'This shard only. ' : ''}${formatQuantity(droppedFrames, 'malformed frame')} dropped`}
      >
        <Table label="Members" headerCells={headerCells}>
          {[...memberIds].map((id) => {
            const peer = peers.find((candidate) => candidate.id === id);
            const { member, balances } = rows.find((row) => row.member.id === id) ?? {};
            return (
              <tr key={id}>
                <th scope="row">
                  <MemberLabel id={id} />
                </th>
                <td>
                  {id === self && 'this tab'}
                  {peer && (peer.state === 'alive' || !member) && describeLink(peer)}
                  {member && <MemberStatus member={member} />}
                </td>
                {accounts.map(({ key }) => (
                  <td key={key} className="numeric-cell" data-zero={!balances?.[key] || undefined}>
                    {formatCount(balances?.[key] ?? 0)}
                  </td>
                ))}
                <td>
                  <code>{id}</code>
                </td>
              </tr>
            );
          })}
        </Table>
      </Subsection>
      <Subsection title="Where a unit can be">
        <dl className="glossary">
          {(budget ? listAccounts(budget.books) : LOCAL_ACCOUNTS).map(({ key, label, description }) => (
            <div key={key}>
              <dt>
                <span className="swatch" data-account={key} />
                {label}
              </dt>
              <dd>{description}</dd>
            </div>
          ))}
        </dl>
      </Subsection>
    </>
  );
}
