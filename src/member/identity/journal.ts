import { type Clock, DeadlineTimer } from '../../base/clock.ts';
import { encodeValue } from '../../base/codec.ts';
import { HeddleError } from '../../base/errors.ts';
import type { ErrorHandler } from '../../base/internal-error.ts';
import { computeBackoffMs, type Random } from '../../base/random.ts';
import type { PreparedCommit } from '../../budget/model/record.ts';
import type { Storage } from '../../storage/storage.ts';
import { StorageClearedError } from '../../storage/storage-errors.ts';
import { createIdentityHeader } from './identity-record.ts';
import { SplitRecordWriter } from './split-record.ts';

/** A halted member keeps its lease and its units, so it must resume well within the shortest lease. */
const RETRY_DELAY_MS = { min: 50, max: 1000 };

export interface CommitSource {
  readonly name: string;
  prepareCommit(): PreparedCommit;
}

export interface JournalOptions {
  storage: Storage;
  identityId: string;
  epoch: number;
  clock: Clock;
  random: Random;
  /** Called after each commit, with the storage error if the write failed. */
  onWriteResult(error: HeddleError | undefined): void;
  /** Called once, instead of `onWriteResult`, when a write finds that the record is gone. */
  onStorageCleared(error: HeddleError): void;
  onInternalError: ErrorHandler;
}

/** Writes the record of one identity. Writes are serial, and each one commits all budgets with a pending request. */
export class Journal {
  private readonly writer: SplitRecordWriter;
  private readonly pendingSources = new Set<CommitSource>();
  private readonly retryTimer: DeadlineTimer;
  private activeCommit: Promise<void> | undefined;
  private failureCount = 0;
  private isWriteForced = false;
  /** The sources of the write in progress. */
  private writingSources = new Set<CommitSource>();
  /** Once the record is gone, the identity cannot restart, so commits complete without a write. */
  private isStorageCleared = false;
  private state: 'open' | 'stopped' | 'aborted' = 'open';
  private readonly options: JournalOptions;

  constructor(options: JournalOptions) {
    const { storage, identityId, epoch } = options;
    this.options = options;
    this.writer = new SplitRecordWriter({ storage, identityId, kind: 'own' }, epoch);
    this.retryTimer = new DeadlineTimer(options.clock, () => this.startCommit());
    storage.onConnectionLost?.(() => this.forceWrite());
  }

  /** The first write replaces all stored budgets, so a resumed identity must request each of them before it. */
  requestCommit(source: CommitSource): void {
    this.pendingSources.add(source);
    if (!this.retryTimer.isScheduled) this.startCommit();
  }

  /** Removes the budget of `source` from storage. */
  deleteBudget(source: CommitSource): void {
    this.pendingSources.delete(source);
    this.writingSources.delete(source);
    this.writer.deleteEntry(source.name);
    this.forceWrite();
  }

  /** Resolves to true when all requested commits are stored, or to false after a failure. */
  async flushCommits(): Promise<boolean> {
    await this.activeCommit;
    await this.activeCommit;
    return this.failureCount === 0 && this.state !== 'aborted';
  }

  /** Leaves the stored record as a crash would. Use when the state in memory may be inconsistent. */
  abortWrites(): void {
    this.state = 'aborted';
    this.retryTimer.stop();
  }

  /** Ends all writes. `isDrained` tells a later recovery that the identity holds no units. */
  async stop(isDrained: boolean): Promise<void> {
    await this.flushCommits();
    if (this.state === 'open') this.state = 'stopped';
    const flushSucceeded = await this.flushCommits();
    this.retryTimer.stop();
    // If this write fails, a recovery finds the identity empty.
    if (flushSucceeded && isDrained) await this.writeRecord(true);
  }

  private forceWrite(): void {
    this.isWriteForced = true;
    if (!this.retryTimer.isScheduled) this.startCommit();
  }

  private startCommit(): void {
    if (this.state !== 'open') return;
    this.activeCommit ??= Promise.resolve()
      .then(() => this.commitPending())
      .catch((error) => {
        this.abortWrites();
        this.options.onInternalError(error);
      })
      .then(() => {
        this.activeCommit = undefined;
        const hasWork = this.pendingSources.size > 0 || this.isWriteForced;
        if (hasWork && !this.retryTimer.isScheduled) this.startCommit();
      });
  }

  private async commitPending(): Promise<void> {
    this.writingSources = new Set(this.pendingSources);
    this.pendingSources.clear();
    const commits = [...this.writingSources].map((source) => {
      const commit = source.prepareCommit();
      if (commit.record) this.writer.setEntry(source.name, encodeValue(commit.record));
      return commit;
    });
    const needsWrite = this.isWriteForced || this.failureCount > 0 || commits.some(({ record }) => record);
    this.isWriteForced = false;
    const error = needsWrite && this.state !== 'aborted' ? await this.writeRecord(false) : undefined;
    if (this.state === 'aborted') return;
    if (error) for (const source of this.writingSources) this.pendingSources.add(source);
    if (error instanceof StorageClearedError) {
      this.isStorageCleared = true;
      this.failureCount = 0;
      this.options.onStorageCleared(error);
      return;
    }
    if (error) {
      this.retryTimer.scheduleWithin(
        computeBackoffMs(this.failureCount++, RETRY_DELAY_MS.min, RETRY_DELAY_MS.max, this.options.random),
      );
    } else {
      for (const commit of commits) commit.completeCommit();
      this.failureCount = 0;
    }
    this.options.onWriteResult(error);
  }

  /** Resolves to the storage error, if any. */
  private async writeRecord(isDrained: boolean): Promise<HeddleError | undefined> {
    if (this.isStorageCleared) return undefined;
    try {
      await this.writer.writeRecord(createIdentityHeader(this.options.epoch, isDrained));
      return undefined;
    } catch (error) {
      if (error instanceof HeddleError) return error;
      throw error;
    }
  }
}
