import { ZERO_RATIO } from '../../ledger/ratio.ts';
import { type EevdfEntry, EevdfQueue } from '../../policy/eevdf-queue.ts';
import type { LaneDemand } from '../demand/demand-tree.ts';
import type { Lane } from '../model/lane-tree.ts';

export interface LeafEntry extends EevdfEntry {
  readonly demand: LaneDemand;
}

interface InnerEntry extends EevdfEntry {
  readonly parent: InnerEntry | undefined;
  readonly children: (InnerEntry | LeafEntry)[];
  readonly shardFraction: number;
  /** The service that the lane's units in use will provide. */
  futureService: number;
  queue?: EevdfQueue<InnerEntry | LeafEntry>;
}

/** Hierarchical EEVDF over a lane tree. The next grant of a lane is that of the entry selected within it. */
export class LaneQueue {
  private readonly root: InnerEntry;
  private readonly entryByLane = new Map<Lane, InnerEntry>();
  private selectedParent: InnerEntry;

  /** Each of a demand's `unitsInUse` counts as `lookaheadFactor` additional units of service. */
  constructor(
    demands: readonly LaneDemand[],
    getFirstGrant: (demand: LaneDemand) => number,
    lookaheadFactor = 0,
  ) {
    this.root = {
      id: '',
      weight: 1,
      service: 0,
      baseService: ZERO_RATIO,
      grantUnits: 0,
      shardFraction: 1,
      futureService: 0,
      parent: undefined,
      children: [],
    };
    this.selectedParent = this.root;
    for (const demand of demands) {
      const futureService = lookaheadFactor * demand.unitsInUse;
      const service = demand.service + futureService;
      const laneEntry = this.getOrCreateEntry(demand.lane);
      laneEntry.children.push({
        id: demand.peerId,
        weight: 1,
        service,
        baseService: ZERO_RATIO,
        grantUnits: getFirstGrant(demand),
        demand,
      });
      for (let entry = laneEntry; futureService > 0 && entry.parent; entry = entry.parent)
        entry.futureService += futureService;
    }
    this.buildQueues(this.root);
  }

  selectEntry(): LeafEntry | undefined {
    for (let parent = this.root; ; ) {
      const entry = parent.queue?.selectNext();
      this.selectedParent = parent;
      if (!entry || 'demand' in entry) return entry;
      parent = entry;
    }
  }

  /** Adds `units` of service to the selected entry and its ancestors. A `nextGrant` of 0 removes the entry. */
  recordService(units: number, nextGrant: number): void {
    let grant = nextGrant;
    for (let entry: InnerEntry | undefined = this.selectedParent; entry?.queue; entry = entry.parent) {
      entry.queue.recordService(units, grant);
      grant = entry.queue.selectNext()?.grantUnits ?? 0;
    }
  }

  private getOrCreateEntry(lane: Lane): InnerEntry {
    if (!lane.parent) return this.root;
    let entry = this.entryByLane.get(lane);
    if (!entry) {
      const { id, weight, service, baseService } = lane.edge;
      const parent = this.getOrCreateEntry(lane.parent);
      entry = {
        id,
        weight,
        service,
        baseService,
        grantUnits: 0,
        shardFraction: lane.shardFraction,
        futureService: 0,
        parent,
        children: [],
      };
      parent.children.push(entry);
      this.entryByLane.set(lane, entry);
    }
    return entry;
  }

  private buildQueues(entry: InnerEntry): void {
    const lanes = entry.children.filter((child) => 'children' in child);
    const fractionMax = lanes.reduce((fraction, lane) => Math.max(fraction, lane.shardFraction), 0);
    for (const lane of lanes) {
      // It is scaled as `LaneScaler` scales past service.
      lane.service += Math.round(lane.futureService * (fractionMax / lane.shardFraction));
      this.buildQueues(lane);
    }
    entry.queue = new EevdfQueue(entry.children);
    entry.grantUnits = entry.queue.selectNext()?.grantUnits ?? 0;
  }
}
