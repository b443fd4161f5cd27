/** The arbiter ends a lease `LEASE_MS` after it received the last renewal. */
export const LEASE_MS = 5_000;
/**
 * A member treats its lease as expired `LEASE_MARGIN_MS` earlier, to allow for clock drift and timer
 * delay.
 */
export const LEASE_MARGIN_MS = 500;
export const LEASE_RENEWAL_INTERVAL_MS = 1_000;
/** The time that each waiter has to acquire a free lock before the next waiter also becomes eligible. */
export const ACQUISITION_WINDOW_MS = 1_000;
/**
 * A declared spec stays live for the budget's `leaseMs` after its member's last request, and for at most
 * `DECLARATION_TIMEOUT_MS_MAX`.
 */
export const DECLARATION_TIMEOUT_MS_MAX = 15_000;
export const HOLD_MS_MAX = 24 * 3_600_000;

export const LABEL_LENGTH_MAX = 64;
export const VALUE_BYTES_MAX = 64 * 1024;
/** Sufficient for a value of `VALUE_BYTES_MAX` after encryption and base64 encoding. */
export const ENCRYPTED_VALUE_LENGTH_MAX = 96 * 1024;
export const SLOTS_MAX = 65_536;
export const WINDOW_MS_MAX = 366 * 24 * 3_600_000;
export const PETITIONS_MAX = 1_024;
/** Limit on the total of one member's petitions, slot counts, pulses and candidacies. */
export const CLAIMS_MAX = 1_024;
export const METER_BATCH_MAX = 512;
/** Limit on one member's unacknowledged meter batches, and so on the results in its receipt page. */
export const METER_BATCHES_MAX = 8;

/** Limit on the number of pages of each kind in one room. */
export const PAGES_MAX = {
  register: 1,
  budget: 256,
  pool: 256,
  shard: 32_768,
  lease: 4_096,
  receipt: 4_096,
  lock: 4_096,
  slots: 1_024,
  election: 1_024,
  meter: 65_536,
  keyFamily: 256,
  keyLease: 16_384,
  keySegment: 262_144,
} as const;

/** At this total length of its pages, a room rejects new pages, longer lock values and larger lane trees. */
export const ROOM_LENGTH_MAX = 32 * 1024 * 1024;

/**
 * An unused page is deleted after `PAGE_IDLE_TIMEOUT_MS`. It is also the assumed upper bound on message
 * delay.
 */
export const PAGE_IDLE_TIMEOUT_MS = 10 * 60_000;
/** Replaces `PAGE_IDLE_TIMEOUT_MS` for a lock that has a value. */
export const VALUE_IDLE_TIMEOUT_MS = 30 * 24 * 3_600_000;
