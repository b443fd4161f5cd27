import { sleep } from '../base/clock.ts';
import { type BudgetPool, getCurrentGeneration, listOpenHolders } from '../protocol/budget-pool.ts';
import type { BudgetSnapshot } from '../protocol/budget-types.ts';
import type { Budget } from '../protocol/client-types.ts';
import type { AdmissionAuditor } from './admission-auditor.ts';
import type { Simulation } from './simulation.ts';
import type { Tab } from './tab.ts';

const FAIRNESS_SAMPLE_SIZE = 120;
const FAIRNESS_JOB_MS = 200;
/** A budget with a lower rate takes too long to produce a sample. */
const ADMISSION_INTERVAL_MS_MAX = 500;
/** The minimum duration of the measurement after a suspension. */
const RESUME_WINDOW_MS = 5000;

/** Audits an admission in `tab`, and returns the function that settles the job. */
export type AdmissionRecorder = (tab: Tab, cost: number) => (chargedUnits: number) => void;

export function getLeafLanes({ lanes }: BudgetSnapshot): string[] {
  return lanes.filter(({ leaf }) => leaf).map(({ lane }) => lane);
}

export function countUsableUnits({ books, pendingBurn }: BudgetSnapshot): number {
  return Math.max(0, books.free + books.pooled + (books.otherShards ?? 0) - pendingBurn);
}

/** Whether no unit of the supply is stranded, unreachable or due to be burned. */
export function isSupplyAvailable({ books, pendingBurn }: BudgetSnapshot): boolean {
  return books.stranded + books.outOfReach + books.reclaiming + pendingBurn === 0;
}

/** P2: in every snapshot, the values of `books` are non-negative and sum to `supply`, and `conflicts` is empty. */
export function checkConservation(
  simulation: Simulation,
  { books, supply, conflicts }: BudgetSnapshot,
): void {
  const balances = Object.values(books);
  const isConserved =
    balances.every((units) => units >= 0) && balances.reduce((sum, units) => sum + units) === supply;
  simulation.checkInvariant(
    isConserved,
    () => `P2: books ${JSON.stringify(books)} do not partition a supply of ${supply}.`,
  );
  simulation.checkInvariant(conflicts.length === 0, () => `P2: ${conflicts.join(' ')}`);
}

/** Until such a holder is recovered or expires, the charges in its undelivered exchange count as `pooled`. */
function hasTerminatedHolder(simulation: Simulation): boolean {
  const runningIds = new Set(simulation.tabs.values().map(({ id }) => id));
  return listPools(simulation)
    .flatMap((pool) => listOpenHolders(pool, getCurrentGeneration(pool)))
    .some(({ id }) => !runningIds.has(id));
}

/** The pools that the members know. A shard may have no member, so those of a sharded room are read from the store. */
export function listPools({ tabs, shardDirectory }: Simulation): BudgetPool[] {
  const knownPools = [...tabs]
    .flatMap(({ member }) => member.budgets.listSchedulers())
    .map(({ pool }) => pool.lease.pool);
  return [...knownPools, ...(shardDirectory?.storedPools.values() ?? [])];
}

/**
 * P4: the snapshots of a shard become equal, and so do the totals of all shards, with no earmarked or renewing units,
 * and no stranded units unless `canHaveStrandedUnits`.
 */
export async function checkConvergence(
  simulation: Simulation,
  budgetsByTab: ReadonlyMap<Tab, Budget>,
  canHaveStrandedUnits: boolean,
): Promise<boolean> {
  const serializeState = (budget: Budget): string => {
    const { revision, supply, charged, books, members, fault } = budget.snapshot();
    const freeUnitsByMember = members.filter(({ free }) => free > 0).map(({ id, free }) => [id, free]);
    return JSON.stringify([revision, supply, charged, books, fault, freeUnitsByMember]);
  };
  const serializeRoomState = (budget: Budget): string => {
    const snapshot = budget.snapshot();
    const { revision, supply, charged, books } = snapshot;
    return JSON.stringify([revision, supply, charged, books.pooled, books.spent + books.inDoubt]);
  };
  const isSettled = (budget: Budget): boolean => {
    const { books, spec, fault, paused } = budget.snapshot();
    const unsettledUnits =
      books.earmarked +
      books.inLanes +
      books.renewing +
      (spec.renewAfterMs === undefined ? 0 : books.inDoubt) +
      books.reclaiming +
      (canHaveStrandedUnits ? 0 : books.stranded + books.outOfReach);
    return unsettledUnits === 0 && !fault && !paused;
  };
  const areEqual = (group: readonly Budget[], serialize: (budget: Budget) => string): boolean =>
    new Set(group.map(serialize)).size === 1;
  const budgets = [...budgetsByTab.values()];
  const isConverged = (): boolean => {
    const shards = [...Map.groupBy(budgetsByTab, ([{ cluster }]) => cluster.snapshot().shardId).values()].map(
      (entries) => entries.map(([, budget]) => budget),
    );
    const shardBooks = shards.map(([budget]) => (budget as Budget).snapshot().books);
    const roomFreeUnits = shardBooks.reduce((sum, { free }) => sum + free, 0);
    return (
      (canHaveStrandedUnits || !hasTerminatedHolder(simulation)) &&
      budgets.every(isSettled) &&
      areEqual(budgets, serializeRoomState) &&
      shards.every((shardBudgets) => areEqual(shardBudgets, serializeState)) &&
      shardBooks.every(({ free, otherShards = 0 }) => free + otherShards === roomFreeUnits)
    );
  };
  const hasConverged = await simulation.advanceUntil(isConverged, 20_000, 250);
  simulation.checkInvariant(
    hasConverged,
    () => `P4: no convergence after the faults were cleared:\n${budgets.map(serializeState).join('\n')}`,
  );
  return hasConverged;
}

/** P6: a single request for all free units of the cluster is admitted. P1: no member has another unit meanwhile. */
export async function checkProgress(
  simulation: Simulation,
  budgets: readonly Budget[],
  auditor: AdmissionAuditor,
): Promise<void> {
  const budget = simulation.pickItem(budgets) as Budget;
  const snapshot = budget.snapshot();
  const cost = countUsableUnits(snapshot);
  if (cost <= 0) return;
  const lane = simulation.pickItem(getLeafLanes(snapshot)) as string;
  const holdAllUnits = async (): Promise<void> => {
    const settleJob = auditor.recordAdmission(cost);
    for (const reservation of await Promise.all(budgets.map((other) => other.tryReserve(lane)))) {
      if (reservation) auditor.recordAdmission(1)(1);
      reservation?.complete();
    }
    settleJob(cost);
  };
  await simulation
    .runUntilSettled(budget.run(lane, holdAllUnits, { cost, maxWaitMs: 5000 }))
    .catch((error) =>
      simulation.checkInvariant(false, () => `P6: a request for all ${cost} free units failed: ${error}`),
    );
}

/**
 * P5: two backlogged members receive shares in proportion to the weights of their lanes, both in the steady state and
 * from the moment when one of them resumes from a suspension of 5 to 30 s.
 */
export async function checkFairness(
  simulation: Simulation,
  budgets: ReadonlyMap<Tab, Budget>,
  recordAdmission: AdmissionRecorder,
): Promise<void> {
  const members = [...budgets].slice(0, 2);
  const snapshot = members[0]?.[1].snapshot();
  if (!snapshot || members.length < 2 || snapshot.spec.renewAfterMs === undefined) return;
  if (
    !isSupplyAvailable(snapshot) ||
    snapshot.spec.renewAfterMs > snapshot.supply * ADMISSION_INTERVAL_MS_MAX
  )
    return;
  // A charge that has not yet been replicated would count as a lead of its lane.
  await simulation.clock.advance(100);
  const topLevelLanes = snapshot.lanes.filter(({ parent }) => parent === null);
  const admissionCounts = [0, 0];
  const abortController = new AbortController();
  const { signal } = abortController;
  for (const [index, [tab, budget]] of members.entries()) {
    const lane = getLeafLanes(snapshot).find(
      (leaf) => leaf.split('/')[0] === topLevelLanes[index]?.lane,
    ) as string;
    const runJob = async (): Promise<void> => {
      const settleJob = recordAdmission(tab, 1);
      admissionCounts[index] = (admissionCounts[index] ?? 0) + 1;
      await sleep(tab.clock, FAIRNESS_JOB_MS);
      settleJob(1);
    };
    const runJobLoop = async (): Promise<void> => {
      while (!signal.aborted) await budget.run(lane, runJob, { signal });
    };
    for (let loopCount = 0; loopCount < 2 * FAIRNESS_SAMPLE_SIZE; loopCount++)
      runJobLoop().catch((error) =>
        simulation.checkInvariant(signal.aborted, () => `P5: run() rejected: ${error}`),
      );
  }
  const getTotalCount = (): number => admissionCounts.reduce((sum, count) => sum + count);
  const tolerance = 4 + snapshot.supply;
  const checkShares = async (phaseDescription: string, durationMsMin: number): Promise<void> => {
    admissionCounts.fill(0);
    await simulation.clock.advance(durationMsMin);
    await simulation.advanceUntil(() => getTotalCount() >= FAIRNESS_SAMPLE_SIZE, 150_000, 100);
    const [firstWeight = 0, secondWeight = 0] = topLevelLanes.map(({ weight }) => weight);
    const expectedCount = (getTotalCount() * firstWeight) / (firstWeight + secondWeight);
    simulation.checkInvariant(
      getTotalCount() >= FAIRNESS_SAMPLE_SIZE &&
        Math.abs((admissionCounts[0] ?? 0) - expectedCount) <= tolerance,
      () =>
        `P5: ${phaseDescription}, weights ${firstWeight}:${secondWeight} received ${admissionCounts.join(':')} admissions.`,
    );
  };
  await simulation.advanceUntil(() => getTotalCount() >= snapshot.supply * 2, 10_000, 100);
  await checkShares('in the steady state', 0);

  const [{ clock }] = simulation.pickItem(members) as [Tab, Budget];
  const suspensionMs = simulation.drawInteger(5000, 30_000);
  clock.suspendProcess(simulation.drawBoolean(0.5));
  await simulation.clock.advance(suspensionMs);
  clock.resumeProcess();
  await checkShares(`after a suspension of ${suspensionMs} ms`, RESUME_WINDOW_MS);
  abortController.abort();
}
