import type { LedgerEntry } from '../ledger/entry.ts';
import { Ledger } from '../ledger/ledger.ts';
import { addRatios, createRatio, ZERO_RATIO } from '../ledger/ratio.ts';
import type { PathBalance, Row } from '../ledger/row.ts';
import type { Edge, EdgeRecord, Lifecycle } from '../ledger/topology.ts';
import { checkOverflow, RowWriter } from '../ledger/writer.ts';
import { type PolicyConfig, Scheduler } from '../policy/schedule.ts';
import type { ReplicationChannel, ReplicationOptions } from '../replication/replication-channel.ts';
import { Replicator } from '../replication/replicator.ts';

/**
 * One peer's units in one ledger, and the only code that writes that peer's row. It has no timer: a driver
 * decides what to call and when to publish. The drivers are `StaticDriver` (`heddle/core`), `BudgetScheduler`
 * (members and the simulator) and recovery, which runs a terminated identity without a channel.
 *
 * Arguments are trusted. Before a debit, the driver checks that the source has enough `available` units.
 */
export class HeddleNode {
  readonly ledger: Ledger;
  readonly row: Row;
  /** The sum of all open earmarks. */
  earmarkedUnits = 0;
  private readonly writer: RowWriter;

  constructor(rootGroup: string, peerId: string) {
    this.ledger = new Ledger(rootGroup);
    this.writer = new RowWriter(this.ledger, peerId);
    this.row = this.writer.row;
    this.writer.writeEntries([this.row.createRootEntry()]);
  }

  get hasChanges(): boolean {
    return this.writer.hasChanges;
  }

  /** Earmarks `units` in `balance`, and delegates any shortfall from the root. On `overflow`, nothing changes. */
  earmarkUnits(balance: PathBalance, units: number): void {
    const { row } = this;
    // Checked here so that settlement and renewal of the earmark cannot overflow.
    checkOverflow(
      Math.max(row.chargedUnits, row.renewedUnits + row.unrenewedUnits) + this.earmarkedUnits,
      units,
    );
    const shortfall = units - (balance.heldUnits - balance.earmarkedUnits);
    if (shortfall > 0) this.writer.delegateFromRoot(balance, shortfall);
    balance.earmarkedUnits += units;
    this.earmarkedUnits += units;
  }

  /** Ends an earmark of `reservedUnits`, and charges `cost` to the path of `balance`, even after a reshape. */
  settleEarmark(balance: PathBalance, reservedUnits: number, cost: number): void {
    this.earmarkedUnits -= reservedUnits;
    this.writer.settleEarmark(balance, reservedUnits, cost);
  }

  delegateFromRoot(balance: PathBalance, units: number): void {
    this.writer.delegateFromRoot(balance, units);
  }

  releaseToParent(balance: PathBalance, units: number): void {
    this.writer.releaseToParent(balance, units);
  }

  releaseToRoot(balance: PathBalance, units: number): void {
    this.writer.releaseToRoot(balance, units);
  }

  transferUnits(recipientId: string, units: number): void {
    this.writer.sendUnits(recipientId, units);
  }

  mintUnits(units: number): void {
    this.writer.mintUnits(units);
  }

  /** Starts an empty row with `heldUnits` at the root, and with charges that no lane counts as service. */
  writeOpeningBalance(
    heldUnits: number,
    charges: Pick<Row, 'chargedUnits' | 'unrenewedUnits' | 'inDoubtUnits'>,
  ): void {
    const { chargedUnits, unrenewedUnits, inDoubtUnits } = charges;
    this.writeEntries([
      ['root', heldUnits + unrenewedUnits, 0, chargedUnits - unrenewedUnits, inDoubtUnits],
      ['pocket', [], 0, 0, chargedUnits - inDoubtUnits, 0],
    ]);
  }

  /** Recreates the holdings and earmarks of `source`, a balance of another ledger, from this node's root. */
  copyBalance(source: PathBalance): PathBalance {
    const { rootPath } = this.ledger.topology;
    const path = source.path.edges.reduce(
      (parent, { records, lifecycle }) =>
        parent.getOrCreateChild(this.deriveEdge(records[0] as EdgeRecord, lifecycle)),
      rootPath,
    );
    const balance = this.row.getOrCreateBalance(path);
    if (balance.parent) this.delegateFromRoot(balance, source.heldUnits);
    balance.earmarkedUnits += source.earmarkedUnits;
    this.earmarkedUnits += source.earmarkedUnits;
    return balance;
  }

  /** Credits the remaining mint quota and all incoming transfers. */
  acceptCredits(onCharges?: (charges: number) => void): void {
    this.writer.acceptCredits(onCharges);
  }

  renewCharges(units: number): void {
    this.writer.renewUnits(units);
  }

  burnUnits(units: number): void {
    this.writer.burnUnits(units);
  }

  /** Charges root units that may have been used before a crash. */
  chargeInDoubt(units: number): void {
    this.writer.chargeInDoubt(units);
  }

  /** Wake clamp for this peer among the peers of one lane. */
  raisePeerService(balance: PathBalance, units: number): void {
    this.writer.increaseWakeOffset(balance, units);
  }

  /** Wake clamp for an edge among its siblings. */
  raiseEdgeService(edge: Edge, units: number): void {
    this.writer.writeServiceOffsets(edge, ZERO_RATIO, addRatios(edge.wakeOffset, createRatio(BigInt(units))));
  }

  /** Advances the lifecycle of an edge, and replicates the change. */
  writeEdge(record: EdgeRecord, lifecycle: Lifecycle): void {
    this.writer.setEdge(record, lifecycle);
  }

  /** Advances the lifecycle of an edge that every peer derives from the same input, so no entry is written. */
  deriveEdge(record: EdgeRecord, lifecycle: Lifecycle): Edge {
    this.ledger.topology.mergeEdge(record, lifecycle);
    return this.ledger.topology.getOrCreateEdge(record.id);
  }

  /** Merges `entries` into the local row, and includes them in the next `drainChanges`. */
  writeEntries(entries: readonly LedgerEntry[]): void {
    this.writer.writeEntries(entries);
  }

  /** Returns the entries that changed since the previous call. The first call returns the complete row. */
  drainChanges(): LedgerEntry[] {
    return this.writer.drainEntries();
  }

  createScheduler(config: PolicyConfig): Scheduler {
    return new Scheduler(this.writer, config);
  }

  createChannel<Status>(options: ReplicationOptions<Status>): ReplicationChannel<Status> {
    return new Replicator(this.ledger, options);
  }
}
