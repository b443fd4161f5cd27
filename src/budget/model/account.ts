import type { Clock } from '../../base/clock.ts';
import { EntrySet, type LedgerEntry } from '../../ledger/entry.ts';
import type { Ledger } from '../../ledger/ledger.ts';
import type { PathBalance, Row } from '../../ledger/row.ts';
import { HeddleNode } from '../../node/heddle-node.ts';
import type { BudgetPage } from '../../protocol/budget-page.ts';
import type { GenerationTerms, RowSummary, TransferTotals } from '../../protocol/budget-pool.ts';
import { ROOT_LANE } from '../../protocol/lanes.ts';
import type { PauseRecord } from '../../protocol/pause-record.ts';
import {
  convertSchedule,
  getRefillRate,
  hasSameRenewal,
  type RenewalSchedule,
} from '../../protocol/renewal.ts';
import { OPEN, type ReservationRequest } from '../../protocol/reservation-request.ts';
import type { ArbiterClock } from '../renewal/arbiter-clock.ts';
import { BucketRenewal } from '../renewal/bucket-renewal.ts';
import { CalendarRenewal } from '../renewal/calendar-renewal.ts';
import { RenewalQueue, type RunningWork } from '../renewal/renewal-queue.ts';
import { EarmarkForwarding } from './earmark-forwarding.ts';
import { LaneCharges } from './lane-charges.ts';
import { type Lane, LaneTree } from './lane-tree.ts';
import type { AccountRecord } from './record.ts';

/** The totals of `row`, including transfers in flight to it. */
export function summarizeRow(row: Row): RowSummary {
  const sentUnits = row.outgoingTransfers.values().reduce((sum, { unitsSent }) => sum + unitsSent, 0);
  return {
    chargedUnits: row.chargedUnits,
    sentUnits: Math.min(Number.MAX_SAFE_INTEGER, sentUnits),
    heldUnits: Math.max(0, row.heldUnits + row.pendingCredit),
    unrenewedUnits: Math.max(0, row.unrenewedUnits + row.chargesInFlight),
  };
}

export function listTransferTotals(row: Row, peers: [peerId: string, summary: RowSummary][]): TransferTotals {
  return peers.map(([peerId]) => [
    peerId,
    row.outgoingTransfers.get(peerId)?.unitsSent ?? 0,
    row.incomingTransfers.get(peerId)?.unitsReceived ?? 0,
  ]);
}

/** One identity's `HeddleNode` in one generation of a budget, with the budget's lanes, renewal and stored record. */
export class BudgetAccount {
  readonly lanes: LaneTree;
  readonly laneCharges: LaneCharges;
  page: BudgetPage;
  /** `startGeneration` replaces the next five fields. */
  generation: GenerationTerms;
  node: HeddleNode;
  ledger: Ledger;
  row: Row;
  /** Undefined for a fixed total. */
  renewals: RenewalQueue | undefined;
  /** The total that has been accepted from the pool and from peers. */
  creditedUnits = 0;
  /** The pool's debt after a shrink or an overdraft, which every member withholds until it is repaid. */
  poolDebtUnits = 0;
  /** The part of the pool's debt that overdrafts caused, including those in the pending exchange. */
  poolOverdraftUnits = 0;
  /** This member's part of the units that its shard must return for other shards. */
  recalledUnits = 0;
  /** Units that were minted for overdrafts, and are in no exchange yet. */
  overdrawnUnits = 0;
  /** Root units that stay unused while running work may exceed its reservations. */
  headroomUnits = 0;
  /** Whether `arbiterMs` was known for the last record. */
  hasArbiterTimestamp = false;
  isStaleCopy = false;
  private permanentInDoubtUnits = 0;
  private storedEntries = new EntrySet();
  private readonly forwarding = new EarmarkForwarding();
  private readonly clock: Clock;
  private readonly arbiterClock: ArbiterClock;

  constructor(
    peerId: string,
    page: BudgetPage,
    generation: GenerationTerms,
    clock: Clock,
    arbiterClock: ArbiterClock,
  ) {
    this.page = page;
    this.generation = generation;
    this.clock = clock;
    this.arbiterClock = arbiterClock;
    this.node = new HeddleNode(ROOT_LANE, peerId);
    this.ledger = this.node.ledger;
    this.row = this.node.row;
    this.lanes = new LaneTree(this.node);
    this.laneCharges = new LaneCharges(this.lanes);
    this.renewals = this.createRenewalQueue(generation);
    this.applyPage(page);
  }

  /** Cumulative charges plus open earmarks, which is the quantity that the ceiling limits. */
  get usedUnits(): number {
    return this.row.chargedUnits + this.node.earmarkedUnits;
  }

  /** Root units that are owed to the pool, and are therefore not free. */
  get withheldUnits(): number {
    return this.poolDebtUnits + this.overdrawnUnits + this.recalledUnits;
  }

  get freeUnits(): number {
    return Math.max(0, this.row.rootBalance.availableUnits - this.withheldUnits - this.headroomUnits);
  }

  /** Holdings, including earmarks, plus the charges that will renew. */
  get ownedUnits(): number {
    return this.row.heldUnits + (this.renewals ? this.row.unrenewedUnits : 0);
  }

  get inDoubtUnits(): number {
    return this.renewals?.inDoubtUnits ?? this.permanentInDoubtUnits;
  }

  /** Estimates `LaneDemand.unitsInUse`. Unrenewed charges have no lane, so they are split equally. */
  estimateUnitsInUse(row: Row, earmarkedUnits: number, laneCount: number): number {
    return (
      earmarkedUnits +
      Math.round((row.unrenewedUnits + (this.renewals?.renewAfterMs ? row.pendingCredit : 0)) / laneCount)
    );
  }

  /** Returns the lanes that are no longer leaves. */
  applyPage(page: BudgetPage): Lane[] {
    this.page = page;
    const removedLeaves = this.lanes.applyPage(page);
    for (const lane of removedLeaves) lane.advertisedUnits = 0;
    this.releaseUnadvertisedUnits();
    return removedLeaves;
  }

  /**
   * Continues on a new, empty ledger. `chargedUnits` always carries over, so the stored ceiling stays valid. If
   * `keepsBalance`, so do holdings, earmarks and unrenewed charges; otherwise they are revoked.
   */
  startGeneration(generation: GenerationTerms, keepsBalance: boolean): void {
    const { row: previousRow, generation: previousGeneration } = this;
    const { peerId, chargedUnits, heldUnits } = previousRow;
    const unrenewedUnits = keepsBalance ? previousRow.unrenewedUnits : 0;
    const { renewAfterMs } = generation;
    const inDoubtUnits = renewAfterMs === null && keepsBalance ? this.inDoubtUnits : 0;
    if (!keepsBalance || !hasSameRenewal(generation, previousGeneration)) {
      const charges = convertSchedule(
        keepsBalance ? this.exportCharges() : [],
        previousGeneration,
        generation,
      );
      this.renewals = this.createRenewalQueue(generation);
      this.renewals?.importSchedule(this.clock.now(), charges, null);
    }
    // No snapshot shows the lanes of a hidden budget.
    if (!this.page.parent)
      this.laneCharges.closeGeneration(previousGeneration.id, previousRow, generation.id);
    const node = new HeddleNode(ROOT_LANE, peerId);
    node.writeOpeningBalance(keepsBalance ? heldUnits : 0, { chargedUnits, unrenewedUnits, inDoubtUnits });
    this.permanentInDoubtUnits = inDoubtUnits;
    if (!keepsBalance) this.overdrawnUnits = 0;
    this.generation = generation;
    this.node = node;
    this.ledger = node.ledger;
    this.row = node.row;
    this.storedEntries = new EntrySet();
    this.lanes.replaceNode(node, this.page);
    for (const balance of previousRow.balancesByPath.values()) {
      const successor = keepsBalance && balance.heldUnits > 0 ? node.copyBalance(balance) : undefined;
      this.forwarding.replaceBalance(balance, successor);
    }
  }

  /**
   * Resumes from `record`. The units between the stored charges and the ceiling may have been used, so they are
   * charged as in doubt, except for `openRequests`, which a surviving page still holds.
   */
  restoreRecord(record: AccountRecord, openRequests: readonly ReservationRequest[]): void {
    const { node, row, renewals } = this;
    this.isStaleCopy = record.isStaleCopy ?? false;
    this.overdrawnUnits = record.overdrawnUnits ?? 0;
    if (record.laneCharges) this.laneCharges.restoreRecord(record.laneCharges);
    node.writeEntries(record.row);
    this.releaseUnadvertisedUnits();
    const nowMs = this.clock.now();
    renewals?.importSchedule(
      nowMs,
      record.renewals,
      record.arbiterMs === null ? null : [record.wallMs + 1, record.arbiterMs],
    );
    let inDoubtUnits = Math.max(0, Math.min(record.ceiling - row.chargedUnits, this.ownedUnits));
    if (inDoubtUnits > row.heldUnits) {
      // Usage above the stored holdings implies that the oldest charges had renewed.
      renewals?.removeOldestUnits(inDoubtUnits - row.heldUnits);
      node.renewCharges(inDoubtUnits - row.heldUnits);
    }
    for (const request of openRequests) {
      if (request.cost > inDoubtUnits) continue;
      inDoubtUnits -= request.cost;
      this.earmarkRequest(request, this.lanes.leaves.get(request.lane)?.balance ?? row.rootBalance);
      request.state = OPEN;
    }
    if (!renewals) this.permanentInDoubtUnits = (record.renewals[0]?.[2] ?? 0) + inDoubtUnits;
    if (inDoubtUnits === 0) return;
    node.chargeInDoubt(inDoubtUnits);
    renewals?.addCharge(nowMs, inDoubtUnits, inDoubtUnits);
  }

  /** Returns the record to store, and the entries that changed since the previous record. */
  createRecord(
    ceiling: number,
    pause: PauseRecord | undefined,
  ): { record: AccountRecord; changes: LedgerEntry[] } {
    const changes = this.node.drainChanges();
    this.storedEntries.putEntries(changes);
    this.confirmElapsedTime();
    const laneCharges = this.laneCharges.createRecord();
    const record: AccountRecord = {
      row: this.storedEntries.listEntries(),
      ceiling,
      ...(this.overdrawnUnits > 0 && { overdrawnUnits: this.overdrawnUnits }),
      renewals: this.exportCharges(),
      wallMs: this.clock.wall(),
      arbiterMs: this.arbiterClock.readTime()?.latestMs ?? null,
      pause: pause ?? null,
      ...(laneCharges && { laneCharges }),
      ...(this.isStaleCopy && { isStaleCopy: true }),
    };
    this.hasArbiterTimestamp = record.arbiterMs !== null;
    return { record, changes };
  }

  /** Compares the row with counters that this identity published. Returns whether it is a stale copy. */
  detectStaleCopy(publishedEntries: readonly LedgerEntry[]): boolean {
    this.isStaleCopy ||= this.ledger.hasNewerEntries(this.row.peerId, publishedEntries);
    return this.isStaleCopy;
  }

  earmarkRequest(request: ReservationRequest, balance: PathBalance): void {
    this.node.earmarkUnits(balance, request.cost);
    request.balance = balance;
  }

  /**
   * Ends the earmark of `request`, and charges `cost`, as of `work.countedAtMs` or now. A request that was charged while
   * it ran is settled again at its end, which charges only a `cost` above the reserved one.
   */
  settleRequest(request: ReservationRequest, cost: number, work?: RunningWork): void {
    const balance = request.balance && this.forwarding.resolveEarmark(request.balance, request.cost);
    request.balance = undefined;
    if (balance) {
      this.node.settleEarmark(balance, request.cost, Math.min(cost, request.cost));
      if (balance.heldUnits > balance.earmarkedUnits) {
        const lane = this.lanes.leaves.get(request.lane);
        this.releaseExcess(balance, lane?.balance === balance ? lane.advertisedUnits : 0);
      }
      this.scheduleRenewal(Math.min(cost, request.cost), work, request.renewalDelayMs);
    }
    if (cost > request.cost) this.chargeExcess(request.lane, cost - request.cost, work);
  }

  setAdvertisedUnits(lane: Lane, units: number): void {
    lane.advertisedUnits = units;
    this.releaseExcess(lane.balance, units);
  }

  /** Returns unearmarked units to the root until `balance` holds at most `retainedUnits`. */
  releaseExcess(balance: PathBalance, retainedUnits: number): void {
    const excessUnits = Math.min(balance.availableUnits, balance.heldUnits - retainedUnits);
    if (excessUnits > 0) this.node.releaseToRoot(balance, excessUnits);
  }

  acceptTransfers(): void {
    const { row } = this;
    this.creditedUnits += row.pendingCredit;
    // Only a ledger from release 0.1.0 has charges in flight. Their due times are unknown, so they start a new window.
    this.node.acceptCredits((charges) => this.renewals?.addCharge(this.clock.now(), charges, 0));
  }

  /** Renewed units first repay the local overdraft. */
  renewDueCharges(): void {
    const renewedUnits = this.renewals?.removeDueUnits(this.clock.now());
    if (renewedUnits) this.node.renewCharges(renewedUnits);
    const repaidUnits = Math.min(this.overdrawnUnits, this.row.rootBalance.availableUnits);
    if (repaidUnits === 0) return;
    this.node.burnUnits(repaidUnits);
    this.overdrawnUnits -= repaidUnits;
  }

  confirmElapsedTime(): void {
    const reading = this.arbiterClock.readTime();
    if (reading) this.renewals?.confirmElapsedTime(this.clock.now(), reading);
  }

  acceptPoolUnits(units: number): void {
    this.renewDueCharges();
    this.node.mintUnits(units);
    this.creditedUnits += units;
  }

  /** Removes all unrenewed charges from the ledger, and returns their schedule for the pool. */
  removeCharges(): RenewalSchedule {
    const { unrenewedUnits } = this.row;
    const schedule = this.exportCharges();
    this.node.renewCharges(unrenewedUnits);
    this.node.burnUnits(unrenewedUnits);
    this.renewals?.removeOldestUnits(unrenewedUnits);
    this.permanentInDoubtUnits = 0;
    return schedule;
  }

  /** Takes `units` from the root, and mints the part that it lacks as an overdraft. */
  private chargeExcess(laneName: string, units: number, work: RunningWork | undefined): void {
    const { node, row } = this;
    const balance = this.lanes.leaves.get(laneName)?.balance ?? row.rootBalance;
    const missingUnits = units - row.rootBalance.availableUnits;
    if (missingUnits > 0) {
      node.mintUnits(missingUnits);
      this.overdrawnUnits += missingUnits;
    }
    node.earmarkUnits(balance, units);
    node.settleEarmark(balance, units, units);
    this.scheduleRenewal(units, work, 0);
  }

  private scheduleRenewal(units: number, work: RunningWork | undefined, delayMs: number): void {
    const { renewals } = this;
    if (!renewals || units === 0) return;
    if (renewals.renewAfterMs === 0) this.node.renewCharges(units);
    else renewals.addCharge(this.clock.now(), units, 0, work, delayMs);
  }

  private createRenewalQueue(terms: GenerationTerms): RenewalQueue | undefined {
    const { renewAfterMs, resetEvery, algorithm } = terms;
    if (renewAfterMs === null) return undefined;
    if (resetEvery) return new CalendarRenewal(terms, this.arbiterClock);
    if (!algorithm) return new RenewalQueue(renewAfterMs);
    return new BucketRenewal(renewAfterMs, () =>
      getRefillRate(
        { units: this.page.units, renewAfterMs },
        this.ownedUnits - this.overdrawnUnits,
        this.poolOverdraftUnits,
      ),
    );
  }

  private exportCharges(): RenewalSchedule {
    return (
      this.renewals?.exportSchedule(this.clock.now()) ?? [
        [0, this.row.unrenewedUnits, this.permanentInDoubtUnits],
      ]
    );
  }

  /** Releases the units that no advertised demand retains, such as those under replaced edges. */
  private releaseUnadvertisedUnits(): void {
    const retainedUnits = new Map(
      this.lanes.leaves.values().map((lane) => [lane.balance, lane.advertisedUnits]),
    );
    for (const balance of this.row.balancesByPath.values())
      if (balance.parent) this.releaseExcess(balance, retainedUnits.get(balance) ?? 0);
  }
}
