import { addRatios, ZERO_RATIO } from '../ledger/ratio.ts';
import type { PathBalance } from '../ledger/row.ts';
import { type Edge, type EdgeRecord, Path } from '../ledger/topology.ts';
import type { RowWriter } from '../ledger/writer.ts';
import { type EevdfEntry, EevdfQueue } from './eevdf-queue.ts';
import { getLag, getVirtualTime, limitDenominator } from './virtual-time.ts';

export interface Demand {
  targetOutstanding: number;
  maximumUsefulGrant: number;
}

export interface PolicyConfig {
  quantum: number;
  /** The wake credit: the maximum lag, in units of service, that an edge keeps when its demand resumes. */
  sleeperCredit: number;
  perChildOutstandingCap: number;
}

export type DemandLookup = (edge: Edge) => Demand | undefined;

export function isDemanding(edge: Edge, demand: Demand | undefined): boolean {
  return (demand?.targetOutstanding ?? 0) > edge.outstanding;
}

interface ChildState {
  readonly edge: Edge;
  readonly path: Path;
  demand: Demand | undefined;
  /** The result of `isDemanding` at the start of the previous `scheduleChildren`; undefined for a new edge. */
  wasDemanding: boolean | undefined;
}

interface ChildQueueEntry extends EevdfEntry {
  readonly maxGrantUnits: number;
  remainingDemand: number;
  readonly balance: PathBalance;
}

/** Delegates one peer's holdings at a parent group to its children, in EEVDF order. */
export class Scheduler {
  /** A cache for `getChildren`. An item is valid while its `version` equals `Topology.version`. */
  private readonly childrenByParent = new Map<string, { version: number; children: ChildState[] }>();
  private readonly writer: RowWriter;
  private readonly config: PolicyConfig;

  constructor(writer: RowWriter, config: PolicyConfig) {
    this.writer = writer;
    this.config = config;
  }

  /** Delegates the available units at `parent`, and returns the number of grants. */
  scheduleChildren(parent: string, getDemand: DemandLookup): number {
    const { writer, config } = this;
    const { topology } = writer.ledger;
    const parentPath = topology.resolvePath(parent);
    if (!(parentPath instanceof Path)) return 0;
    const children = this.getChildren(parent, parentPath);
    for (const child of children) child.demand = getDemand(child.edge);
    this.applyWakeClamp(children);

    const parentBalance = writer.row.getOrCreateBalance(parentPath);
    const entries: ChildQueueEntry[] = [];
    for (const { edge, path, demand } of children) {
      if (!demand) continue;
      const maxGrantUnits = Math.min(config.quantum, demand.maximumUsefulGrant);
      const remainingDemand =
        Math.min(demand.targetOutstanding, config.perChildOutstandingCap) - edge.outstanding;
      const grantUnits = Math.min(maxGrantUnits, remainingDemand, parentBalance.availableUnits);
      if (grantUnits <= 0) continue;
      const { id, weight, service, baseService } = edge;
      const balance = writer.row.getOrCreateBalance(path);
      entries.push({
        id,
        weight,
        service,
        baseService,
        grantUnits,
        maxGrantUnits,
        remainingDemand,
        balance,
      });
    }
    const queue = new EevdfQueue(entries);
    let largestGrant = getLargestGrant(entries);
    let grantCount = 0;
    for (let entry = queue.selectNext(); entry; entry = queue.selectNext()) {
      const grantUnits = entry.grantUnits;
      writer.delegateFromParent(entry.balance, grantUnits);
      grantCount++;
      const availableUnits = parentBalance.availableUnits;
      if (availableUnits === 0) break;
      entry.remainingDemand -= grantUnits;
      queue.recordService(grantUnits, Math.min(entry.maxGrantUnits, entry.remainingDemand, availableUnits));
      if (availableUnits < largestGrant) {
        queue.capGrants(availableUnits);
        largestGrant = getLargestGrant(entries);
      }
    }
    return grantCount;
  }

  /** Returns the active edges of `parent`, except those whose child group has a topology conflict. */
  private getChildren(parent: string, parentPath: Path): ChildState[] {
    const { topology } = this.writer.ledger;
    const cacheItem = this.childrenByParent.get(parent);
    if (cacheItem?.version === topology.version) return cacheItem.children;
    const wasDemandingByEdge = new Map(
      cacheItem?.children.map(({ edge, wasDemanding }) => [edge, wasDemanding]),
    );
    const children = topology
      .getActiveChildEdges(parent)
      .map((edge) => ({
        edge,
        path: parentPath.getOrCreateChild(edge),
        demand: undefined,
        wasDemanding: wasDemandingByEdge.get(edge),
      }))
      .filter(({ edge, path }) => topology.resolvePath((edge.records[0] as EdgeRecord).child) === path);
    this.childrenByParent.set(parent, { version: topology.version, children });
    return children;
  }

  /**
   * Sets the `initialService` of each new edge, and increases the `wakeOffset` of each edge whose demand has
   * resumed, to match the virtual time. Otherwise they would receive service for a period without demand.
   */
  private applyWakeClamp(children: readonly ChildState[]): void {
    const newOrWakingEdges: Edge[] = [];
    const demandingEdges: Edge[] = [];
    const idleEdges: Edge[] = [];
    for (const child of children) {
      const { edge } = child;
      const hasDemand = isDemanding(edge, child.demand);
      const isWaking = hasDemand && child.wasDemanding === false;
      child.wasDemanding = hasDemand;
      (isWaking || !edge.initialService ? newOrWakingEdges : hasDemand ? demandingEdges : idleEdges).push(
        edge,
      );
    }
    if (newOrWakingEdges.length === 0) return;
    const virtualTime = getVirtualTime(demandingEdges, idleEdges);
    for (const edge of newOrWakingEdges) {
      if (!edge.initialService) {
        const initialService = virtualTime
          ? getLag({ weight: edge.weight, service: 0, baseService: ZERO_RATIO }, virtualTime, 0)
          : ZERO_RATIO;
        this.writer.writeServiceOffsets(edge, limitDenominator(initialService), ZERO_RATIO);
      } else if (virtualTime) {
        const wakeOffset = addRatios(edge.wakeOffset, getLag(edge, virtualTime, this.config.sleeperCredit));
        this.writer.writeServiceOffsets(edge, edge.initialService, limitDenominator(wakeOffset));
      }
    }
  }
}

function getLargestGrant(entries: readonly EevdfEntry[]): number {
  return entries.reduce((maximum, entry) => Math.max(maximum, entry.grantUnits), 0);
}
