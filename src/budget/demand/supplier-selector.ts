import { compareById } from '../../ledger/topology.ts';
import type { RemoteState } from './remote-state.ts';

/** Selects the peers that receive new demand before the next broadcast, which in a large room is seconds later. */
export class SupplierSelector {
  /** The free units that each peer had when it was last selected. */
  private readonly notifiedUnitsByPeer = new Map<string, number>();

  /**
   * Returns the peers without demand whose surplus a plan uses for `shortfallUnits`. Unless `isNewDemand`, omits
   * those whose free units have not changed since they were selected.
   */
  selectSuppliers(remote: RemoteState, shortfallUnits: number, isNewDemand: boolean): string[] {
    const { notifiedUnitsByPeer } = this;
    if (isNewDemand) notifiedUnitsByPeer.clear();
    const demandingIds = new Set(remote.demands.map(({ peerId }) => peerId));
    const candidates = remote.holders
      .filter(({ id, freeUnits }) => freeUnits > 0 && !demandingIds.has(id))
      .sort(compareById);
    const supplierIds: string[] = [];
    let coveredUnits = 0;
    for (const { id, freeUnits } of candidates) {
      if (notifiedUnitsByPeer.get(id) !== freeUnits) supplierIds.push(id);
      notifiedUnitsByPeer.set(id, freeUnits);
      coveredUnits += freeUnits;
      if (coveredUnits >= shortfallUnits) break;
    }
    return supplierIds;
  }
}
