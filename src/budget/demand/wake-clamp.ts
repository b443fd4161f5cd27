import { type Ratio, ZERO_RATIO } from '../../ledger/ratio.ts';
import type { HeddleNode } from '../../node/heddle-node.ts';
import { getLag, getVirtualTime, type WeightedService } from '../../policy/virtual-time.ts';
import type { Lane } from '../model/lane-tree.ts';
import type { DemandTree } from './demand-tree.ts';

const createMemberService = (service: number): WeightedService => ({
  weight: 1,
  service,
  baseService: ZERO_RATIO,
});
const getEdges = (lanes: Lane[]): WeightedService[] => lanes.map(({ edge }) => edge);

/**
 * Raises each of `wakingLeaves`, and the local member within it, to the virtual time of `existingDemand`, so that
 * idle time accumulates at most `getCredit(leaf)` units of lag. Without existing demand, the virtual time is the
 * highest virtual service. Increments are integers, so later comparisons are exact in floating point.
 */
export function applyWakeClamp(
  node: HeddleNode,
  wakingLeaves: readonly Lane[],
  existingDemand: DemandTree,
  getCredit: (leaf: Lane) => number,
): void {
  const virtualTimeByParent = new Map<Lane, Ratio | undefined>();
  for (const leaf of wakingLeaves) {
    const credit = getCredit(leaf);
    const getIncrement = (service: WeightedService, virtualTime: Ratio | undefined): number =>
      virtualTime ? Math.round(getLag(service, virtualTime, credit).approximation) : 0;
    const competitors = existingDemand
      .getLeafDemands(leaf)
      .map(({ service }) => createMemberService(service));
    const rows = competitors.length > 0 ? [] : [...node.ledger.rows.values()];
    const memberTime = getVirtualTime(
      competitors,
      rows.map((row) => createMemberService(leaf.getMemberService(row))),
    );
    const memberIncrement = getIncrement(createMemberService(leaf.getMemberService(node.row)), memberTime);
    if (memberIncrement > 0) node.raisePeerService(leaf.balance, memberIncrement);

    for (let lane = leaf; lane.parent && !existingDemand.hasDemand(lane); lane = lane.parent) {
      const { edge, parent } = lane;
      if (!virtualTimeByParent.has(parent))
        virtualTimeByParent.set(
          parent,
          getVirtualTime(getEdges(existingDemand.getChildren(parent)), getEdges(parent.children)),
        );
      const edgeIncrement = getIncrement(edge, virtualTimeByParent.get(parent));
      if (edgeIncrement > 0) node.raiseEdgeService(edge, edgeIncrement);
    }
  }
}
