import type { Clock } from '../../base/clock.ts';
import { convertToFault, type Fault } from '../../base/errors.ts';
import { evictOldest } from '../../base/evict-oldest.ts';
import type { Random } from '../../base/random.ts';
import type { DecisionsOverview, LeaseStatus } from '../../protocol/arbiter-replies.ts';
import type { BudgetArbiter } from '../../protocol/budget-arbiter.ts';
import type { DecisionCommand, DecisionEvent } from '../../protocol/decision-types.ts';
import type { CachedLockValue } from '../../protocol/inherited-state.ts';
import { LEASE_MARGIN_MS, LEASE_MS } from '../../protocol/limits.ts';
import { createTimestamp, getElapsedMs, type Timestamp } from '../../protocol/timestamp.ts';
import type { ArbiterTransport } from '../../seam/seam.ts';
import { ArbiterRpcClient } from './arbiter-rpc-client.ts';
import { handleBackgroundError } from './background-error.ts';
import { RemoteBudgetPages } from './budget-pages.ts';
import { LeaseRenewer } from './lease-renewer.ts';
import { MeterSender } from './meter-sender.ts';
import { PulseTimer } from './pulse-timer.ts';

const CACHED_LOCK_VALUES_MAX = 64;
const EMPTY_OVERVIEW: DecisionsOverview = { locks: [], slots: [], meters: [], elections: [] };

export interface DecisionAgentOptions {
  epoch: number;
  transport: ArbiterTransport;
  clock: Clock;
  random: Random;
  /** The initial contents of `lockValuesByName`. */
  lockValues?: ReadonlyMap<string, CachedLockValue> | undefined;
  emitEvent(event: DecisionEvent): void;
}

/** The member's connection to the arbiter. It executes the commands of one `DecisionClient`. */
export class DecisionAgent {
  readonly pages: BudgetArbiter;
  private readonly clock: Clock;
  private readonly emitEvent: (event: DecisionEvent) => void;
  private readonly rpcClient: ArbiterRpcClient;
  private readonly leaseRenewer: LeaseRenewer;
  private readonly budgetPages: RemoteBudgetPages;
  private readonly meterSender: MeterSender;
  private readonly pulseTimer: PulseTimer;
  /** Latest values of the locks that this member has held, oldest first. Restored if the store is lost. */
  readonly lockValuesByName: Map<string, CachedLockValue>;
  private lastOverview = EMPTY_OVERVIEW;
  private lastStatusTime: { receivedAt: Timestamp; arbiterMs: number } | undefined;
  private releasePromise: Promise<void> | undefined;

  constructor(options: DecisionAgentOptions) {
    const { epoch, clock, random } = options;
    this.clock = clock;
    this.lockValuesByName = new Map(options.lockValues);
    this.emitEvent = options.emitEvent;
    this.rpcClient = new ArbiterRpcClient(options.transport, epoch, clock, random);
    this.budgetPages = new RemoteBudgetPages(this.rpcClient);
    this.pages = this.budgetPages;
    this.meterSender = new MeterSender(this.rpcClient, (id, results) =>
      this.emitEvent({ type: 'metered', id, results }),
    );
    this.pulseTimer = new PulseTimer(clock, (id, deadlineWallMs) =>
      this.emitEvent({ type: 'pulse', id, deadlineWallMs }),
    );
    this.leaseRenewer = new LeaseRenewer(this.rpcClient, clock, {
      probeClient: () => this.emitEvent({ type: 'probe' }),
      onStatus: (status, arbiterMs, isNewEra) => this.handleStatus(status, arbiterMs, isNewEra),
      onTimeSample: (arbiterTime, requestSendTime) => {
        this.pulseTimer.recordTimeSample(arbiterTime, requestSendTime);
        this.budgetPages.arbiterTimeEmitter.emit(arbiterTime);
      },
      onFault: (fault) => this.emitEvent({ type: 'fault', fault }),
      onTick: () => {
        if (!this.isConnected()) this.emitOverview();
      },
    });
    options.transport.onOpen(() => this.leaseRenewer.syncImmediately());
  }

  handleCommand(command: DecisionCommand): void {
    switch (command.type) {
      case 'claims':
        this.leaseRenewer.renewLease(
          command.sequence,
          command.claims,
          command.probeWithinMs,
          command.isUrgent,
        );
        break;
      case 'meter':
        this.meterSender.enqueueBatch(command);
        break;
      case 'push':
        void this.pushLockValue(command);
        break;
      case 'watch':
        this.leaseRenewer.isWatching = command.isWatching;
        if (command.isWatching) this.leaseRenewer.syncImmediately();
    }
  }

  /** Ends the lease of `peerId` before its expiry. Requires proof that `peerEpoch` and all earlier epochs are dead. */
  reportDeadPeer(peerId: string, peerEpoch: number): void {
    // After a timeout of LEASE_MS the lease has expired anyway.
    this.rpcClient
      .sendRequest({ op: 'dead', peer: peerId, peerEpoch }, LEASE_MS)
      .catch(handleBackgroundError);
  }

  /** Releases the lease and every claim. Waits at most `RELEASE_TIMEOUT_MS` for the arbiter's reply. */
  releaseClaims(): Promise<void> {
    this.releasePromise ??= (async () => {
      this.pulseTimer.stop();
      this.emitEvent({ type: 'closed' });
      await this.leaseRenewer.releaseLease();
    })();
    return this.releasePromise;
  }

  /** Releases the claims, and then rejects all pending requests. */
  async close(): Promise<void> {
    await this.releaseClaims();
    this.rpcClient.close();
  }

  private isConnected(): boolean {
    const receivedAt = this.lastStatusTime?.receivedAt;
    return receivedAt !== undefined && getElapsedMs(this.clock, receivedAt) < LEASE_MS - LEASE_MARGIN_MS;
  }

  private async pushLockValue(command: DecisionCommand & { type: 'push' }): Promise<void> {
    const { id, name, grant, order, value } = command;
    let fault: Fault | null = null;
    try {
      await this.rpcClient.sendRequest({ op: 'push', name, grant, order, value }, LEASE_MS);
      this.cacheLockValue(name, { grant, order, value });
    } catch (error) {
      fault = convertToFault(error, 'internal-error');
    }
    this.emitEvent({ type: 'pushed', id, fault });
  }

  /** Ignores `entry` unless it is newer than the cached one, because pushes can be acknowledged out of order. */
  private cacheLockValue(lockName: string, entry: CachedLockValue): void {
    const cachedEntry = this.lockValuesByName.get(lockName);
    if (cachedEntry && (entry.grant - cachedEntry.grant || entry.order - cachedEntry.order) <= 0) return;
    this.lockValuesByName.delete(lockName);
    this.lockValuesByName.set(lockName, entry);
    evictOldest(this.lockValuesByName, CACHED_LOCK_VALUES_MAX);
  }

  private handleStatus(leaseStatus: LeaseStatus, arbiterMs: number, isNewEra: boolean): void {
    const { beat: sequence, standings: statuses, budgets: budgetChangeCount, overview } = leaseStatus;
    const { claims } = this.leaseRenewer;
    this.lastStatusTime = { receivedAt: createTimestamp(this.clock), arbiterMs };
    if (claims.length > 0) this.emitEvent({ type: 'status', sequence, statuses });
    this.budgetPages.handleChangeCount(budgetChangeCount, isNewEra);
    if (isNewEra) {
      for (const [name, { grant, value }] of this.lockValuesByName) {
        this.rpcClient
          .sendRequest({ op: 'restore-lock', name, grant, value }, LEASE_MS)
          .catch(handleBackgroundError);
      }
    }
    for (const status of statuses) {
      if (status.is !== 'holder' || !status.value) continue;
      const claim = claims.find(({ id }) => id === status.id);
      if (claim?.kind === 'lock')
        this.cacheLockValue(claim.name, { grant: status.grant, order: 0, value: status.value });
    }
    this.pulseTimer.updateOwnedPulses(claims, statuses, arbiterMs);
    if (overview) {
      this.lastOverview = overview;
      this.emitOverview();
    }
  }

  private emitOverview(): void {
    if (!this.leaseRenewer.isWatching) return;
    const { lastStatusTime, clock } = this;
    const nowMs = lastStatusTime
      ? lastStatusTime.arbiterMs + getElapsedMs(clock, lastStatusTime.receivedAt)
      : clock.wall();
    this.emitEvent({ type: 'overview', overview: this.lastOverview, nowMs, connected: this.isConnected() });
  }
}
