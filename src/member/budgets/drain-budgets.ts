import type { Clock } from '../../base/clock.ts';
import type { Emitter } from '../../base/emitter.ts';
import { waitUntil } from '../../base/wait-until.ts';
import type { Network } from '../../seam/seam.ts';
import type { BudgetRegistry } from './budget-registry.ts';

/** `leave` waits `RETURN_TIMEOUT_MS` for the arbiter to confirm that it has received the member's units. */
const RETURN_TIMEOUT_MS = 3000;

interface DrainContext {
  budgets: BudgetRegistry;
  network: Network;
  stateChanges: Emitter;
  clock: Clock;
}

/**
 * Waits up to `workTimeoutMs` for the running work of the halted `budgets`, and then for the return of their units.
 * If `isRetiring`, the return has the same timeout, and is awaited even while the rendezvous is unreachable.
 */
export async function drainBudgets(
  { budgets, network, stateChanges, clock }: DrainContext,
  workTimeoutMs: number,
  isRetiring: boolean,
): Promise<void> {
  const schedulers = budgets.listSchedulers();
  const keyedGates = budgets.listKeyedGates();
  await waitUntil(
    stateChanges,
    () =>
      schedulers.every(({ account }) => account.node.earmarkedUnits === 0) &&
      !keyedGates.some((gate) => gate.hasOpenRequests),
    clock,
    workTimeoutMs,
  );
  await budgets.journal.flushCommits();
  const hasReturnedUnits = (): boolean =>
    (!isRetiring && network.getStatus().state !== 'open') ||
    (schedulers.every((scheduler) => scheduler.phase !== 'leaving' || scheduler.isRegistered) &&
      keyedGates.every((gate) => gate.hasReturnedUnits));
  await waitUntil(stateChanges, hasReturnedUnits, clock, isRetiring ? workTimeoutMs : RETURN_TIMEOUT_MS);
}
