import { getParentLane, ROOT_LANE } from '../../protocol/lanes.ts';
import type { ShardLoad } from './shard-usage.ts';

/** A lane, or one shard's members in a leaf lane. */
interface ShareNode {
  weight: number;
  capUnits: number;
  units: number;
  children: ShareNode[];
}

function createNode(weight: number, capUnits = 0): ShareNode {
  return { weight, capUnits, units: 0, children: [] };
}

/** Weighted max-min fairness: a child that needs less than its share leaves the rest to its siblings. */
function distributeUnits(node: ShareNode, units: number): void {
  node.units = Math.min(node.capUnits, units);
  const children = node.children.sort(
    (left, right) => left.capUnits / left.weight - right.capUnits / right.weight,
  );
  let remainingUnits = node.units;
  let remainingWeight = children.reduce((sum, { weight }) => sum + weight, 0);
  for (const child of children) {
    distributeUnits(child, (remainingUnits * child.weight) / remainingWeight);
    remainingUnits = Math.max(0, remainingUnits - child.units);
    remainingWeight -= child.weight;
  }
}

function listAncestry(lane: string): string[] {
  return lane === ROOT_LANE ? [lane] : [...listAncestry(getParentLane(lane)), lane];
}

/**
 * Divides units as EEVDF does over time: among lanes by weight, and equally among the members in a lane, whichever
 * shards they are in.
 */
export class ShardShares {
  private readonly nodesByLane = new Map<string, ShareNode>();
  private readonly leavesByShard = new Map<number, Map<string, ShareNode>>();

  constructor(
    loadsByShard: ReadonlyMap<number, ShardLoad>,
    weightByLane: ReadonlyMap<string, number>,
    units: number,
  ) {
    const root = createNode(1);
    this.nodesByLane.set(ROOT_LANE, root);
    const pathsByLane = new Map<string, ShareNode[]>();
    for (const [shardId, { lanes }] of loadsByShard) {
      const leaves = new Map<string, ShareNode>();
      this.leavesByShard.set(shardId, leaves);
      for (const [lane, { memberCount, capUnits }] of lanes) {
        if (!weightByLane.has(lane)) continue;
        const path = pathsByLane.getOrInsertComputed(lane, () => this.createPath(lane, weightByLane));
        const leaf = createNode(memberCount, capUnits);
        for (const node of path) node.capUnits += capUnits;
        path.at(-1)?.children.push(leaf);
        leaves.set(lane, leaf);
      }
    }
    distributeUnits(root, units);
  }

  /** The units that are allocated to `shardId`, and the most that it could use. */
  getShardTotals(shardId: number): { units: number; capUnits: number } {
    const totals = { units: 0, capUnits: 0 };
    for (const { units, capUnits } of this.leavesByShard.get(shardId)?.values() ?? []) {
      totals.units += units;
      totals.capUnits += capUnits;
    }
    return totals;
  }

  /** Whether `shardId` has all that it could use in some lane, up to rounding. */
  hasCappedLane(shardId: number): boolean {
    return [...(this.leavesByShard.get(shardId)?.values() ?? [])].some(
      ({ units, capUnits }) => Math.round(units) >= capUnits,
    );
  }

  /** The part of each lane's allocation that belongs to `shardId`, for the lanes that it shares with other shards. */
  listLaneFractions(shardId: number): [lane: string, fraction: number][] {
    const unitsByLane = new Map<string, number>();
    for (const [leafLane, { units }] of this.leavesByShard.get(shardId) ?? [])
      for (const lane of listAncestry(leafLane).slice(1))
        unitsByLane.set(lane, (unitsByLane.get(lane) ?? 0) + units);
    return Array.from(unitsByLane, ([lane, units]): [string, number] => [
      lane,
      Number((units / (this.nodesByLane.get(lane)?.units ?? 0)).toPrecision(3)),
    ]).filter(([, fraction]) => fraction > 0 && fraction < 1);
  }

  private createPath(leafLane: string, weightByLane: ReadonlyMap<string, number>): ShareNode[] {
    return listAncestry(leafLane).map((lane) =>
      this.nodesByLane.getOrInsertComputed(lane, () => {
        const node = createNode(weightByLane.get(lane) ?? 1);
        this.nodesByLane.get(getParentLane(lane))?.children.push(node);
        return node;
      }),
    );
  }
}
