import type { BudgetTerms } from '../../protocol/budget-terms.ts';
import type { BudgetSnapshot } from '../../protocol/budget-types.ts';
import type { Replica } from '../../replication/replica-set.ts';
import type { AdmissionController } from '../admission/admission-controller.ts';
import type { WaitDescription } from '../admission/admission-errors.ts';
import type { Pause } from '../admission/pause.ts';
import type { Allocator } from '../allocation/allocator.ts';
import type { BudgetStatus } from '../model/status.ts';
import type { PoolDriver } from '../pool/pool-driver.ts';
import { createSnapshot, getWaitReason, type SnapshotInput } from './snapshot.ts';
import { estimateWaitMs } from './wait-estimate.ts';

export interface SchedulerParts
  extends Pick<SnapshotInput, 'name' | 'account' | 'multiplexer' | 'localDemand'> {
  pool: PoolDriver;
  pause: Pause;
  allocator: Allocator;
  admission: AdmissionController;
}

export interface SnapshotHost {
  runPendingCycle(): void;
  readState(): Pick<SnapshotInput, 'remoteState' | 'isLeaseExpired' | 'isAutomatic' | 'error'> & {
    replicas: ReadonlyMap<string, Replica<BudgetStatus>>;
  };
  getLocalStatus(): BudgetStatus;
  /** Not called again until `getSnapshot` has run. */
  onStale(): void;
}

/** Describes the state of one `BudgetScheduler` to callers, and caches its snapshot. */
export class SnapshotSource {
  private isStale = false;
  private cachedSnapshot: BudgetSnapshot | undefined;
  private readonly parts: SchedulerParts;
  private readonly host: SnapshotHost;

  constructor(parts: SchedulerParts, host: SnapshotHost) {
    this.parts = parts;
    this.host = host;
  }

  /** Whether the snapshot contains a duration that changes without an event. */
  get hasCountdown(): boolean {
    const { pool, pause } = this.parts;
    const { generations, renewals } = pool.lease.pool;
    const hasWaits = this.cachedSnapshot?.lanes.some(({ waitingCount }) => waitingCount > 0);
    return hasWaits || pause.getRemainingMs() > 0 || generations.length > 1 || renewals.length > 0;
  }

  getSnapshot(declaredTerms: BudgetTerms | undefined): BudgetSnapshot {
    if (this.cachedSnapshot && !this.isStale) return this.cachedSnapshot;
    this.host.runPendingCycle();
    this.cachedSnapshot = createSnapshot(this.createInput(), declaredTerms);
    this.isStale = false;
    return this.cachedSnapshot;
  }

  invalidateSnapshot(): void {
    if (this.isStale) return;
    this.isStale = true;
    this.host.onStale();
  }

  describeWait(laneName: string, cost: number): WaitDescription {
    const { account, pool, pause, multiplexer } = this.parts;
    const reason = getWaitReason(
      this.createInput(),
      account.lanes.leaves.get(laneName) ?? account.lanes.root,
      cost,
    );
    if (reason === 'paused') return { reason, retryAfterMs: Math.ceil(pause.getRemainingMs()) };
    const isRenewable = reason === 'no-units' || reason === 'over-share';
    return {
      reason,
      retryAfterMs: isRenewable ? estimateWaitMs(account, pool, cost, multiplexer.clock.now()) : undefined,
    };
  }

  private createInput(): SnapshotInput {
    const { pool, pause, allocator, admission, ...parts } = this.parts;
    const { replicas, ...state } = this.host.readState();
    let localStatus: BudgetStatus | undefined;
    return {
      ...parts,
      ...state,
      lease: pool.lease,
      roomSummary: pool.shard.summary,
      getStatus: (peerId) => {
        if (peerId !== parts.multiplexer.localId) return replicas.get(peerId)?.slot?.status;
        localStatus ??= this.host.getLocalStatus();
        return localStatus;
      },
      roomTimeMs: pool.estimateRoomTimeMs(),
      reachableUnits: allocator.reachableUnits,
      slackUnits: allocator.slackUnits,
      pause: pause.getRemainingMs() > 0 ? pause.getRecord() : undefined,
      listSuspendedRequests: () => admission.listSuspendedRequests(),
    };
  }
}
