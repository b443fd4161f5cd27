import * as v from 'valibot';
import * as Y from 'yjs';
import { EntrySet, type LedgerEntry, LedgerEntrySchema } from '../ledger/entry.ts';
import { parseInput } from './frames.ts';

/** Each document has one writer, so its Yjs client id is a constant and its state vector is one number. */
const WRITER_CLIENT_ID = 1;
const READER_CLIENT_ID = 0;

/**
 * The log is compacted when its length exceeds the number of distinct entries by a factor of
 * `COMPACTION_FACTOR`.
 */
const COMPACTION_FACTOR = 1.5;

const EntriesSchema = v.array(LedgerEntrySchema);

/** Identifies one start of a peer. `nonce` distinguishes two starts with the same `epoch`. */
export interface BootId {
  readonly epoch: number;
  readonly nonce: number;
}

export interface RowUpdate {
  bytes: Uint8Array;
  startClock: number;
  items: { clock: number; entries: LedgerEntry[] }[];
}

export function compareBootIds(left: BootId, right: BootId): number {
  return left.epoch - right.epoch || left.nonce - right.nonce;
}

/**
 * One peer's row as a Yjs log. Each boot starts a new document with the complete row and replaces the previous
 * document, so the size does not grow with updates or restarts. A reader always holds a prefix that ends at an
 * `appendEntries` boundary, which is a state that the writer's row once had.
 */
export class RowLog implements BootId {
  readonly epoch: number;
  readonly nonce: number;
  readonly entries = new EntrySet();
  private readonly document = new Y.Doc({ guid: 'row' });
  private readonly items = this.document.getArray<LedgerEntry>('');

  constructor(epoch: number, nonce: number) {
    this.epoch = epoch;
    this.nonce = nonce;
    this.document.clientID = READER_CLIENT_ID;
  }

  get clock(): number {
    return Y.getState(this.document.store, WRITER_CLIENT_ID);
  }

  appendEntries(entries: LedgerEntry[]): void {
    if (entries.length === 0) return;
    const { document, items } = this;
    this.entries.putEntries(entries);
    document.clientID = WRITER_CLIENT_ID;
    document.transact(() => {
      const shouldCompact = items.length + entries.length > COMPACTION_FACTOR * this.entries.size;
      if (shouldCompact) items.delete(0, items.length);
      items.push(shouldCompact ? this.entries.listEntries() : entries);
    });
  }

  encodeUpdate(startClock: number): Uint8Array {
    return Y.encodeStateAsUpdate(
      this.document,
      Y.encodeStateVector(new Map([[WRITER_CLIENT_ID, startClock]])),
    );
  }

  /** Applies an update whose `startClock` is at most `this.clock`, and returns the new entries. */
  applyUpdate({ bytes, items }: RowUpdate): LedgerEntry[] {
    const { clock } = this;
    const newEntries = items.flatMap((item) => item.entries.slice(Math.max(0, clock - item.clock)));
    // Yjs validates the references between items only when it applies them.
    parseInput(() => Y.applyUpdate(this.document, bytes));
    this.entries.putEntries(newEntries);
    return newEntries;
  }
}

/** Throws unless `bytes` encode one contiguous range of a row log. */
export function parseRowUpdate(bytes: Uint8Array): RowUpdate {
  const { structs, ds: deleteSet } = Y.decodeUpdate(bytes);
  const startClock = structs[0]?.id.clock ?? 0;
  const items: RowUpdate['items'] = [];
  let clock = startClock;
  for (const struct of structs) {
    const content = struct instanceof Y.Item ? struct.content : undefined;
    const isDeleted = struct instanceof Y.GC || content instanceof Y.ContentDeleted;
    const isInSequence = struct.id.client === WRITER_CLIENT_ID && struct.id.clock === clock;
    if (!isInSequence || !(isDeleted || content instanceof Y.ContentAny))
      throw new Error(
        `Invalid Yjs update: expected row entries of client ${WRITER_CLIENT_ID} at clock ${clock}.`,
      );
    if (content instanceof Y.ContentAny) {
      v.assert(EntriesSchema, content.arr);
      items.push({ clock, entries: content.arr });
    }
    clock += struct.length;
  }
  for (const [client, ranges] of deleteSet.clients) {
    if (client !== WRITER_CLIENT_ID || ranges.some((range) => range.clock + range.len > clock))
      throw new Error(`Invalid Yjs update: the delete set of client ${client} exceeds end clock ${clock}.`);
  }
  return { bytes, startClock, items };
}
