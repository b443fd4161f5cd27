import * as v from 'valibot';
import { decodeValue, encodeValue } from '../../base/codec.ts';
import { BytesSchema, IdSchema } from '../../base/schema.ts';
import type { PrimaryRecordKind, RecordKind, Storage } from '../../storage/storage.ts';

/**
 * Unchanged entries are archived only after `REDUNDANT_BYTES_MIN` bytes of them were rewritten, which
 * limits extra syncs.
 */
const REDUNDANT_BYTES_MIN = 32_768;

export const EntriesSchema = v.array(v.strictTuple([IdSchema, BytesSchema]));
export const ArchiveReferenceSchema = v.strictTuple([v.picklist([0, 1]), v.string()]);
const ArchiveSchema = v.strictTuple([v.string(), EntriesSchema]);

type ArchiveReference = [index: 0 | 1, archiveId: string];
type Entry = [name: string, bytes: Uint8Array];

/** Identifies a primary record and its two archives. */
export interface RecordAddress {
  storage: Storage;
  identityId: string;
  kind: PrimaryRecordKind;
}

const getArchiveKind = (kind: PrimaryRecordKind, index: 0 | 1): RecordKind => `${kind}-${index}`;
const sumBytes = (entries: Entry[]): number => entries.reduce((sum, [, bytes]) => sum + bytes.length, 0);

/** Overwrites the archive instead of deleting it, because a frozen tab can block the deletion of a database. */
export function clearArchive({ storage, identityId, kind }: RecordAddress, index: 0 | 1): Promise<void> {
  return storage.write(identityId, getArchiveKind(kind, index), new Uint8Array());
}

/** Merges `inlineEntries` over the archived ones. Resolves to undefined if the archive is missing or has another id. */
export async function readEntries(
  { storage, identityId, kind }: RecordAddress,
  inlineEntries: Entry[],
  reference: ArchiveReference | undefined,
): Promise<Map<string, Uint8Array> | undefined> {
  if (!reference) return new Map(inlineEntries);
  const bytes = await storage.read(identityId, getArchiveKind(kind, reference[0]));
  if (!bytes?.length) return undefined;
  const [archiveId, archivedEntries] = v.parse(ArchiveSchema, decodeValue(bytes));
  return archiveId === reference[1] ? new Map([...archivedEntries, ...inlineEntries]) : undefined;
}

/**
 * Stores a map so that the size of a write does not depend on its idle entries. The primary record holds the recently
 * changed entries and references an archive of the others, so replacing it is the only commit point. The two archives
 * alternate: one that the stored primary record may reference is never overwritten.
 */
export class SplitRecordWriter {
  private readonly entries = new Map<string, Uint8Array>();
  /** The entries whose current value is not in the archive. */
  private inlineEntries = new Map<string, Uint8Array>();
  private readonly changedNames = new Set<string>();
  private archive: { reference: ArchiveReference; names: Set<string>; byteCount: number } | undefined;
  /** The archives to clear once the stored primary record no longer references them. */
  private readonly obsoleteIndexes = new Set<0 | 1>();
  private hasDeletedEntry = false;
  private archiveCount = 0;
  /** The bytes of unchanged entries that were rewritten since the last archive was written. */
  private redundantBytes = 0;
  private hasLastWriteSucceeded = false;
  private readonly address: RecordAddress;
  private readonly epoch: number;

  /** The first write replaces all stored entries. `epoch` makes archive ids unique across restarts. */
  constructor(address: RecordAddress, epoch: number) {
    this.address = address;
    this.epoch = epoch;
  }

  setEntry(name: string, bytes: Uint8Array): void {
    this.entries.set(name, bytes);
    this.inlineEntries.set(name, bytes);
    this.changedNames.add(name);
  }

  deleteEntry(name: string): void {
    this.entries.delete(name);
    this.inlineEntries.delete(name);
    this.hasDeletedEntry = true;
  }

  /** Writes the primary record `[...header, inlineEntries, archiveReference?]`. Calls must not overlap. */
  async writeRecord(header: readonly unknown[]): Promise<void> {
    const { storage, identityId, kind } = this.address;
    const idleBytes = sumBytes([...this.inlineEntries].filter(([name]) => !this.changedNames.has(name)));
    this.changedNames.clear();
    this.redundantBytes += idleBytes;
    // An archive is written once it would have cost fewer bytes than the rewrites that it prevents.
    const thresholdBytes = Math.max(REDUNDANT_BYTES_MIN, idleBytes + (this.archive?.byteCount ?? 0));
    const shouldArchive = this.hasLastWriteSucceeded && this.redundantBytes >= thresholdBytes;
    this.hasLastWriteSucceeded = false;
    if (shouldArchive) await this.writeArchive();
    if (this.hasDeletedEntry) this.discardOutdatedArchive();
    const reference = this.archive ? [this.archive.reference] : [];
    await storage.write(identityId, kind, encodeValue([...header, [...this.inlineEntries], ...reference]));
    for (const index of this.obsoleteIndexes) await clearArchive(this.address, index);
    this.obsoleteIndexes.clear();
    this.hasLastWriteSucceeded = true;
  }

  /** If the archive holds a deleted entry, moves all entries into the primary record. */
  private discardOutdatedArchive(): void {
    this.hasDeletedEntry = false;
    if (!this.archive || this.archive.names.isSubsetOf(this.entries)) return;
    this.obsoleteIndexes.add(this.archive.reference[0]);
    this.archive = undefined;
    this.inlineEntries = new Map(this.entries);
  }

  private async writeArchive(): Promise<void> {
    const { storage, identityId, kind } = this.address;
    const entries = [...this.entries];
    const previousIndex = this.archive?.reference[0];
    const reference: ArchiveReference = [previousIndex === 0 ? 1 : 0, `${this.epoch}.${++this.archiveCount}`];
    this.redundantBytes = 0;
    await storage.write(identityId, getArchiveKind(kind, reference[0]), encodeValue([reference[1], entries]));
    if (previousIndex !== undefined) this.obsoleteIndexes.add(previousIndex);
    this.archive = { reference, names: new Set(entries.map(([name]) => name)), byteCount: sumBytes(entries) };
    for (const [name, bytes] of entries)
      if (this.inlineEntries.get(name) === bytes) this.inlineEntries.delete(name);
  }
}
