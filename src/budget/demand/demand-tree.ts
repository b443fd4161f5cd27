import type { Row } from '../../ledger/row.ts';
import type { Edge } from '../../ledger/topology.ts';
import { compareVirtualService, type WeightedService } from '../../policy/virtual-time.ts';
import type { Lane } from '../model/lane-tree.ts';

export interface DemandAmount {
  /** The root units that the next request needs. */
  readonly nextShortfall: number;
  /** 0 for advertised demand, which accepts any amount. */
  readonly requestCount: number;
  readonly units: number;
}

/** One member's demand in one lane. The scheduler treats members as equal-weight children of the lane. */
export interface LaneDemand extends DemandAmount {
  readonly peerId: string;
  readonly lane: Lane;
  readonly service: number;
  /** The member's earmarks in the lane, plus its part of the charges that will renew. */
  readonly unitsInUse: number;
}

interface SiblingGroup {
  readonly lanes: Set<Lane>;
  totalWeight: number;
  /** The edge with the least virtual service at the last search, and its service at that time. */
  cachedMinimum?: { edge: Edge; service: WeightedService };
}

/** Demands indexed by lane, with the ancestors of those lanes. */
export class DemandTree {
  private readonly childrenByParent = new Map<Lane, SiblingGroup>();
  private readonly demandsByLeaf: Map<Lane, LaneDemand[]>;
  private shareByPeerId: Map<string, number> | undefined;

  constructor(demands: readonly LaneDemand[]) {
    this.demandsByLeaf = Map.groupBy(demands, ({ lane }) => lane);
    for (const leaf of this.demandsByLeaf.keys()) {
      for (let lane = leaf; lane.parent && !this.hasDemand(lane); lane = lane.parent) {
        const siblings = this.childrenByParent.get(lane.parent) ?? { lanes: new Set(), totalWeight: 0 };
        siblings.lanes.add(lane);
        siblings.totalWeight += lane.shardWeight;
        this.childrenByParent.set(lane.parent, siblings);
      }
    }
  }

  hasDemand(lane: Lane): boolean {
    return this.childrenByParent.get(lane.parent as Lane)?.lanes.has(lane) ?? false;
  }

  getChildren(parent: Lane): Lane[] {
    return [...(this.childrenByParent.get(parent)?.lanes ?? [])];
  }

  getLeafDemands(leaf: Lane): readonly LaneDemand[] {
    return this.demandsByLeaf.get(leaf) ?? [];
  }

  /**
   * Whether the owner of `row` in `leaf`, or an ancestor lane, leads a competitor by more than its part of
   * `slackUnits`. Parts are proportional to weights, so all may lead by the same time, and by at least one unit.
   */
  exceedsSlack(leaf: Lane, row: Row, slackUnits: number): boolean {
    if (this.demandsByLeaf.size === 0) return false;
    const competitors = this.getLeafDemands(leaf).filter(({ peerId }) => peerId !== row.peerId);
    const laneSlack = this.getLaneSlack(leaf, slackUnits);
    if (laneSlack === undefined) return true;
    const serviceMin = leaf.getMemberService(row) - Math.max(1, laneSlack / (competitors.length + 1));
    return competitors.some(({ service }) => service < serviceMin);
  }

  /** The fraction of the budget that `peerId` is entitled to while these demands last. */
  getMemberShare(peerId: string): number {
    if (!this.shareByPeerId) {
      const shares = new Map<string, number>();
      for (const [leaf, demands] of this.demandsByLeaf) {
        let share = 1 / demands.length;
        for (let lane = leaf; lane.parent; lane = lane.parent) share *= this.getWeightFraction(lane);
        for (const demand of demands) shares.set(demand.peerId, (shares.get(demand.peerId) ?? 0) + share);
      }
      this.shareByPeerId = shares;
    }
    return this.shareByPeerId.get(peerId) ?? 0;
  }

  /** The weight of `lane`, divided by the total weight of `lane` and its siblings with demand. */
  private getWeightFraction(lane: Lane): number {
    const weight = lane.shardWeight;
    const totalWeight = this.childrenByParent.get(lane.parent as Lane)?.totalWeight ?? 0;
    return weight / (totalWeight + (this.hasDemand(lane) ? 0 : weight));
  }

  /** The part of `slackUnits` for `lane`; undefined if `lane` or an ancestor leads by more than its part. */
  private getLaneSlack(lane: Lane, slackUnits: number): number | undefined {
    if (!lane.parent) return slackUnits;
    const parentSlack = this.getLaneSlack(lane.parent, slackUnits);
    if (parentSlack === undefined) return undefined;
    const laneSlack = parentSlack * this.getWeightFraction(lane);
    const siblings = this.childrenByParent.get(lane.parent);
    return siblings && leadsAnySibling(lane.edge, Math.max(1, Math.round(laneSlack)), siblings)
      ? undefined
      : laneSlack;
  }
}

/** Service only increases, so the minimum is searched again only when the cached edge is no longer behind. */
function leadsAnySibling(edge: Edge, units: number, siblings: SiblingGroup): boolean {
  const isAhead = (other: WeightedService): boolean => compareVirtualService(edge, -units, other, 0) > 0;
  const { cachedMinimum } = siblings;
  if (cachedMinimum && !isAhead(cachedMinimum.service)) return false;
  if (cachedMinimum && isAhead(cachedMinimum.edge)) return true;
  const edges = Array.from(siblings.lanes, (lane) => lane.edge);
  const minimum = edges.reduce((left, right) =>
    compareVirtualService(right, 0, left, 0) < 0 ? right : left,
  );
  siblings.cachedMinimum = {
    edge: minimum,
    service: { weight: minimum.weight, service: minimum.service, baseService: minimum.baseService },
  };
  return isAhead(minimum);
}
