import { bindAsyncContext } from '../../base/async-context.ts';
import type { CancelTimer } from '../../base/clock.ts';
import { HeddleError } from '../../base/errors.ts';
import type { ClaimStatus } from '../../protocol/arbiter-replies.ts';
import type { LeaseClaim } from '../../protocol/arbiter-requests.ts';
import type { LeaderContext } from '../../protocol/decision-types.ts';
import { isCausedByAbort } from './abort-cause.ts';
import {
  type ClaimHandle,
  type ClaimRegistry,
  createLeaseLostError,
  LOCAL_LEASE_MS,
} from './claim-registry.ts';

/** Maximum wait for an aborted leader callback to return before its term is ended. */
const STEP_DOWN_TIMEOUT_MS = 2_000;
/** Delay after the leader callback throws. It lets another candidate win and prevents a busy loop. */
const CANDIDACY_RETRY_DELAY_MS = 1_000;

interface LeadershipTerm {
  term: number;
  abortController: AbortController;
  isCallbackRunning: boolean;
  hasCallbackFailed: boolean;
}

/** State of one `elect()` call. A term lasts until its signal aborts, even if `onElected` has returned. */
export class ElectionHandle implements ClaimHandle {
  claim: LeaseClaim & { kind: 'election' };
  validForMs: number | undefined;
  private leadership: LeadershipTerm | undefined;
  private isWithdrawn = false;
  private hasLoggedRejection = false;
  private cancelTimer: CancelTimer | undefined;
  private readonly registry: ClaimRegistry;
  private readonly onElected: (context: LeaderContext) => unknown;
  private readonly onRemoved: () => void;
  /** Runs `action` in the async context of the `elect()` call. */
  private readonly runInCallerContext = bindAsyncContext((action: () => unknown) => void action());

  constructor(
    registry: ClaimRegistry,
    candidacy: { name: string; votes: number; quorum: number },
    onElected: (context: LeaderContext) => unknown,
    onRemoved: () => void,
  ) {
    this.registry = registry;
    this.onElected = onElected;
    this.onRemoved = onRemoved;
    this.claim = { kind: 'election', id: registry.allocateId(), ...candidacy, ended: 0 };
  }

  withdrawCandidacy(reason = this.createStepDownError('resign() was called')): void {
    this.isWithdrawn = true;
    if (this.leadership) this.expireGrant(reason);
    else this.removeClaim();
  }

  /** Withdraws the candidacy without waiting for the leader callback to return. */
  close(reason: HeddleError): void {
    this.withdrawCandidacy(reason);
    this.removeClaim();
  }

  applyStatus(status: ClaimStatus | undefined): void {
    if (status?.is === 'refused' && !this.hasLoggedRejection) {
      this.hasLoggedRejection = true;
      console.error(
        `Heddle: election "${this.claim.name}" has no leader while the room is at its limit (${status.reason}).`,
      );
    }
    const leaderStatus = status?.is === 'leader' && status.term > this.claim.ended ? status : undefined;
    if (this.leadership) {
      const { term } = this.leadership;
      if (leaderStatus?.term !== term) {
        this.expireGrant(
          createLeaseLostError(`The arbiter ended term ${term} of election "${this.claim.name}"`),
        );
      } else if (leaderStatus.deposed) {
        this.expireGrant(this.createStepDownError('another candidate has more votes, or quorum was lost'));
      }
    } else if (leaderStatus?.deposed) this.reportTermEnded(leaderStatus.term);
    else if (leaderStatus && this.registry.getRemainingMs(LOCAL_LEASE_MS) > 0) {
      this.runInCallerContext(() => this.runTerm(leaderStatus.term));
    }
  }

  expireGrant(error: HeddleError): void {
    const { leadership } = this;
    if (!leadership || this.validForMs === undefined) return;
    this.validForMs = undefined;
    this.runInCallerContext(() => leadership.abortController.abort(error));
    if (!leadership.isCallbackRunning) this.endTerm(leadership);
    else this.cancelTimer = this.registry.clock.after(STEP_DOWN_TIMEOUT_MS, () => this.endTerm(leadership));
  }

  private async runTerm(term: number): Promise<void> {
    const abortController = this.registry.createLeaseAbortController(this);
    const { signal } = abortController;
    const leadership = { term, abortController, isCallbackRunning: true, hasCallbackFailed: false };
    this.leadership = leadership;
    this.validForMs = LOCAL_LEASE_MS;
    try {
      // Yield, so that `onElected` never runs inside `ClaimRegistry.handleStatus`.
      await undefined;
      if (!signal.aborted) await this.onElected({ term, signal });
    } catch (error) {
      leadership.hasCallbackFailed = !signal.aborted;
      if (!isCausedByAbort(error, signal)) {
        console.error(`Heddle: the leader callback of election "${this.claim.name}" threw:`, error);
      }
    }
    leadership.isCallbackRunning = false;
    if (leadership.hasCallbackFailed) this.expireGrant(this.createStepDownError('the leader callback threw'));
    else if (signal.aborted) this.endTerm(leadership);
  }

  private createStepDownError(reason: string): HeddleError {
    return new HeddleError('aborted', `Leadership of election "${this.claim.name}" ended: ${reason}.`);
  }

  private endTerm(leadership: LeadershipTerm): void {
    if (this.leadership !== leadership) return;
    this.leadership = undefined;
    this.cancelTimer?.();
    if (this.isWithdrawn) this.removeClaim();
    else if (leadership.hasCallbackFailed) this.scheduleCandidacyRetry();
    else this.reportTermEnded(leadership.term);
  }

  private reportTermEnded(term: number): void {
    this.claim.ended = term;
    this.registry.scheduleFlush();
  }

  private scheduleCandidacyRetry(): void {
    this.registry.removeHandle(this);
    this.cancelTimer = this.registry.clock.after(CANDIDACY_RETRY_DELAY_MS, () => {
      this.claim = { ...this.claim, id: this.registry.allocateId() };
      if (this.registry.isFull) this.scheduleCandidacyRetry();
      else this.registry.addHandle(this);
    });
  }

  private removeClaim(): void {
    this.cancelTimer?.();
    this.registry.removeHandle(this);
    this.onRemoved();
  }
}
