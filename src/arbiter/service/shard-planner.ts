import type { BudgetPage } from '../../protocol/budget-page.ts';
import type { RoomSummary, UsageReport } from '../../protocol/shards.ts';
import { isReportWaiting } from '../shards/shard-usage.ts';
import type { StoredBudget } from './budget-store.ts';
import { ShardAllocation } from './shard-allocation.ts';
import { maintainShards, shareDebts } from './shard-maintenance.ts';
import { ShardSet } from './shard-set.ts';
import type { RoomTransaction } from './transaction.ts';

/** A plan costs time for each shard. With more than `EAGER_SHARDS_MAX`, it stays valid for `PLAN_MS_PER_SHARD` for each. */
const EAGER_SHARDS_MAX = 8;
const PLAN_MS_PER_SHARD = 0.5;

/** Only guides reports and summaries, so it need not be stored, or be shared between arbiters. */
const lastPlansByPage = new WeakMap<BudgetPage, { allocation: ShardAllocation; plannedAtMs: number }>();

function isEager({ pages }: ShardSet): boolean {
  return pages.size <= EAGER_SHARDS_MAX;
}

/** Decides when one request to a sharded budget computes and applies a new allocation. */
export class ShardPlanner {
  private allocation: ShardAllocation;
  private isPlanDue: boolean;
  private readonly shards: ShardSet;

  constructor(shards: ShardSet) {
    const { allocation, plannedAtMs = 0 } = lastPlansByPage.get(shards.page) ?? {};
    const isRecent = Math.abs(shards.transaction.nowMs - plannedAtMs) < PLAN_MS_PER_SHARD * shards.pages.size;
    const recentAllocation = !isEager(shards) && isRecent && allocation?.hasSameShards(shards) && allocation;
    this.shards = shards;
    this.allocation = recentAllocation || new ShardAllocation(shards);
    this.isPlanDue = !recentAllocation;
  }

  recordReport(shardId: number, memberId: string, report: UsageReport): void {
    this.allocation.recordReport(this.shards, shardId, memberId, report);
    // Without contention, no other request may follow soon.
    this.isPlanDue ||= !this.allocation.isContended && isReportWaiting(report);
  }

  /** Call before `requestedUnits` are acquired in `shardId`. Its pool may lack them, or owe its own to another shard. */
  prepareGrant(shardId: number, requestedUnits: number): void {
    const canBorrow = !this.allocation.isContended && requestedUnits > this.shards.getPool(shardId).freeUnits;
    if (requestedUnits > 0 && (this.isPlanDue || canBorrow)) this.applyPlan(shardId, requestedUnits);
  }

  rebalanceShards(isRequired: boolean): void {
    if (!isRequired && !this.isPlanDue) return;
    this.applyPlan(0, 0);
    shareDebts(this.shards);
  }

  createSummary(shardId: number): RoomSummary {
    const { shards } = this;
    const allocation = isEager(shards) ? new ShardAllocation(shards) : this.allocation;
    return allocation.createSummary(shards, shardId);
  }

  private applyPlan(shardId: number, requestedUnits: number): void {
    const { shards } = this;
    this.allocation = new ShardAllocation(shards);
    this.allocation.applyPlan(shards, shardId, requestedUnits);
    lastPlansByPage.set(shards.page, { allocation: this.allocation, plannedAtMs: shards.transaction.nowMs });
  }
}

/** Makes the pools of `budget` follow `page`. Writes those of all shards but 0, and returns the rest. */
export function applyPage(
  transaction: RoomTransaction,
  name: string,
  budget: StoredBudget,
  page: BudgetPage,
): StoredBudget {
  const shards = new ShardSet(transaction, name, { ...budget, page });
  if (shards.isSharded) {
    maintainShards(shards);
    new ShardPlanner(shards).rebalanceShards(true);
  } else shards.editPool(0, false);
  return { ...budget, page, ...shards.commitPages() };
}
