import type { Lane } from '../model/lane-tree.ts';
import type { Tuning } from '../model/tuning.ts';

interface LaneHistory {
  /** Moving average of the job duration; undefined until a job has completed. */
  jobMs: number | undefined;
  waitedAtMs: number;
  /** `issued + spent` of the lane's balance at the last prediction. */
  activityCounter: number;
  predictedUnits: number;
  validUntilMs: number;
}

/**
 * Predicts the next requests of each lane. Units renew in bursts, and a caller that awaits each request before
 * the next appears idle during a burst. Without prediction, shares would follow loop speed instead of weights.
 */
export class DemandPredictor {
  /** The lanes that have waited within the last `2 * renewAfterMs`. */
  readonly histories = new Map<Lane, LaneHistory>();
  /** How long a lane with no open request is expected to take before its next request. */
  readonly requestGapMs: number;
  private readonly horizonMs: number;
  readonly renewAfterMs: number;
  private readonly jobMsMin: number;

  constructor(renewAfterMs: number, tuning: Tuning) {
    this.renewAfterMs = renewAfterMs;
    this.jobMsMin = tuning.jobMsMin;
    this.horizonMs = Math.min(tuning.horizonMsMax, renewAfterMs * tuning.horizonFraction);
    this.requestGapMs = Math.min(
      tuning.requestGapMsMax,
      Math.max(tuning.requestGapMsMin, this.horizonMs / 10),
    );
  }

  recordWait(lane: Lane, nowMs: number): void {
    const history = this.histories.get(lane);
    if (history) history.waitedAtMs = nowMs;
    else
      this.histories.set(lane, {
        jobMs: undefined,
        waitedAtMs: nowMs,
        activityCounter: 0,
        predictedUnits: 0,
        validUntilMs: 0,
      });
  }

  recordJobDuration(lane: Lane, jobMs: number): void {
    const history = this.histories.get(lane);
    if (history) history.jobMs = (3 * (history.jobMs ?? jobMs) + jobMs) / 4;
  }

  /** The units requested within the horizon, if every waiting or running request is followed by an equal one. */
  predictUnits(lane: Lane, waitingUnits: number, nowMs: number): number {
    const history = this.histories.get(lane);
    if (!history) return 0;
    const { earmarkedUnits, issued, spent } = lane.balance;
    const { jobMs = this.requestGapMs } = history;
    if (nowMs - history.waitedAtMs > 2 * this.renewAfterMs) this.histories.delete(lane);
    else if (waitingUnits > 0 || issued + spent !== history.activityCounter) {
      const activeUnits = waitingUnits + earmarkedUnits;
      if (activeUnits > 0)
        history.predictedUnits = Math.floor((activeUnits * this.horizonMs) / Math.max(this.jobMsMin, jobMs));
      history.activityCounter = issued + spent;
      // The prediction expires if a job runs for much longer than jobMs.
      history.validUntilMs =
        nowMs + this.requestGapMs + (earmarkedUnits > 0 ? Math.min(this.horizonMs, 2 * jobMs) : 0);
    }
    return nowMs < history.validUntilMs ? history.predictedUnits : 0;
  }
}
