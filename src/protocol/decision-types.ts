import type { Unsubscribe } from '../base/emitter.ts';
import type { Fault } from '../base/errors.ts';
import type { ClaimStatus, DecisionsOverview, MeterResult } from './arbiter-replies.ts';
import type { LeaseClaim, MeterAddition } from './arbiter-requests.ts';
import type { MeterOptions, MeterReading } from './meter-reading.ts';

/** Lower and upper bounds on the current reading of the arbiter's clock. */
export interface ArbiterTime {
  earliestMs: number;
  latestMs: number;
}

export interface LockContext {
  /** The fencing token: greater than the `grant` of every earlier holder. */
  grant: number;
  /** Aborts when the lease is in doubt, `maxHoldMs` elapses, the member leaves or `options.signal` aborts. */
  signal: AbortSignal;
  /** Stores `value` as JSON for later holders. Rejects with `lease-lost` if `grant` is stale. */
  push(value: unknown): Promise<void>;
  /** The argument of the last successful `push`, or undefined. */
  value: unknown;
  /** Whether the previous holder released the lock (`finished`) or lost its lease (`expired`). */
  predecessor: 'none' | 'finished' | 'expired';
}

export interface LockOptions {
  signal?: AbortSignal;
  maxHoldMs?: number;
  /** Rejects with `timeout` if the lock is not acquired in this time. */
  maxWaitMs?: number;
}

export type { MeterOptions, MeterReading };

export interface ElectOptions {
  votes?: number;
  quorum?: number;
}

export interface LeaderContext {
  term: number;
  signal: AbortSignal;
}

/** The room's decisions as last reported by the arbiter. Times are milliseconds on the arbiter's clock. */
export interface DecisionsSnapshot {
  /** Whether a reply from the arbiter was received within the last lease period. */
  connected: boolean;
  nowMs: number;
  locks: DecisionsOverview['locks'];
  /** `owners[slot]` is a member id, or null while the slot is being reassigned. */
  slots: { count: number; owners: (string | null)[] }[];
  meters: DecisionsOverview['meters'];
  elections: DecisionsOverview['elections'];
}

/** Coordination primitives that the arbiter decides for the whole room. */
export interface Decisions {
  lock<T>(name: string, routine: (context: LockContext) => T | Promise<T>, options?: LockOptions): Promise<T>;
  /** Like `lock`, but resolves to null without running `routine` if the lock is held. */
  tryLock<T>(
    name: string,
    routine: (context: LockContext) => T | Promise<T>,
    options?: LockOptions,
  ): Promise<T | null>;
  /** Returns this member's slots in `0..count-1`, or null. The first call requests an assignment. */
  slots(count: number): readonly number[] | null;
  /** Releases this member's slots in `0..count-1` for reassignment. */
  releaseSlots(count: number): void;
  /** Runs `routine` on one member in each period of `everyMs`. Returns a function that stops the pulse here. */
  pulse(name: string, everyMs: number, routine: () => unknown): () => void;
  meter(key: string, amount: number, options: MeterOptions): Promise<MeterReading>;
  /** Registers a candidacy, and calls `lead` for each term won. Returns a function that withdraws it. */
  elect(name: string, options: ElectOptions, lead: (context: LeaderContext) => unknown): () => void;
  /** Calls `listener` with snapshots of the room's decisions until it is unsubscribed. */
  watchDecisions(listener: (snapshot: DecisionsSnapshot) => void): Unsubscribe;
}

/** A message from `DecisionClient` to `DecisionAgent`. */
export type DecisionCommand =
  /** A heartbeat with every claim, which renews the lease. The next `probe` is due within `probeWithinMs`. */
  | { type: 'claims'; sequence: number; claims: LeaseClaim[]; probeWithinMs: number; isUrgent: boolean }
  | { type: 'meter'; id: number; increments: MeterAddition[] }
  | { type: 'push'; id: number; name: string; grant: number; order: number; value: string }
  | { type: 'watch'; isWatching: boolean };

/** A message from `DecisionAgent` to `DecisionClient`. */
export type DecisionEvent =
  /** Requests a `claims` command. The lease of an unresponsive client is not renewed. */
  | { type: 'probe' }
  | { type: 'status'; sequence: number; statuses: ClaimStatus[] }
  /** A period of pulse `id` has started. The client ignores the event after `deadlineWallMs`. */
  | { type: 'pulse'; id: number; deadlineWallMs: number }
  | { type: 'metered'; id: number; results: MeterResult[] | Fault }
  | { type: 'pushed'; id: number; fault: Fault | null }
  | { type: 'overview'; overview: DecisionsOverview; nowMs: number; connected: boolean }
  /** The arbiter's store has a permanent error. */
  | { type: 'fault'; fault: Fault }
  | { type: 'closed' };
