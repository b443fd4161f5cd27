import { sleep } from '../base/clock.ts';
import { HeddleError } from '../base/errors.ts';
import type { Budget, Reservation } from '../protocol/client-types.ts';
import type { AdmissionAuditor } from './admission-auditor.ts';
import { type AdmissionRecorder, countUsableUnits, getLeafLanes, listPools } from './budget-checks.ts';
import type { LeaseMonitor } from './lease-monitor.ts';
import type { Simulation } from './simulation.ts';
import type { Tab } from './tab.ts';

/** The allowance of P8 for round trips, retransmissions and restarts. */
export const RECLAIM_MARGIN_MS = 2000;

/** The spare units that a member can take with it from a fixed total. */
export function getSpareUnitsMax(supply: number): number {
  return Math.max(1, Math.floor(supply * 0.02));
}

/** P8: a single request for all units of the spec is admitted by `getDeadlineMs()`. It charges nothing. A deadline of NaN skips the check. */
export async function checkWholeSupply(
  simulation: Simulation,
  budgets: ReadonlyMap<Tab, Budget>,
  recordAdmission: AdmissionRecorder,
  getDeadlineMs: () => number,
): Promise<void> {
  const { clock } = simulation;
  let lastOutcome = 'no member was running';
  while (clock.now() < getDeadlineMs()) {
    const [tab, budget] = simulation.pickItem(budgets.entries().filter(([{ isRunning }]) => isRunning)) ?? [];
    if (tab && budget) {
      const snapshot = budget.snapshot();
      const { units } = snapshot.spec;
      const maxWaitMs = getDeadlineMs() - clock.now();
      try {
        const reservation = await new Promise<Reservation>((resolve, reject) => {
          tab.terminations.on(() => reject(new HeddleError('closed', `${tab.id} terminated.`)));
          budget.reserve(getLeafLanes(snapshot)[0] as string, units, { maxWaitMs }).then(resolve, reject);
        });
        recordAdmission(tab, units)(0);
        reservation.cancel();
        if (units >= budget.snapshot().spec.units) return;
      } catch (error) {
        if (!(error instanceof HeddleError)) throw error;
        lastOutcome = `${error.message} The books of ${tab.id} are ${JSON.stringify(budget.snapshot().books)}.`;
      }
    }
    await sleep(clock, 20);
  }
  simulation.checkInvariant(
    Number.isNaN(getDeadlineMs()),
    () => `P8: the whole supply was not usable in time: ${lastOutcome}`,
  );
}

/**
 * P8 in a room without faults. A new member spends, and then either leaves, which must cost nothing, or disappears
 * with an open reservation. The room must have converged, with no stranded units.
 */
export async function checkDeparture(
  simulation: Simulation,
  budgets: ReadonlyMap<Tab, Budget>,
  auditor: AdmissionAuditor,
): Promise<void> {
  const { clock } = simulation;
  const peerBudget = simulation.pickItem(budgets.values()) as Budget;
  const snapshot = peerBudget.snapshot();
  const { renewAfterMs, leaseMs = 0, units } = snapshot.spec;
  const spentUnits = simulation.drawInteger(0, Math.min(30, countUsableUnits(snapshot) - 1));
  if (countUsableUnits(snapshot) < 1) return;
  const lane = getLeafLanes(snapshot)[0] as string;
  const tab = await simulation.runUntilSettled(simulation.openTab());
  const budget = await simulation.runUntilSettled(tab.cluster.budget(snapshot.name));
  for (let jobCount = 0; jobCount < spentUnits; jobCount++)
    await simulation.runUntilSettled(budget.run(lane, () => auditor.recordAdmission(1)(1)));

  const isClean = !Number.isFinite(leaseMs) || simulation.drawBoolean(0.4);
  let expectedUnits = renewAfterMs === undefined ? countUsableUnits(snapshot) - spentUnits : units;
  if (isClean) await simulation.runUntilSettled(tab.leave());
  else {
    await simulation.runUntilSettled(budget.reserve(lane));
    const settleJob = auditor.recordAdmission(1);
    await clock.advance(simulation.drawInteger(20, 500));
    settleJob(1);
    tab.crash();
    if (renewAfterMs === undefined) expectedUnits -= 1 + getSpareUnitsMax(units);
  }
  if (expectedUnits <= 0) return;
  const maxWaitMs =
    (isClean || renewAfterMs === undefined ? 0 : leaseMs) + (renewAfterMs ?? 0) + RECLAIM_MARGIN_MS;
  await simulation.runUntilSettled(peerBudget.reserve(lane, expectedUnits, { maxWaitMs })).then(
    (reservation) => {
      auditor.recordAdmission(expectedUnits)(0);
      reservation.cancel();
    },
    (error) =>
      simulation.checkInvariant(
        false,
        () =>
          `P8: after a member ${isClean ? 'left' : 'disappeared'}, ${expectedUnits} units were not usable: ${error}`,
      ),
  );
}

/**
 * P9: the ledger rows, the holders and the generations that each member stores are bounded by the live members.
 * The row of a member that published a pause and stopped before it obtained a lease stays until the next rollover.
 */
export async function checkBoundedState(simulation: Simulation, leases: LeaseMonitor): Promise<void> {
  const { tabs } = simulation;
  const listSizes = () =>
    [...tabs]
      .flatMap(({ member }) => member.budgets.listSchedulers())
      .map(({ account, pool: { lease } }) => ({
        rowCount: [...account.ledger.rows.keys()].filter((id) =>
          leases.hasObtainedLease(id, account.generation.id),
        ).length,
        holderCount: lease.pool.holders.length,
        generationCount: lease.pool.generations.length,
      }));
  const isBounded = (): boolean =>
    listPools(simulation).every(
      ({ holders, generations }) => holders.length <= tabs.size && generations.length === 1,
    ) &&
    listSizes().every(
      ({ rowCount, holderCount, generationCount }) =>
        Math.max(rowCount, holderCount) <= tabs.size && generationCount === 1,
    );
  simulation.checkInvariant(
    await simulation.advanceUntil(isBounded, 20_000, 250),
    () => `P9: with ${tabs.size} live members, the state sizes are ${JSON.stringify(listSizes())}.`,
  );
}
