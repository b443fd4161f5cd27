import * as v from 'valibot';
import { FiniteNumberSchema, UintSchema } from '../../base/schema.ts';
import { KeyResultsSchema } from '../../protocol/key-exchange.ts';
import { type PackedRows, packRows, unpackRows } from '../../protocol/key-rows.ts';

/** It holds the time of the charge and not of its renewal, so that a changed window applies to it. */
export type Charge = [chargedAtMs: number, units: number];
/** `grantSequence` is that of the segment that made it, if it is an exact grant. */
export type Hold = [
  leaseId: number,
  lane: string,
  units: number,
  unstartedUnits: number,
  grantSequence?: number,
];
export type Demand = [leaseId: number, lane: string, units: number, nextCost: number, expiresAtMs: number];

export interface KeyDetails {
  /** The charges against `burst`, `max` and `reserved`, by limit id. */
  limitCharges?: [limitId: string, charges: Charge[]][] | undefined;
  demands?: Demand[] | undefined;
  /** The service of each lane and member with demand, by node id. */
  services?: [nodeId: string, service: number][] | undefined;
  pausedUntilMs?: number | undefined;
}

/** The state of one key. A key without a record has all its units. */
export type KeyRecord = [key: string, charges: Charge[], holds: Hold[], details?: KeyDetails];

/** The records that one request changed. Segments are deleted oldest first, so an outdated record never reappears. */
export const KeySegmentSchema = v.object({
  genesis: v.string(),
  sequence: UintSchema,
  writtenAtMs: FiniteNumberSchema,
  /** Whether its charges outlast the wait that follows a loss of data, so that it must be flushed. */
  isDurable: v.boolean(),
  /** The holds with this `grantSequence` became charges at `writtenAtMs`. Their records are not rewritten. */
  spentGrants: v.optional(v.object({ grantSequence: UintSchema, chargedAtMs: FiniteNumberSchema })),
  records: v.pipe(
    v.custom<PackedRows<KeyRecord>>((items) => Array.isArray(items) && typeof items[0] !== 'string'),
    v.transform(unpackRows<KeyRecord>),
  ),
  /** The keys that other members must report again. They are stored so that every arbiter instance receives them. */
  notifications: v.array(v.tuple([v.string(), v.array(v.string())])),
});
export type KeySegment = v.InferOutput<typeof KeySegmentSchema>;

export function serializeKeySegment(segment: KeySegment): string {
  return JSON.stringify({ ...segment, records: packRows(segment.records) });
}

/** One for each keyed budget, named by its genesis. */
export const KeyFamilySchema = v.object({
  eraId: v.string(),
  /** No units are granted earlier, because the records of a previous era may be incomplete. */
  grantsFromMs: FiniteNumberSchema,
  lastLeaseId: UintSchema,
});

/** The lease of one member epoch on all keys of a budget. */
export const KeyLeaseSchema = v.object({
  genesis: v.string(),
  memberId: v.string(),
  epoch: UintSchema,
  id: UintSchema,
  /** The number of keys in which it has a hold. */
  keyCount: UintSchema,
  renewedAtMs: FiniteNumberSchema,
  /** Null is infinite. */
  durationMs: v.nullable(UintSchema),
  /** The end of the previous renewal, which applies until the member has received the last reply. */
  previousEndMs: FiniteNumberSchema,
  /** The last request and its results, for a retransmission. */
  sequence: UintSchema,
  results: KeyResultsSchema,
  /** The `grantSequence` and the number of the exact grants among `results`. */
  grantSequence: UintSchema,
  grantCount: UintSchema,
});
export type KeyLease = v.InferOutput<typeof KeyLeaseSchema>;

interface RecordVersion {
  record: KeyRecord;
  sequence: number;
  older: RecordVersion | undefined;
  newer: RecordVersion | undefined;
}

/** An index of the segments of one keyed budget. They can be added and removed in any order, as a rollback requires. */
export class KeyLog {
  /** In ascending order of `sequence`. */
  readonly segments: KeySegment[] = [];
  /** Includes outdated records. */
  recordCount = 0;
  /** The segments with `spentGrants`, by its `grantSequence`. Each outlives the records that it applies to. */
  readonly spendingSegments = new Map<number | undefined, KeySegment>();
  private readonly latestByKey = new Map<string, RecordVersion>();
  private readonly versionsBySegment = new Map<KeySegment, RecordVersion[]>();

  get keyCount(): number {
    return this.latestByKey.size;
  }

  getRecord(key: string): KeyRecord | undefined {
    return this.latestByKey.get(key)?.record;
  }

  listRecords(): IteratorObject<KeyRecord> {
    return this.latestByKey.values().map(({ record }) => record);
  }

  /** The records of `segment` that no later segment replaces. */
  listCurrentRecords(segment: KeySegment): KeyRecord[] {
    const versions = this.versionsBySegment.get(segment) ?? [];
    return versions.filter(({ newer }) => !newer).map(({ record }) => record);
  }

  addSegment(segment: KeySegment): void {
    const { sequence, records } = segment;
    this.segments.splice(this.segments.findLastIndex((other) => other.sequence < sequence) + 1, 0, segment);
    this.recordCount += records.length;
    if (segment.spentGrants) this.spendingSegments.set(segment.spentGrants.grantSequence, segment);
    const versions = records.map((record) => {
      const version: RecordVersion = {
        record,
        sequence,
        older: this.latestByKey.get(record[0]),
        newer: undefined,
      };
      while (version.older && version.older.sequence > sequence) {
        version.newer = version.older;
        version.older = version.older.older;
      }
      if (version.older) version.older.newer = version;
      if (version.newer) version.newer.older = version;
      else this.latestByKey.set(record[0], version);
      return version;
    });
    this.versionsBySegment.set(segment, versions);
  }

  removeSegment(segment: KeySegment): void {
    this.segments.splice(this.segments.indexOf(segment), 1);
    this.recordCount -= segment.records.length;
    this.spendingSegments.delete(segment.spentGrants?.grantSequence);
    for (const { record, older, newer } of this.versionsBySegment.get(segment) ?? []) {
      if (older) older.newer = newer;
      if (newer) newer.older = older;
      else if (older) this.latestByKey.set(record[0], older);
      else this.latestByKey.delete(record[0]);
    }
    this.versionsBySegment.delete(segment);
  }
}

/** The logs of a room, by genesis. */
export class KeyLogs {
  private readonly logByGenesis = new Map<string, KeyLog>();

  getLog(genesis: string): KeyLog {
    return this.logByGenesis.get(genesis) ?? new KeyLog();
  }

  readonly replaceSegment = (previous: KeySegment | undefined, next: KeySegment | undefined): void => {
    const genesis = (next ?? previous)?.genesis;
    if (genesis === undefined) return;
    const log = this.getLog(genesis);
    if (previous) log.removeSegment(previous);
    if (next) log.addSegment(next);
    if (log.segments.length > 0) this.logByGenesis.set(genesis, log);
    else this.logByGenesis.delete(genesis);
  };
}
