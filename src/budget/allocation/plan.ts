import type { LaneDemand } from '../demand/demand-tree.ts';
import type { Holder } from '../demand/remote-state.ts';
import { LaneQueue } from './lane-queue.ts';

/** A member's surplus; negative for a shortfall. */
export type PeerSurplus = [peerId: string, units: number];

/**
 * Allocates `freeUnits` to `demands` by EEVDF, in whole requests and in about `stepCount` steps. The first request
 * that does not fit receives the remainder and ends the plan, so that units accumulate for a large request.
 *
 * A renewing unit keeps serving its owner, so each counts as `lookaheadFactor` additional units of service.
 * Without that term, a small lead would make all units oscillate between members.
 */
export function planGrants(
  demands: readonly LaneDemand[],
  freeUnits: number,
  lookaheadFactor: number,
  stepCount: number,
): Map<LaneDemand, number> {
  if (demands.reduce((sum, { units }) => sum + units, 0) <= freeUnits)
    return new Map(demands.map((demand) => [demand, demand.units]));
  const grants = new Map<LaneDemand, number>();
  if (freeUnits <= 0) return grants;
  const quantum = Math.ceil(freeUnits / stepCount);
  // Only the cost of the next request is known; later requests are assumed to have the mean cost.
  const getNextGrant = ({ nextShortfall, requestCount, units }: LaneDemand, grantedUnits: number): number => {
    if (grantedUnits === 0 && requestCount > 0) return nextShortfall;
    const meanCost =
      requestCount > 1 ? Math.max(1, Math.ceil((units - nextShortfall) / (requestCount - 1))) : 1;
    return Math.min(units - grantedUnits, meanCost * Math.ceil(quantum / meanCost));
  };
  const servicePerUnit = 1 + lookaheadFactor;
  const queue = new LaneQueue(demands, (demand) => servicePerUnit * getNextGrant(demand, 0), lookaheadFactor);
  let remainingUnits = freeUnits;
  for (let entry = queue.selectEntry(); entry && remainingUnits > 0; entry = queue.selectEntry()) {
    const units = Math.min(entry.grantUnits / servicePerUnit, remainingUnits);
    const grantedUnits = (grants.get(entry.demand) ?? 0) + units;
    grants.set(entry.demand, grantedUnits);
    remainingUnits -= units;
    queue.recordService(servicePerUnit * units, servicePerUnit * getNextGrant(entry.demand, grantedUnits));
  }
  return grants;
}

/**
 * Matches surpluses to shortfalls in the order of `surpluses`, which is the same on every member. Returns only
 * the transfers from `localId`, since each member executes its own.
 */
export function planTransfers(surpluses: readonly PeerSurplus[], localId: string): Map<string, number> {
  const transfers = new Map<string, number>();
  const localIndex = surpluses.findIndex(([peerId]) => peerId === localId);
  let precedingSurplus = surpluses
    .slice(0, localIndex)
    .reduce((sum, [, surplus]) => sum + Math.max(0, surplus), 0);
  let localSurplus = surpluses[localIndex]?.[1] ?? 0;
  for (const [peerId, surplus] of surpluses) {
    if (surplus >= 0) continue;
    const units = Math.min(localSurplus, -surplus - precedingSurplus);
    precedingSurplus = Math.max(0, precedingSurplus + surplus);
    if (units <= 0) continue;
    transfers.set(peerId, units);
    localSurplus -= units;
  }
  return transfers;
}

/** Each holder's free units minus an equal part. The remainder of the division stays with the largest holders. */
export function computeSurpluses(holders: readonly Holder[]): PeerSurplus[] {
  const participants = holders
    .filter(({ isParticipant }) => isParticipant)
    .sort((left, right) => right.freeUnits - left.freeUnits);
  const totalUnits = holders.reduce((sum, { freeUnits }) => sum + freeUnits, 0);
  const equalShareUnits = Math.floor(totalUnits / participants.length);
  const targets = new Map(
    participants.map(({ id }, rank) => [
      id,
      equalShareUnits + (rank < totalUnits % participants.length ? 1 : 0),
    ]),
  );
  return holders.map(({ id, freeUnits }) => [id, freeUnits - (targets.get(id) ?? 0)]);
}
