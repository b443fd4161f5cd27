import type { Row } from './row.ts';
import { ACTIVE, type Topology } from './topology.ts';

export interface Conflict {
  type:
    | 'negative-pocket'
    | 'edge-overdrawn'
    | 'duplicate-edge-id'
    | 'two-active-edges'
    | 'cycle'
    | 'overcharged';
  /** The id of the affected peer, edge or group. */
  subject: string;
  message: string;
}

/** Returns the violated invariants, sorted. `excessCharges` is the unrenewed charges minus the supply. */
export function findConflicts(topology: Topology, rows: Iterable<Row>, excessCharges: number): Conflict[] {
  const conflicts: Conflict[] = [];
  const addConflict = (type: Conflict['type'], subject: string, message: string): void => {
    conflicts.push({ type, subject, message });
  };

  for (const row of rows) {
    for (const balance of row.balancesByPath.values()) {
      if (balance.heldUnits >= 0) continue;
      const pathLabel = balance.path.edgeIds.join(' > ') || 'the root';
      addConflict(
        'negative-pocket',
        row.peerId,
        `Peer ${row.peerId} has a balance of ${balance.heldUnits} at ${pathLabel}.`,
      );
    }
  }
  for (const { id, outstanding, records } of topology.edges.values()) {
    if (outstanding < 0)
      addConflict(
        'edge-overdrawn',
        id,
        `On edge ${id}, returned plus spent exceeds issued by ${-outstanding}.`,
      );
    if (records.length > 1)
      addConflict('duplicate-edge-id', id, `${records.length} different edge records have the id ${id}.`);
  }
  for (const group of topology.groups.keys()) {
    const activeEdges = topology.getInboundEdges(group, ACTIVE);
    if (activeEdges.length > 1) {
      const edgeList = activeEdges.map(({ id }) => id).join(', ');
      addConflict('two-active-edges', group, `Group ${group} has several active inbound edges: ${edgeList}.`);
    }
    if (
      activeEdges.some(({ records }) =>
        records.some(({ parent }) => topology.getAncestors(parent).has(group)),
      )
    ) {
      addConflict('cycle', group, `Group ${group} is its own ancestor.`);
    }
  }
  if (excessCharges > 0)
    addConflict(
      'overcharged',
      topology.rootGroup,
      `Unrenewed charges exceed the supply by ${excessCharges}.`,
    );

  const getSortKey = ({ type, message }: Conflict): string => `${type} ${message}`;
  return conflicts.sort((a, b) => (getSortKey(a) < getSortKey(b) ? -1 : 1));
}
