import {
  type BudgetPool,
  getCurrentGeneration,
  getLeaseDurationMs,
  getPoolShardId,
  getReleaseTimeMs,
  getRenewalTimeMs,
  getRoomUnits,
} from '../../protocol/budget-pool.ts';
import type { BudgetEvent } from '../../protocol/cluster-types.ts';
import { sumScheduleUnits } from '../../protocol/renewal.ts';
import { getRemainingMs } from '../../protocol/timestamp.ts';
import { type Contender, measureServiceLeads, restoreServiceLeads } from '../demand/service-leads.ts';
import type { BudgetAccount } from '../model/account.ts';
import type { BudgetRecord } from '../model/record.ts';
import type { Tuning } from '../model/tuning.ts';
import type { ArbiterClock } from '../renewal/arbiter-clock.ts';
import { type HoldingsInput, HoldingsPolicy } from './holdings-policy.ts';
import { Lease } from './lease.ts';
import { LeaseClient, type LeaseClientHost } from './lease-client.ts';
import { ShardClient, type ShardClientOptions } from './shard-client.ts';

/** The minimum delay of a request that collects units from the pool's renewal queue. */
const COLLECT_DELAY_MS_MIN = 20;

export interface PoolDriverHost
  extends Pick<LeaseClientHost, 'sendSync' | 'onInternalError'>,
    ShardClientOptions {
  arbiterClock: ArbiterClock;
  tuning: Tuning;
  /** The lease record changed. If `wasRevoked`, the account lost its units, including earmarks. */
  onLeaseChange(wasRevoked: boolean): void;
  listContenders(): Contender[];
  /** The pool, the lease deadline or the arbiter's reachability may have changed. */
  onPoolChange(): void;
  onEvent(event: BudgetEvent): void;
}

/** Connects one account to its pool: decides on exchanges, renews the lease, and reports what the pool can supply. */
export class PoolDriver {
  readonly lease: Lease;
  readonly client: LeaseClient;
  readonly shard: ShardClient;
  /** While true, the next `checkLease` that finds no valid lease emits `LeaseExpired`. */
  wasLeaseValid = false;
  private hasFreshReply = false;
  /** The id and the resume time of the last pause that was received from the pool. */
  private sharedPauseKey = '';
  private readonly policy: HoldingsPolicy;
  private readonly account: BudgetAccount;
  private readonly host: PoolDriverHost;

  constructor(
    account: BudgetAccount,
    pool: BudgetPool,
    record: BudgetRecord | undefined,
    host: PoolDriverHost,
  ) {
    const lease = new Lease(account, pool, record);
    this.account = account;
    this.host = host;
    this.lease = lease;
    this.policy = new HoldingsPolicy(account, lease, host.tuning);
    this.shard = new ShardClient(account, lease, host);
    this.client = new LeaseClient(account, lease, host.clock, {
      sendSync: host.sendSync,
      createShardRequest: () => this.shard.createRequest(),
      onRoomSummary: (summary) => this.shard.setSummary(summary),
      onHolderReply: (reply) => {
        const hasChanged = lease.exchange !== null || reply === null;
        const leads =
          reply &&
          lease.exchange?.kind === 'report' &&
          measureServiceLeads(account.row, host.listContenders());
        const wasRevoked = lease.applyReply(reply);
        if (leads) restoreServiceLeads(account, leads);
        if (hasChanged) host.onLeaseChange(wasRevoked);
      },
      onChange: (hasFreshReply) => {
        this.hasFreshReply = hasFreshReply;
        host.onPoolChange();
      },
      onInternalError: host.onInternalError,
    });
  }

  /** The units that an exchange can acquire now. */
  get freeUnits(): number {
    const freeUnits = this.lease.pool.freeUnits + this.borrowableUnits;
    return freeUnits > 0 && this.client.isArbiterReachable ? freeUnits : 0;
  }

  /** The units of the member's shard, or of the whole budget if it has one pool. */
  get accountUnits(): number {
    const { shard, units } = this.lease.pool;
    return shard ? units : this.account.page.units;
  }

  /** The units of other shards that can reach this one. */
  get otherShardUnits(): number {
    const { shard, units } = this.lease.pool;
    if (!shard || !this.client.isArbiterReachable) return 0;
    return shard.roomUnits - units - (this.shard.summary?.others.unreachableUnits ?? 0);
  }

  private get borrowableUnits(): number {
    return this.shard.summary?.borrowableUnits ?? 0;
  }

  /** The units that exchanges can acquire now or after renewal; negative while the pool is in debt. */
  get reachableUnits(): number {
    const { freeUnits, renewals } = this.lease.pool;
    if (freeUnits <= 0 && renewals.length === 0) return freeUnits;
    return this.client.isArbiterReachable ? freeUnits + sumScheduleUnits(renewals) : Math.min(0, freeUnits);
  }

  /**
   * The units of the current generation if they all renew and every other holder is in `reachablePeers`; otherwise 0.
   * Unlike the sum of the members' rows, this omits no units that are in transit to or from the pool.
   */
  getReachableIssuedUnits(reachablePeers: readonly { id: string }[]): number {
    const { account, lease } = this;
    const { id: generationId, units, leaseMs } = getCurrentGeneration(lease.pool);
    if (!account.renewals || leaseMs === null || !this.client.isArbiterReachable) return 0;
    const reachableIds = new Set(reachablePeers.map(({ id }) => id)).add(account.row.peerId);
    return lease.pool.holders.every(
      (holder) => holder.generationId !== generationId || reachableIds.has(holder.id),
    )
      ? units
      : 0;
  }

  estimateRoomTimeMs(): number {
    const { pool } = this.lease;
    const reading = this.host.arbiterClock.readTime();
    return reading ? (reading.earliestMs + reading.latestMs) / 2 + pool.clockOffsetMs : pool.updatedAtMs;
  }

  /** The time until `units` of the charges at the pool have renewed; Infinity if it has fewer. */
  estimateRenewalDelayMs(units: number): number {
    const { pool } = this.lease;
    const { algorithm, renewAfterMs } = getCurrentGeneration(pool);
    let renewedUnits = 0;
    for (const [dueAtMs, dueUnits] of pool.renewals) {
      renewedUnits += dueUnits;
      if (renewedUnits < units) continue;
      if (!algorithm) return dueAtMs - this.estimateRoomTimeMs();
      return ((renewAfterMs ?? 0) * units) / (dueUnits + Math.max(0, pool.freeUnits));
    }
    return Number.POSITIVE_INFINITY;
  }

  /** The time in which `units` renew if the whole supply has just been charged. */
  estimateRenewalBoundMs(units: number): number {
    const { pool } = this.lease;
    const { generation } = this.account;
    const roomTimeMs = this.estimateRoomTimeMs();
    return (
      (getRenewalTimeMs(pool, generation, roomTimeMs) - roomTimeMs) *
      (generation.algorithm ? units / getRoomUnits(pool) : 1)
    );
  }

  mergePool(pool: BudgetPool): void {
    const previousPool = this.lease.pool;
    this.lease.mergePool(pool);
    if (pool.version <= previousPool.version || getPoolShardId(pool) !== getPoolShardId(previousPool)) return;
    const previousGeneration = getCurrentGeneration(previousPool);
    if (getCurrentGeneration(pool).id !== previousGeneration.id) {
      for (const { id, generationId } of previousPool.holders) {
        // A holder whose record is already deleted has closed, or has expired and been reclaimed at once.
        const holder = pool.holders.find((other) => other.id === id && other.generationId === generationId);
        const wasActive = previousPool.holders.some((other) => other.id === id && other.state === 'active');
        const hasExpired = holder
          ? holder.state === 'evicted' ||
            holder.renewedAtMs + getLeaseDurationMs(previousGeneration) <= pool.updatedAtMs
          : wasActive &&
            pool.reclaimedUnits > previousPool.reclaimedUnits &&
            !pool.holders.some((other) => other.id === id);
        if (hasExpired && generationId === previousGeneration.id && id !== this.account.row.peerId)
          this.host.onEvent({ type: 'LeaseExpired', peer: id });
      }
    }
    const units = pool.reclaimedUnits - previousPool.reclaimedUnits;
    if (units > 0) this.host.onEvent({ type: 'UnitsReclaimed', units });
  }

  /** Merges the pause that the arbiter distributes among shards. Returns whether the local pause changed. */
  mergeSharedPause(): boolean {
    const { pool } = this.lease;
    const [record, receivedAtMs = 0] = pool.shard?.pause ?? [];
    const key = record && `${record[0]} ${record[4]}`;
    // The age of the record is unknown without the arbiter's time.
    if (!record || key === this.sharedPauseKey || !this.host.arbiterClock.readTime()) return false;
    this.sharedPauseKey = key as string;
    return this.host.pause.mergeRecord(record, Math.max(0, this.estimateRoomTimeMs() - receivedAtMs));
  }

  /** Returns the time for which the lease stays valid, and emits `LeaseExpired` when that reaches 0. */
  checkLease(): number {
    const deadline = this.client.getDeadline();
    const remainingMs = deadline
      ? Math.max(0, getRemainingMs(this.host.clock, deadline))
      : Number.POSITIVE_INFINITY;
    const hasExpired = remainingMs === 0 && this.wasLeaseValid;
    this.wasLeaseValid = remainingMs > 0 && deadline !== undefined;
    if (hasExpired) this.host.onEvent({ type: 'LeaseExpired', peer: this.account.row.peerId });
    return remainingMs;
  }

  /** Starts the next exchange if one is needed, and schedules the next request. */
  updateHoldings(
    input: Omit<HoldingsInput, 'hasFreshReply' | 'hasArbiterTime' | 'isMoving' | 'borrowableUnits'>,
  ): void {
    const { lease, account, host, borrowableUnits } = this;
    const { isMoving } = this.shard;
    const hasArbiterTime = (): boolean => host.arbiterClock.readTime() !== undefined;
    const plan =
      !lease.exchange &&
      this.policy.planExchange(
        { ...input, hasFreshReply: this.hasFreshReply, hasArbiterTime, isMoving, borrowableUnits },
        host.clock.now(),
      );
    this.hasFreshReply = false;
    if (plan) {
      lease.beginExchange({ ...plan, changesShard: isMoving && !input.isLeaving });
      host.onLeaseChange(false);
    }
    const { pool } = lease;
    const hasExpiringUnits = account.ownedUnits > 0 && this.client.getDeadline() !== undefined;
    const hasUnreturnedCharges =
      account.generation.leaseMs !== null && !account.renewals && account.row.unrenewedUnits > 0;
    const isActive =
      input.hasDemand ||
      hasExpiringUnits ||
      hasUnreturnedCharges ||
      pool.holders.some(({ state }) => state === 'closed');
    const collectsUnits = input.hasDemand || (input.isParticipant && account.generation.leaseMs === null);
    this.client.scheduleSync(isActive, collectsUnits ? this.getCollectDelayMs(pool) : undefined);
  }

  /** The arbiter has no timer for a pool, so a member that needs units asks when the next ones are due. */
  private getCollectDelayMs(pool: BudgetPool): number | undefined {
    if (pool.renewals.length + pool.generations.length === 1) return undefined;
    const releaseTimesMs = pool.generations
      .slice(0, -1)
      .map((generation) => getReleaseTimeMs(pool, generation));
    const releaseDelayMs = Math.min(...releaseTimesMs) - this.estimateRoomTimeMs();
    const nextDelayMs = this.estimateRenewalDelayMs(1);
    return Math.max(COLLECT_DELAY_MS_MIN, Math.min(releaseDelayMs, nextDelayMs));
  }
}
