import type { Edge } from '../../ledger/topology.ts';
import type { RoomSummary } from '../../protocol/shards.ts';
import type { BudgetAccount } from '../model/account.ts';
import type { Lane } from '../model/lane-tree.ts';
import type { DemandTree } from './demand-tree.ts';

/**
 * Scales the weights within a shard. A lane that has only a fraction of its allocation here must also have only that
 * fraction of its weight. Weights are immutable, so its service is raised instead, through the replicated wake offset.
 */
export class LaneScaler {
  /** The service of each contending edge up to which offsets have been added. */
  private scaledServiceByEdge = new Map<Edge, number>();
  private scaledLanes: Lane[] = [];
  private readonly account: BudgetAccount;

  constructor(account: BudgetAccount) {
    this.account = account;
  }

  setFractions(laneFractions: RoomSummary['laneFractions']): void {
    for (const lane of this.scaledLanes) lane.shardFraction = 1;
    this.scaledLanes = laneFractions.flatMap(([name, fraction]) => {
      const lane = this.account.lanes.lanesByName.get(name);
      if (lane) lane.shardFraction = fraction;
      return lane ?? [];
    });
  }

  /** Only one member of a shard may pass a `demandTree` with demand; otherwise each would add the offset. */
  scaleService(demandTree: DemandTree): void {
    const previousServices = this.scaledServiceByEdge;
    const scaleChildren = (parent: Lane): void => {
      const lanes = demandTree.getChildren(parent);
      const fractionMax = lanes.reduce((fraction, lane) => Math.max(fraction, lane.shardFraction), 0);
      for (const lane of lanes) {
        const { edge } = lane;
        const factor = fractionMax / lane.shardFraction - 1;
        const scaledService = Math.min(edge.service, previousServices.get(edge) ?? edge.service);
        const offsetUnits = Math.min(
          Number.MAX_SAFE_INTEGER,
          Math.floor(factor * (edge.service - scaledService)),
        );
        if (offsetUnits > 0) this.account.node.raiseEdgeService(edge, offsetUnits);
        this.scaledServiceByEdge.set(edge, factor > 0 ? scaledService + offsetUnits / factor : edge.service);
        scaleChildren(lane);
      }
    };
    this.scaledServiceByEdge = new Map();
    scaleChildren(this.account.lanes.root);
  }
}
