/** `own` is an identity's write-ahead record. `seen` is its cache of the other members' ledger rows. */
export type PrimaryRecordKind = 'own' | 'seen';
/** A primary record can reference one of its two archives, which hold its idle budgets. */
export type RecordKind = PrimaryRecordKind | `${PrimaryRecordKind}-${0 | 1}`;

export type ReleaseLock = () => Promise<void>;

/** Exclusive locks. The platform releases a lock automatically only when its holder terminates. */
export interface Locks {
  /** Acquires the lock `name` without blocking. Resolves to null if it is held, even by the caller. */
  tryAcquireLock(name: string): Promise<ReleaseLock | null>;
  /** Resolves to the subset of `names` that is currently held by any holder. */
  getHeldNames(names: readonly string[]): Promise<Set<string>>;
}

/**
 * One room's durable state in one browser profile or data directory, shared by all members that use it. An I/O
 * failure rejects with a `HeddleError` whose `code` starts with `storage-`; a retry may succeed, unless it is a
 * `StorageClearedError`.
 */
export interface Storage {
  readonly locks: Locks;
  /** Resolves to the sorted identities that have an `own` record. */
  listIdentities(): Promise<string[]>;
  /** Resolves to undefined only if the record was never written. Rejects with `storage-corrupt` if it is corrupt. */
  read(identity: string, recordKind: RecordKind): Promise<Uint8Array | undefined>;
  /** Atomically replaces the record with `bytes`, and resolves once the write is durable across a power failure. */
  write(identity: string, recordKind: RecordKind, bytes: Uint8Array): Promise<void>;
  /** Registers a listener for a platform event after which records may be missing. The next write confirms it. */
  onConnectionLost?(listener: () => void): void;
  /** Closes the storage. Acquired locks remain held until they are released. */
  close(): Promise<void>;
}
