import { pointRadial } from 'd3-shape';
import type { PeerInfo } from '../../platform/browser/index.ts';
import type { ClusterView } from './stores.ts';

export type LinkKind = 'direct' | 'relayed' | 'slow' | 'unresponsive' | 'lost';

export interface MeshLink {
  sourceId: string;
  targetId: string;
  kind: LinkKind;
  /** Null unless the link connects this tab to a peer in state `alive`. */
  rttMs: number | null;
}

export interface MeshTopology {
  links: MeshLink[];
  /** Member ids: those reachable from this tab, then the unreachable ones if there are any. */
  partitions: string[][];
}

const SLOW_RTT_MS = 150;

const isLinkUp = (kind: LinkKind): boolean => kind !== 'unresponsive' && kind !== 'lost';

export function getLocalLinkKind({ state, link, rttMs }: PeerInfo): LinkKind {
  if (state !== 'alive') return state;
  if ((rttMs ?? 0) >= SLOW_RTT_MS) return 'slow';
  return link === 'direct' ? 'direct' : 'relayed';
}

/** Derives a link's kind from the reports of `source` and `target`. Undefined if neither has a report. */
function getRemoteLinkKind(
  source: PeerInfo,
  target: PeerInfo,
  tabs: ClusterView['tabs'],
): LinkKind | undefined {
  const getUnreachableIds = (peer: PeerInfo) =>
    peer.state === 'alive' ? peer.cannotHear : tabs.get(peer.id)?.cannotHear;
  const [unreachableFromSource, unreachableFromTarget] = [
    getUnreachableIds(source),
    getUnreachableIds(target),
  ];
  if (!unreachableFromSource && !unreachableFromTarget) return undefined;
  if (unreachableFromSource?.includes(target.id) || unreachableFromTarget?.includes(source.id)) {
    return source.state === 'lost' || target.state === 'lost' ? 'lost' : 'unresponsive';
  }
  const getRoundTripDelayMs = (peer: PeerInfo): number => 2 * (tabs.get(peer.id)?.shape.latencyMs ?? 0);
  if (getRoundTripDelayMs(source) + getRoundTripDelayMs(target) >= SLOW_RTT_MS) return 'slow';
  return source.relayedTo.includes(target.id) || target.relayedTo.includes(source.id) ? 'relayed' : 'direct';
}

export function buildGraph({ snapshot, tabs }: Pick<ClusterView, 'snapshot' | 'tabs'>): MeshTopology {
  const { self, peers } = snapshot;
  const links = peers.flatMap((peer, index): MeshLink[] => [
    {
      sourceId: self,
      targetId: peer.id,
      kind: getLocalLinkKind(peer),
      rttMs: peer.state === 'alive' ? peer.rttMs : null,
    },
    ...peers.slice(index + 1).flatMap((otherPeer) => {
      const kind = getRemoteLinkKind(peer, otherPeer, tabs);
      return kind ? [{ sourceId: peer.id, targetId: otherPeer.id, kind, rttMs: null }] : [];
    }),
  ]);
  // Replication is transitive, so one working link to any member of `reachableIds` makes a member reachable.
  const reachableIds = new Set([self]);
  for (const id of reachableIds) {
    for (const { sourceId, targetId, kind } of links) {
      if (isLinkUp(kind) && (sourceId === id || targetId === id)) reachableIds.add(sourceId).add(targetId);
    }
  }
  const memberIds = [self, ...peers.map(({ id }) => id).sort()];
  const partitions = [
    memberIds.filter((id) => reachableIds.has(id)),
    memberIds.filter((id) => !reachableIds.has(id)),
  ];
  return { links, partitions: partitions.filter((partition) => partition.length > 0) };
}

export interface NodePosition {
  x: number;
  y: number;
  /** True for nodes in the upper half of the ellipse, so that the label does not overlap the links. */
  isLabelAbove: boolean;
}

export interface MeshLayout {
  regions: { x: number; width: number }[];
  positions: Map<string, NodePosition>;
}

const PARTITION_GAP_PX = 12;
const PARTITION_TITLE_HEIGHT_PX = 20;

/**
 * Assigns each partition a column whose width grows with its member count, and positions its members on an
 * ellipse.
 */
export function computeLayout(
  partitions: string[][],
  width: number,
  height: number,
  margin: { x: number; y: number },
): MeshLayout {
  const weights = partitions.map((partition) => Math.sqrt(partition.length) + 0.3);
  const widthPerWeight =
    (width - PARTITION_GAP_PX * (partitions.length - 1)) /
    weights.reduce((total, weight) => total + weight, 0);
  const layout: MeshLayout = { regions: [], positions: new Map() };
  const titleHeight = partitions.length > 1 ? PARTITION_TITLE_HEIGHT_PX : 0;
  let x = 0;
  partitions.forEach((partition, index) => {
    const region = { x, width: (weights[index] ?? 0) * widthPerWeight };
    // Two members are aligned horizontally if there is one partition, otherwise vertically.
    const startAngle = partition.length === 2 && partitions.length === 1 ? -Math.PI / 2 : 0;
    const unitPoints = partition.map((_, memberIndex) =>
      pointRadial(startAngle + (2 * Math.PI * memberIndex) / partition.length, partition.length > 1 ? 1 : 0),
    );
    const yCoordinates = unitPoints.map(([, y]) => y);
    const [minY, maxY] = [Math.min(...yCoordinates), Math.max(...yCoordinates)];
    const radiusY = (height - titleHeight - 2 * margin.y) / Math.max(1, maxY - minY);
    const radiusX = Math.max(
      0,
      Math.min(region.width / 2 - margin.x, radiusY * (partition.length > 4 ? 2 : 1.1)),
    );
    unitPoints.forEach(([unitX, unitY], memberIndex) => {
      layout.positions.set(partition[memberIndex] ?? '', {
        x: Math.round(x + region.width / 2 + unitX * radiusX),
        y: Math.round((height + titleHeight) / 2 + (unitY - (minY + maxY) / 2) * radiusY),
        isLabelAbove: unitY < -0.1,
      });
    });
    layout.regions.push(region);
    x += region.width + PARTITION_GAP_PX;
  });
  return layout;
}
