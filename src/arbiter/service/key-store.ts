import type { BudgetPage } from '../../protocol/budget-page.ts';
import { DEFAULT_LEASE_MS } from '../../protocol/budget-types.ts';
import { KEYS_MAX, type KeySummary } from '../../protocol/key-exchange.ts';
import { hasSameFields } from '../../protocol/key-rows.ts';
import { ROOM_LENGTH_MAX } from '../../protocol/limits.ts';
import { KeyRules } from '../keys/key-limit.ts';
import type { Hold, KeyLog, KeyRecord, KeySegment } from '../keys/key-log.ts';
import { isIdleRecord, KeyPool } from '../keys/key-pool.ts';
import type { RoomTransaction } from './transaction.ts';

const SEGMENTS_MAX = 1024;
/** A segment is examined for idle keys once it is one window old, within these bounds. */
const REVIEW_AGE_MS = { min: 1000, max: 600_000 };
/** The time by which the charge of an exact grant usually follows its segment. It is added to the review age. */
const GRANT_DURATION_MS = 100;
/** The number of records that one request examines beyond twice its own, which bounds its duration. */
const REVIEW_RECORDS_MAX = 50_000;
const SUMMARY_LIMITS = { keyCount: 10, sampleCount: 4096 };

const rulesByPage = new WeakMap<BudgetPage, [clockOffsetMs: number, rules: KeyRules]>();

/** The longest window that the arbiter waits out after a loss of data. The charges of a longer one are flushed. */
export function getVolatileWindowMs({ leaseMs }: BudgetPage): number {
  return Math.max(leaseMs ?? 0, DEFAULT_LEASE_MS);
}

export function formatSegmentName({ genesis, sequence }: KeySegment): string {
  return `${sequence} ${genesis}`;
}

/** Reads the keys of one budget, and writes those that a request changed as one segment. */
export class KeyStore {
  readonly keysByMember = new Map<string, string[]>();
  /** That of the segment that `commitSegment` writes. */
  readonly sequence: number;
  spentGrants: KeySegment['spentGrants'];
  private grantHolds: Hold[] = [];
  private readonly changedRecords = new Map<string, KeyRecord>();
  private log: KeyLog;
  private readonly rules: KeyRules;
  private readonly transaction: RoomTransaction;
  private readonly page: BudgetPage;

  constructor(transaction: RoomTransaction, page: BudgetPage) {
    const { pages, clockOffsetMs } = transaction;
    const [cachedOffsetMs, cachedRules] = rulesByPage.get(page) ?? [];
    this.transaction = transaction;
    this.page = page;
    this.log = pages.keyLogs.getLog(page.genesis);
    this.sequence = (this.log.segments.at(-1)?.sequence ?? 0) + 1;
    this.rules =
      cachedRules && cachedOffsetMs === clockOffsetMs ? cachedRules : new KeyRules(page, clockOffsetMs);
    rulesByPage.set(page, [clockOffsetMs, this.rules]);
  }

  canStoreKey(key: string): boolean {
    const hasCapacity = this.log.keyCount < KEYS_MAX && !this.transaction.pages.isOversized;
    return hasCapacity || !!this.log.getRecord(key);
  }

  readRecord(key: string): KeyRecord | undefined {
    return this.changedRecords.get(key) ?? this.log.getRecord(key);
  }

  /** Applies to the last hold of `pool`. Equal grants share one list, which saves memory and cache misses. */
  markExactGrant(pool: KeyPool): void {
    const [leaseId, lane, units] = pool.holds.at(-1) as Hold;
    let hold = this.grantHolds[0];
    if (hold?.[1] !== lane || hold[2] !== units) {
      hold = [leaseId, lane, units, units, this.sequence];
      this.grantHolds = [hold];
    }
    pool.holds = pool.holds.length === 1 ? this.grantHolds : pool.holds.with(-1, hold);
  }

  writeRecord(record: KeyRecord): void {
    this.changedRecords.set(record[0], record);
  }

  revokeHolds(leaseId: number, endedAtMs: number): void {
    for (const [key, , holds] of this.log.listRecords()) {
      if (!holds.some(([id]) => id === leaseId)) continue;
      const pool = this.createPool(key, this.readRecord(key));
      pool.revokeLease(leaseId, endedAtMs);
      this.writeRecord(pool.createRecord());
    }
  }

  /** Appends the changes, and deletes the oldest segments after it has copied their keys that are still in use. */
  commitSegment(): void {
    const { transaction, page, log, changedRecords, sequence, spentGrants } = this;
    const { pages, nowMs } = transaction;
    const windowMs = page.renewAfterMs ?? Number.POSITIVE_INFINITY;
    const reviewAgeMs = Math.min(REVIEW_AGE_MS.max, Math.max(REVIEW_AGE_MS.min, windowMs));
    let remainingCount = REVIEW_RECORDS_MAX + 2 * changedRecords.size;
    for (let [oldest] = log.segments; oldest && remainingCount > 0; [oldest] = log.segments) {
      const ageMs = nowMs - oldest.writtenAtMs - GRANT_DURATION_MS;
      // A record of a short window becomes idle soon, so copying it earlier is worthwhile only in a large room.
      const isMostlyOutdated =
        log.recordCount > 2 * (log.keyCount + changedRecords.size) + SEGMENTS_MAX &&
        (reviewAgeMs > REVIEW_AGE_MS.min || pages.totalLength > ROOM_LENGTH_MAX / 2);
      if (ageMs < reviewAgeMs && !isMostlyOutdated && log.segments.length < SEGMENTS_MAX) break;
      this.copyUsedRecords(oldest);
      remainingCount -= oldest.records.length;
      pages.keySegment.set(formatSegmentName(oldest), undefined);
    }
    // An idle record is needed only to replace an earlier one.
    const records: KeyRecord[] = [];
    const newGrants: KeyRecord[] = [];
    for (const record of changedRecords.values()) {
      if (record[2] === this.grantHolds && record[1].length === 0) newGrants.push(record);
      else if (!isIdleRecord(record) || log.getRecord(record[0])) records.push(record);
    }
    // Adjacent equal records are stored as bare keys.
    for (const record of newGrants) records.push(record);
    if (records.length === 0 && !spentGrants) return;
    const segment = {
      genesis: page.genesis,
      sequence,
      writtenAtMs: nowMs,
      isDurable: windowMs > getVolatileWindowMs(page),
      spentGrants,
      records,
      notifications: [...this.keysByMember],
    };
    pages.keySegment.set(formatSegmentName(segment), segment);
  }

  /** Examines only the latest records, so that its cost does not depend on the number of keys. */
  summarizeKeys(): KeySummary {
    this.log = this.transaction.pages.keyLogs.getLog(this.page.genesis);
    const { log } = this;
    const { budgetLimit } = this.rules;
    const recentRecords = log.segments
      .toReversed()
      .values()
      .flatMap((segment) => log.listCurrentRecords(segment));
    const rows = recentRecords.take(SUMMARY_LIMITS.sampleCount).map((record) => {
      const pool = this.createPool(record[0], record);
      return {
        key: pool.key,
        used: Math.ceil(budgetLimit.terms.units - pool.getFreeUnits(budgetLimit)),
        waiting: pool.demands.reduce((sum, demand) => sum + demand[2], 0),
        paused: !!pool.pausedUntilMs,
      };
    });
    const busiest = [...rows.filter(({ used, waiting, paused }) => used + waiting > 0 || paused)]
      .sort((left, right) => right.used - left.used || right.waiting - left.waiting)
      .slice(0, SUMMARY_LIMITS.keyCount);
    return { count: log.keyCount, busiest };
  }

  private copyUsedRecords(segment: KeySegment): void {
    let idleRecord: KeyRecord | undefined;
    for (const record of this.log.listCurrentRecords(segment)) {
      if (hasSameFields(record, idleRecord) || this.changedRecords.has(record[0])) continue;
      const currentRecord = this.createPool(record[0], record).createRecord();
      if (isIdleRecord(currentRecord)) idleRecord = record;
      else this.writeRecord(currentRecord);
    }
  }

  /** Charges the spent grants of `record` in order, each at the time when the arbiter learned of it. */
  createPool(key: string, record: KeyRecord | undefined): KeyPool {
    let spentHold: Hold | undefined;
    let firstSegment: KeySegment | undefined;
    for (const hold of record?.[2] ?? []) {
      const segment = this.log.spendingSegments.get(hold[4]);
      if (!segment || (firstSegment && firstSegment.sequence < segment.sequence)) continue;
      spentHold = hold;
      firstSegment = segment;
    }
    const pool = new KeyPool(key, record, this.rules, firstSegment?.writtenAtMs ?? this.transaction.nowMs);
    if (!spentHold || !firstSegment?.spentGrants) return pool;
    pool.chargeHold(spentHold, firstSegment.spentGrants.chargedAtMs);
    return this.createPool(key, pool.createRecord());
  }
}
