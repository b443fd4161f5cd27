import {
  type BudgetSpec,
  DEFAULT_LEASE_MS,
  type MemberBooks,
  type PeerInfo,
} from '../../platform/browser/index.ts';
import { getUnspentUnits, isStale } from './balances.ts';
import { isFixedTotal } from './presets.ts';
import type { ClusterView } from './stores.ts';

/** Returns Infinity if the budget's leases never expire, which is also true of a fixed total. */
export function getLeaseMs(spec: BudgetSpec): number {
  return isFixedTotal(spec) ? Number.POSITIVE_INFINITY : (spec.leaseMs ?? DEFAULT_LEASE_MS);
}

/**
 * Estimates the rest of a finite lease from the time since the member's last message. Returns undefined if the member
 * holds no units, or if that time is unknown.
 */
export function estimateLeaseRemainingMs(member: MemberBooks, leaseMs: number): number | undefined {
  if (!Number.isFinite(leaseMs) || getUnspentUnits(member) === 0) return undefined;
  if (member.reclaimInMs !== null) return 0;
  if (!isStale(member)) return leaseMs;
  return member.staleForMs === null ? undefined : Math.max(0, leaseMs - member.staleForMs);
}

/** Omits the lost peers that hold no units and are not tabs of this browser, unless this tab itself is disconnected. */
export function listRelevantPeers({ snapshot, budgets, tabs }: ClusterView): PeerInfo[] {
  if (snapshot.shape.offline || snapshot.rendezvous.state !== 'open') return snapshot.peers;
  const holdsUnits = (peerId: string): boolean =>
    [...budgets.values()].some(({ members }) =>
      members.some((member) => member.id === peerId && getUnspentUnits(member) > 0),
    );
  return snapshot.peers.filter(({ id, state }) => state !== 'lost' || tabs.has(id) || holdsUnits(id));
}
