import type { Clock } from '../../base/clock.ts';
import { compareById } from '../../ledger/topology.ts';
import type { RemoteState } from '../demand/remote-state.ts';
import type { BudgetAccount } from '../model/account.ts';
import type { Tuning } from '../model/tuning.ts';
import { computeSurpluses, planTransfers } from './plan.ts';

const NEVER_MS = Number.NEGATIVE_INFINITY;

export interface RebalancerHost {
  /** False while the member's lease allows no transfer. */
  canTransfer(): boolean;
  /** Units were transferred to `peerId`, which should receive the change without delay. */
  onTransfer(peerId: string): void;
  /** Requests another allocation within `delayMs`. */
  scheduleCycle(delayMs: number): void;
}

/** Records when a counter last changed. */
class ChangeTracker {
  changedAtMs = NEVER_MS;
  private lastValue: number | undefined;

  recordSample(value: number, nowMs: number): void {
    if (value !== (this.lastValue ?? value)) this.changedAtMs = nowMs;
    this.lastValue = value;
  }
}

/** Executes the local member's part of the transfers of free units between members. */
export class Rebalancer {
  private readonly startedAtMs: number;
  private contendedAtMs = NEVER_MS;
  private equalizedAtMs = NEVER_MS;
  private readonly localUsage = new ChangeTracker();
  private readonly clusterUsage = new ChangeTracker();
  /** The minimum of `freeUnits` in the current and in the previous window of `idlePeriodMs`. */
  private lowWatermark = { windowStartMs: NEVER_MS, current: 0, previous: 0 };
  /** The last shortfall of each peer while other members had a surplus, with its charges at that time. */
  private readonly lastShortfalls = new Map<string, { observedAtMs: number; chargedUnits: number }>();
  /** The start of the period in which the local member has had a surplus and the plan assigned a shortfall to others. */
  private stalledSinceMs: number | undefined;
  private readonly account: BudgetAccount;
  private readonly clock: Clock;
  private readonly tuning: Tuning;
  private readonly host: RebalancerHost;

  constructor(account: BudgetAccount, clock: Clock, tuning: Tuning, host: RebalancerHost) {
    this.account = account;
    this.clock = clock;
    this.tuning = tuning;
    this.host = host;
    this.startedAtMs = clock.now();
  }

  /** Call at each allocation, before `fillShortfalls` or `equalizeFreeUnits`. */
  recordActivity(isContended: boolean, nowMs: number): void {
    const { account, lowWatermark } = this;
    const { freeUnits } = account;
    const { idlePeriodMs } = this.tuning;
    if (isContended) this.contendedAtMs = nowMs;
    else this.stalledSinceMs = undefined;
    this.localUsage.recordSample(account.usedUnits, nowMs);
    this.clusterUsage.recordSample(
      account.ledger.sumRows((row) => row.chargedUnits + row.renewedUnits),
      nowMs,
    );
    const windowAgeMs = nowMs - lowWatermark.windowStartMs;
    if (windowAgeMs < idlePeriodMs) lowWatermark.current = Math.min(lowWatermark.current, freeUnits);
    else {
      const previousWatermark = windowAgeMs < 2 * idlePeriodMs ? lowWatermark.current : freeUnits;
      this.lowWatermark = { windowStartMs: nowMs, current: freeUnits, previous: previousWatermark };
    }
  }

  /**
   * Fills the shortfalls that the plan assigns to the local member. A peer in `prefetchPeerIds` also receives half
   * of the remaining surplus, so that it does not need a transfer for every request. If it has another shortfall
   * within `idlePeriodMs`, every idle member transfers its entire surplus.
   */
  fillShortfalls(
    surpluses: ReadonlyMap<string, number>,
    prefetchPeerIds: ReadonlySet<string>,
    remote: RemoteState,
  ): void {
    const localId = this.account.row.peerId;
    const nowMs = this.clock.now();
    // Without full connectivity, members compute different plans, and each may assign a shortfall to another.
    const stallTimeoutMs = 2 * (this.tuning.transferDelayMs + remote.rttMs);
    const firstId = nowMs - (this.stalledSinceMs ?? nowMs) >= stallTimeoutMs ? localId : undefined;
    const sortedSurpluses = [...surpluses].sort(([left], [right]) =>
      left === firstId || (right !== firstId && left < right) ? -1 : 1,
    );
    const transfers = planTransfers(sortedSurpluses, localId);

    let surplus = [...transfers.values()].reduce((sum, units) => sum - units, surpluses.get(localId) ?? 0);
    const repeatShortfallPeerIds = [...prefetchPeerIds].filter(
      (id) => (surpluses.get(id) ?? 0) < 0 && this.isRepeatShortfall(id, nowMs),
    );
    const shouldDrain = repeatShortfallPeerIds.length > 0 && !this.isSpending(nowMs);
    const recipientIds = shouldDrain
      ? repeatShortfallPeerIds
      : [...transfers.keys()].filter((id) => prefetchPeerIds.has(id));
    for (const [index, peerId] of recipientIds.entries()) {
      const extraUnits = Math.floor(surplus / (recipientIds.length - index + (shouldDrain ? 0 : 1)));
      if (extraUnits <= 0) continue;
      transfers.set(peerId, (transfers.get(peerId) ?? 0) + extraUnits);
      surplus -= extraUnits;
    }
    this.executeTransfers(transfers);

    const isStalled = transfers.size === 0 && surplus > 0 && sortedSurpluses.some(([, units]) => units < 0);
    this.stalledSinceMs = isStalled ? (this.stalledSinceMs ?? nowMs) : undefined;
    if (this.stalledSinceMs !== undefined)
      this.host.scheduleCycle(this.stalledSinceMs + stallTimeoutMs - nowMs);
  }

  /**
   * Equalizes free units while there is no contention, so that each member can work during a partition. While the
   * cluster is spending, this happens only if a member has less than half of an equal part, and a spending member
   * transfers at most its low watermark.
   */
  equalizeFreeUnits(remote: RemoteState, isParticipant: boolean): void {
    const { account, lowWatermark } = this;
    const { idlePeriodMs, transferDelayMs, observerRetentionMs } = this.tuning;
    const nowMs = this.clock.now();
    const participants = remote.holders.filter((holder) => holder.isParticipant);
    if (account.freeUnits === 0 || participants.length === 0) return;
    const unusedUnits = this.isSpending(nowMs)
      ? Math.min(lowWatermark.current, lowWatermark.previous)
      : account.freeUnits;
    if (unusedUnits < account.freeUnits) this.host.scheduleCycle(idlePeriodMs);

    const holders = [{ id: account.row.peerId, freeUnits: unusedUnits, isParticipant }, ...participants].sort(
      compareById,
    );
    const surpluses = computeSurpluses(holders);
    const transfers = planTransfers(surpluses, account.row.peerId);
    if (transfers.size === 0) return;
    const hasLowHolder = holders.some(({ freeUnits }, index) => freeUnits < -(surpluses[index]?.[1] ?? 0));
    const dueAtMs = Math.max(
      this.contendedAtMs + idlePeriodMs,
      hasLowHolder ? NEVER_MS : this.clusterUsage.changedAtMs + idlePeriodMs,
      this.equalizedAtMs + transferDelayMs + remote.rttMs,
      isParticipant ? NEVER_MS : this.startedAtMs + observerRetentionMs,
    );
    if (nowMs < dueAtMs) {
      this.host.scheduleCycle(dueAtMs - nowMs);
      return;
    }
    this.equalizedAtMs = nowMs;
    this.executeTransfers(transfers);
  }

  private isSpending(nowMs: number): boolean {
    return nowMs < this.localUsage.changedAtMs + this.tuning.idlePeriodMs;
  }

  private isRepeatShortfall(peerId: string, nowMs: number): boolean {
    const chargedUnits = this.account.ledger.getOrCreateRow(peerId).chargedUnits;
    const previousShortfall = this.lastShortfalls.get(peerId);
    if (previousShortfall && nowMs < previousShortfall.observedAtMs + this.tuning.idlePeriodMs)
      return chargedUnits > previousShortfall.chargedUnits;
    this.lastShortfalls.set(peerId, { observedAtMs: nowMs, chargedUnits });
    return false;
  }

  private executeTransfers(transfers: ReadonlyMap<string, number>): void {
    const { lowWatermark } = this;
    if (!this.host.canTransfer()) return;
    for (const [peerId, units] of transfers) {
      this.account.node.transferUnits(peerId, units);
      lowWatermark.current = Math.max(0, lowWatermark.current - units);
      lowWatermark.previous = Math.max(0, lowWatermark.previous - units);
      this.host.onTransfer(peerId);
    }
  }
}
