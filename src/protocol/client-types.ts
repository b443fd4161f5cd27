/// <reference lib="esnext.disposable" preserve="true" />
import type { Unsubscribe } from '../base/emitter.ts';
import type { IceServer } from '../seam/dialer.ts';
import type { LinkShape } from '../seam/seam.ts';
import type { BudgetListEntry, BudgetSnapshot, BudgetSpec, BudgetUpdate } from './budget-types.ts';
import type { ClusterEvent, ClusterSnapshot, PeerInfo } from './cluster-types.ts';
import type { Decisions } from './decision-types.ts';
import type { LaneSpec } from './lanes.ts';

export interface JoinOptions {
  /** A secret of 16 or more characters. It is never sent to the server. */
  room: string;
  /** The server's WebSocket URL. Without it, the room consists of this browser's tabs, or of the processes that share `dataDir`. */
  signaling?: string;
  /** A name of up to 64 characters for this member, which its peers, `heddle status` and the metrics show. */
  label?: string;
  /** The access token, if the server requires one. */
  token?: string;
  /** STUN and TURN servers, in addition to those that the server provides. Default: none. */
  iceServers?: IceServer[];
  /** `manual` leaves a dead member's units stranded until `recover` is called. */
  recover?: 'automatic' | 'manual';
  /** The initial link conditions, for tests. Unlike `network.shape`, they also apply to the first frame. */
  shape?: LinkShape;
  /** Node only: the directory for persistent state. Default: the `HEDDLE_DATA` environment variable, or `.heddle`. Null uses no disk. */
  dataDir?: string | null;
}

export interface WaitOptions {
  signal?: AbortSignal;
  maxWaitMs?: number;
}

export interface ReserveOptions extends WaitOptions {
  /**
   * The caller asserts that the units are unused until `complete`. If the page reloads first, the reservation is then
   * cancelled instead of counted as in doubt. Default: false.
   */
  cancelOnReload?: boolean;
}

export interface RunOptions extends WaitOptions {
  /** The number of units to reserve. Default: 1. */
  cost?: number;
}

export interface RunContext {
  /** Sets the `cost` to charge when the routine returns. A cost above the reserved one is an overdraft. */
  charge(cost: number): void;
  /** Aborts when `options.signal` aborts, the member leaves, or its lease on a concurrency limit expires. */
  readonly signal: AbortSignal;
}

export interface Need {
  budget: BudgetHandle;
  lane: string;
  /** The number of units to reserve. Default: 1. */
  cost?: number;
}

export interface JointRunContext {
  /** Sets the `cost` to charge to `budget`, which must be one of the run's budgets. */
  charge(budget: BudgetHandle, cost: number): void;
  readonly signal: AbortSignal;
}

export interface Reservation {
  readonly lane: string;
  readonly cost: number;
  /** Charges `cost` (default: the reserved cost). Only the first call of `complete` or `cancel` has an effect. */
  complete(cost?: number): void;
  cancel(): void;
}

/** How a wrapped `fetch` uses one budget. */
export interface FetchCostOptions {
  /** The number of units to reserve, or a function of a copy of the request. Default: 1. */
  cost?: number | ((request: Request) => number | Promise<number>);
  /** Reads the real cost from a copy of the response. `undefined` keeps `cost`. */
  getUsage?: (response: Response) => number | undefined | Promise<number | undefined>;
  /** Whether a rate-limited response pauses this budget. A function must not read the body. Default: true. */
  shouldPause?: boolean | ((response: Response) => boolean);
}

export interface FetchNeed extends FetchCostOptions {
  budget: BudgetHandle | KeyedBudget;
  lane: string;
  /** Required if `budget` is a `KeyedBudget`, and not allowed otherwise. */
  getKey?: KeyedFetchOptions['getKey'] | undefined;
}

export interface FetchOptions {
  maxWaitMs?: number;
  /** The function that sends each request. Default: the global `fetch`. */
  fetch?: typeof fetch;
  /** Receives a copy of each response. A number overrides the built-in rules, and 0 means no pause. */
  getPauseMs?: (response: Response) => number | undefined | Promise<number | undefined>;
}

export interface WrapFetchOptions extends FetchCostOptions, FetchOptions {}

export interface KeyedFetchOptions extends WrapFetchOptions {
  /** Returns the key for a copy of the request. */
  getKey(request: Request): string | Promise<string>;
}

/** A budget, or one key of a keyed budget. */
export interface BudgetHandle {
  readonly name: string;
  run<T>(lane: string, routine: (context: RunContext) => T | Promise<T>, options?: RunOptions): Promise<T>;
  reserve(lane: string, cost?: number, options?: ReserveOptions): Promise<Reservation>;
  /** Resolves to null unless `cost` is available now in this member's holdings and within the share of `lane`. */
  tryReserve(lane: string, cost?: number): Promise<Reservation | null>;
  wrapFetch(lane: string, options?: WrapFetchOptions): typeof fetch;
  /** Stops admission for `ms` on every reachable member. Never shortens an existing pause. */
  pause(ms: number, reason?: string): void;
  /** Ends the pause on every reachable member, and on the others when they reconnect. */
  resume(): void;
  /** Returns the same object until the state changes. For a key, it is the snapshot of its keyed budget. */
  snapshot(): BudgetSnapshot;
}

export interface BudgetKey extends BudgetHandle {
  readonly key: string;
}

/** Applies one spec to each key. `pause` and `resume` apply to all keys, independently of the pause of each. */
export interface KeyedBudget
  extends Pick<Budget, 'name' | 'update' | 'pause' | 'resume' | 'snapshot' | 'subscribe'> {
  /** Sends no message and stores nothing. `key` is converted to Unicode NFC. */
  get(key: string): BudgetKey;
  /** A rate-limited response pauses only the key of its request. */
  wrapFetch(lane: string, options: KeyedFetchOptions): typeof fetch;
}

export interface Budget extends BudgetHandle {
  /** Keeps `units` delegated to `lane` on this member, and replenishes them as they are spent. 0 withdraws the demand. */
  advertise(lane: string, units: number): void;
  /** Changes the given fields of the spec for every member, until a member declares a new spec. */
  update(update: BudgetUpdate): Promise<void>;
  resize(units: number): Promise<void>;
  reshape(lanes: LaneSpec): Promise<void>;
  /** While `automatic` is false, this member delegates and transfers units only in `step()`. */
  setAutomatic(automatic: boolean): void;
  step(): void;
  subscribe(listener: (snapshot: BudgetSnapshot) => void): Unsubscribe;
}

export interface Cluster extends Decisions {
  readonly self: string;
  readonly network: { shape(shape: LinkShape): void };
  peers(): PeerInfo[];
  /** Returns the same object until the state changes. */
  snapshot(): ClusterSnapshot;
  /** Calls `listener` when the snapshot or this member's slots change. */
  subscribe(listener: (snapshot: ClusterSnapshot) => void): Unsubscribe;
  onEvent(listener: (event: ClusterEvent) => void): Unsubscribe;
  /**
   * Opens budget `name` and declares `spec`, which creates the budget or replaces an earlier spec. Without `spec`
   * the budget must exist. `options.maxWaitMs` limits the wait for the arbiter.
   */
  budget(name: string, spec?: BudgetSpec, options?: WaitOptions): Promise<Budget>;
  /** Like `budget`, but `spec` applies to each key separately. */
  keyedBudget(name: string, spec?: BudgetSpec, options?: WaitOptions): Promise<KeyedBudget>;
  /** Requests the room's budgets from the arbiter, sorted by name. Creates and opens none. */
  listBudgets(): Promise<BudgetListEntry[]>;
  /** Deletes budget `name` for every member. Its waiting and later calls reject with `budget-deleted`. */
  deleteBudget(name: string): Promise<void>;
  run<T>(
    needs: Need[],
    routine: (context: JointRunContext) => T | Promise<T>,
    options?: WaitOptions,
  ): Promise<T>;
  /** Returns a `fetch` that reserves in every budget of `needs`, or in none, for each request. */
  wrapFetch(needs: FetchNeed[], options?: FetchOptions): typeof fetch;
  /** Recovers the units of `peer`. Rejects with `not-recoverable` unless its locks prove that it has terminated. */
  recover(peer: string): Promise<void>;
  /** Ends the leases of `peer`, which the caller asserts has stopped. Rejects with `refused` while it is alive. */
  evict(peer: string): Promise<void>;
  leave(): Promise<void>;
  /** Calls `leave()`, for `await using`. */
  [Symbol.asyncDispose](): Promise<void>;
}
