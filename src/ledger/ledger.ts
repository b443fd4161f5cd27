import { Emitter } from '../base/emitter.ts';
import { EntrySet, type LedgerEntry } from './entry.ts';
import { parseRatio } from './ratio.ts';
import { type PathBalance, Row } from './row.ts';
import { type Edge, type EdgeRecord, LIFECYCLES, Path, Topology } from './topology.ts';
import { type Conflict, findConflicts } from './validate.ts';

export interface EdgeSummary extends EdgeRecord {
  lifecycle: (typeof LIFECYCLES)[number];
  issued: number;
  returned: number;
  /** The units charged on paths that contain the edge. */
  spent: number;
  outstanding: number;
}

/** A read-only view of one peer's replica of the ledger. */
export interface LedgerView {
  /** Returns the units of `peer` at `group`, including earmarks, or 0 if the group has a topology conflict. */
  holdings(group: string, peer: string): number;
  edge(id: string): EdgeSummary | undefined;
  /** Returns the active edges whose parent is `group`, sorted by id. */
  activeChildren(group: string): EdgeSummary[];
  /** Returns the minted units minus the burned units. */
  supply(): number;
  /** Returns the charged units that have not renewed. */
  unrenewed(): number;
  peers(): string[];
  /** Returns the violated invariants. Equal states give equal lists. Admission never depends on the result. */
  validate(): Conflict[];
}

const getIncrement = (currentValue: number, mergedValue: number): number =>
  Math.max(0, mergedValue - currentValue);

/** The topology and every peer's row. This class only merges entries; `RowWriter` writes the local row. */
export class Ledger implements LedgerView {
  readonly topology: Topology;
  readonly rows = new Map<string, Row>();
  /** Emitted when a transfer is written locally or first merged. */
  readonly transferEvents = new Emitter<[senderId: string, receiverId: string, units: number]>();
  /** Emitted when a merge changes an edge's `records` or `lifecycle`. */
  readonly edgeMergeEvents = new Emitter<[Edge]>();

  constructor(rootGroup: string) {
    this.topology = new Topology(rootGroup);
  }

  getOrCreateRow(peerId: string): Row {
    let row = this.rows.get(peerId);
    if (!row) {
      row = new Row(peerId, this.topology.rootPath);
      this.rows.set(peerId, row);
    }
    return row;
  }

  /** Merges `entries` from the row of `peerId`, and returns whether the ledger changed. */
  mergeEntries(peerId: string, entries: readonly LedgerEntry[]): boolean {
    const row = this.getOrCreateRow(peerId);
    let hasChanged = false;
    for (const entry of entries) hasChanged = this.mergeEntry(row, entry) || hasChanged;
    return hasChanged;
  }

  private mergeEntry(row: Row, entry: LedgerEntry): boolean {
    switch (entry[0]) {
      case 'pocket': {
        const balance = row.getOrCreateBalance(this.topology.getOrCreatePath(entry[1]));
        const issuedDelta = balance.parent ? getIncrement(balance.issued, entry[2]) : 0;
        const returnedDelta = balance.parent ? getIncrement(balance.returned, entry[3]) : 0;
        const spentDelta = getIncrement(balance.spent, entry[4]);
        const wakeOffsetDelta = getIncrement(balance.wakeOffset, entry[5]);
        if (issuedDelta) row.recordIssue(balance, issuedDelta);
        if (returnedDelta) row.recordReturn(balance, returnedDelta);
        row.recordSpend(balance, spentDelta);
        balance.wakeOffset += wakeOffsetDelta;
        return issuedDelta + returnedDelta + spentDelta + wakeOffsetDelta > 0;
      }
      case 'root': {
        const increments = [
          getIncrement(row.mintedUnits, entry[1]),
          getIncrement(row.burnedUnits, entry[2]),
          getIncrement(row.renewedUnits, entry[3]),
          getIncrement(row.inDoubtUnits, entry[4]),
        ] as const;
        row.incrementRootCounters(...increments);
        return increments.some(Boolean);
      }
      case 'flow': {
        const otherRow = this.getOrCreateRow(entry[1]);
        const outgoing = row.getOrCreateTransferCounters(otherRow);
        const incoming = otherRow.getOrCreateTransferCounters(row);
        const unitsSent = getIncrement(outgoing.unitsSent, entry[2]);
        const unitsReceived = getIncrement(incoming.unitsReceived, entry[3]);
        const chargesSent = getIncrement(outgoing.chargesSent, entry[4]);
        const chargesReceived = getIncrement(incoming.chargesReceived, entry[5]);
        row.recordSend(outgoing, unitsSent, chargesSent);
        row.recordReceive(incoming, unitsReceived, chargesReceived);
        if (unitsSent) this.transferEvents.emit(row.peerId, otherRow.peerId, unitsSent);
        return unitsSent + chargesSent + unitsReceived + chargesReceived > 0;
      }
      case 'quota': {
        const targetRow = this.getOrCreateRow(entry[1]);
        const mintDelta = getIncrement(targetRow.mintQuota, entry[2]);
        targetRow.mintQuota += mintDelta;
        return mintDelta > 0;
      }
      case 'edge': {
        const [, id, parent, child, weight, lifecycle] = entry;
        const hasChanged = this.topology.mergeEdge({ id, parent, child, weight }, lifecycle);
        if (hasChanged) this.edgeMergeEvents.emit(this.topology.getOrCreateEdge(id));
        return hasChanged;
      }
      case 'seat':
        return this.topology
          .getOrCreateEdge(entry[1])
          .mergeServiceOffsets(parseRatio(entry[2]), parseRatio(entry[3]));
    }
  }

  /** Returns whether a counter in `entries` is greater than its value in the row of `peerId`. */
  hasNewerEntries(peerId: string, entries: readonly LedgerEntry[]): boolean {
    const currentEntries = new EntrySet();
    currentEntries.putEntries(this.getOrCreateRow(peerId).listCounterEntries());
    return currentEntries.findNewerEntries(entries).length > 0;
  }

  /** Returns the balances of `row` on every path that ends at `group`, including superseded paths. */
  getBalancesAtGroup(group: string, row: Row): PathBalance[] {
    if (group === this.topology.rootGroup) return [row.rootBalance];
    const paths = this.topology.getInboundEdges(group).flatMap((edge) => edge.paths);
    return paths.flatMap((path) => row.balancesByPath.get(path) ?? []);
  }

  holdings(group: string, peerId: string): number {
    const row = this.rows.get(peerId);
    const resolution = this.topology.resolvePath(group);
    if (!row || !(resolution instanceof Path || resolution === 'detached')) return 0;
    const pendingCredit = group === this.topology.rootGroup ? row.pendingCredit : 0;
    return this.getBalancesAtGroup(group, row).reduce(
      (sum, balance) => sum + balance.heldUnits,
      pendingCredit,
    );
  }

  edge(id: string): EdgeSummary | undefined {
    const edge = this.topology.edges.get(id);
    const record = edge?.records[0];
    if (!edge || !record) return undefined;
    const { issued, returned, spent, outstanding } = edge;
    return { ...record, lifecycle: LIFECYCLES[edge.lifecycle], issued, returned, spent, outstanding };
  }

  activeChildren(group: string): EdgeSummary[] {
    return this.topology.getActiveChildEdges(group).map(({ id }) => this.edge(id) as EdgeSummary);
  }

  supply(): number {
    return this.sumRows((row) => Math.max(row.mintedUnits, row.mintQuota) - row.burnedUnits);
  }

  unrenewed(): number {
    return this.sumRows((row) => row.unrenewedUnits + row.chargesInFlight);
  }

  peers(): string[] {
    return [...this.rows.keys()].sort();
  }

  validate(): Conflict[] {
    // While a sender's row is stale, its `unreplicatedDebits` are counted in both its row and the receiver's.
    const excessCharges = this.unrenewed() - this.sumRows((row) => row.unreplicatedDebits) - this.supply();
    return findConflicts(this.topology, this.rows.values(), excessCharges);
  }

  sumRows(getValue: (row: Row) => number): number {
    let total = 0;
    for (const row of this.rows.values()) total += getValue(row);
    return total;
  }
}
