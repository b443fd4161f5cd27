import type { WaitReason } from '../../base/errors.ts';
import type { PathBalance, Row } from '../../ledger/row.ts';
import { ACTIVE, CLOSING, type Edge, type EdgeRecord } from '../../ledger/topology.ts';
import type { HeddleNode } from '../../node/heddle-node.ts';
import type { BudgetPage } from '../../protocol/budget-page.ts';
import { formatEdgeId } from '../../protocol/lane-charges.ts';
import { getParentLane, ROOT_LANE } from '../../protocol/lanes.ts';
import type { ReservationRequest } from '../../protocol/reservation-request.ts';
import type { CostTally } from './cost-tally.ts';
import { WaitQueue } from './wait-queue.ts';

/** The joint requests of one lane that wait outside its queue. */
export interface JointWaits {
  listTallies(): CostTally[];
  getWaitReason(): WaitReason;
  getOldestSeconds(): number;
}

/** A lane with the local member's balance and queue in it. The object's identity survives a change of weight. */
export class Lane {
  readonly name: string;
  /** Undefined for the root, which accepts no requests. */
  readonly parent: Lane | undefined;
  readonly queue = new WaitQueue();
  /** Joint requests that count as demand, because they follow one that waits in `queue`. */
  readonly backlogs = new Set<CostTally>();
  /** Only for statuses and snapshots. */
  readonly jointWaits = new Set<JointWaits>();
  /** `LaneTree` writes the next three fields. */
  children: Lane[] = [];
  balance: PathBalance;
  /** The lane's fraction of the budget when every lane is backlogged. */
  targetShare = 1;
  /** The part of the lane's allocation that belongs to the member's shard. `LaneScaler` writes it. */
  shardFraction = 1;
  /** The units requested by `advertise`. `BudgetAccount` writes it. */
  advertisedUnits = 0;

  constructor(name: string, parent: Lane | undefined, balance: PathBalance) {
    this.name = name;
    this.parent = parent;
    this.balance = balance;
  }

  get edge(): Edge {
    return this.balance.edge as Edge;
  }

  /** The weight with which the lane competes within the shard. */
  get shardWeight(): number {
    return this.edge.weight * this.shardFraction;
  }

  /** The request count and the units of `backlogs`. */
  sumBacklogs(): [requestCount: number, units: number] {
    const totals: [number, number] = [0, 0];
    for (const { requestCount, totalUnits } of this.backlogs) {
      totals[0] += requestCount;
      totals[1] += totalUnits;
    }
    return totals;
  }

  /** The request count and the units of all waiting requests, including joint ones. */
  sumWaitingRequests(): [requestCount: number, units: number] {
    let { requestCount, totalUnits } = this.queue;
    for (const waits of this.jointWaits) {
      for (const tally of waits.listTallies()) {
        requestCount += tally.requestCount;
        totalUnits += tally.totalUnits;
      }
    }
    return [requestCount, Math.min(totalUnits, Number.MAX_SAFE_INTEGER)];
  }

  /** The arrival of the oldest waiting request, in seconds on the monotonic clock. */
  getOldestSeconds(): number {
    return Math.min(
      this.queue.getOldestSeconds(),
      ...Array.from(this.jointWaits, (waits) => waits.getOldestSeconds()),
    );
  }

  /** The units that `request` needs from the root, at least 1; 0 if there is no request. */
  getShortfall(request: ReservationRequest | undefined): number {
    return request ? Math.max(1, request.cost - this.balance.availableUnits) : 0;
  }

  /** The service that the owner of `row` has received in this lane, for comparison with other members. */
  getMemberService(row: Row): number {
    const balance = row.balancesByPath.get(this.balance.path);
    return balance ? balance.issued - balance.returned + balance.wakeOffset : 0;
  }
}

/** Mirrors the lanes of a budget page in the ledger topology. A new weight or parent creates a new edge. */
export class LaneTree {
  readonly root: Lane;
  /** Parents precede their children. */
  lanesByName = new Map<string, Lane>();
  leaves = new Map<string, Lane>();
  private node: HeddleNode;

  constructor(node: HeddleNode) {
    this.node = node;
    this.root = new Lane(ROOT_LANE, undefined, node.row.rootBalance);
  }

  /** Moves the lanes of `page` to the ledger of a new generation. */
  replaceNode(node: HeddleNode, page: BudgetPage): void {
    this.node = node;
    this.root.balance = node.row.rootBalance;
    this.applyPage(page);
  }

  /** Returns the lanes that are no longer leaves. */
  applyPage(page: BudgetPage): Lane[] {
    const { node, root } = this;
    const replacedEdges = new Map(this.lanesByName.values().map(({ edge }) => [edge.id, edge]));
    const lanesByName = new Map<string, Lane>();
    root.children = [];
    for (const { lane: name, weight, since } of page.lanes) {
      const parent = lanesByName.get(getParentLane(name)) ?? root;
      const edge = node.deriveEdge(
        { id: formatEdgeId({ lane: name, since }), parent: parent.name, child: name, weight },
        ACTIVE,
      );
      const balance = node.row.getOrCreateBalance(parent.balance.path.getOrCreateChild(edge));
      const lane = this.lanesByName.get(name) ?? new Lane(name, parent, balance);
      lane.balance = balance;
      lane.children = [];
      parent.children.push(lane);
      replacedEdges.delete(edge.id);
      lanesByName.set(name, lane);
    }
    for (const parent of [root, ...lanesByName.values()]) {
      const totalWeight = parent.children.reduce((sum, { edge }) => sum + edge.weight, 0);
      for (const lane of parent.children)
        lane.targetShare = (parent.targetShare * lane.edge.weight) / totalWeight;
    }
    for (const edge of replacedEdges.values()) node.deriveEdge(edge.records[0] as EdgeRecord, CLOSING);
    const leaves = new Map([...lanesByName].filter(([, lane]) => lane.children.length === 0));
    const removedLeaves = [...this.leaves.values()].filter(({ name }) => !leaves.has(name));
    this.lanesByName = lanesByName;
    this.leaves = leaves;
    return removedLeaves;
  }
}
