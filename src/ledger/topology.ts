import { checkInteger, checkName, checkObject } from '../base/check.ts';
import { HeddleError } from '../base/errors.ts';
import { PATH_DEPTH_MAX } from './entry.ts';
import { addRatios, isRatioLess, type Ratio, ZERO_RATIO } from './ratio.ts';

export interface EdgeRecord {
  id: string;
  parent: string;
  child: string;
  weight: number;
}

export const LIFECYCLES = ['prepared', 'active', 'closing', 'retired'] as const;
export const PREPARED = 0;
export const ACTIVE = 1;
export const CLOSING = 2;
export const RETIRED = 3;
export type Lifecycle = 0 | 1 | 2 | 3;

/** An edge, with its counters summed over all peers. Counters may be merged before any `EdgeRecord`. */
export class Edge {
  /** Sorted by `getRecordKey`. More than one record is a `duplicate-edge-id` conflict. */
  records: EdgeRecord[] = [];
  weight = 1;
  lifecycle: Lifecycle = PREPARED;
  issued = 0;
  returned = 0;
  spent = 0;
  /** `baseService` is `initialService + wakeOffset`. All three are virtual service multiplied by `weight`. */
  initialService: Ratio | undefined;
  wakeOffset = ZERO_RATIO;
  baseService = ZERO_RATIO;
  /** Every known path that ends with this edge. */
  readonly paths: Path[] = [];
  readonly id: string;

  constructor(id: string) {
    this.id = id;
  }

  get service(): number {
    return this.issued - this.returned;
  }

  get outstanding(): number {
    return this.issued - this.returned - this.spent;
  }

  /**
   * Keeps the maximum `wakeOffset` and the minimum `initialService`: a greater one includes service that the
   * counters also record. Returns whether either changed.
   */
  mergeServiceOffsets(initialService: Ratio, wakeOffset: Ratio): boolean {
    const isInitialServiceLower = !this.initialService || isRatioLess(initialService, this.initialService);
    const isWakeOffsetHigher = isRatioLess(this.wakeOffset, wakeOffset);
    if (isInitialServiceLower) this.initialService = initialService;
    if (isWakeOffsetHigher) this.wakeOffset = wakeOffset;
    this.baseService = addRatios(this.initialService ?? ZERO_RATIO, this.wakeOffset);
    return isInitialServiceLower || isWakeOffsetHigher;
  }
}

/** A sequence of edges from the root. Paths are interned, so they can be compared by identity. */
export class Path {
  readonly edgeIds: string[];
  private readonly childrenByEdge = new Map<Edge, Path>();
  readonly parent: Path | undefined;
  readonly edges: readonly Edge[];

  constructor(parent: Path | undefined, edges: readonly Edge[]) {
    this.parent = parent;
    this.edges = edges;
    this.edgeIds = edges.map(({ id }) => id);
  }

  getOrCreateChild(edge: Edge): Path {
    let path = this.childrenByEdge.get(edge);
    if (!path) {
      path = new Path(this, [...this.edges, edge]);
      this.childrenByEdge.set(edge, path);
      edge.paths.push(path);
    }
    return path;
  }
}

interface Group {
  inboundEdges: Set<Edge>;
  outboundEdges: Set<Edge>;
}

/** A group's path from the root, or the reason why it has none. */
export type PathResolution = Path | 'detached' | 'conflict' | 'cycle';

export function checkEdgeRecord(fieldName: string, record: EdgeRecord): EdgeRecord {
  checkObject(fieldName, record);
  const id = checkName(`${fieldName}.id`, record.id);
  const parent = checkName(`${fieldName}.parent`, record.parent);
  const child = checkName(`${fieldName}.child`, record.child);
  if (parent === child)
    throw new HeddleError(
      'invalid-topology',
      `${fieldName} is a cycle: parent and child are both "${child}".`,
    );
  return { id, parent, child, weight: checkInteger(`${fieldName}.weight`, record.weight, 1) };
}

const getRecordKey = ({ parent, child, weight }: EdgeRecord): string =>
  JSON.stringify([parent, child, weight]);

export const compareById = (a: { id: string }, b: { id: string }): number =>
  a.id < b.id ? -1 : a.id > b.id ? 1 : 0;

/** The graph of groups, merged from every peer. Concurrent edits can make it something other than a tree. */
export class Topology {
  readonly rootPath = new Path(undefined, []);
  readonly edges = new Map<string, Edge>();
  readonly groups = new Map<string, Group>();
  /** Incremented whenever an edge's `records` or `lifecycle` changes. */
  version = 0;
  private readonly resolutionsByGroup = new Map<string, PathResolution>();
  private readonly activeEdgesByParent = new Map<string, Edge[]>();
  readonly rootGroup: string;

  constructor(rootGroup: string) {
    this.rootGroup = rootGroup;
    this.getOrCreateGroup(rootGroup);
  }

  getOrCreateEdge(id: string): Edge {
    let edge = this.edges.get(id);
    if (!edge) {
      edge = new Edge(id);
      this.edges.set(id, edge);
    }
    return edge;
  }

  getOrCreatePath(edgeIds: readonly string[]): Path {
    return edgeIds.reduce((path, id) => path.getOrCreateChild(this.getOrCreateEdge(id)), this.rootPath);
  }

  mergeEdge(record: EdgeRecord, lifecycle: Lifecycle): boolean {
    const edge = this.getOrCreateEdge(record.id);
    const isKnownRecord = edge.records.some(
      (otherRecord) => getRecordKey(otherRecord) === getRecordKey(record),
    );
    if (isKnownRecord && lifecycle <= edge.lifecycle) return false;
    if (!isKnownRecord) {
      edge.records = [...edge.records, record].sort((a, b) => (getRecordKey(a) < getRecordKey(b) ? -1 : 1));
      edge.weight = (edge.records[0] as EdgeRecord).weight;
      this.getOrCreateGroup(record.parent).outboundEdges.add(edge);
      this.getOrCreateGroup(record.child).inboundEdges.add(edge);
    }
    if (lifecycle > edge.lifecycle) edge.lifecycle = lifecycle;
    this.version++;
    this.resolutionsByGroup.clear();
    this.activeEdgesByParent.clear();
    return true;
  }

  /** Returns the active edges whose parent is `group`, sorted by id. */
  getActiveChildEdges(group: string): readonly Edge[] {
    let edges = this.activeEdgesByParent.get(group);
    if (!edges) {
      const outboundEdges = this.groups.get(group)?.outboundEdges;
      if (!outboundEdges) return [];
      edges = [...outboundEdges].filter((edge) => edge.lifecycle === ACTIVE).sort(compareById);
      this.activeEdgesByParent.set(group, edges);
    }
    return edges;
  }

  getInboundEdges(group: string, lifecycle?: Lifecycle): Edge[] {
    const edges = [...(this.groups.get(group)?.inboundEdges ?? [])];
    return edges.filter((edge) => lifecycle === undefined || edge.lifecycle === lifecycle).sort(compareById);
  }

  /** Follows each group's single active inbound edge or, if it has none, its closing edge with the greatest id. */
  resolvePath(group: string): PathResolution {
    if (group === this.rootGroup) return this.rootPath;
    let resolution = this.resolutionsByGroup.get(group);
    if (!resolution) {
      resolution = this.walkToRoot(group);
      if (this.groups.has(group)) this.resolutionsByGroup.set(group, resolution);
    }
    return resolution;
  }

  private walkToRoot(group: string): PathResolution {
    const edges: Edge[] = [];
    for (let currentGroup = group; currentGroup !== this.rootGroup; ) {
      const activeEdges = this.getInboundEdges(currentGroup, ACTIVE);
      const edge = activeEdges[0] ?? this.getInboundEdges(currentGroup, CLOSING).at(-1);
      if (!edge) return 'detached';
      if (edges.includes(edge)) return 'cycle';
      if (activeEdges.length > 1 || edge.records.length > 1 || edges.length === PATH_DEPTH_MAX)
        return 'conflict';
      edges.push(edge);
      currentGroup = (edge.records[0] as EdgeRecord).parent;
    }
    return edges.reduceRight((path, edge) => path.getOrCreateChild(edge), this.rootPath);
  }

  /** Returns `group` and all its ancestors along active edges. */
  getAncestors(group: string): Set<string> {
    const ancestors = new Set([group]);
    for (const currentGroup of ancestors) {
      for (const edge of this.getInboundEdges(currentGroup, ACTIVE))
        for (const { parent } of edge.records) ancestors.add(parent);
    }
    return ancestors;
  }

  /** Throws `invalid-topology` if activating the edge would create a cycle or exceed `PATH_DEPTH_MAX`. */
  checkAttachable({ id, parent, child }: EdgeRecord): void {
    const ancestors = this.getAncestors(parent);
    if (child === this.rootGroup || ancestors.has(child)) {
      throw new HeddleError(
        'invalid-topology',
        `edge "${id}" creates a cycle: "${child}" would be its own ancestor.`,
      );
    }
    if (ancestors.size > PATH_DEPTH_MAX) {
      throw new HeddleError(
        'invalid-topology',
        `edge "${id}" is more than ${PATH_DEPTH_MAX} edges below the root.`,
      );
    }
  }

  private getOrCreateGroup(id: string): Group {
    let group = this.groups.get(id);
    if (!group) {
      group = { inboundEdges: new Set(), outboundEdges: new Set() };
      this.groups.set(id, group);
    }
    return group;
  }
}
