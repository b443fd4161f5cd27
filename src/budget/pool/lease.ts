import { selectPool } from '../../protocol/budget-arbiter.ts';
import {
  type BudgetPool,
  type Exchange,
  type GenerationTerms,
  getCurrentGeneration,
  getOverdraftUnits,
  type HolderReply,
  type HolderRequest,
  LEGACY_GENERATION_ID,
  mergeHolderSummary,
  type ObservedRows,
  pickGenerationTerms,
  type RowSummary,
} from '../../protocol/budget-pool.ts';
import type { LaneChargesReport } from '../../protocol/lane-charges.ts';
import { type BudgetAccount, listTransferTotals, summarizeRow } from '../model/account.ts';
import type { AccountRecord, BudgetRecord } from '../model/record.ts';
import { createLegacyReport } from './legacy-report.ts';

export interface ExchangePlan {
  requestedUnits?: number;
  returnedUnits?: number;
  returnsCharges?: boolean;
  /** Reports from the current generation, so that the balance moves to another shard. */
  changesShard?: boolean;
  /** Ends the lease. The account must have no earmarks, and `returnedUnits` must be all its holdings. */
  isFinal?: boolean;
}

export function getGenerationTerms(pool: BudgetPool): GenerationTerms {
  return pickGenerationTerms(getCurrentGeneration(pool));
}

/**
 * The member's side of the pool protocol for one account, without timers or I/O. At most one exchange is pending.
 * The caller stores `createRecord` before it sends `createRequest`.
 */
export class Lease {
  /** The latest known state of the pool. */
  pool: BudgetPool;
  /** Whether the arbiter has a record of this member in the account's generation. */
  isHolder = false;
  exchange: Exchange | null = null;
  sequence = 0;
  /** Sent with the next request, so that the last charges of a terminated holder survive the rollover. */
  observedRows: ObservedRows | undefined;
  private readonly account: BudgetAccount;

  constructor(account: BudgetAccount, pool: BudgetPool, record?: BudgetRecord) {
    this.account = account;
    this.pool = pool;
    if (record)
      ({
        isHolder: this.isHolder,
        sequence: this.sequence,
        exchange: this.exchange,
        observedRows: this.observedRows,
      } = record.lease);
    this.mergePool(pool);
  }

  /** A member neither sends nor accepts transfers once it has fixed the balance that it reports. */
  get canTransfer(): boolean {
    return this.isHolder && this.exchange?.kind !== 'report' && this.exchange?.kind !== 'close';
  }

  get isSuperseded(): boolean {
    return getCurrentGeneration(this.pool).id > this.account.generation.id;
  }

  /** Whether `pool` already includes the pending exchange. */
  get isExchangeApplied(): boolean {
    return this.findHolder()?.sequence === this.sequence;
  }

  mergePool(pool: BudgetPool): void {
    this.pool = selectPool(this.pool, pool, true);
    this.updateWithheldUnits();
    const { account } = this;
    const holder = this.findHolder();
    const { chargedUnits, sentUnits } = summarizeRow(account.row);
    if (!holder?.summary) return;
    const hasMoreTransfers =
      holder.generationId === account.generation.id && holder.summary.sentUnits > sentUnits;
    account.isStaleCopy ||=
      holder.sequence > this.sequence || holder.summary.chargedUnits > chargedUnits || hasMoreTransfers;
  }

  /** Moves a member without a lease to the current generation, once earlier `observedRows` are delivered. */
  followPool(): void {
    if (this.isHolder || this.exchange || this.observedRows) return;
    const { row, generation } = this.account;
    // The pool that has the member's last record may be known only after a change of shard.
    if (
      this.pool.retiredHolders?.some(
        ([id, chargedUnits]) => id === row.peerId && chargedUnits < row.chargedUnits,
      ) &&
      !this.isSuperseded
    )
      this.observedRows = { generationId: generation.id, peers: [[row.peerId, summarizeRow(row)]] };
    if (this.isSuperseded) this.discardLedger();
  }

  /** Debits the returned units, and creates the pending exchange. In a superseded generation it is a report. */
  beginExchange({
    requestedUnits = 0,
    returnedUnits = 0,
    returnsCharges = false,
    isFinal = false,
    changesShard = false,
  }: ExchangePlan): void {
    const { account } = this;
    const { row, ledger, generation } = account;
    const kind = isFinal
      ? 'close'
      : !this.isHolder
        ? 'join'
        : this.isSuperseded || changesShard
          ? 'report'
          : 'update';
    const isFencing = kind === 'close' || kind === 'report';
    const otherRows = isFencing ? [...ledger.rows.values()].filter((other) => other !== row) : [];
    const summaries = otherRows.map((other): [string, RowSummary] => [other.peerId, summarizeRow(other)]);
    const ledgerReport =
      generation.id === LEGACY_GENERATION_ID
        ? createLegacyReport(account, summaries)
        : { peers: summaries, ...(isFencing && { transfers: listTransferTotals(row, summaries) }) };
    // An opening balance cannot have more unrenewed charges than cumulative ones, as a legacy row can.
    const shouldReturnCharges = isFinal || returnsCharges || row.unrenewedUnits > row.chargedUnits;
    if (returnedUnits > 0) account.node.burnUnits(returnedUnits);
    const returnedCharges = shouldReturnCharges && row.unrenewedUnits > 0 ? account.removeCharges() : [];
    this.sequence++;
    this.exchange = {
      kind,
      requestedUnits,
      returnedUnits,
      returnedCharges,
      ...(account.overdrawnUnits > 0 && { overdrawnUnits: account.overdrawnUnits }),
      ...ledgerReport,
    };
    account.overdrawnUnits = 0;
    this.updateWithheldUnits();
  }

  /** The request for the current state, or null without a lease. It may be sent once that state is stored. */
  createRequest(): HolderRequest | null {
    const { account, sequence, exchange } = this;
    if (!this.isHolder && !exchange) return null;
    const { heldUnits, unrenewedUnits } = account.row;
    const summary = { ...summarizeRow(account.row), heldUnits, unrenewedUnits };
    return { generationId: account.generation.id, sequence, summary, exchange };
  }

  /** The lane reports to send with `request`. A `close` adds one for the generation that it leaves. */
  listLaneReports(request: HolderRequest | null): LaneChargesReport[] {
    const { laneCharges, generation, row, page } = this.account;
    const finalReport =
      request?.exchange?.kind === 'close' && !page.parent && laneCharges.createReport(generation.id, row);
    return finalReport ? [...laneCharges.pendingReports, finalReport] : laneCharges.pendingReports;
  }

  /** Applies the reply to a request with the current `sequence`. Returns whether the account's units were revoked. */
  applyReply(reply: HolderReply | null): boolean {
    const { account, exchange } = this;
    const isRevoked = !reply && account.row.heldUnits + account.row.unrenewedUnits > 0;
    this.exchange = null;
    this.isHolder = reply !== null;
    if (isRevoked) this.discardLedger();
    else if (reply && exchange?.kind === 'report') account.startGeneration(reply.generation, true);
    if (exchange && reply?.grantedUnits) account.acceptPoolUnits(reply.grantedUnits);
    this.updateWithheldUnits();
    return isRevoked;
  }

  createRecord(accountRecord: AccountRecord): BudgetRecord {
    const { account, pool, isHolder, sequence, exchange, observedRows } = this;
    return {
      ...accountRecord,
      page: account.page,
      pool,
      lease: {
        generation: account.generation,
        isHolder,
        sequence,
        exchange,
        ...(observedRows && { observedRows }),
      },
    };
  }

  /** Starts the current generation with no units. The rows that are newer than the pool become `observedRows`. */
  private discardLedger(): void {
    const { account, pool } = this;
    const generationId = account.generation.id;
    const retiredCharges = new Map(pool.retiredHolders);
    const peers = [...account.ledger.rows.values()].flatMap((row): ObservedRows['peers'] => {
      const summary = summarizeRow(row);
      const holder = pool.holders.find(({ id }) => id === row.peerId);
      const isNewer = holder
        ? mergeHolderSummary(holder, generationId, summary)
        : summary.chargedUnits > (retiredCharges.get(row.peerId) ?? Number.POSITIVE_INFINITY);
      return isNewer ? [[row.peerId, summary]] : [];
    });
    if (peers.length > 0 && generationId !== LEGACY_GENERATION_ID)
      this.observedRows = { generationId, peers };
    account.startGeneration(getGenerationTerms(pool), false);
  }

  private findHolder(): BudgetPool['holders'][number] | undefined {
    return this.pool.holders.find(({ id }) => id === this.account.row.peerId);
  }

  private updateWithheldUnits(): void {
    const { account, pool, exchange } = this;
    const { returnedUnits = 0, overdrawnUnits = 0 } = exchange && !this.isExchangeApplied ? exchange : {};
    const freeUnits = pool.freeUnits + returnedUnits - overdrawnUnits;
    account.poolDebtUnits = Math.max(0, -freeUnits);
    account.poolOverdraftUnits =
      Math.min(account.poolDebtUnits, getOverdraftUnits(pool) + overdrawnUnits) +
      (pool.shard?.overdraftUnits ?? 0);
  }
}
