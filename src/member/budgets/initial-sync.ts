import type { Clock } from '../../base/clock.ts';
import type { Emitter } from '../../base/emitter.ts';
import { waitUntil } from '../../base/wait-until.ts';
import type { BudgetScheduler } from '../../budget/budget-scheduler.ts';
import type { PeerMultiplexer } from '../../replication/peer-multiplexer.ts';
import type { Network } from '../../seam/seam.ts';

/**
 * A member that already has a budget's page waits `SYNC_TIMEOUT_MS` for the arbiter and its peers, then
 * continues offline.
 */
export const SYNC_TIMEOUT_MS = 1500;

interface SyncContext {
  multiplexer: PeerMultiplexer;
  network: Network;
  stateChanges: Emitter;
  clock: Clock;
}

/** Waits for the first commit and each connected peer's status. A restored row must also be checked for staleness. */
export async function synchronizeBudget(
  scheduler: BudgetScheduler,
  isRestored: boolean,
  { multiplexer, network, stateChanges, clock }: SyncContext,
  isHalted: () => boolean,
): Promise<void> {
  const isPeerSynchronized = (peerId: string): boolean => {
    const { name, replication } = scheduler.channel;
    if (multiplexer.seam.route(peerId) === 'none') return true;
    const heartbeat = multiplexer.peers.get(peerId)?.lastHeartbeat;
    if (!heartbeat) return false;
    if (!heartbeat.summaries.has(name)) return true;
    if (replication.isAwaitingLocalRow || replication.isAwaitingRows) return false;
    const replica = replication.replicas.get(peerId);
    return (
      replication.readOnlyPeerIds.has(peerId) || (replica?.log.epoch === heartbeat.epoch && !!replica.slot)
    );
  };
  const isSynchronized = (): boolean => {
    const { state, fault } = network.getStatus();
    const isConfirmed = state === 'open' && (!isRestored || scheduler.pool.client.isDeclared);
    return (
      (isConfirmed || !!fault) &&
      scheduler.channel.publisher.isStarted &&
      multiplexer.getAlivePeerIds().every(isPeerSynchronized)
    );
  };
  await waitUntil(
    stateChanges,
    () => scheduler.channel.publisher.isStarted || !!scheduler.error,
    clock,
    Number.POSITIVE_INFINITY,
  );
  await waitUntil(stateChanges, () => isHalted() || isSynchronized(), clock, SYNC_TIMEOUT_MS);
  scheduler.markSynchronized();
  stateChanges.emit();
}
