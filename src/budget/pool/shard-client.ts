import type { Clock } from '../../base/clock.ts';
import { getPoolShardId } from '../../protocol/budget-pool.ts';
import {
  NO_USAGE,
  REPORT_INTERVAL_MS_MAX,
  type RoomSummary,
  type ShardRequest,
} from '../../protocol/shards.ts';
import type { PeerMultiplexer } from '../../replication/peer-multiplexer.ts';
import type { Pause } from '../admission/pause.ts';
import { DemandTree } from '../demand/demand-tree.ts';
import { LaneScaler } from '../demand/lane-scaler.ts';
import type { LocalDemand } from '../demand/local-demand.ts';
import type { RemoteState } from '../demand/remote-state.ts';
import { UsageTracker } from '../demand/usage-tracker.ts';
import type { BudgetAccount } from '../model/account.ts';
import type { Lease } from './lease.ts';
import { RecallShare } from './recall-share.ts';

/** The minimum interval between a report and one that only announces a change. */
const CHANGE_INTERVAL_MS = 50;

export interface ShardClientOptions {
  localDemand: LocalDemand;
  pause: Pause;
  clock: Clock;
  multiplexer: PeerMultiplexer;
}

/** The member's part in the allocation among shards. It does nothing while the budget has one pool. */
export class ShardClient {
  private lastSummary: RoomSummary | undefined;
  private isPauseUnreported = false;
  private readonly tracker: UsageTracker;
  private readonly scaler: LaneScaler;
  private readonly recallShare: RecallShare;
  private readonly account: BudgetAccount;
  private readonly lease: Lease;
  private readonly options: ShardClientOptions;

  constructor(account: BudgetAccount, lease: Lease, options: ShardClientOptions) {
    this.account = account;
    this.lease = lease;
    this.options = options;
    this.tracker = new UsageTracker(account, options.localDemand);
    this.scaler = new LaneScaler(account);
    this.recallShare = new RecallShare(account, lease);
  }

  /** The last summary, if it describes the shards other than that of the known pool. */
  get summary(): RoomSummary | undefined {
    const { lastSummary } = this;
    return lastSummary && lastSummary.shardId === this.lease.pool.shard?.id ? lastSummary : undefined;
  }

  /** Whether the member's mesh is in another shard than its pool. A holder then reports, which moves its balance. */
  get isMoving(): boolean {
    const poolShardId = getPoolShardId(this.lease.pool);
    return (this.options.multiplexer.seam.getShardId?.() ?? poolShardId) !== poolShardId;
  }

  createRequest(): ShardRequest | undefined {
    const { pool } = this.lease;
    const { pause, clock, multiplexer } = this.options;
    if (!pool.shard && !this.isMoving) return undefined;
    const pauseRecord = pause.getRecord();
    const usage = this.tracker.createReport(clock.now());
    this.isPauseUnreported = false;
    return {
      id: multiplexer.seam.getShardId?.() ?? getPoolShardId(pool),
      knownId: getPoolShardId(pool),
      generationId: this.account.generation.id,
      usage: this.lease.exchange?.kind === 'close' ? { ...usage, ...NO_USAGE } : usage,
      ...(pauseRecord && { pause: pauseRecord }),
    };
  }

  setSummary(summary: RoomSummary | undefined): void {
    if (summary || this.lastSummary)
      this.options.multiplexer.otherMemberCount = summary?.others.holderCount ?? 0;
    this.scaler.setFractions(summary?.laneFractions ?? []);
    this.lastSummary = summary;
  }

  /** Call after a local pause or resume, which the other shards receive through the arbiter. */
  reportPause(): void {
    this.isPauseUnreported = true;
  }

  /** Call before each allocation. Without the arbiter, withheld units would reach nobody. */
  updateRecall(isArbiterReachable: boolean): void {
    const isActive = this.tracker.lastReport.isActive || this.options.localDemand.activeLanes.size > 0;
    this.account.recalledUnits =
      this.lease.pool.shard && isArbiterReachable ? this.recallShare.computeUnits(isActive) : 0;
  }

  /** Call after each allocation. Returns the delay within which the next request must be sent. */
  recordAllocation(remote: RemoteState, canAllocate: boolean): number {
    const { tracker, account, summary, lease } = this;
    const { localDemand, clock } = this.options;
    if (!lease.pool.shard && !this.isMoving) return Number.POSITIVE_INFINITY;
    const nowMs = clock.now();
    tracker.recordSample(canAllocate, nowMs);
    const isWriter =
      !!summary?.laneFractions.length &&
      lease.canTransfer &&
      localDemand.demands.size > 0 &&
      remote.demands.every(({ peerId }) => peerId > account.row.peerId);
    const demands = isWriter ? [...remote.demands, ...localDemand.demands.values()] : [];
    this.scaler.scaleService(new DemandTree(demands));

    const { atMs, isActive, hasCharges, isWaiting } = tracker.lastReport;
    const waitEndMs = tracker.getWaitEndMs();
    // A pending exchange is about to carry a report.
    const hasChange =
      !lease.exchange && (this.isMoving || this.isPauseUnreported || (!isWaiting && waitEndMs > nowMs));
    const dueAtMs = Math.min(
      hasChange ? atMs + CHANGE_INTERVAL_MS : Number.POSITIVE_INFINITY,
      isWaiting && (localDemand.demands.size === 0 || !canAllocate)
        ? Math.max(waitEndMs + 1, atMs + CHANGE_INTERVAL_MS)
        : Number.POSITIVE_INFINITY,
      hasCharges ? atMs + REPORT_INTERVAL_MS_MAX : Number.POSITIVE_INFINITY,
      isActive ? atMs + (summary?.reportIntervalMs ?? CHANGE_INTERVAL_MS) : Number.POSITIVE_INFINITY,
    );
    return Math.max(0, dueAtMs - nowMs);
  }
}
