import { DeadlineTimer } from '../../base/clock.ts';
import { encodeValue } from '../../base/codec.ts';
import { HeddleError } from '../../base/errors.ts';
import type { ErrorHandler } from '../../base/internal-error.ts';
import type { BudgetScheduler } from '../../budget/budget-scheduler.ts';
import { MalformedFrameError } from '../../replication/frames.ts';
import type { PeerMultiplexer } from '../../replication/peer-multiplexer.ts';
import type { Storage } from '../../storage/storage.ts';
import { type CachedReplicas, REPLICA_CACHE_HEADER } from '../identity/identity-record.ts';
import { SplitRecordWriter } from '../identity/split-record.ts';

const WRITE_INTERVAL_MS_MIN = 2000;
const WRITE_INTERVAL_MS_PER_PEER = 500;

export function restoreCachedReplicas({ channel }: BudgetScheduler, replicas: CachedReplicas): void {
  try {
    channel.replication.applyDeltas(replicas.get(channel.name) ?? []);
  } catch (error) {
    // Peers resend the rows of a corrupt cache.
    if (!(error instanceof MalformedFrameError)) throw error;
  }
}

/** Stores the other members' rows, so that a restarted member can show offline peers and detect stale copies. */
export class ReplicaCache {
  private versionsByBudget = new Map<string, string>();
  private isDirty = false;
  private lastWrite = Promise.resolve();
  private readonly timer: DeadlineTimer;
  private readonly writer: SplitRecordWriter;
  private readonly multiplexer: PeerMultiplexer;
  private readonly listSchedulers: () => BudgetScheduler[];

  constructor(
    storage: Storage,
    multiplexer: PeerMultiplexer,
    listSchedulers: () => BudgetScheduler[],
    onError: ErrorHandler,
  ) {
    const { localId: identityId, epoch } = multiplexer;
    this.writer = new SplitRecordWriter({ storage, identityId, kind: 'seen' }, epoch);
    this.multiplexer = multiplexer;
    this.listSchedulers = listSchedulers;
    this.timer = new DeadlineTimer(multiplexer.clock, () => void this.writeCache().catch(onError));
    let previousPeerIds = multiplexer.seam.peers();
    // A member that has left the roster may never resend its row.
    multiplexer.peerChanges.on(() => {
      const peerIds = multiplexer.seam.peers();
      if (this.timer.isScheduled && previousPeerIds.some((id) => !peerIds.includes(id)))
        this.scheduleWrite(true);
      previousPeerIds = peerIds;
    });
  }

  scheduleWrite(isUrgent: boolean): void {
    if (isUrgent) this.timer.scheduleWithin(0);
    else if (!this.timer.isScheduled)
      this.timer.scheduleWithin(
        Math.max(WRITE_INTERVAL_MS_MIN, WRITE_INTERVAL_MS_PER_PEER * this.multiplexer.peers.size),
      );
  }

  writeCache(): Promise<void> {
    this.timer.stop();
    this.lastWrite = this.lastWrite.then(() => this.writeChangedBudgets());
    return this.lastWrite;
  }

  private async writeChangedBudgets(): Promise<void> {
    const previousVersions = this.versionsByBudget;
    this.versionsByBudget = new Map();
    for (const { name, channel } of this.listSchedulers()) {
      const version = `${channel.name}:${channel.replication.getRemoteVersion()}`;
      this.versionsByBudget.set(name, version);
      if (version === previousVersions.get(name)) continue;
      this.writer.setEntry(name, encodeValue([channel.name, channel.replication.exportRemoteReplicas()]));
      this.isDirty ||= previousVersions.has(name) || channel.replication.getRemoteVersion() !== '';
    }
    for (const name of previousVersions.keys()) {
      if (this.versionsByBudget.has(name)) continue;
      this.writer.deleteEntry(name);
      this.isDirty = true;
    }
    if (!this.isDirty) return;
    try {
      await this.writer.writeRecord(REPLICA_CACHE_HEADER);
      this.isDirty = false;
    } catch (error) {
      // The journal reports storage failures, and the next scheduled write retries this one.
      if (!(error instanceof HeddleError)) throw error;
    }
  }
}
