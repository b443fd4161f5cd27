import { ZERO_RATIO } from '../../ledger/ratio.ts';
import { EevdfQueue } from '../../policy/eevdf-queue.ts';
import type { Demand } from './key-log.ts';

/** The ids of the nodes above a demand, from its top-level lane to its member. No lane has an empty segment. */
function listNodeIds([leaseId, lane]: Demand): string[] {
  const segments = lane.split('/');
  return [...segments.map((_, index) => segments.slice(0, index + 1).join('/')), `${lane}//${leaseId}`];
}

function getParentId(nodeId: string): string {
  return nodeId.slice(0, Math.max(0, nodeId.lastIndexOf('/')));
}

/** Hierarchical EEVDF over the demands for one key: among lanes by weight, and equally among the members in a lane. */
export class KeyPolicy {
  private readonly serviceByNode: Map<string, number>;
  private readonly pathByDemand: Map<Demand, string[]>;
  private readonly weightByLane: ReadonlyMap<string, number>;

  /** A node that is missing from `services` starts at the mean of its siblings. */
  constructor(demands: Demand[], services: [string, number][], weightByLane: ReadonlyMap<string, number>) {
    this.weightByLane = weightByLane;
    this.pathByDemand = new Map(demands.map((demand) => [demand, listNodeIds(demand)]));
    this.serviceByNode = new Map(services);
    const activeIds = this.collectNodeIds(demands);
    const knownIds = new Set([...activeIds].filter((id) => this.serviceByNode.has(id)));
    for (const id of activeIds)
      if (!knownIds.has(id))
        this.serviceByNode.set(id, Math.round(this.computeMeanService(id, knownIds) ?? 0));
  }

  selectDemand(candidates: Demand[], depth = 0): Demand | undefined {
    if (candidates.length <= 1) return candidates[0];
    const groups = Map.groupBy(candidates, (demand) => this.pathByDemand.get(demand)?.[depth]);
    if (groups.has(undefined)) return candidates[0];
    const entries = Array.from(groups, ([id = '', group]) => {
      const demand = this.selectDemand(group, depth + 1) as Demand;
      const service = this.serviceByNode.get(id) ?? 0;
      return {
        id,
        weight: this.getWeight(id),
        service,
        baseService: ZERO_RATIO,
        grantUnits: demand[3],
        demand,
      };
    });
    return new EevdfQueue(entries).selectNext()?.demand;
  }

  recordService(demand: Demand, units: number): void {
    for (const id of this.pathByDemand.get(demand) ?? [])
      this.serviceByNode.set(id, (this.serviceByNode.get(id) ?? 0) + units);
  }

  /**
   * A node without demand keeps its service until it lags by one grant to each sibling. So a caller that awaits each call
   * keeps its lead or lag, and an idle lane banks nothing.
   */
  listServices(demands: Demand[]): [string, number][] {
    const activeIds = this.collectNodeIds(demands);
    const grantUnits = Math.max(0, ...demands.map((demand) => demand[3]));
    return [...this.serviceByNode].filter(([id, service]) => {
      if (activeIds.has(id)) return true;
      const meanService = this.computeMeanService(id, activeIds) ?? Number.POSITIVE_INFINITY;
      return service > meanService - grantUnits * this.getWeight(id);
    });
  }

  private collectNodeIds(demands: Demand[]): Set<string> {
    return new Set(demands.flatMap((demand) => this.pathByDemand.get(demand) ?? []));
  }

  /** The service that puts `nodeId` at the mean of its siblings in `otherIds`; undefined if it has none. */
  private computeMeanService(nodeId: string, otherIds: Set<string>): number | undefined {
    const parentId = getParentId(nodeId);
    let [totalService, totalWeight] = [0, 0];
    for (const id of otherIds) {
      if (getParentId(id) !== parentId) continue;
      totalService += this.serviceByNode.get(id) ?? 0;
      totalWeight += this.getWeight(id);
    }
    return totalWeight > 0 ? (totalService / totalWeight) * this.getWeight(nodeId) : undefined;
  }

  private getWeight(nodeId: string): number {
    return this.weightByLane.get(nodeId) ?? 1;
  }
}
