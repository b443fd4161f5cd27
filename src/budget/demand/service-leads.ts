import type { Row } from '../../ledger/row.ts';
import { getTotalService } from '../../policy/virtual-time.ts';
import type { BudgetAccount } from '../model/account.ts';
import type { Lane } from '../model/lane-tree.ts';

/** A leaf in which the owner of the row has demand. */
export type Contender = readonly [leaf: Lane, row: Row];

/** The service by which each lane leads its siblings, and the local member its competitors in each leaf. */
export interface ServiceLeads {
  readonly laneLeads: Map<Lane, number>;
  readonly memberLeads: Map<Lane, number>;
}

/**
 * Measures the fairness state that a rollover carries over. Leads are relative to the least served contender, so a
 * member that joined the new generation first, with no service, is not far behind.
 */
export function measureServiceLeads(localRow: Row, contenders: readonly Contender[]): ServiceLeads {
  const leads: ServiceLeads = { laneLeads: new Map(), memberLeads: new Map() };
  const lanes = new Set<Lane>();
  for (const [leaf, leafContenders] of Map.groupBy(contenders, ([leaf]) => leaf)) {
    for (let lane = leaf; lane.parent; lane = lane.parent) lanes.add(lane);
    if (!leafContenders.some(([, row]) => row === localRow)) continue;
    const serviceMin = Math.min(...leafContenders.map(([, row]) => leaf.getMemberService(row)));
    leads.memberLeads.set(leaf, leaf.getMemberService(localRow) - serviceMin);
  }
  const getService = ({ edge }: Lane): number => getTotalService(edge).approximation;
  for (const siblings of Map.groupBy(lanes, ({ parent }) => parent).values()) {
    const virtualTime = Math.floor(Math.min(...siblings.map((lane) => getService(lane) / lane.edge.weight)));
    for (const lane of siblings)
      leads.laneLeads.set(lane, Math.round(getService(lane) - virtualTime * lane.edge.weight));
  }
  return leads;
}

/** Writes `leads` to a new ledger. Lane offsets merge by maximum, so every reporting member may write them. */
export function restoreServiceLeads({ node }: BudgetAccount, leads: ServiceLeads): void {
  for (const [{ edge }, units] of leads.laneLeads) if (units > 0) node.raiseEdgeService(edge, units);
  for (const [{ balance }, units] of leads.memberLeads) if (units > 0) node.raisePeerService(balance, units);
}
