import { Split, TriangleAlert, X } from 'lucide-react';
import { type CSSProperties, memo, type ReactElement, useMemo, useState } from 'react';
import type { PeerInfo } from '../../platform/browser/index.ts';
import { Card, Chip } from '../controls/containers.tsx';
import { InviteButton, OpenTabButton } from '../controls/invite.tsx';
import { Avatar, getHueStyle } from '../controls/member-label.tsx';
import { useSession, useThrottledState } from '../controls/session-context.ts';
import { type Size, useSize } from '../controls/use-size.ts';
import { useDisplayName } from '../model/display-identity.ts';
import { estimateLeaseRemainingMs, getLeaseMs, listRelevantPeers } from '../model/leases.ts';
import {
  buildGraph,
  computeLayout,
  getLocalLinkKind,
  type LinkKind,
  type MeshTopology,
  type NodePosition,
} from '../model/mesh-graph.ts';
import { formatCompactCount, formatDuration, formatQuantity } from '../model/numbers.ts';
import { isSharded, selectDisplayedBudget, selectDisplayedCluster } from '../model/selectors.ts';
import { PoolGauge } from './pool.tsx';
import { ShardSummary } from './shards.tsx';

const LINK_KINDS: LinkKind[] = ['direct', 'relayed', 'slow', 'unresponsive', 'lost'];

/** The minimum graph width per member for name labels. Below it, nodes display only initials. */
const LABEL_WIDTH_PX_MIN = { connected: 62, partitioned: 76 };
/** Above this peer count, round-trip times appear only in node labels, not on links. */
const RTT_LABELS_MAX = 3;

export function describeLink(peer: PeerInfo): string {
  if (peer.state !== 'alive') return peer.state;
  const route = peer.link === 'none' ? 'no link' : peer.link;
  const slowSuffix = getLocalLinkKind(peer) === 'slow' ? ', slow' : '';
  return `${route}${slowSuffix}${peer.rttMs === null ? '' : `, ${formatDuration(peer.rttMs)}`}`;
}

export function MeshPanel(): ReactElement {
  const fullSnapshot = useThrottledState((state) => selectDisplayedCluster(state).snapshot);
  const peers = useThrottledState((state) => listRelevantPeers(selectDisplayedCluster(state)));
  const snapshot = useMemo(() => ({ ...fullSnapshot, peers }), [fullSnapshot, peers]);
  const tabs = useThrottledState((state) => selectDisplayedCluster(state).tabs);
  const graph = useMemo(() => buildGraph({ snapshot, tabs }), [snapshot, tabs]);
  const scopeSuffix = useThrottledState(isSharded) ? ' in this shard' : '';
  const [frameRef, size] = useSize();
  const [reachableIds = [], unreachableIds] = graph.partitions;
  const isEveryUnreachableTabClosed = unreachableIds?.every((id) => snapshot.recoverable.includes(id));
  const partitionChip = unreachableIds && (
    <Chip severity="warning" icon={isEveryUnreachableTabClosed ? X : Split}>
      {isEveryUnreachableTabClosed
        ? formatQuantity(unreachableIds.length, 'closed tab')
        : `Partition: ${reachableIds.length} here, ${unreachableIds.length} apart`}
    </Chip>
  );
  return (
    <Card
      title="Mesh"
      className="mesh"
      subtitle={formatQuantity(snapshot.peers.length + 1, 'member') + scopeSuffix}
      actions={partitionChip}
    >
      <div className="mesh-body">
        {peers.length === 0 ? (
          <Introduction />
        ) : (
          <div ref={frameRef} className="mesh-frame">
            {size && <MeshGraph graph={graph} peers={peers} size={size} />}
          </div>
        )}
        <PoolGauge />
      </div>
      <ShardSummary />
      {peers.length > 0 && <LinkLegend />}
    </Card>
  );
}

function Introduction(): ReactElement {
  const { self } = useSession().cluster;
  return (
    <div className="introduction">
      <div className="introduction-members" aria-hidden>
        <span />
        <Avatar id={self} />
        <span />
      </div>
      <h3>One limit, shared by every tab</h3>
      <p>
        Heddle splits a budget, such as an API quota, among tabs and devices. Each spends only the units in
        its own hands, so together they never overspend, even when the network breaks.
      </p>
      <div className="button-row">
        <OpenTabButton isPrimary />
        <InviteButton />
      </div>
    </div>
  );
}

const LinkLegend = memo(function LinkLegend(): ReactElement {
  return (
    <ul className="legend" aria-label="Kinds of link">
      {LINK_KINDS.map((kind) => (
        <li key={kind}>
          <svg width="18" height="8" aria-hidden="true">
            <path className="mesh-link" data-kind={kind} d="M1 4h16" />
          </svg>
          {kind}
        </li>
      ))}
    </ul>
  );
});

function MeshGraph({
  graph,
  peers,
  size,
}: {
  graph: MeshTopology;
  peers: PeerInfo[];
  size: Size;
}): ReactElement {
  const { self } = useSession().cluster;
  const [hoveredId, setHoveredId] = useState<string>();
  const isPartitioned = graph.partitions.length > 1;
  const hasLabels =
    size.width / (peers.length + 1) >= LABEL_WIDTH_PX_MIN[isPartitioned ? 'partitioned' : 'connected'];
  const margin = hasLabels ? { x: 52, y: isPartitioned ? 62 : 58 } : { x: 24, y: 24 };
  const { regions, positions } = computeLayout(graph.partitions, size.width, size.height, margin);
  const getEndpoints = (sourceId: string, targetId: string): [NodePosition, NodePosition] => [
    positions.get(sourceId) as NodePosition,
    positions.get(targetId) as NodePosition,
  ];
  const highlightedId = hoveredId !== undefined && positions.has(hoveredId) ? hoveredId : self;

  // Links with the same `styleKey` share one SVG path, so the element count is independent of the link count.
  const pathDataByStyle = new Map<string, string>();
  const reachableIdSet = new Set(graph.partitions[0]);
  for (const { sourceId, targetId, kind } of graph.links) {
    const [sourcePosition, targetPosition] = getEndpoints(sourceId, targetId);
    const isHighlighted = sourceId === highlightedId || targetId === highlightedId;
    // In the compact layout, cross-partition links are omitted unless highlighted; the regions show the
    // partition.
    if (!hasLabels && !isHighlighted && reachableIdSet.has(sourceId) !== reachableIdSet.has(targetId))
      continue;
    const styleKey = `${kind} ${isHighlighted ? 'highlighted' : 'dimmed'}`;
    pathDataByStyle.set(
      styleKey,
      `${pathDataByStyle.get(styleKey) ?? ''}M${sourcePosition.x} ${sourcePosition.y}L${targetPosition.x} ${targetPosition.y}`,
    );
  }

  return (
    <div className="mesh-graph" data-compact={!hasLabels || undefined}>
      {isPartitioned &&
        regions.map(({ x, width }, index) => (
          <div
            key={x}
            className="partition-region"
            data-unreachable={index > 0 || undefined}
            style={{ left: x, width }}
          >
            {index === 0 ? 'This side' : 'Out of reach'}
          </div>
        ))}
      <svg width={size.width} height={size.height} aria-hidden="true">
        {[...pathDataByStyle].sort().map(([styleKey, pathData]) => (
          <path
            key={styleKey}
            className="mesh-link"
            data-kind={styleKey.split(' ')[0]}
            data-dimmed={styleKey.endsWith('dimmed') || undefined}
            d={pathData}
          />
        ))}
      </svg>
      {graph.links.map(({ sourceId, targetId, rttMs }) => {
        if (rttMs === null || peers.length > RTT_LABELS_MAX) return null;
        const [sourcePosition, targetPosition] = getEndpoints(sourceId, targetId);
        return (
          <span
            key={targetId}
            className="rtt-label"
            aria-hidden
            style={{
              left: (sourcePosition.x + targetPosition.x) / 2,
              top: (sourcePosition.y + targetPosition.y) / 2,
            }}
          >
            {formatDuration(rttMs)}
          </span>
        );
      })}
      <TransferAnimations positions={positions} />
      {[...positions].map(([id, position]) => {
        const peer = peers.find((candidate) => candidate.id === id);
        const statusText = peer ? describeLink(peer) : 'this tab';
        return (
          <MeshNode
            key={id}
            id={id}
            {...position}
            state={peer?.state}
            statusText={statusText}
            onHover={setHoveredId}
          />
        );
      })}
    </div>
  );
}

interface MeshNodeProps extends NodePosition {
  id: string;
  /** Undefined for the local member. */
  state: PeerInfo['state'] | undefined;
  statusText: string;
  onHover(id: string | undefined): void;
}

const MeshNode = memo(function MeshNode({
  id,
  x,
  y,
  isLabelAbove,
  state,
  statusText,
  onHover,
}: MeshNodeProps): ReactElement {
  const { stores } = useSession();
  const isControllable = useThrottledState(({ cluster }) => cluster.tabs.has(id));
  const name = useDisplayName(id);
  const leasePercent = useThrottledState((consoleState) => {
    const budget = selectDisplayedBudget(consoleState);
    const member = budget?.members.find((candidate) => candidate.id === id);
    if (!budget || !member) return undefined;
    const leaseMs = getLeaseMs(budget.spec);
    const remainingMs = estimateLeaseRemainingMs(member, leaseMs);
    return remainingMs === undefined ? undefined : Math.round((100 * remainingMs) / leaseMs);
  });
  const isTargeted = useThrottledState(({ view }) => view.networkTarget === id);
  return (
    <button
      type="button"
      className="mesh-node"
      data-state={state ?? 'self'}
      data-label-above={isLabelAbove || undefined}
      style={{ left: x, top: y, ...getHueStyle(id) }}
      aria-label={`${name}: ${statusText}${leasePercent === undefined ? '' : `, ${leasePercent}% of its lease left`}`}
      aria-pressed={isControllable ? isTargeted : undefined}
      title={isControllable ? 'Aim the network controls at this tab' : 'Not a console tab of this browser'}
      onClick={() => isControllable && stores.view.setState({ networkTarget: id })}
      onPointerEnter={() => onHover(id)}
      onPointerLeave={() => onHover(undefined)}
      onFocus={() => onHover(id)}
      onBlur={() => onHover(undefined)}
    >
      <Avatar id={id} />
      {leasePercent !== undefined && (
        <span className="lease-ring" style={{ '--lease-left': `${leasePercent}%` } as CSSProperties} />
      )}
      {state === 'unresponsive' && <TriangleAlert className="node-badge" aria-hidden />}
      {state === 'lost' && <X className="node-badge" aria-hidden />}
      <span className="node-label">
        <b className="truncate">{name}</b> <span>{statusText}</span>
      </span>
    </button>
  );
});

function TransferAnimations({
  positions,
}: {
  positions: Map<string, NodePosition>;
}): (ReactElement | null)[] {
  const animations = useThrottledState(({ history, view }) =>
    history.replay ? [] : view.transferAnimations,
  );
  return animations.map(({ id, from, to, units }) => {
    const [sourcePosition, targetPosition] = [positions.get(from), positions.get(to)];
    if (!sourcePosition || !targetPosition) return null;
    const style = {
      left: sourcePosition.x,
      top: sourcePosition.y,
      '--offset-x': `${targetPosition.x - sourcePosition.x}px`,
      '--offset-y': `${targetPosition.y - sourcePosition.y}px`,
    };
    return (
      <span key={id} className="transfer-label" aria-hidden style={style as CSSProperties}>
        {formatCompactCount(units)}
      </span>
    );
  });
}
