import type { Clock } from '../base/clock.ts';
import type { HeddleError } from '../base/errors.ts';
import type { Random } from '../base/random.ts';
import type { BudgetEvent } from '../protocol/cluster-types.ts';
import type { ReservationRequest } from '../protocol/reservation-request.ts';
import type { PeerMultiplexer } from '../replication/peer-multiplexer.ts';
import type { BudgetRecord } from './model/record.ts';
import type { Tuning } from './model/tuning.ts';
import type { PoolDriverHost } from './pool/pool-driver.ts';
import type { ArbiterClock } from './renewal/arbiter-clock.ts';

/** What a `BudgetScheduler` needs from its member. */
export interface BudgetHost extends Pick<PoolDriverHost, 'sendSync'> {
  multiplexer: PeerMultiplexer;
  clock: Clock;
  arbiterClock: ArbiterClock;
  random: Random;
  tuning: Tuning;
  isHidden(): boolean;
  /** Requests a call of `prepareCommit`, and a write of its record. */
  requestCommit(): void;
  /** Not called again until `snapshots.getSnapshot` has run. */
  onSnapshotStale(): void;
  /** A remote row or the lease changed. `hasStaleCopy`: a changed row lacks counters that it once published. */
  onProgress(hasStaleCopy: boolean): void;
  /** The channel of a new generation was opened. Peers discover it in the next heartbeat. */
  onChannelOpened(): void;
  onEvent(event: BudgetEvent): void;
  /** A peer or the arbiter holds a later state of this identity than its storage. */
  onIdentityCopied(): void;
  /** Halts the member after an unexpected exception, and returns the error for callers. */
  onInternalError(cause: unknown): HeddleError;
}

/** The stored state of a budget, and the reservations that the page of a replaced worker still holds. */
export interface RestoredBudget {
  record: BudgetRecord;
  openRequests: readonly ReservationRequest[];
}
