import * as v from 'valibot';
import { FiniteNumberSchema, UintSchema } from '../../base/schema.ts';
import { MeterResultsSchema } from '../../protocol/arbiter-replies.ts';
import { BudgetPageSchema } from '../../protocol/budget-page.ts';
import { type BudgetPool, BudgetPoolSchema, getPoolShardId } from '../../protocol/budget-pool.ts';
import { BudgetTermsSchema } from '../../protocol/budget-terms.ts';
import { LaneHistorySchema } from '../../protocol/lane-charges.ts';
import { LegacyPageSchema, migrateLegacyPage } from '../../protocol/legacy-budget.ts';
import { PAGES_MAX, ROOM_LENGTH_MAX } from '../../protocol/limits.ts';
import { ShardIdSchema } from '../../protocol/shards.ts';
import {
  KeyFamilySchema,
  KeyLeaseSchema,
  KeyLogs,
  KeySegmentSchema,
  serializeKeySegment,
} from '../keys/key-log.ts';
import { ElectionPageSchema } from '../pages/election-page.ts';
import { LockPageSchema } from '../pages/lock-page.ts';
import { MeterPageSchema, serializeMeterPage } from '../pages/meter-page.ts';
import { SlotsPageSchema } from '../pages/slots-page.ts';
import { ShardUsageSchema } from '../shards/shard-usage.ts';
import {
  createCorruptStoreError,
  decodeRecord,
  PAGES_VERSION,
  type PageWrite,
  parseStoredJson,
} from './store.ts';

/** Room-wide counters and the clock offset. This page is never deleted. */
const RegisterSchema = v.object({
  /** The era of the last write to this page, and whether `floor` was raised in that era. */
  era: v.string(),
  raised: v.boolean(),
  /** Exclusive lower bound on new grants and terms. */
  floor: UintSchema,
  /** The highest grant or term of any deleted page, and the initial counter of a new page. */
  retired: UintSchema,
  budgetChanges: UintSchema,
  /** Room time minus store time, and the room time of its last change. Absent until the store clock steps. */
  clock: v.optional(v.object({ offsetMs: FiniteNumberSchema, adjustedAtMs: FiniteNumberSchema })),
});

/** The page is retained after the lease ends, so that a delayed renewal cannot restart the lease. */
const LeaseSchema = v.object({
  epoch: UintSchema,
  beat: UintSchema,
  heardAtMs: FiniteNumberSchema,
  /** The expiry time, or null while the member has no lease. */
  endsAtMs: v.nullable(FiniteNumberSchema),
  /** True once the member has left, or was reported dead, in this epoch. */
  closed: v.boolean(),
  /** One entry for each claim. `fresh`: the member has not yet acknowledged that it holds the lock. */
  places: v.array(
    v.object({
      id: UintSchema,
      kind: v.picklist(['lock', 'slots', 'election']),
      name: v.string(),
      fresh: v.boolean(),
      refused: v.optional(v.string()),
    }),
  ),
});

/** The results of a member's meter batches, retained until the member acknowledges them. */
const ReceiptSchema = v.object({
  epoch: UintSchema,
  oldest: UintSchema,
  atMs: FiniteNumberSchema,
  batches: v.array(v.tuple([UintSchema, MeterResultsSchema])),
});

const editEntries = { edits: v.array(v.string()) };
const CurrentBudgetSchema = v.object({
  page: BudgetPageSchema,
  ...editEntries,
  specs: v.array(v.tuple([UintSchema, BudgetTermsSchema])),
  laneHistories: v.optional(v.array(v.tuple([ShardIdSchema, LaneHistorySchema]))),
});
/** `migratedPool` stands in for the `pool` page until a version 1 budget is first written. */
type BudgetRecord = v.InferOutput<typeof CurrentBudgetSchema> & { migratedPool?: BudgetPool };
const BudgetSchema: v.GenericSchema<unknown, BudgetRecord> = v.union([
  CurrentBudgetSchema,
  v.pipe(
    v.object({ page: LegacyPageSchema, ...editEntries }),
    v.transform(({ page: legacyPage, edits }) => {
      const { page, pool } = migrateLegacyPage(legacyPage);
      return { page, edits, specs: [], migratedPool: pool };
    }),
  ),
]);

const DeclarationSchema = v.object({
  memberId: v.string(),
  specId: UintSchema,
  renewedAtMs: FiniteNumberSchema,
});
const PoolSchema = v.object({
  pool: BudgetPoolSchema,
  declarations: v.array(DeclarationSchema),
  usage: v.optional(ShardUsageSchema),
});
export type PoolPage = v.InferOutput<typeof PoolSchema>;
/** The pool page of any shard but 0. `name` is that of the budget. */
const ShardSchema = v.object({ name: v.string(), ...PoolSchema.entries });
type ShardPage = v.InferOutput<typeof ShardSchema>;
export type Declaration = v.InferOutput<typeof DeclarationSchema>;

export type Register = v.InferOutput<typeof RegisterSchema>;
export type Lease = v.InferOutput<typeof LeaseSchema>;
export type LeaseEntry = Lease['places'][number];

type PageKind = keyof typeof PAGES_MAX;

/** The pages of one kind. Pages are immutable, and changes are tracked until commit or rollback. */
export class PageTable<Page> {
  readonly pagesByName = new Map<string, Page>();
  /** The value of each changed page before the transaction. */
  readonly originals = new Map<string, Page | undefined>();
  /** Cached, because building and hashing a key costs as much as a meter addition. */
  private readonly storeKeys = new Map<string, string>();
  readonly kind: PageKind;
  private readonly schema: v.GenericSchema<unknown, Page>;
  private readonly serializePage: (page: Page) => string;
  private readonly onReplace: ((previous: Page | undefined, next: Page | undefined) => void) | undefined;

  constructor(
    kind: PageKind,
    schema: v.GenericSchema<unknown, Page>,
    serializePage: (page: Page) => string = JSON.stringify,
    onReplace?: PageTable<Page>['onReplace'],
  ) {
    this.onReplace = onReplace;
    this.kind = kind;
    this.schema = schema;
    this.serializePage = serializePage;
  }

  get isFull(): boolean {
    return this.pagesByName.size >= PAGES_MAX[this.kind];
  }

  get(name: string): Page | undefined {
    return this.pagesByName.get(name);
  }

  /** Deletes the page if `page` is undefined. */
  set(name: string, page: Page | undefined): void {
    const previousPage = this.pagesByName.get(name);
    if (page === previousPage) return;
    if (!this.originals.has(name)) this.originals.set(name, previousPage);
    this.replacePage(name, page);
  }

  applyWrite(name: string, text: string | null): void {
    const page = text === null ? undefined : v.safeParse(this.schema, decodeRecord(text));
    if (page && !page.success)
      throw createCorruptStoreError(`${this.kind} page ${JSON.stringify(name)} does not match its schema`);
    this.set(name, page?.output);
  }

  /** The key is `kind` followed by `name` as a JSON string, so any name is valid in every store. */
  createWrite(name: string): PageWrite {
    const page = this.pagesByName.get(name);
    const cachedKey = this.storeKeys.get(name);
    const key = cachedKey ?? this.kind + JSON.stringify(name);
    if (page && !cachedKey) this.storeKeys.set(name, key);
    return [key, page ? `[${PAGES_VERSION},${this.serializePage(page)}]` : null];
  }

  rollBackChanges(): void {
    for (const [name, previousPage] of this.originals) this.replacePage(name, previousPage);
    this.originals.clear();
  }

  private replacePage(name: string, page: Page | undefined): void {
    this.onReplace?.(this.pagesByName.get(name), page);
    if (page !== undefined) this.pagesByName.set(name, page);
    else if (this.pagesByName.delete(name)) this.storeKeys.delete(name);
  }
}

/** All pages of one room, and their serialization. */
export class RoomPages {
  readonly register = new PageTable('register', RegisterSchema);
  readonly budget = new PageTable('budget', BudgetSchema);
  readonly pool = new PageTable('pool', PoolSchema);
  private readonly shardPagesByName = new Map<string, Map<number, PoolPage>>();
  readonly shard = new PageTable('shard', ShardSchema, JSON.stringify, (previousPage, page) =>
    this.indexShardPage((page ?? previousPage) as ShardPage, page),
  );
  readonly lease = new PageTable('lease', LeaseSchema);
  readonly receipt = new PageTable('receipt', ReceiptSchema);
  readonly lock = new PageTable('lock', LockPageSchema);
  readonly slots = new PageTable('slots', SlotsPageSchema);
  readonly election = new PageTable('election', ElectionPageSchema);
  readonly meter = new PageTable('meter', MeterPageSchema, serializeMeterPage);
  readonly keyLogs = new KeyLogs();
  readonly keyFamily = new PageTable('keyFamily', KeyFamilySchema);
  readonly keyLease = new PageTable('keyLease', KeyLeaseSchema);
  readonly keySegment = new PageTable(
    'keySegment',
    KeySegmentSchema,
    serializeKeySegment,
    this.keyLogs.replaceSegment,
  );
  private readonly tables = (Object.keys(PAGES_MAX) as PageKind[]).map((kind) => this[kind]);
  private readonly lengthsByKey = new Map<string, number>();
  /** The total length of all keys and texts, as of the last commit. */
  totalLength = 0;

  get isOversized(): boolean {
    return this.totalLength >= ROOM_LENGTH_MAX;
  }

  /** Whether a budget page, the version of a pool, a lock value or a key with a long window has changed. */
  get requiresFlush(): boolean {
    for (const [name, previousPage] of this.lock.originals) {
      if ((this.lock.get(name)?.value ?? null) !== (previousPage?.value ?? null)) return true;
    }
    for (const name of this.keySegment.originals.keys())
      if (this.keySegment.get(name)?.isDurable) return true;
    return this.budget.originals.size > 0 || this.listChangedPools().length > 0;
  }

  /** The pool pages whose pools have a new version, with the name of their budget. */
  listChangedPools(): { name: string; page: PoolPage; previousPool: BudgetPool | undefined }[] {
    return [this.pool, this.shard].flatMap((table) =>
      [...table.originals].flatMap(([key, previousPage]) => {
        const page: (PoolPage & { name?: string }) | undefined = table.get(key);
        const previousPool = previousPage?.pool;
        return page && page.pool.version !== previousPool?.version
          ? { name: page.name ?? key, page, previousPool }
          : [];
      }),
    );
  }

  /** The pool pages of budget `name` by shard id, without shard 0. */
  listShardPages(name: string): [number, PoolPage][] {
    return [...(this.shardPagesByName.get(name) ?? [])];
  }

  setShardPage(name: string, shardId: number, page: PoolPage | undefined): void {
    this.shard.set(`${shardId} ${name}`, page && { ...page, name });
  }

  private indexShardPage({ name, pool }: ShardPage, page: ShardPage | undefined): void {
    const pagesByShard = this.shardPagesByName.getOrInsert(name, new Map());
    if (page) pagesByShard.set(getPoolShardId(pool), page);
    else if (pagesByShard.delete(getPoolShardId(pool)) && pagesByShard.size === 0)
      this.shardPagesByName.delete(name);
  }

  createWrites(): PageWrite[] {
    const writes: PageWrite[] = [];
    for (const table of this.tables)
      for (const name of table.originals.keys()) writes.push(table.createWrite(name));
    return writes;
  }

  /** Updates `totalLength` for `writes`, which the store has committed. */
  recordLengths(writes: PageWrite[]): void {
    for (const [key, text] of writes) {
      const length = text === null ? 0 : key.length + text.length;
      this.totalLength += length - (this.lengthsByKey.get(key) ?? 0);
      if (text === null) this.lengthsByKey.delete(key);
      else this.lengthsByKey.set(key, length);
    }
  }

  applyWrites(writes: PageWrite[]): void {
    this.recordLengths(writes);
    for (const [key, text] of writes) {
      const nameIndex = key.indexOf('"');
      const table = this.tables.find(({ kind }) => kind === key.slice(0, nameIndex));
      if (table) table.applyWrite(String(parseStoredJson(key.slice(nameIndex))), text);
      else if (text !== null) {
        // Throws `storage-version` if a newer format introduced this kind.
        decodeRecord(text);
        throw createCorruptStoreError(`key ${key} has an unknown page kind`);
      }
    }
  }

  commitChanges(): void {
    for (const table of this.tables) if (table.originals.size > 0) table.originals.clear();
  }

  rollBackChanges(): void {
    for (const table of this.tables) table.rollBackChanges();
  }
}
