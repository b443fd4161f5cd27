import type { Fault, WaitReason } from '../base/errors.ts';
import type { KeySummary } from './key-exchange.ts';
import type { LaneSpec } from './lanes.ts';
import type { ResetPeriod } from './renewal.ts';

export const PAUSE_REASON_LENGTH_MAX = 500;
/** Keeps the counters of a budget far below 2^53. */
export const OVERDRAFT_UNITS_MAX = 1e12;
/** Ten years: the maximum of `renewAfterMs` and of a pause. */
export const DURATION_MS_MAX = 3660 * 86_400_000;

export const DEFAULT_LEASE_MS = 60_000;
export const LEASE_MS_MIN = 2000;
/** How long a call that needs the arbiter waits for it by default. */
export const ARBITER_TIMEOUT_MS = 15_000;

export interface BudgetSpec {
  units: number;
  /** The delay until a charge renews. 0 is a concurrency limit. Without it and `resetEvery`, the budget is a fixed total. */
  renewAfterMs?: number;
  /** Default: `sliding-window`. A `token-bucket` holds `units`, and refills continuously over `renewAfterMs`. */
  algorithm?: 'sliding-window' | 'token-bucket';
  /** Default: `end`. With `start`, the delay begins at the earlier of the work's end and its start plus `marginMs`. */
  countFrom?: 'end' | 'start';
  /** The longest transit of a call to the provider. Default: 2% of `renewAfterMs`, and at least 100. */
  marginMs?: number;
  /** At most `burst` units start in any `renewAfterMs * burst / units`. Default: `units`. */
  burst?: number;
  /** Renews all charges at the start of each calendar period, by the arbiter's clock. Excludes `renewAfterMs`. */
  resetEvery?: ResetPeriod;
  /** The IANA time zone of `resetEvery`. Default: `UTC`. */
  timeZone?: string;
  /** How long a member that cannot reach the arbiter keeps its units. Default 60,000; `Infinity` never reclaims them. */
  leaseMs?: number;
  /** Default: one lane named `default`. */
  lanes?: LaneSpec;
  /** Whether the spec applies to each key. `keyedBudget` sets it; lists and budget files show it. */
  keyed?: boolean;
}

/** The argument of `budget.update`. Null removes a field, so `renewAfterMs: null` makes the budget a fixed total. */
export type BudgetUpdate = {
  [Field in Exclude<keyof BudgetSpec, 'keyed'>]?:
    | BudgetSpec[Field]
    | (Field extends 'units' | 'leaseMs' | 'lanes' ? never : null);
};

/** One budget of a room, as `cluster.listBudgets()` returns it. */
export interface BudgetListEntry {
  name: string;
  spec: BudgetSpec & { lanes: LaneSpec };
}

export type { KeySummary, ResetPeriod, WaitReason };

/** Units by state. The fields are disjoint. */
export interface Holdings {
  free: number;
  /** Delegated to a lane by `advertise`, and not earmarked. */
  inLanes: number;
  earmarked: number;
  renewing: number;
  /** Permanently charged; non-zero only in a fixed total. */
  spent: number;
  /** Counted as charged after a crash. */
  inDoubt: number;
}

/** The totals of a budget. The fields sum to `supply`. */
export interface Books extends Holdings {
  /** The units of unresponsive members, excluding permanent charges. */
  outOfReach: number;
  /** The units of lost and departed members, excluding permanent charges. */
  stranded: number;
  /** Free units at the arbiter, and units in transit between it and a member. */
  pooled: number;
  /** The units of members whose leases have expired. They return to the pool after `reclaimInMs`. */
  reclaiming: number;
  /** Only in a sharded room: the units that members of other shards hold, and have not earmarked. */
  otherShards?: number;
}

export type MemberState = 'self' | 'alive' | 'unresponsive' | 'lost' | 'left';

export interface MemberBooks extends Holdings {
  id: string;
  state: MemberState;
  /** The age of an unreachable member's balances; null if they are current or the age is unknown. */
  staleForMs: number | null;
  /** The time until the units of this member return to the pool; null unless its lease has expired. */
  reclaimInMs: number | null;
}

export interface LaneFigures {
  /** Units in the lane, earmarks included. */
  holdings: number;
  earmarked: number;
  /** Waiting units plus advertised units. */
  demand: number;
  /** The part of `demand` that was set by `advertise`. */
  advertised: number;
  waitingCount: number;
  /** The age of the oldest waiting request, or 0. */
  oldestWaitMs: number;
}

/** The totals of an inner lane are the sums over its descendants. */
export interface LaneSnapshot extends LaneFigures {
  /** The full path, such as `acme/chat`. */
  lane: string;
  /** Null for a top-level lane. */
  parent: string | null;
  /** Only a leaf accepts requests. */
  leaf: boolean;
  weight: number;
  /** Its fraction of the budget when every lane is backlogged. */
  targetShare: number;
  /** Units charged through its current edge, in all generations. Resets to 0 when the lane's weight changes. */
  charged: number;
  /** The members with a non-zero total. */
  members: (LaneFigures & { id: string })[];
}

export interface BudgetSnapshot {
  name: string;
  revision: number;
  /** The room's current spec. */
  spec: BudgetSpec & { lanes: LaneSpec };
  /** The differences between the spec that this member declared and the room's, as sentences. */
  differences: string[];
  /** Minted minus burned: `spec.units` plus `pendingBurn` and `overdraft`. */
  supply: number;
  pendingBurn: number;
  /** The charges above their reservations that the room has yet to repay. */
  overdraft: number;
  /** The cumulative charges of all members. */
  charged: number;
  /** The cumulative units that have returned to the pool from expired leases. */
  reclaimed: number;
  books: Books;
  /** The time until all of `books.reclaiming` has returned to the pool; null if there is none. */
  reclaimInMs: number | null;
  members: MemberBooks[];
  /** Parents precede their children. */
  lanes: LaneSnapshot[];
  /** Edges replaced or removed by a reshape that still hold units. */
  draining: { lane: string; weight: number; outstanding: number }[];
  /** This member's waiting requests, grouped. */
  waiting: { lane: string; cost: number; count: number; reason: WaitReason }[];
  paused: { forMs: number; reason: string } | null;
  /** Fairness bounds among the top-level lanes, in units. */
  fairness: { configuredWorstCase: number; currentBound: number; observedDeviation: number };
  /** Descriptions of ledger conflicts. Empty in a healthy cluster. */
  conflicts: string[];
  automatic: boolean;
  /** Only in a keyed budget, whose other figures describe no key. It is refreshed every second while keys are in use. */
  keys?: KeySummary;
  /**
   * Only in a sharded room, where `members` and the holdings and demand in `lanes` describe this member's shard.
   * `holderCount` and `waitingCount` are the live leases and the waiting requests in the other shards.
   */
  shards?: { count: number; holderCount: number; waitingCount: number };
  /** The reason why this member rejects requests, or null. */
  fault: Fault | null;
}
