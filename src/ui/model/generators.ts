import * as v from 'valibot';
import type { Budget, HeddleError } from '../../platform/browser/index.ts';
import { createErrorOutcome } from './action-outcome.ts';

export const REQUESTS_PER_SECOND_MAX = 20_000;
export const JOB_MS_MAX = 60_000;
export const GENERATORS_MAX = 32;

const createIntegerSchema = (min: number, max: number) =>
  v.pipe(v.number(), v.integer(), v.minValue(min), v.maxValue(max));

export const GeneratorConfigSchema = v.object({
  /** `large` ignores `perSecond`: it runs one job at a time, with LARGE_JOB_DELAY_MS between jobs. */
  kind: v.picklist(['steady', 'bursty', 'large']),
  budget: v.string(),
  /** If null, requests are distributed round-robin over all leaf lanes. */
  lane: v.nullable(v.string()),
  perSecond: createIntegerSchema(1, REQUESTS_PER_SECOND_MAX),
  cost: createIntegerSchema(1, Number.MAX_SAFE_INTEGER),
  jobMs: createIntegerSchema(0, JOB_MS_MAX),
});
export type GeneratorConfig = v.InferOutput<typeof GeneratorConfigSchema>;

export const GeneratorStatusSchema = v.object({
  ...GeneratorConfigSchema.entries,
  id: v.number(),
  admitted: v.number(),
  waiting: v.number(),
  /** The error message of the last rejected request. Reset to null by the next admission. */
  problem: v.nullable(v.string()),
});
export type GeneratorStatus = v.InferOutput<typeof GeneratorStatusSchema>;

const LANE_ERROR_CODES = ['lane-removed', 'unknown-lane'];
const BURST_INTERVAL_MS = 4_000;
const LARGE_JOB_DELAY_MS = 2_000;
/** Limits the duration of one `runTick` call, regardless of how many requests are due. */
const REQUESTS_PER_TICK_MAX = 1_250;

/**
 * Submits requests to `budget` in `runTick`. It uses no timer, so hidden-tab throttling does not affect it.
 */
export class LoadGenerator {
  private readonly abortController = new AbortController();
  private readonly waitingCountByLane = new Map<string, number>();
  private readonly runningJobs: { endsAtMs: number; resolve: () => void }[] = [];
  private leafLaneCache: { revision: number; laneNames: string[] } | undefined;
  private nextLaneIndex = 0;
  private dueRequestCount = 0;
  private nextBatchAtMs = 0;
  private admittedCount = 0;
  private waitingCount = 0;
  private lastErrorMessage: string | null = null;
  readonly id: number;
  private readonly config: GeneratorConfig;
  private readonly budget: Budget;
  private nowMs: number;

  constructor(id: number, config: GeneratorConfig, budget: Budget, nowMs: number) {
    this.id = id;
    this.config = config;
    this.budget = budget;
    this.nowMs = nowMs;
  }

  getStatus(): GeneratorStatus {
    return {
      ...this.config,
      id: this.id,
      admitted: this.admittedCount,
      waiting: this.waitingCount,
      problem: this.lastErrorMessage,
    };
  }

  runTick(nowMs: number): void {
    this.accrueRequests(nowMs);
    this.nowMs = nowMs;
    const firstRunningIndex = this.runningJobs.findIndex(({ endsAtMs }) => endsAtMs > nowMs);
    for (const job of this.runningJobs.splice(
      0,
      firstRunningIndex < 0 ? this.runningJobs.length : firstRunningIndex,
    ))
      job.resolve();

    const lanes = this.getLaneNames();
    // Up to `backlogMax` queued requests per lane maintain the lane's demand with a bounded queue.
    const backlogSeconds = this.config.kind === 'bursty' ? BURST_INTERVAL_MS / 1_000 : 0.5;
    const backlogMax = Math.max(8, (this.config.perSecond * backlogSeconds) / lanes.length);
    for (
      let requestCount = 0;
      this.dueRequestCount >= 1 && requestCount < REQUESTS_PER_TICK_MAX;
      requestCount++, this.dueRequestCount--
    ) {
      const lane = lanes[this.nextLaneIndex++ % lanes.length] ?? '';
      if ((this.waitingCountByLane.get(lane) ?? 0) < backlogMax) this.submitRequest(lane);
    }
  }

  stop(): void {
    this.abortController.abort();
    for (const job of this.runningJobs.splice(0)) job.resolve();
  }

  private accrueRequests(nowMs: number): void {
    const { kind, perSecond } = this.config;
    if (kind === 'steady') {
      this.dueRequestCount = Math.min(
        perSecond + 1,
        this.dueRequestCount + (perSecond * (nowMs - this.nowMs)) / 1_000,
      );
    } else if (kind === 'large' && this.waitingCount + this.runningJobs.length > 0) {
      this.nextBatchAtMs = nowMs + LARGE_JOB_DELAY_MS;
    } else if (nowMs >= this.nextBatchAtMs) {
      this.dueRequestCount = kind === 'large' ? 1 : (perSecond * BURST_INTERVAL_MS) / 1_000;
      this.nextBatchAtMs = nowMs + (kind === 'large' ? LARGE_JOB_DELAY_MS : BURST_INTERVAL_MS);
    }
  }

  private getLaneNames(): string[] {
    if (this.config.lane !== null) return [this.config.lane];
    const { revision, lanes } = this.budget.snapshot();
    if (this.leafLaneCache?.revision !== revision) {
      this.leafLaneCache = { revision, laneNames: lanes.filter(({ leaf }) => leaf).map(({ lane }) => lane) };
    }
    return this.leafLaneCache.laneNames;
  }

  private submitRequest(lane: string): void {
    const { signal } = this.abortController;
    const { cost, jobMs } = this.config;
    let hasStarted = false;
    const runJob = (): Promise<void> | undefined => {
      hasStarted = true;
      this.adjustWaitingCount(lane, -1);
      this.admittedCount += 1;
      this.lastErrorMessage = null;
      if (jobMs === 0 || signal.aborted) return undefined;
      return new Promise((resolve) => this.runningJobs.push({ endsAtMs: this.nowMs + jobMs, resolve }));
    };
    this.adjustWaitingCount(lane, 1);
    this.budget.run(lane, runJob, { cost, signal }).catch((error: unknown) => {
      if (!hasStarted) this.adjustWaitingCount(lane, -1);
      // A generator for every lane continues with the lanes of the new revision.
      if (this.config.lane === null && LANE_ERROR_CODES.includes((error as HeddleError).code)) return;
      this.lastErrorMessage = createErrorOutcome(error).text;
    });
  }

  private adjustWaitingCount(lane: string, delta: number): void {
    this.waitingCount += delta;
    this.waitingCountByLane.set(lane, (this.waitingCountByLane.get(lane) ?? 0) + delta);
  }
}
