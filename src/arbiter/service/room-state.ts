import { type Clock, DeadlineTimer } from '../../base/clock.ts';
import type { Unsubscribe } from '../../base/emitter.ts';
import { HeddleError } from '../../base/errors.ts';
import type { Random } from '../../base/random.ts';
import { getNextSweepAtMs, grantFreedResources, sweepExpiredLeases } from './leases.ts';
import { RoomPages } from './pages.ts';
import { getStoredOffsetMs, RoomClock } from './room-clock.ts';
import { type Commit, isPermanentError, type PageStore, type RoomSnapshot, type StoreEra } from './store.ts';
import type { StoreClock } from './store-clock.ts';
import { type RoomTransaction, refreshRegister } from './transaction.ts';

/**
 * After a conflict, the room is reloaded unless the conflicting commit is received within
 * `COMMIT_NOTIFICATION_TIMEOUT_MS`.
 */
const COMMIT_NOTIFICATION_TIMEOUT_MS = 20;
const SMALL_ROOM_LENGTH = 64 * 1024;

export interface RoomContext {
  store: PageStore;
  clock: Clock;
  storeClock: StoreClock;
  random: Random;
  onError(error: unknown): void;
}

/** After a conflict, `run` is called again on the newer pages, until its transaction commits or fails. */
export interface RoomJob {
  run(transaction: RoomTransaction): void;
  onCommit(transaction: RoomTransaction): void;
  onError(error: unknown): void;
}

export interface RoomObserver {
  /** `transaction.pages` tracks the changed pages. If `includesAllPages`, any page may have changed. */
  onChange(transaction: RoomTransaction, includesAllPages: boolean): void;
  onIdle(): void;
}

interface CachedRoom {
  era: StoreEra;
  revision: number;
  pages: RoomPages;
  /** True from the load until the first commit. */
  isReloaded: boolean;
}

/**
 * Caches one room's pages and runs jobs on them in transactions. All queued jobs share one compare-and-set,
 * and no job completes before the store has confirmed the revision that it read.
 */
export class RoomState {
  private cache: CachedRoom | undefined;
  private queuedJobs: RoomJob[] = [];
  /** The job whose `run` is executing. It remains set if `run` throws. */
  private runningJob: RoomJob | undefined;
  /** Commit notifications from the store that are not yet applied to `cache`. */
  private pendingCommits: Commit[] = [];
  private isProcessing = false;
  private isClosed = false;
  private isSweepDue = false;
  private conflictCount = 0;
  private onCommitReceived: (() => void) | undefined;
  private readonly unsubscribe: Unsubscribe;
  private readonly sweepTimer: DeadlineTimer;
  private readonly roomClock: RoomClock;
  private readonly roomId: string;
  private readonly context: RoomContext;
  private readonly observer: RoomObserver;

  constructor(roomId: string, context: RoomContext, observer: RoomObserver) {
    this.roomId = roomId;
    this.context = context;
    this.observer = observer;
    this.roomClock = new RoomClock(context.storeClock);
    this.sweepTimer = new DeadlineTimer(context.clock, () => {
      this.isSweepDue = true;
      this.scheduleProcessing();
    });
    this.unsubscribe = context.store.watchRoom(roomId, (commit) => {
      this.pendingCommits.push(commit);
      this.onCommitReceived?.();
      this.scheduleProcessing();
    });
  }

  get isBusy(): boolean {
    return this.isProcessing;
  }

  submitJob(job: RoomJob): void {
    this.queuedJobs.push(job);
    this.scheduleProcessing();
  }

  close(): void {
    this.isClosed = true;
    this.sweepTimer.stop();
    this.unsubscribe();
    this.onCommitReceived?.();
  }

  private scheduleProcessing(): void {
    if (this.isProcessing || this.isClosed) return;
    this.isProcessing = true;
    void Promise.resolve().then(() => this.processQueue());
  }

  private async processQueue(): Promise<void> {
    while (
      !this.isClosed &&
      (this.queuedJobs.length > 0 || this.pendingCommits.length > 0 || this.isSweepDue)
    ) {
      const jobs = this.queuedJobs;
      this.queuedJobs = [];
      try {
        if (!(await this.tryTransaction(jobs))) this.queuedJobs = [...jobs, ...this.queuedJobs];
      } catch (error) {
        this.handleError(error, jobs);
      }
    }
    this.isProcessing = false;
    for (const job of this.queuedJobs.splice(0)) job.onError(new Error('The arbiter is closed.'));
    this.observer.onIdle();
  }

  /** Discards the cache. If one job threw, only that job fails and the rest of `jobs` are queued again. */
  private handleError(error: unknown, jobs: RoomJob[]): void {
    const failedJobs = this.runningJob ? [this.runningJob] : jobs;
    if (this.runningJob)
      this.queuedJobs = [...jobs.filter((job) => job !== this.runningJob), ...this.queuedJobs];
    this.runningJob = undefined;
    this.cache = undefined;
    this.pendingCommits = [];
    this.isSweepDue = false;
    if (!isPermanentError(error)) this.context.storeClock.suspendExpiry();
    if (!this.isClosed) this.context.onError(error);
    for (const job of failedJobs) job.onError(error);
  }

  /** Resolves to false if `jobs` must run again. */
  private async tryTransaction(jobs: RoomJob[]): Promise<boolean> {
    const { store } = this.context;
    const cache =
      wrapInternalErrors(() => this.applyPendingCommits()) ??
      this.replaceCache(await store.loadRoom(this.roomId));
    if (this.isClosed) return false;
    if (jobs.length === 0 && !this.isSweepDue) return true;
    let plan = wrapInternalErrors(() => this.planCommit(cache, jobs));
    const rebuildCommit = (snapshot: RoomSnapshot): Commit => {
      plan = wrapInternalErrors(() => this.planCommit(this.replaceCache(snapshot), jobs));
      return plan.commit;
    };
    // With many tabs, optimistic retries could conflict for longer than a lease. `rebuildCommit` cannot
    // conflict, but it blocks other writers and reads the whole room, so a read-only transaction and a large
    // room retry optimistically first.
    const isReadOnly = plan.commit.writes.length === 0;
    const maxOptimisticRetries = cache.pages.totalLength > SMALL_ROOM_LENGTH ? 2 : isReadOnly ? 1 : 0;
    const isOptimistic = this.conflictCount < maxOptimisticRetries;
    if (!(await store.commitRoom(this.roomId, plan.commit, isOptimistic ? undefined : rebuildCommit))) {
      this.conflictCount++;
      cache.pages.rollBackChanges();
      this.isSweepDue ||= plan.didSweep;
      await this.waitForConflictingCommit(cache);
      return false;
    }
    wrapInternalErrors(() => {
      const { cache: committedCache, transaction, didSweep, commit } = plan;
      this.conflictCount = 0;
      this.roomClock.handleCommit();
      committedCache.isReloaded = false;
      committedCache.pages.recordLengths(commit.writes);
      if (commit.writes.length > 0) committedCache.revision++;
      this.publishChanges({ ...transaction, revision: committedCache.revision }, didSweep, jobs);
    });
    return true;
  }

  /** Runs `jobs` on `cache`. The changes to its pages can be rolled back until the store confirms them. */
  private planCommit(cache: CachedRoom, jobs: RoomJob[]) {
    const didSweep = this.isSweepDue;
    const transaction = this.beginTransaction(cache);
    this.isSweepDue = false;
    refreshRegister(transaction);
    if (didSweep) sweepExpiredLeases(transaction);
    for (const job of jobs) {
      this.runningJob = job;
      job.run(transaction);
    }
    this.runningJob = undefined;
    grantFreedResources(transaction, didSweep);
    const { era, revision, pages } = cache;
    const commit: Commit = {
      base: { era: era.id, revision },
      writes: pages.createWrites(),
      flush: pages.requiresFlush,
    };
    return { cache, transaction, didSweep, commit };
  }

  private beginTransaction({ pages, era, revision, isReloaded }: CachedRoom): RoomTransaction {
    const { random } = this.context;
    const { nowMs, clockOffsetMs, remainingGraceMs, expiryAllowedAtMs } = this.roomClock.readTime(
      pages,
      era,
      isReloaded,
    );
    return {
      pages,
      eraId: era.id,
      eraSinceMs: era.sinceMs + clockOffsetMs,
      revision: revision + 1,
      random,
      nowMs,
      clockOffsetMs,
      remainingGraceMs,
      expiryAllowedAtMs,
    };
  }

  /** Notifies the observer, completes `jobs` and schedules the next sweep. */
  private publishChanges(transaction: RoomTransaction, includesAllPages: boolean, jobs: RoomJob[]): void {
    // The observer is notified before the jobs, to minimize the latency of a lock's next holder.
    this.observer.onChange(transaction, includesAllPages);
    for (const job of jobs) job.onCommit(transaction);
    if (this.isClosed) return;
    const sweepAtMs = getNextSweepAtMs(transaction, includesAllPages);
    if (sweepAtMs < Number.POSITIVE_INFINITY)
      this.sweepTimer.scheduleWithin(Math.max(1, sweepAtMs - transaction.nowMs));
    transaction.pages.commitChanges();
  }

  private replaceCache({ era, revision, pages: storedPages }: RoomSnapshot): CachedRoom {
    const pages = new RoomPages();
    wrapInternalErrors(() => pages.applyWrites(storedPages));
    pages.commitChanges();
    this.cache = { era, revision, pages, isReloaded: true };
    this.isSweepDue = true;
    return this.cache;
  }

  /** Applies the commits of other arbiters to the cache. Returns undefined if the room must be loaded. */
  private applyPendingCommits(): CachedRoom | undefined {
    const { cache, pendingCommits } = this;
    if (pendingCommits.length === 0) return cache;
    this.pendingCommits = [];
    if (!cache) return undefined;
    const previousRevision = cache.revision;
    const previousOffsetMs = getStoredOffsetMs(cache.pages);
    for (const { base, writes } of pendingCommits) {
      const isContiguous = base.era === cache.era.id && base.revision <= cache.revision;
      if (isContiguous && base.revision === cache.revision) {
        cache.pages.applyWrites(writes);
        cache.revision++;
      }
      // A new offset applies to the store time after the step, which `store.now()` may reflect only after a load.
      if (!isContiguous || getStoredOffsetMs(cache.pages) !== previousOffsetMs) {
        this.cache = undefined;
        return undefined;
      }
    }
    if (cache.revision > previousRevision) {
      this.publishChanges({ ...this.beginTransaction(cache), revision: cache.revision }, false, []);
    }
    return cache;
  }

  private async waitForConflictingCommit(cache: CachedRoom): Promise<void> {
    const isReceived = (): boolean => this.pendingCommits.some(({ base }) => base.revision >= cache.revision);
    if (isReceived() || this.isClosed) return;
    const { promise, resolve } = Promise.withResolvers<void>();
    const cancelTimeout = this.context.clock.after(COMMIT_NOTIFICATION_TIMEOUT_MS, resolve);
    this.onCommitReceived = resolve;
    await promise;
    cancelTimeout();
    this.onCommitReceived = undefined;
    if (!isReceived()) this.cache = undefined;
  }
}

/** Runs code that performs no I/O, so that its exceptions are not mistaken for transient store errors. */
function wrapInternalErrors<Result>(action: () => Result): Result {
  try {
    return action();
  } catch (cause) {
    if (isPermanentError(cause)) throw cause;
    throw new HeddleError('internal-error', `Internal error in the arbiter (${cause}); report it as a bug.`, {
      cause,
    });
  }
}
