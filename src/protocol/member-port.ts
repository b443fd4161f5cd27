import type { Unsubscribe } from '../base/emitter.ts';
import type { LinkShape } from '../seam/seam.ts';
import type { BudgetChange, BudgetTerms } from './budget-terms.ts';
import type { BudgetListEntry, BudgetSnapshot } from './budget-types.ts';
import type { ClusterEvent, ClusterSnapshot } from './cluster-types.ts';
import type { DecisionCommand, DecisionEvent } from './decision-types.ts';
import type { ReservationRequest, ReservationService } from './reservation-request.ts';

/** Calls without a result. Arguments are validated, structured-cloneable data. */
export interface MemberCommands {
  advertise(budgetName: string, lane: string, units: number): void;
  /** With `key`, it applies to that key of a keyed budget. */
  pause(budgetName: string, durationMs: number, reason: string, key?: string): void;
  resume(budgetName: string, key?: string): void;
  setAutomatic(budgetName: string, isAutomatic: boolean): void;
  step(budgetName: string): void;
  /** A hidden page can be frozen or discarded without notice, so its member returns idle units at once. */
  setHidden(isHidden: boolean): void;
  shape(shape: LinkShape): void;
  decide(command: DecisionCommand): void;
}

/** Calls with a result, which is delivered after the snapshots that the call changed. */
export interface MemberRequests {
  /**
   * Resolves to the differences between `terms` and the room's spec. `timeoutMs` limits the wait for the arbiter.
   * With `genesis`, it never creates a budget, and rejects with `budget-deleted` unless the budget has that genesis.
   */
  openBudget(
    name: string,
    terms: BudgetTerms | undefined,
    timeoutMs: number,
    genesis?: string,
  ): Promise<string[]>;
  changeBudget(name: string, change: BudgetChange): Promise<void>;
  /** Requests the room's budgets from the arbiter. The result is sorted by name. */
  listBudgets(): Promise<BudgetListEntry[]>;
  deleteBudget(name: string): Promise<void>;
  /** Extrapolates the last reading of the arbiter's clock, with no request. Without one, returns the wall time. */
  getArbiterTimeMs(): Promise<number>;
  /** Ends the leases of a stopped member. */
  evict(peerId: string): Promise<void>;
  recover(peerId: string): Promise<void>;
  /** Waits up to `workTimeoutMs` for open reservations, so that their units return to the pool too. */
  leave(workTimeoutMs: number): Promise<void>;
}

export type MemberNotification =
  /** The snapshot of `budget` has changed; if it is undefined, the cluster snapshot has. */
  | { type: 'changed'; budget: string | undefined }
  | { type: 'event'; event: ClusterEvent }
  | { type: 'decision'; event: DecisionEvent };

export type JointPart = [budgetName: string, request: ReservationRequest];

/** The client's interface to a member, which runs in the same thread or in a worker. */
export interface MemberPort extends MemberCommands, MemberRequests {
  /** Undefined unless the budget is open. A budget that is created again after deletion has a new service. */
  getReservationService(budgetName: string): ReservationService | undefined;
  /**
   * Admits or rejects the requests of `parts` together. Each is then settled through the service of its budget, and
   * withdrawing one withdraws all.
   */
  submitJointRequest(parts: readonly JointPart[]): void;
  /** Distinguishes successive budgets of one name. Undefined if the budget is deleted or not open. */
  getBudgetGenesis(budgetName: string): string | undefined;
  getBudgetSnapshot(budgetName: string): BudgetSnapshot;
  /** The names of the leaf lanes, which accept requests. */
  getLeafLanes(budgetName: string): string[];
  getClusterSnapshot(): ClusterSnapshot;
  onNotification(listener: (notice: MemberNotification) => void): Unsubscribe;
  /** Releases the page lock, which allows recovery of the identity. Call after `leave`, once no routine is running. */
  releasePageLock(): Promise<void>;
}
