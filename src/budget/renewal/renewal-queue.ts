import type { RenewalSchedule } from '../../protocol/renewal.ts';
import type { TimeReading } from './arbiter-clock.ts';

/** Charges that are due in the same `renewAfterMs / BATCHES_PER_WINDOW` renew with the last, which bounds the queue length. */
const BATCHES_PER_WINDOW = 1024;
/** A stored or transferred schedule is rounded up further, to at most `SCHEDULE_STEPS_MAX` steps. */
const SCHEDULE_STEPS_MAX = 24;

/** One instant on the wall clock, and an upper bound of it on the arbiter's clock. */
export type Timestamps = [wallMs: number, arbiterMs: number];

/** A started request of a budget with `countFrom: 'start'`. */
export interface RunningWork {
  /** The reserved cost. */
  readonly cost: number;
  countedAtMs: number;
  /** Whether its reserved cost was charged before its end. */
  isCharged: boolean;
}

interface RenewalBatch {
  dueAtMs: number;
  units: number;
  inDoubtUnits: number;
  /** The due time on the two clocks that keep running through a sleep or a restart. */
  dueTimestamps: Timestamps | undefined;
  /** It was read from storage, so it can be older than `dueAtMs` implies. */
  isRestored?: boolean;
}

/**
 * Charges that have not yet renewed, in a sliding window. Due times are only rounded up, so no unit renews early.
 * `BucketRenewal` and `CalendarRenewal` are its variants.
 */
export class RenewalQueue {
  readonly renewAfterMs: number;
  inDoubtUnits = 0;
  /** Sorted by `dueAtMs`. */
  protected readonly batches: RenewalBatch[] = [];
  private readonly resolutionMs: number;

  constructor(renewAfterMs: number) {
    this.renewAfterMs = renewAfterMs;
    this.resolutionMs = Math.ceil(Math.max(1, renewAfterMs) / BATCHES_PER_WINDOW);
  }

  get nextDueAtMs(): number | undefined {
    return this.batches[0]?.dueAtMs;
  }

  /** The time at which `work` must be charged if it is still running, so that it renews without delay. */
  getChargeDueAtMs(work: RunningWork, _isContended: boolean): number {
    return work.countedAtMs + this.renewAfterMs;
  }

  /** This and the next method report running work, which only a token bucket tracks. */
  startWork(_nowMs: number, _work: RunningWork): void {}

  /** Call before each charge for `work`, with its real `cost` once it has ended. */
  settleWork(_work: RunningWork, _cost: number | undefined): void {}

  /** The time at which `units` have renewed; Infinity if the queue has fewer. */
  estimateDueAtMs(units: number): number {
    let renewedUnits = 0;
    for (const batch of this.batches) {
      renewedUnits += batch.units;
      if (renewedUnits >= units) return batch.dueAtMs;
    }
    return Number.POSITIVE_INFINITY;
  }

  addCharge(nowMs: number, units: number, inDoubtUnits: number, work?: RunningWork, delayMs = 0): void {
    const { renewAfterMs } = this;
    this.insertCharge(
      renewAfterMs === 0 ? nowMs : (work?.countedAtMs ?? nowMs) + delayMs + renewAfterMs,
      units,
      inDoubtUnits,
    );
  }

  /** `exportedAt` is the time at which `schedule` was exported; null means `nowMs`. */
  importSchedule(nowMs: number, schedule: RenewalSchedule, exportedAt: Timestamps | null): void {
    for (const [remainingMs, units, inDoubtUnits] of schedule) {
      this.batches.push({
        dueAtMs: nowMs + remainingMs,
        units,
        inDoubtUnits,
        dueTimestamps: exportedAt ? [exportedAt[0] + remainingMs, exportedAt[1] + remainingMs] : undefined,
        isRestored: exportedAt !== null,
      });
      this.inDoubtUnits += inDoubtUnits;
    }
    this.sortBatches();
  }

  exportSchedule(nowMs: number): RenewalSchedule {
    const lastDueAtMs = this.batches.at(-1)?.dueAtMs ?? 0;
    const stepMs = Math.max(1, this.renewAfterMs / SCHEDULE_STEPS_MAX);
    const steps = new Map<number, RenewalSchedule[number]>();
    for (const { dueAtMs, units, inDoubtUnits } of this.batches) {
      const index = Math.floor((lastDueAtMs - dueAtMs) / stepMs);
      const [, stepUnits = 0, stepInDoubtUnits = 0] = steps.get(index) ?? [];
      steps.set(index, [
        Math.max(0, Math.ceil(dueAtMs - nowMs)),
        stepUnits + units,
        stepInDoubtUnits + inDoubtUnits,
      ]);
    }
    return [...steps.values()];
  }

  /** Removes the batches that are due at `nowMs`, and returns their total units. */
  removeDueUnits(nowMs: number): number {
    let units = 0;
    for (let batch = this.batches[0]; batch && batch.dueAtMs <= nowMs; batch = this.batches[0]) {
      units += batch.units;
      this.removeOldestUnits(batch.units);
    }
    return units;
  }

  removeOldestUnits(units: number): void {
    let remainingUnits = units;
    for (
      let batch = this.batches[0];
      batch && (remainingUnits > 0 || batch.units === 0);
      batch = this.batches[0]
    ) {
      const removedUnits = Math.min(remainingUnits, batch.units);
      const inDoubtUnits = Math.min(removedUnits, batch.inDoubtUnits);
      remainingUnits -= removedUnits;
      batch.units -= removedUnits;
      batch.inDoubtUnits -= inDoubtUnits;
      this.inDoubtUnits -= inDoubtUnits;
      if (batch.units === 0) this.batches.shift();
    }
  }

  /** Credits time that the monotonic clock missed, to the extent that both the wall clock and the arbiter's show it. */
  confirmElapsedTime(nowMs: number, { wallMs, earliestMs, latestMs }: TimeReading): void {
    let needsSort = false;
    for (const batch of this.batches) {
      const remainingMs = batch.dueAtMs - nowMs;
      batch.dueTimestamps ??= [wallMs + remainingMs + 1, latestMs + remainingMs];
      const confirmedMs = Math.max(batch.dueTimestamps[0] - wallMs, batch.dueTimestamps[1] - earliestMs);
      if (confirmedMs >= remainingMs) continue;
      batch.dueAtMs = nowMs + confirmedMs;
      needsSort = true;
    }
    if (needsSort) this.sortBatches();
  }

  /** Returns the batch that holds the charge. */
  protected insertCharge(dueAtMs: number, units: number, inDoubtUnits: number): RenewalBatch {
    const { batches, resolutionMs } = this;
    const intervalStartMs = Math.floor(dueAtMs / resolutionMs) * resolutionMs;
    let index = batches.length;
    while (index > 0 && (batches[index - 1] as RenewalBatch).dueAtMs >= intervalStartMs + resolutionMs)
      index--;
    let batch = index > 0 ? batches[index - 1] : undefined;
    if (!batch || batch.dueAtMs < intervalStartMs || !this.canMergeCharge(batch)) {
      batch = { dueAtMs: batch?.dueAtMs ?? dueAtMs, units: 0, inDoubtUnits: 0, dueTimestamps: undefined };
      batches.splice(index, 0, batch);
    }
    batch.dueAtMs = Math.max(batch.dueAtMs, dueAtMs);
    batch.units += units;
    batch.inDoubtUnits += inDoubtUnits;
    batch.dueTimestamps = undefined;
    this.inDoubtUnits += inDoubtUnits;
    return batch;
  }

  /** A merge discards `dueTimestamps`, which a restored batch needs to be credited with the downtime. */
  protected canMergeCharge(batch: { isRestored?: boolean }): boolean {
    return !batch.isRestored;
  }

  protected sortBatches(): void {
    this.batches.sort((left, right) => left.dueAtMs - right.dueAtMs);
  }
}
