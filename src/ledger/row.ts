import type { LedgerEntry } from './entry.ts';
import type { Edge, Path } from './topology.ts';

/** One peer's balance at the end of one edge path. */
export class PathBalance {
  issued = 0;
  returned = 0;
  spent = 0;
  /** Added to this peer's service when peers in one lane are compared, like `Edge.wakeOffset` for edges. */
  wakeOffset = 0;
  /** Includes `earmarkedUnits`. Derived from the owner's row only, so no delivery order makes it negative. */
  heldUnits = 0;
  /** Not replicated: only the owner sets `earmarkedUnits` and `isDirty`. */
  earmarkedUnits = 0;
  isDirty = false;
  readonly edge: Edge | undefined;
  readonly path: Path;
  readonly parent: PathBalance | undefined;

  constructor(path: Path, parent: PathBalance | undefined) {
    this.path = path;
    this.parent = parent;
    this.edge = path.edges.at(-1);
  }

  get availableUnits(): number {
    return this.heldUnits - this.earmarkedUnits;
  }

  toEntry(): LedgerEntry {
    return ['pocket', this.path.edgeIds, this.issued, this.returned, this.spent, this.wakeOffset];
  }
}

/**
 * Cumulative transfers from `sender` to `receiver`, of free units and of unrenewed charges. The sender writes
 * `unitsSent` and `chargesSent`; the receiver writes `unitsReceived` and `chargesReceived`.
 */
class TransferCounters {
  unitsSent = 0;
  unitsReceived = 0;
  chargesSent = 0;
  chargesReceived = 0;
  readonly sender: Row;
  readonly receiver: Row;

  constructor(sender: Row, receiver: Row) {
    this.sender = sender;
    this.receiver = receiver;
  }
}

/** One peer's grow-only counters, and totals that are updated incrementally from them. */
export class Row {
  mintedUnits = 0;
  burnedUnits = 0;
  renewedUnits = 0;
  inDoubtUnits = 0;
  /** The initial units of this peer in a static ledger, or in a ledger from release 0.1.0. Any peer may write it. */
  mintQuota = 0;

  /** The units that this peer has spent, plus `inDoubtUnits`. */
  chargedUnits = 0;
  /** The charges that this peer owns, including those received by transfer, and that have not renewed. */
  unrenewedUnits = 0;
  /** The sum of `heldUnits` over `balancesByPath`. */
  heldUnits = 0;
  /** The units and the charges that were sent to this peer and that its row has not recorded as received. */
  unitsInFlight = 0;
  chargesInFlight = 0;
  /** The amount that other rows record as received from this peer and this replica does not record as sent. */
  unreplicatedDebits = 0;

  readonly rootBalance: PathBalance;
  readonly balancesByPath = new Map<Path, PathBalance>();
  readonly outgoingTransfers = new Map<string, TransferCounters>();
  readonly incomingTransfers = new Map<string, TransferCounters>();
  readonly peerId: string;

  constructor(peerId: string, rootPath: Path) {
    this.peerId = peerId;
    this.rootBalance = this.getOrCreateBalance(rootPath);
  }

  /** The units that `RowWriter.acceptCredits` would add to `rootBalance`. */
  get pendingCredit(): number {
    return this.unitsInFlight + Math.max(0, this.mintQuota - this.mintedUnits);
  }

  getOrCreateBalance(path: Path): PathBalance {
    let balance = this.balancesByPath.get(path);
    if (!balance) {
      balance = new PathBalance(path, path.parent && this.getOrCreateBalance(path.parent));
      this.balancesByPath.set(path, balance);
    }
    return balance;
  }

  getOrCreateTransferCounters(receiver: Row): TransferCounters {
    let counters = this.outgoingTransfers.get(receiver.peerId);
    if (!counters) {
      counters = new TransferCounters(this, receiver);
      this.outgoingTransfers.set(receiver.peerId, counters);
      receiver.incomingTransfers.set(this.peerId, counters);
    }
    return counters;
  }

  /** Moves `units` from `balance.parent` to `balance`. */
  recordIssue(balance: PathBalance, units: number): void {
    balance.issued += units;
    balance.heldUnits += units;
    (balance.parent as PathBalance).heldUnits -= units;
    (balance.edge as Edge).issued += units;
  }

  /** Moves `units` from `balance` to `balance.parent`. */
  recordReturn(balance: PathBalance, units: number): void {
    balance.returned += units;
    balance.heldUnits -= units;
    (balance.parent as PathBalance).heldUnits += units;
    (balance.edge as Edge).returned += units;
  }

  recordSpend(balance: PathBalance, units: number): void {
    balance.spent += units;
    balance.heldUnits -= units;
    this.heldUnits -= units;
    this.chargedUnits += units;
    this.unrenewedUnits += units;
    for (let node = balance; node.edge; node = node.parent as PathBalance) node.edge.spent += units;
  }

  /** Adds each argument to the root counter of the same name. */
  incrementRootCounters(
    mintedUnits: number,
    burnedUnits: number,
    renewedUnits: number,
    inDoubtUnits: number,
  ): void {
    this.mintedUnits += mintedUnits;
    this.burnedUnits += burnedUnits;
    this.renewedUnits += renewedUnits;
    this.inDoubtUnits += inDoubtUnits;
    this.chargedUnits += inDoubtUnits;
    this.unrenewedUnits += inDoubtUnits - renewedUnits;
    this.creditRootBalance(mintedUnits - burnedUnits + (renewedUnits - inDoubtUnits));
  }

  /** Debits `units` and `charges` from this row, which must be `counters.sender`. */
  recordSend(counters: TransferCounters, units: number, charges: number): void {
    updateInFlightTotals(counters, -1);
    counters.unitsSent += units;
    counters.chargesSent += charges;
    updateInFlightTotals(counters, 1);
    this.unrenewedUnits -= charges;
    this.creditRootBalance(-units);
  }

  /** Credits `units` and `charges` to this row, which must be `counters.receiver`. */
  recordReceive(counters: TransferCounters, units: number, charges: number): void {
    updateInFlightTotals(counters, -1);
    counters.unitsReceived += units;
    counters.chargesReceived += charges;
    updateInFlightTotals(counters, 1);
    this.unrenewedUnits += charges;
    this.creditRootBalance(units);
  }

  createRootEntry(): LedgerEntry {
    return ['root', this.mintedUnits, this.burnedUnits, this.renewedUnits, this.inDoubtUnits];
  }

  createTransferEntry(otherPeerId: string): LedgerEntry {
    const outgoing = this.outgoingTransfers.get(otherPeerId);
    const incoming = this.incomingTransfers.get(otherPeerId);
    return [
      'flow',
      otherPeerId,
      outgoing?.unitsSent ?? 0,
      incoming?.unitsReceived ?? 0,
      outgoing?.chargesSent ?? 0,
      incoming?.chargesReceived ?? 0,
    ];
  }

  /** Returns an entry for every counter that this peer writes: root, transfers and path balances. */
  listCounterEntries(): LedgerEntry[] {
    const otherPeerIds = new Set([...this.outgoingTransfers.keys(), ...this.incomingTransfers.keys()]);
    return [
      this.createRootEntry(),
      ...Array.from(otherPeerIds, (otherPeerId) => this.createTransferEntry(otherPeerId)),
      ...Array.from(this.balancesByPath.values(), (balance) => balance.toEntry()),
    ];
  }

  private creditRootBalance(units: number): void {
    this.rootBalance.heldUnits += units;
    this.heldUnits += units;
  }
}

/** Adds (`sign` 1) or subtracts (`sign` -1) the sent-received differences of `counters` in both rows' totals. */
function updateInFlightTotals(counters: TransferCounters, sign: 1 | -1): void {
  const unitDifference = counters.unitsSent - counters.unitsReceived;
  const chargeDifference = counters.chargesSent - counters.chargesReceived;
  counters.receiver.unitsInFlight += sign * Math.max(0, unitDifference);
  counters.receiver.chargesInFlight += sign * Math.max(0, chargeDifference);
  counters.sender.unreplicatedDebits +=
    sign * (Math.max(0, -unitDifference) + Math.max(0, -chargeDifference));
}
