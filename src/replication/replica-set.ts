import * as v from 'valibot';
import type { Clock } from '../base/clock.ts';
import { hashString } from '../base/codec.ts';
import { BytesSchema, IdSchema, UintSchema } from '../base/schema.ts';
import type { LedgerEntry } from '../ledger/entry.ts';
import type { Ledger } from '../ledger/ledger.ts';
import { parseInput } from './frames.ts';
import { type BootId, compareBootIds, parseRowUpdate, RowLog, type RowUpdate } from './row-log.ts';

/** Peer id, epoch, nonce, log clock, status counter. */
export const ReplicaVersionSchema = v.strictTuple([IdSchema, UintSchema, UintSchema, UintSchema, UintSchema]);
export type ReplicaVersion = v.InferOutput<typeof ReplicaVersionSchema>;

/** Peer id, epoch, nonce, Yjs update, and the status slot: counter, age in milliseconds, status. */
const DeltaSchema = v.strictTuple([
  IdSchema,
  UintSchema,
  UintSchema,
  v.nullable(BytesSchema),
  v.nullable(v.strictTuple([UintSchema, UintSchema, v.unknown()])),
]);
const DeltasSchema = v.array(DeltaSchema);
export type Delta = v.InferOutput<typeof DeltaSchema>;

/** The status that a peer publishes with its row. It guides scheduling and never authorises spending. */
export interface StatusSlot<Status> {
  counter: number;
  /** Local clock readings, backdated by the age that the slot had when it was received. */
  receivedAtMs: number;
  receivedAtWallMs: number;
  status: Status;
}

export interface Replica<Status> {
  readonly peerId: string;
  readonly log: RowLog;
  slot: StatusSlot<Status> | undefined;
  /** Counters that an earlier boot published and that exceed those in `log`: the evidence of a stale row. */
  missingEntries: LedgerEntry[];
}

export interface ParsedDelta<Status> extends BootId {
  peerId: string;
  update: RowUpdate | undefined;
  slot: StatusSlot<Status> | undefined;
}

export function getReplicaVersion({ peerId, log, slot }: Replica<unknown>): ReplicaVersion {
  return [peerId, log.epoch, log.nonce, log.clock, slot?.counter ?? 0];
}

export function getBootId([, epoch, nonce]: ReplicaVersion): BootId {
  return { epoch, nonce };
}

export function getDeltaEntries({ update }: ParsedDelta<unknown>): LedgerEntry[] {
  return update?.items.flatMap((item) => item.entries) ?? [];
}

/** Encodes `missingEntries` as the log of boot (0, 0), which precedes every real boot. */
export function encodeMissingEntries({ peerId, missingEntries }: Replica<unknown>): Delta | undefined {
  if (missingEntries.length === 0) return undefined;
  const log = new RowLog(0, 0);
  log.appendEntries(missingEntries);
  return [peerId, log.epoch, log.nonce, log.encodeUpdate(0), null];
}

/** The latest known log and status of every peer. Received entries are merged into the ledger. */
export class ReplicaSet<Status> {
  readonly replicas = new Map<string, Replica<Status>>();
  /** Equal on two peers when they hold the same replica versions and missing entries. */
  digest = 0;
  private readonly hashByPeerId = new Map<string, number>();
  private readonly ledger: Ledger;
  private readonly clock: Clock;
  private readonly statusSchema: v.GenericSchema<Status>;

  constructor(ledger: Ledger, clock: Clock, statusSchema: v.GenericSchema<Status>) {
    this.ledger = ledger;
    this.clock = clock;
    this.statusSchema = statusSchema;
  }

  /** Replaces the replica of `peerId` with an empty one. */
  createReplica(peerId: string, { epoch, nonce }: BootId): Replica<Status> {
    const replica = { peerId, log: new RowLog(epoch, nonce), slot: undefined, missingEntries: [] };
    this.replicas.set(peerId, replica);
    this.updateDigest(replica);
    return replica;
  }

  writeReplica(replica: Replica<Status>, entries: LedgerEntry[], status: Status | undefined): void {
    replica.log.appendEntries(entries);
    if (status) replica.slot = this.createSlot((replica.slot?.counter ?? 0) + 1, 0, status);
    this.updateDigest(replica);
  }

  /** Returns the part of a replica that is newer than `knownVersion`, if any. */
  encodeDelta({ peerId, log, slot }: Replica<Status>, knownVersion?: ReplicaVersion): Delta | undefined {
    const order = knownVersion ? compareBootIds(log, getBootId(knownVersion)) : 1;
    if (order < 0 || log.clock === 0) return undefined;
    const [clock, counter] = knownVersion && order === 0 ? [knownVersion[3], knownVersion[4]] : [0, 0];
    const update = log.clock > clock ? log.encodeUpdate(clock) : null;
    if (!slot || slot.counter <= counter)
      return update ? [peerId, log.epoch, log.nonce, update, null] : undefined;
    // The wall clock covers a device sleep, during which the monotonic clock can stop.
    const ageMs = Math.max(
      0,
      this.clock.now() - slot.receivedAtMs,
      this.clock.wall() - slot.receivedAtWallMs - 1,
    );
    return [peerId, log.epoch, log.nonce, update, [slot.counter, Math.floor(ageMs), slot.status]];
  }

  /** Parses all deltas before any is applied, so that a malformed frame changes nothing. */
  parseDeltas(deltas: unknown): ParsedDelta<Status>[] {
    return parseInput(() => {
      v.assert(DeltasSchema, deltas);
      return deltas.map(([peerId, epoch, nonce, update, slot]) => ({
        peerId,
        epoch,
        nonce,
        update: update ? parseRowUpdate(update) : undefined,
        slot: slot ? this.createSlot(slot[0], slot[1], v.parse(this.statusSchema, slot[2])) : undefined,
      }));
    });
  }

  /** Returns what changed, or `gap` if the delta depends on updates that were not received. */
  applyDelta(delta: ParsedDelta<Status>): 'ledger' | 'status' | 'none' | 'gap' {
    const { peerId, update, slot } = delta;
    const previousReplica = this.replicas.get(peerId);
    const order = previousReplica ? compareBootIds(delta, previousReplica.log) : 1;
    if (previousReplica && order < 0) {
      // Counters are grow-only, so an earlier boot exceeds the current one only if the current one is stale.
      if (!this.ledger.mergeEntries(peerId, getDeltaEntries(delta))) return 'none';
      this.updateMissingEntries(previousReplica, this.ledger.getOrCreateRow(peerId).listCounterEntries());
      return 'ledger';
    }
    const currentReplica = order === 0 ? previousReplica : undefined;
    if ((update?.startClock ?? 0) > (currentReplica?.log.clock ?? 0) || !(currentReplica || update))
      return 'gap';

    const replica = currentReplica ?? this.createReplica(peerId, delta);
    const ledgerChanged = update && this.ledger.mergeEntries(peerId, replica.log.applyUpdate(update));
    const isNewerSlot = slot && slot.counter > (replica.slot?.counter ?? 0);
    if (isNewerSlot) replica.slot = slot;
    const isRestart = previousReplica && !currentReplica;
    this.updateMissingEntries(
      replica,
      isRestart ? this.ledger.getOrCreateRow(peerId).listCounterEntries() : replica.missingEntries,
    );
    return ledgerChanged ? 'ledger' : isNewerSlot || !currentReplica ? 'status' : 'none';
  }

  private createSlot(counter: number, ageMs: number, status: Status): StatusSlot<Status> {
    return {
      counter,
      receivedAtMs: this.clock.now() - ageMs,
      receivedAtWallMs: this.clock.wall() - ageMs,
      status,
    };
  }

  private updateMissingEntries(replica: Replica<Status>, candidates: LedgerEntry[]): void {
    replica.missingEntries = replica.log.entries.findNewerEntries(candidates);
    this.updateDigest(replica);
  }

  private updateDigest(replica: Replica<Status>): void {
    const missingEntries = replica.missingEntries.map(String).sort();
    const replicaHash = replica.log.clock && hashString(`${getReplicaVersion(replica)}${missingEntries}`);
    this.digest ^= (this.hashByPeerId.get(replica.peerId) ?? 0) ^ replicaHash;
    this.hashByPeerId.set(replica.peerId, replicaHash);
  }
}
