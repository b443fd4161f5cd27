import type { Clock } from '../../base/clock.ts';
import { LEASE_MARGIN_MS, LEASE_MS } from '../../protocol/limits.ts';
import type { PageStore, StoreEra } from './store.ts';

/** A smaller change of the store clock counts as drift; `LEASE_MARGIN_MS` covers it. */
export const CLOCK_STEP_MIN_MS = LEASE_MARGIN_MS / 2;
const STEP_HISTORY_LENGTH = 16;

interface ClockStep {
  stepMs: number;
  /** A timestamp of at most this store time was written before the step. */
  precedingMs: number;
}

export interface StoreClockOptions {
  store: PageStore;
  clock: Clock;
  /** Duration of the grace period at the start of an era. */
  graceMs: number;
  /** If true, a forward step counts as elapsed time and is not compensated. */
  deviceMaySleep: boolean;
  /** Called for each step that rooms must compensate. */
  onStep(): void;
}

/**
 * Detects steps of the store clock by comparing it with the monotonic clock, and times the periods that a
 * step must not shorten: the grace period and the suspension of expiry.
 */
export class StoreClock {
  /** Sum of the steps to compensate that were detected since construction. Forward is positive. */
  totalStepMs = 0;
  private recentSteps: ClockStep[] = [];
  /** Monotonic time of the latest commit. Between responses, a remote store's `now()` is an extrapolation. */
  private lastCommitAtMs: number;
  // The readings of both clocks at the latest `pollTime`.
  private storeMs: number;
  private monotonicMs: number;
  private eraId: string | undefined;
  // Both deadlines are on the monotonic clock.
  private suspensionEndsAtMs = 0;
  private graceEndsAtMs = 0;
  private readonly options: StoreClockOptions;

  constructor(options: StoreClockOptions) {
    this.options = options;
    this.storeMs = options.store.now();
    this.monotonicMs = options.clock.now();
    this.lastCommitAtMs = this.monotonicMs;
    this.suspendExpiry();
  }

  /** Suspends expiry for `LEASE_MS`, because members may have been unable to renew their leases. */
  suspendExpiry(): void {
    this.suspensionEndsAtMs = this.options.clock.now() + LEASE_MS;
  }

  /** Returns the store time, and records a step if one occurred since the previous call. */
  pollTime(): number {
    const { store, clock, deviceMaySleep, onStep } = this.options;
    const storeMs = store.now();
    const monotonicMs = clock.now();
    const stepMs = Math.round(storeMs - this.storeMs - (monotonicMs - this.monotonicMs));
    this.storeMs = storeMs;
    this.monotonicMs = monotonicMs;
    if (Math.abs(stepMs) <= CLOCK_STEP_MIN_MS) return storeMs;
    let precedingMs = storeMs - stepMs + CLOCK_STEP_MIN_MS;
    if (stepMs > 0) this.suspendExpiry();
    else {
      // The step occurred after `lastCommitAtMs`, and the store times since then have now occurred twice.
      precedingMs = storeMs - (monotonicMs - this.lastCommitAtMs) - CLOCK_STEP_MIN_MS;
      for (const step of this.recentSteps) step.precedingMs = Math.min(step.precedingMs, precedingMs);
    }
    this.recentSteps = [...this.recentSteps, { precedingMs, stepMs }].slice(-STEP_HISTORY_LENGTH);
    if (stepMs > 0 && deviceMaySleep) return storeMs;
    this.totalStepMs += stepMs;
    onStep();
    return storeMs;
  }

  /** A remote store updates its clock from each response, so a commit may reveal a step. */
  handleCommit(): void {
    this.pollTime();
    this.lastCommitAtMs = this.monotonicMs;
  }

  /** The sum of the steps to compensate that are known to have occurred after the store time `timestampMs`. */
  sumStepsAfter(timestampMs: number): number {
    const steps = this.recentSteps.filter(({ stepMs }) => stepMs < 0 || !this.options.deviceMaySleep);
    // A future timestamp precedes the latest backward step.
    if (timestampMs > this.storeMs + CLOCK_STEP_MIN_MS) return Math.min(0, steps.at(-1)?.stepMs ?? 0);
    return sumSteps(steps, timestampMs);
  }

  /** The remaining grace period of `era`, at the latest `pollTime`. */
  getRemainingGraceMs(era: StoreEra): number {
    const { storeMs, monotonicMs } = this;
    if (era.id !== this.eraId) {
      const ageMs = Math.max(0, storeMs - era.sinceMs - Math.max(0, sumSteps(this.recentSteps, era.sinceMs)));
      this.eraId = era.id;
      this.graceEndsAtMs = monotonicMs + this.options.graceMs - ageMs;
    }
    return Math.max(0, this.graceEndsAtMs - monotonicMs);
  }

  /** The time from the latest `pollTime` until expiry resumes; negative if it has resumed. */
  getRemainingSuspensionMs(): number {
    return Math.max(this.suspensionEndsAtMs, this.graceEndsAtMs) - this.monotonicMs;
  }
}

function sumSteps(steps: ClockStep[], timestampMs: number): number {
  return steps.reduce((sum, { precedingMs, stepMs }) => sum + (timestampMs <= precedingMs ? stepMs : 0), 0);
}
