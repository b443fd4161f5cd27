import { HeddleError } from '../base/errors.ts';
import type { LedgerEntry } from './entry.ts';
import type { Ledger } from './ledger.ts';
import { formatRatio, type Ratio, ZERO_RATIO } from './ratio.ts';
import type { PathBalance, Row } from './row.ts';
import type { Edge, EdgeRecord, Lifecycle } from './topology.ts';

export function checkOverflow(counter: number, units: number): void {
  if (units > Number.MAX_SAFE_INTEGER - counter) {
    throw new HeddleError(
      'overflow',
      `Adding ${units} to a ledger counter of ${counter} would exceed 2^53 - 1; count in larger units.`,
    );
  }
}

/**
 * Writes the local peer's changes to the ledger. Only the owner's row debits a `PathBalance`, so a local check
 * is sufficient to prevent overspending: callers must check `availableUnits` before each debit.
 */
export class RowWriter {
  readonly row: Row;
  /** Whether `drainEntries` would return any entry. */
  hasChanges = false;
  private dirtyBalances: PathBalance[] = [];
  private isRootDirty = false;
  private readonly dirtyTransferPeerIds = new Set<string>();
  private readonly dirtyOffsetEdges = new Set<Edge>();
  private pendingEntries: LedgerEntry[] = [];
  /** The edges that merges have changed since the last `setEdge` call. */
  private readonly edgesToRepublish = new Set<Edge>();
  readonly ledger: Ledger;

  constructor(ledger: Ledger, peerId: string) {
    this.ledger = ledger;
    this.row = ledger.getOrCreateRow(peerId);
    ledger.edgeMergeEvents.on((edge) => this.edgesToRepublish.add(edge));
  }

  /** Moves `units` from `balance.parent` to `balance`. */
  delegateFromParent(balance: PathBalance, units: number): void {
    checkOverflow((balance.edge as Edge).issued, units);
    this.row.recordIssue(balance, units);
    this.markDirty(balance);
  }

  /** Moves `units` from the root balance to `balance`, through every edge of its path. */
  delegateFromRoot(balance: PathBalance, units: number): void {
    for (let node = balance; node.parent; node = node.parent)
      checkOverflow((node.edge as Edge).issued, units);
    for (let node = balance; node.parent; node = node.parent) {
      this.row.recordIssue(node, units);
      this.markDirty(node);
    }
  }

  /** Moves `units` from `balance` to `balance.parent`. */
  releaseToParent(balance: PathBalance, units: number): void {
    this.row.recordReturn(balance, units);
    this.markDirty(balance);
  }

  releaseToRoot(balance: PathBalance, units: number): void {
    for (let node = balance; node.parent; node = node.parent) this.releaseToParent(node, units);
  }

  /** Releases an earmark of `reservedUnits` on `balance`, and charges `cost`. */
  settleEarmark(balance: PathBalance, reservedUnits: number, cost: number): void {
    balance.earmarkedUnits -= reservedUnits;
    if (cost === 0) return;
    this.row.recordSpend(balance, cost);
    this.markDirty(balance);
  }

  increaseWakeOffset(balance: PathBalance, units: number): void {
    checkOverflow(balance.wakeOffset, units);
    balance.wakeOffset += units;
    this.markDirty(balance);
  }

  /** Transfers `units` from the root balance to `receiverId`. */
  sendUnits(receiverId: string, units: number): void {
    const counters = this.row.getOrCreateTransferCounters(this.ledger.getOrCreateRow(receiverId));
    checkOverflow(counters.unitsSent, units);
    this.row.recordSend(counters, units, 0);
    this.markTransferDirty(receiverId);
    if (units > 0) this.ledger.transferEvents.emit(this.row.peerId, receiverId, units);
  }

  /** Mints the rest of `mintQuota`, and records every incoming transfer as received. */
  acceptCredits(onChargesReceived?: (charges: number) => void): void {
    const { row } = this;
    if (row.mintQuota > row.mintedUnits) this.incrementRootCounters(row.mintQuota - row.mintedUnits, 0, 0, 0);
    if (row.unitsInFlight + row.chargesInFlight === 0) return;
    for (const counters of row.incomingTransfers.values()) {
      const units = Math.max(0, counters.unitsSent - counters.unitsReceived);
      const charges = Math.max(0, counters.chargesSent - counters.chargesReceived);
      if (units + charges === 0) continue;
      row.recordReceive(counters, units, charges);
      this.markTransferDirty(counters.sender.peerId);
      if (charges > 0) onChargesReceived?.(charges);
    }
  }

  mintUnits(units: number): void {
    checkOverflow(this.row.mintedUnits, units);
    this.incrementRootCounters(units, 0, 0, 0);
  }

  burnUnits(units: number): void {
    this.incrementRootCounters(0, units, 0, 0);
  }

  renewUnits(units: number): void {
    this.incrementRootCounters(0, 0, units, 0);
  }

  /** Charges `units` from the root balance that may have been used before a crash. */
  chargeInDoubt(units: number): void {
    this.incrementRootCounters(0, 0, 0, units);
  }

  writeServiceOffsets(edge: Edge, initialService: Ratio, wakeOffset: Ratio): void {
    if (!edge.mergeServiceOffsets(initialService, wakeOffset)) return;
    this.dirtyOffsetEdges.add(edge);
    this.hasChanges = true;
  }

  /** Merges `entries` into the local row, and queues them for `drainEntries`. */
  writeEntries(entries: readonly LedgerEntry[]): void {
    this.ledger.mergeEntries(this.row.peerId, entries);
    this.pendingEntries = this.pendingEntries.concat(entries);
    this.hasChanges = true;
  }

  /**
   * Also republishes `edgesToRepublish`. A third peer may receive this row before the row that closed an edge,
   * and must not see the replacement edge as active while the old one is still active.
   */
  setEdge(record: EdgeRecord, lifecycle: Lifecycle): void {
    this.ledger.mergeEntries(this.row.peerId, [createEdgeEntry(record, lifecycle)]);
    for (const edge of this.edgesToRepublish) {
      for (const knownRecord of edge.records)
        this.pendingEntries.push(createEdgeEntry(knownRecord, edge.lifecycle));
    }
    this.edgesToRepublish.clear();
    this.hasChanges = true;
  }

  /** Returns the entries changed since the last call. A replica is consistent once it has merged them all. */
  drainEntries(): LedgerEntry[] {
    const { row, pendingEntries: entries } = this;
    if (this.isRootDirty) entries.push(row.createRootEntry());
    for (const otherPeerId of this.dirtyTransferPeerIds) entries.push(row.createTransferEntry(otherPeerId));
    for (const { id, initialService = ZERO_RATIO, wakeOffset: offset } of this.dirtyOffsetEdges) {
      entries.push(['seat', id, formatRatio(initialService), formatRatio(offset)]);
    }
    for (const balance of this.dirtyBalances) {
      balance.isDirty = false;
      entries.push(balance.toEntry());
    }
    this.pendingEntries = [];
    this.dirtyBalances = [];
    this.dirtyTransferPeerIds.clear();
    this.dirtyOffsetEdges.clear();
    this.isRootDirty = false;
    this.hasChanges = false;
    return entries;
  }

  private incrementRootCounters(
    mintedUnits: number,
    burnedUnits: number,
    renewedUnits: number,
    inDoubtUnits: number,
  ): void {
    checkOverflow(this.row.renewedUnits, renewedUnits);
    checkOverflow(this.row.chargedUnits, inDoubtUnits);
    this.row.incrementRootCounters(mintedUnits, burnedUnits, renewedUnits, inDoubtUnits);
    this.isRootDirty = true;
    this.hasChanges = true;
  }

  private markTransferDirty(otherPeerId: string): void {
    this.dirtyTransferPeerIds.add(otherPeerId);
    this.hasChanges = true;
  }

  private markDirty(balance: PathBalance): void {
    if (balance.isDirty) return;
    balance.isDirty = true;
    this.dirtyBalances.push(balance);
    this.hasChanges = true;
  }
}

export function createEdgeEntry(
  { id, parent, child, weight }: EdgeRecord,
  lifecycle: Lifecycle,
): LedgerEntry {
  return ['edge', id, parent, child, weight, lifecycle];
}
