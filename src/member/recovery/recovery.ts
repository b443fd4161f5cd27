import { type Clock, DeadlineTimer } from '../../base/clock.ts';
import { HeddleError } from '../../base/errors.ts';
import type { BudgetRecord } from '../../budget/model/record.ts';
import type { BudgetArbiter } from '../../protocol/budget-arbiter.ts';
import { getPageLockName, getWorkerLockName } from '../../protocol/lock-names.ts';
import type { PeerMultiplexer } from '../../replication/peer-multiplexer.ts';
import type { Route } from '../../seam/seam.ts';
import type { Storage } from '../../storage/storage.ts';
import type { BudgetRegistry } from '../budgets/budget-registry.ts';
import { releaseIdentity, tryAcquireIdentity } from '../identity/identity.ts';
import { type IdentityRecord, readIdentity, writeIdentity } from '../identity/identity-record.ts';
import { closeLease } from './close-lease.ts';

/** Lock polling intervals while a local identity is unreachable, and while one is terminated. */
const POLL_INTERVAL_MS = { unreachable: 300, terminated: 2000 };
/** Additional polls after a link is lost. */
const LINK_LOSS_POLL_DELAYS_MS = [20, 120];
/** A reloaded page reacquires its identity within `RELOAD_GRACE_MS`, so recovery does not start earlier. */
const RELOAD_GRACE_MS = 700;

export interface RecoveryOptions {
  storage: Storage;
  multiplexer: PeerMultiplexer;
  budgets: BudgetRegistry;
  arbiter: BudgetArbiter;
  clock: Clock;
  isAutomatic: boolean;
  onTerminated(peerId: string, epoch: number): void;
  onRecovered(peerId: string): void;
  onRecoverableChange(): void;
}

interface Termination {
  detectedAtMs: number;
  epoch: number;
  isDrained: boolean;
}

/** A `HeddleError` is a storage failure, an unreachable arbiter or a lost race for the locks, and the next poll retries. */
function rethrowUnexpectedError(error: unknown): void {
  if (!(error instanceof HeddleError)) throw error;
}

/**
 * Monitors the other identities in this browser profile or data directory. Released locks prove that an identity
 * has terminated, which a timeout cannot. Its units are then returned to the pool.
 */
export class Recovery {
  recoverableIds: string[] = [];
  private localIdentityIds: string[] | undefined;
  /** Incremented when `localIdentityIds` is invalidated, so that a list that was read earlier is not cached. */
  private identityListVersion = 0;
  private readonly terminations = new Map<string, Termination>();
  /** Identities whose storage is older than their published row. Their units are never recovered. */
  private readonly staleCopyIds = new Set<string>();
  private readonly pollTimers: DeadlineTimer[];
  private operationQueue: Promise<unknown> = Promise.resolve();
  private isStopped = false;
  private readonly options: RecoveryOptions;

  constructor(options: RecoveryOptions) {
    this.options = options;
    this.pollTimers = LINK_LOSS_POLL_DELAYS_MS.map(
      () => new DeadlineTimer(options.clock, () => this.queuePoll()),
    );
  }

  start(): void {
    const { multiplexer } = this.options;
    const { seam } = multiplexer;
    const scheduleLinkLossPolls = (): void => {
      for (const [index, delayMs] of LINK_LOSS_POLL_DELAYS_MS.entries())
        this.schedulePoll(delayMs, this.pollTimers[index]);
    };
    let routes = new Map<string, Route>();
    seam.onPeersChange(() => {
      const previousRoutes = routes;
      routes = new Map(seam.peers().map((id) => [id, seam.route(id)]));
      if ([...previousRoutes].some(([id, route]) => ![route, 'direct'].includes(routes.get(id) as Route)))
        scheduleLinkLossPolls();
    });
    multiplexer.peerEvents.on(({ type, peer }) => {
      if (type !== 'PeerLost' && !this.localIdentityIds?.includes(peer)) {
        this.localIdentityIds = undefined;
        this.identityListVersion++;
      }
      if (type !== 'PeerJoined' || this.terminations.size > 0) scheduleLinkLossPolls();
    });
    this.queuePoll();
  }

  async stop(): Promise<void> {
    this.isStopped = true;
    for (const timer of this.pollTimers) timer.stop();
    await this.operationQueue;
  }

  recoverPeer(peerId: string): Promise<void> {
    return this.runSerially(async () => {
      await this.recoverIdentity(peerId);
      await this.pollLocks();
    });
  }

  private runSerially(operation: () => Promise<void>): Promise<void> {
    const result = this.operationQueue.then(operation);
    this.operationQueue = result
      .catch(rethrowUnexpectedError)
      .catch(this.options.budgets.handleInternalError);
    return result;
  }

  private queuePoll(): void {
    this.runSerially(() => this.pollLocks()).catch(() => this.schedulePoll(POLL_INTERVAL_MS.terminated));
  }

  private schedulePoll(delayMs: number, timer = this.pollTimers[0]): void {
    if (!this.isStopped) timer?.scheduleWithin(delayMs);
  }

  private async pollLocks(): Promise<void> {
    if (this.isStopped) return;
    const { storage, multiplexer, clock, isAutomatic, onRecoverableChange } = this.options;
    const { identityListVersion, terminations } = this;
    const identityIds =
      this.localIdentityIds ?? (await storage.listIdentities()).filter((id) => id !== multiplexer.localId);
    if (identityListVersion === this.identityListVersion) this.localIdentityIds = identityIds;
    const unlockedIds = identityIds.length > 0 ? await this.filterUnlocked(identityIds) : [];
    for (const id of terminations.keys()) if (!unlockedIds.includes(id)) terminations.delete(id);
    for (const id of unlockedIds)
      if (!terminations.has(id) || this.hasRestarted(id))
        await this.recordTermination(id).catch(rethrowUnexpectedError);

    const confirmedTerminations = new Map(
      [...terminations].filter(([, { detectedAtMs }]) => clock.now() >= detectedAtMs + RELOAD_GRACE_MS),
    );
    const hasKnownState = (id: string): boolean =>
      terminations.has(id) ? confirmedTerminations.has(id) : multiplexer.isReachable(id);
    if (!identityIds.every(hasKnownState)) this.schedulePoll(POLL_INTERVAL_MS.unreachable);
    else if (unlockedIds.length > 0) this.schedulePoll(POLL_INTERVAL_MS.terminated);
    for (const [id, { epoch, isDrained }] of confirmedTerminations) {
      if (isDrained && multiplexer.peers.has(id)) multiplexer.broadcastLeave(id, epoch);
      else multiplexer.peers.get(id)?.detector.markLost();
    }
    const recoverableIds = [...confirmedTerminations]
      .filter(([id, { isDrained }]) => !this.staleCopyIds.has(id) && !isDrained)
      .map(([id]) => id);
    if (`${recoverableIds}` !== `${this.recoverableIds}`) {
      this.recoverableIds = recoverableIds;
      onRecoverableChange();
    }
    if (isAutomatic)
      for (const id of recoverableIds) await this.recoverIdentity(id).catch(rethrowUnexpectedError);
  }

  private async filterUnlocked(ids: readonly string[]): Promise<string[]> {
    const heldLocks = await this.options.storage.locks.getHeldNames(
      ids.flatMap((id) => [getPageLockName(id), getWorkerLockName(id)]),
    );
    return ids.filter((id) => !heldLocks.has(getPageLockName(id)) && !heldLocks.has(getWorkerLockName(id)));
  }

  /** Whether the identity was started again between two polls. */
  private hasRestarted(id: string): boolean {
    const { peers, departureEpochs } = this.options.multiplexer;
    const latestEpoch = Math.max(peers.get(id)?.lastHeartbeat?.epoch ?? 0, departureEpochs.get(id) ?? 0);
    return latestEpoch > (this.terminations.get(id)?.epoch ?? 0);
  }

  /** Checks the locks again after reading the epoch; otherwise the epoch of a new holder could be reported. */
  private async recordTermination(id: string): Promise<void> {
    const record = await readIdentity(this.options.storage, id);
    if (!record || (await this.filterUnlocked([id])).length === 0 || this.isStopped) return;
    const { epoch, isDrained } = record;
    this.terminations.set(id, { detectedAtMs: this.options.clock.now(), epoch, isDrained });
    if (!isDrained) this.options.onTerminated(id, epoch);
  }

  private async recoverIdentity(id: string): Promise<void> {
    const { storage, budgets, clock } = this.options;
    if (budgets.error) throw budgets.error;
    const isStored = !this.isStopped && (await storage.listIdentities()).includes(id);
    if (!isStored) throw createRecoveryError(id, 'has no record in this browser profile or data directory');
    const identity = await tryAcquireIdentity(id, { storage, pageLocks: storage.locks, clock });
    if (!identity) throw createRecoveryError(id, 'is still running, or frozen');
    try {
      const { record } = identity;
      this.terminations.delete(id);
      if (record && !record.isDrained) await this.returnUnits(id, record);
    } finally {
      await releaseIdentity(identity);
    }
  }

  private async returnUnits(id: string, storedRecord: IdentityRecord): Promise<void> {
    const { storage, budgets, arbiter, multiplexer, clock, onRecovered } = this.options;
    const epoch = storedRecord.epoch + 1;
    const records = new Map(storedRecord.budgets);
    for (const [name, record] of storedRecord.budgets) {
      const storeRecord = (nextRecord: BudgetRecord): Promise<void> =>
        writeIdentity(storage, id, { epoch, isDrained: false, budgets: records.set(name, nextRecord) });
      if (await closeLease({ identityId: id, name, record, budgets, arbiter, clock, storeRecord })) continue;
      this.staleCopyIds.add(id);
      throw createRecoveryError(id, 'has a record that was copied or restored from a backup');
    }
    await writeIdentity(storage, id, { epoch, isDrained: true, budgets: records });
    multiplexer.broadcastLeave(id, epoch);
    onRecovered(id);
  }
}

function createRecoveryError(id: string, reason: string): HeddleError {
  return new HeddleError(
    'not-recoverable',
    `Member ${id} ${reason}, so its units cannot be recovered safely.`,
  );
}
