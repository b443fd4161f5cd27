import type { BudgetPage } from '../../protocol/budget-page.ts';
import type { BudgetPool } from '../../protocol/budget-pool.ts';
import { addSaturating } from '../../protocol/lane-charges.ts';
import { createShardPool, markSharded } from '../shards/shard-accounts.ts';
import {
  computeShardLoad,
  createShardUsage,
  REPORT_TIMEOUT_MS,
  type ShardLoad,
  type ShardUsage,
} from '../shards/shard-usage.ts';
import { beginPoolEdit, finishPoolEdit, type StoredBudget } from './budget-store.ts';
import type { PoolPage } from './pages.ts';
import type { RoomTransaction } from './transaction.ts';

/** Stored pools are immutable, and a shard's usage is stored only together with a new pool. */
const loadsByPool = new WeakMap<BudgetPool, ShardLoad>();

/** The pool pages of one budget by shard id, with copy-on-write edits. An unsharded budget has only shard 0. */
export class ShardSet {
  readonly transaction: RoomTransaction;
  /** Must be replaced before the first edit, if at all. */
  page: BudgetPage;
  private readonly name: string;
  private readonly pagesByShard: Map<number, PoolPage>;
  /** The stored pool of each edited shard, and whether it is written even if its version does not change. */
  private readonly edits = new Map<number, { storedPool: BudgetPool; isRequired: boolean }>();
  private readonly storedPages: ReadonlyMap<number, PoolPage>;

  constructor(transaction: RoomTransaction, name: string, { page, pool, declarations, usage }: StoredBudget) {
    this.transaction = transaction;
    this.name = name;
    this.page = page;
    this.storedPages = new Map([
      [0, { pool, declarations, usage }],
      ...transaction.pages.listShardPages(name),
    ]);
    this.pagesByShard = new Map(this.storedPages);
  }

  get pages(): ReadonlyMap<number, PoolPage> {
    return this.pagesByShard;
  }

  get isSharded(): boolean {
    return this.pagesByShard.size > 1 || this.getPool(0).shard !== undefined;
  }

  getPool(shardId: number): BudgetPool {
    return (this.pagesByShard.get(shardId) as PoolPage).pool;
  }

  getUsage(shardId: number): ShardUsage {
    return this.pagesByShard.get(shardId)?.usage ?? createShardUsage(this.transaction.nowMs);
  }

  getLoad(shardId: number): ShardLoad {
    const pool = this.getPool(shardId);
    const computeLoad = (): ShardLoad => computeShardLoad(pool, this.getUsage(shardId));
    return this.edits.has(shardId) ? computeLoad() : loadsByPool.getOrInsertComputed(pool, computeLoad);
  }

  /** Creates the pool of `shardId` if it has none. */
  ensureShard(shardId: number): void {
    if (this.pagesByShard.has(shardId)) return;
    if (!this.getPool(0).shard) markSharded(this.editPool(0), 0, this.page.units);
    const { roomUnits = 0, pause } = this.getPool(0).shard ?? {};
    const pool = createShardPool(this.page, shardId, roomUnits, this.transaction);
    if (pause && pool.shard) pool.shard.pause = pause;
    this.pagesByShard.set(shardId, {
      pool,
      declarations: [],
      usage: createShardUsage(this.transaction.nowMs),
    });
  }

  deleteShard(shardId: number): void {
    this.pagesByShard.delete(shardId);
    this.edits.delete(shardId);
  }

  /** Returns a mutable pool that is advanced to the current time. Unless `isRequired`, only a new version is written. */
  editPool(shardId: number, isRequired = true): BudgetPool {
    const { transaction } = this;
    const edit = this.edits.get(shardId);
    if (edit) edit.isRequired ||= isRequired;
    else {
      const { pool, usage } = this.pagesByShard.get(shardId) as PoolPage;
      const reports = usage?.reports.filter(
        ({ receivedAtMs }) => transaction.nowMs < receivedAtMs + REPORT_TIMEOUT_MS,
      );
      this.edits.set(shardId, { storedPool: pool, isRequired });
      this.updatePage(shardId, {
        pool: beginPoolEdit(transaction, this.page, pool),
        usage: usage && { ...usage, reports: reports ?? [] },
      });
    }
    return this.getPool(shardId);
  }

  /** Adds the `units` that `memberId` has just acquired to the report that it sent with the request. */
  recordGrant(shardId: number, memberId: string, units: number): void {
    const usage = this.getUsage(shardId);
    const reports = usage.reports.map((report) =>
      report.memberId === memberId
        ? { ...report, freeUnits: addSaturating(report.freeUnits, units) }
        : report,
    );
    this.updatePage(shardId, { usage: { ...usage, reports } });
  }

  /** A change of `usage` requires an edit of the pool. */
  updatePage(shardId: number, change: Partial<PoolPage>): void {
    this.pagesByShard.set(shardId, { ...(this.pagesByShard.get(shardId) as PoolPage), ...change });
  }

  /** Ends the edits, and writes the pages of all shards but 0. Returns that one, which `writeBudget` stores. */
  commitPages(): PoolPage {
    const { transaction, name, storedPages } = this;
    for (const [shardId, { storedPool, isRequired }] of this.edits) {
      const pool = finishPoolEdit(transaction, this.page, storedPool, this.getPool(shardId));
      if (!isRequired && pool.version === storedPool.version)
        this.updatePage(shardId, { pool: storedPool, usage: storedPages.get(shardId)?.usage });
    }
    this.edits.clear();
    for (const shardId of new Set([...storedPages.keys(), ...this.pagesByShard.keys()])) {
      const [storedPage, page] = [storedPages.get(shardId), this.pagesByShard.get(shardId)];
      if (
        shardId !== 0 &&
        (page?.pool !== storedPage?.pool || page?.declarations !== storedPage?.declarations)
      )
        transaction.pages.setShardPage(name, shardId, page);
    }
    return this.pagesByShard.get(0) as PoolPage;
  }
}
