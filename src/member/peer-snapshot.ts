import type { ClusterSnapshot } from '../protocol/cluster-types.ts';
import type { PeerState } from '../replication/peer-multiplexer.ts';
import type { Seam } from '../seam/seam.ts';
import { getPeerLabel } from './labels.ts';

export function getPeerSnapshot(peer: PeerState, seam: Seam): ClusterSnapshot['peers'][number] {
  const { id, detector, rttMs, unreachablePeerIds: cannotHear, relayedPeerIds: relayedTo } = peer;
  const label = getPeerLabel(peer);
  return {
    id,
    ...(label && { label }),
    state: detector.state,
    link: seam.route(id),
    rttMs,
    cannotHear,
    relayedTo,
  };
}
