import type { Clock } from '../../base/clock.ts';
import type { Random } from '../../base/random.ts';
import type { BudgetHandle, Need, WaitOptions } from '../../protocol/client-types.ts';
import type { WorkStage } from '../../protocol/reservation-request.ts';

/** The reservations of one request. */
export interface FetchRun {
  readonly signal: AbortSignal;
  /** Charges `cost` to `budget` at once, while the other reservations stay open. */
  settleBudget(budget: BudgetHandle, cost: number): void;
  reportProgress(stage: WorkStage): void;
}

export type FetchRoutine = (run: FetchRun) => Promise<unknown>;

/** The services of a cluster that `wrapFetch` uses. */
export interface FetchHost {
  readonly clock: Clock;
  readonly random: Random;
  logWarning(message: string): void;
  /** Resolves to the Unix time on the arbiter's clock, or on the device's if that is unknown. */
  getArbiterTimeMs(): Promise<number>;
  /** `cluster.run`. */
  runInBudgets(needs: Need[], routine: FetchRoutine, options: WaitOptions): Promise<unknown>;
}
