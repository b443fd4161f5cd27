import * as v from 'valibot';
import { decodeValue, encodeValue } from '../../base/codec.ts';
import { HeddleError, isStorageFault } from '../../base/errors.ts';
import { IdSchema, UintSchema } from '../../base/schema.ts';
import {
  type BudgetRecord,
  BudgetRecordSchema,
  LegacyBudgetRecordSchema,
} from '../../budget/model/record.ts';
import type { Storage } from '../../storage/storage.ts';
import { ArchiveReferenceSchema, clearArchive, EntriesSchema, readEntries } from './split-record.ts';

/** The format version of the `own` and `seen` records. It is the first field of both. */
const RECORD_VERSION = 2;

const VersionSchema = v.picklist([1, RECORD_VERSION]);
const IdentityRecordSchema = v.strictTuple([
  VersionSchema,
  UintSchema,
  v.boolean(),
  EntriesSchema,
  v.optional(ArchiveReferenceSchema),
]);
const ChannelReplicasSchema = v.strictTuple([IdSchema, v.unknown()]);
const ReplicaCacheSchema = v.union([
  v.strictTuple([v.literal(1), v.array(ChannelReplicasSchema)]),
  v.strictTuple([v.literal(RECORD_VERSION), EntriesSchema, v.optional(ArchiveReferenceSchema)]),
]);

export interface IdentityRecord {
  /** Incremented and stored before each use of the identity. */
  epoch: number;
  /** Whether it has returned all its units and ended its leases. */
  isDrained: boolean;
  budgets: Map<string, BudgetRecord>;
}

/** The other members' replicas, by channel name. */
export type CachedReplicas = ReadonlyMap<string, unknown>;

/** The fields of the `own` record that precede its budgets. */
export function createIdentityHeader(epoch: number, isDrained: boolean): unknown[] {
  return [RECORD_VERSION, epoch, isDrained];
}

/** Replaces the whole stored state of the identity with one atomic write. */
export async function writeIdentity(
  storage: Storage,
  identityId: string,
  { epoch, isDrained, budgets }: IdentityRecord,
): Promise<void> {
  const previousBytes = budgets.size > 0 ? await storage.read(identityId, 'own') : undefined;
  const previousArchive = previousBytes && v.parse(IdentityRecordSchema, decodeValue(previousBytes))[4];
  const entries = [...budgets].map(([name, record]) => [name, encodeValue(record)]);
  await storage.write(identityId, 'own', encodeValue([...createIdentityHeader(epoch, isDrained), entries]));
  if (previousArchive) await clearArchive({ storage, identityId, kind: 'own' }, previousArchive[0]);
}

/**
 * Rejects if the record is corrupt, has a later format version, or references an archive that is missing or stale.
 * Such a record is never overwritten.
 */
export async function readIdentity(storage: Storage, id: string): Promise<IdentityRecord | undefined> {
  const bytes = await storage.read(id, 'own');
  if (!bytes) return undefined;
  let version: unknown;
  let cause: unknown;
  try {
    const record = decodeValue(bytes);
    [version] = record as unknown[];
    const [, epoch, isDrained, inlineEntries, archive] = v.parse(IdentityRecordSchema, record);
    const entries = await readEntries({ storage, identityId: id, kind: 'own' }, inlineEntries, archive);
    const schema = version === 1 ? LegacyBudgetRecordSchema : BudgetRecordSchema;
    if (entries) {
      const budgets = new Map(
        [...entries].map(([name, entry]) => [name, v.parse(schema, decodeValue(entry))]),
      );
      return { epoch, isDrained, budgets };
    }
  } catch (error) {
    if (error instanceof HeddleError && isStorageFault(error)) throw error;
    cause = error;
  }
  if (typeof version === 'number' && version > RECORD_VERSION) {
    const message = `The record of member ${id} has format version ${version}, and this release reads version ${RECORD_VERSION}; upgrade Heddle.`;
    throw new HeddleError('storage-version', message);
  }
  const message = `The record of member ${id} is corrupt. Delete it to join as a new member; its units return when it is evicted or its leases expire.`;
  throw new HeddleError('storage-corrupt', message, { cause });
}

/** The fields of the `seen` record that precede its budgets. */
export const REPLICA_CACHE_HEADER = [RECORD_VERSION];

/** Peers send their rows again, so a missing or unreadable cache counts as empty. */
export async function readCachedReplicas(storage: Storage, identityId: string): Promise<CachedReplicas> {
  try {
    const bytes = (await storage.read(identityId, 'seen')) as Uint8Array;
    const record = v.parse(ReplicaCacheSchema, decodeValue(bytes));
    if (record[0] === 1) return new Map(record[1]);
    const entries = await readEntries({ storage, identityId, kind: 'seen' }, record[1], record[2]);
    return new Map(entries?.values().map((entry) => v.parse(ChannelReplicasSchema, decodeValue(entry))));
  } catch {
    return new Map();
  }
}
