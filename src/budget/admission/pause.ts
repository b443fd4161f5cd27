import type { Clock } from '../../base/clock.ts';
import { evictOldest } from '../../base/evict-oldest.ts';
import type { PauseRecord } from '../../protocol/pause-record.ts';

const KNOWN_IDS_MAX = 256;
/** A smaller difference between the wall clock and the monotonic clock is rounding or drift. */
const CLOCK_TOLERANCE_MS = 100;

interface PauseEntry {
  id: string;
  reason: string;
  /** On the time scale of `readTimeMs`. */
  deadlineMs: number;
  createdAtMs: number;
}

/**
 * The longest known pause. Every member republishes it, so it outlives the member that created it. Each id is
 * adopted once; otherwise the delay of each republication would extend the pause indefinitely.
 *
 * A resume ends every pause that was created before it, including those that arrive later from a stored record
 * or across a partition. `createdAtMs` and `resumedAtMs` are hybrid logical timestamps: the arbiter's time,
 * raised above the timestamps that their creator has received.
 */
export class Pause {
  private longestEntry: PauseEntry | undefined;
  /** Replaces `longestEntry` if a resume that was in flight ends only that one. */
  private latestEntry: PauseEntry | undefined;
  private resumedAtMs = 0;
  /** Whether a peer may lack the resume, so that this member must publish it even without a lease. */
  private isResumeNeeded = false;
  /** The wall clock minus the monotonic clock, as last observed. */
  private wallOffsetMs = 0;
  private sleptMs = 0;
  private readonly knownIds = new Set<string>();
  private readonly clock: Clock;

  constructor(clock: Clock) {
    this.clock = clock;
  }

  get needsPublication(): boolean {
    return this.isResumeNeeded || this.getRemainingMs() > 0;
  }

  getRemainingMs(): number {
    if (!this.longestEntry) return 0;
    const remainingMs = this.longestEntry.deadlineMs - this.readTimeMs();
    if (remainingMs <= 0) this.longestEntry = this.latestEntry = undefined;
    return Math.max(0, remainingMs);
  }

  /** Returns whether it extended the pause. */
  startPause(id: string, durationMs: number, reason: string, arbiterTimeMs: number): boolean {
    const createdAtMs = Math.max(Math.floor(arbiterTimeMs), this.resumedAtMs);
    return this.mergeRecord([id, Math.ceil(durationMs), reason, createdAtMs, 0], 0);
  }

  endPause(arbiterTimeMs: number): void {
    this.mergeResume(Math.max(Math.floor(arbiterTimeMs), (this.latestEntry?.createdAtMs ?? 0) + 1));
    this.isResumeNeeded = true;
  }

  /** Merges a record that was created `ageMs` ago. Returns whether the result must be stored and published. */
  mergeRecord(
    [id, durationMs, reason, createdAtMs = 0, resumedAtMs = 0]: PauseRecord,
    ageMs: number,
  ): boolean {
    const hasResumed = this.mergeResume(resumedAtMs);
    if (durationMs <= ageMs || this.knownIds.has(id)) return hasResumed;
    this.knownIds.add(id);
    evictOldest(this.knownIds, KNOWN_IDS_MAX);
    if (createdAtMs < this.resumedAtMs) {
      this.isResumeNeeded = true;
      return true;
    }
    const isLonger = durationMs - ageMs > this.getRemainingMs();
    const entry = { id, reason, createdAtMs, deadlineMs: this.readTimeMs() + durationMs - ageMs };
    if (createdAtMs >= (this.latestEntry?.createdAtMs ?? 0)) this.latestEntry = entry;
    if (isLonger) this.longestEntry = entry;
    return isLonger || hasResumed;
  }

  /** After a resume, the record of a budget that is not paused has a duration of 0. */
  getRecord(): PauseRecord | undefined {
    const remainingMs = Math.ceil(this.getRemainingMs());
    const { id = 'resumed', reason = '', createdAtMs = 0 } = this.longestEntry ?? {};
    if (remainingMs === 0 && this.resumedAtMs === 0) return undefined;
    return [id, remainingMs, reason, createdAtMs, this.resumedAtMs];
  }

  private mergeResume(resumedAtMs: number): boolean {
    if (resumedAtMs <= this.resumedAtMs) return false;
    this.resumedAtMs = resumedAtMs;
    if ((this.latestEntry?.createdAtMs ?? 0) < resumedAtMs) this.latestEntry = undefined;
    if ((this.longestEntry?.createdAtMs ?? 0) < resumedAtMs) this.longestEntry = this.latestEntry;
    return true;
  }

  /** An increase of the wall offset counts as elapsed time, since the monotonic clock can stop during a sleep. */
  private readTimeMs(): number {
    const nowMs = this.clock.now();
    const offsetChangeMs = this.clock.wall() - nowMs - this.wallOffsetMs;
    if (Math.abs(offsetChangeMs) > CLOCK_TOLERANCE_MS) {
      this.wallOffsetMs += offsetChangeMs;
      if (this.longestEntry) this.sleptMs += Math.max(0, offsetChangeMs);
    }
    return nowMs + this.sleptMs;
  }
}
