import { HeddleError } from '../base/errors.ts';
import type { Budget } from '../protocol/client-types.ts';
import type { AdmissionAuditor } from './admission-auditor.ts';
import { getLeafLanes } from './budget-checks.ts';
import { Device } from './disk.ts';
import type { Simulation } from './simulation.ts';
import type { Tab } from './tab.ts';

const ROUND_COUNT = 3;
const ADDED_UNITS = 10;
/** Covers the longest delay before a crashed tab is reopened. */
const RESTART_DELAY_MS = 1600;

/**
 * Backs up a new member's record, lets it spend and crash, and then repeatedly starts the backup, with restarts of
 * its peers in between. Every start must be rejected with `identity-copied` until the original's units have been
 * reclaimed, and no peer's `charged` may decrease.
 * `budgets` is a live map of the peers, in which a crashed tab is replaced automatically.
 */
export async function checkRestoredCopy(
  simulation: Simulation,
  budgets: ReadonlyMap<Tab, Budget>,
  auditor: AdmissionAuditor,
): Promise<void> {
  const { clock } = simulation;
  const peerBudget = simulation.pickItem(budgets.values()) as Budget;
  const snapshot = peerBudget.snapshot();
  const { name, spec } = snapshot;
  const lane = simulation.pickItem(getLeafLanes(snapshot)) as string;
  const spendUnit = async ({ cluster }: Tab): Promise<Budget> => {
    const budget = await cluster.budget(name);
    await budget.run(lane, () => auditor.recordAdmission(1)(1), { maxWaitMs: 5000 });
    return budget;
  };
  // The earlier checks exhaust a budget that does not renew.
  auditor.supplyMax += ADDED_UNITS;
  await simulation.runUntilSettled(peerBudget.resize(spec.units + ADDED_UNITS));

  // Earlier charges must have replicated, so that `charged` shows whether a peer has received the new ones.
  await clock.advance(2000);
  let device = new Device();
  const originalTab = await simulation.runUntilSettled(simulation.openTab(device));
  await simulation.runUntilSettled(spendUnit(originalTab));
  await clock.advance(simulation.drawInteger(0, 1500));
  const backupRecord = (await device.records.read(originalTab.id, 'own')) as Uint8Array;
  const { charged: expectedCharged } = (await simulation.runUntilSettled(spendUnit(originalTab))).snapshot();
  const hasAllCharges = (): boolean =>
    budgets.values().every((budget) => budget.snapshot().charged >= expectedCharged);
  const checkCharges = (): void =>
    simulation.checkInvariant(hasAllCharges(), () => {
      const chargedByPeer = Array.from(budgets.values(), (budget) => budget.snapshot().charged);
      return `With a restored copy, charged is ${chargedByPeer.join(', ')} on the peers; expected at least ${expectedCharged}.`;
    });
  await simulation.advanceUntil(hasAllCharges, 5000);
  originalTab.crash();
  const { leaseMs = 0, renewAfterMs = Number.POSITIVE_INFINITY } = spec;
  // The last renewal precedes the crash by at most a third of the lease.
  const reclaimAtMsMin = clock.now() + (leaseMs * 2) / 3 + renewAfterMs;

  for (let round = 0; round < ROUND_COUNT; round++) {
    simulation.setConditions({
      latencyMs: simulation.pickItem([1, 20, 100]),
      jitterMs: simulation.pickItem([0, 30, 100]),
      duplicateRate: simulation.pickItem([0, 0.3]),
    });
    if (simulation.drawBoolean(0.5)) device = new Device();
    if (round === 0 || device.writeCount === 0)
      await device.records.write(originalTab.id, 'own', backupRecord);
    const outcome = await simulation.runUntilSettled(simulation.openTab(device).then(spendUnit)).then(
      () => 'an admission',
      (error) => (error instanceof HeddleError ? error.code : error),
    );
    // The copy has then dropped its revoked units, and acquired new ones.
    if (outcome === 'an admission' && clock.now() >= reclaimAtMsMin) return;
    simulation.checkInvariant(
      outcome === 'identity-copied',
      () => `A restored copy received ${outcome} in round ${round}; expected identity-copied.`,
    );
    await clock.advance(simulation.pickItem([20, 300, 2000]) as number);
    checkCharges();

    const crashProbability = simulation.pickItem([0.5, 1]) as number;
    for (const tab of [...simulation.tabs])
      if (tab.device === device || simulation.drawBoolean(crashProbability)) tab.crash();
    await clock.advance(RESTART_DELAY_MS);
    await simulation.advanceUntil(() => budgets.size === simulation.tabs.size, 20_000, 100);
    await clock.advance(500);
    checkCharges();
  }
}
