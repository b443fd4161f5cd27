import {
  type Budget,
  type BudgetListEntry,
  type BudgetSpec,
  type Cluster,
  HeddleError,
} from '../../platform/browser/index.ts';
import { type BudgetSpecs, DEFAULT_BUDGET_NAME, DEFAULT_BUDGET_SPEC } from './presets.ts';
import { isConsoleRoom, type RoomConfig } from './room.ts';

const RETRY_DELAY_MS = 1_000;

/** Resolves to the room's budgets. Retries while the arbiter is unreachable, until `signal` aborts. */
export async function fetchBudgets(cluster: Cluster, signal?: AbortSignal): Promise<BudgetListEntry[]> {
  for (;;) {
    signal?.throwIfAborted();
    try {
      return await cluster.listBudgets();
    } catch (error) {
      if (!(error instanceof HeddleError && error.code === 'arbiter-unreachable')) throw error;
      await new Promise((resolve) => setTimeout(resolve, RETRY_DELAY_MS));
    }
  }
}

/**
 * Creates the budgets in `specs` that do not exist. The console declares no other spec, because a declared
 * spec replaces that of an existing budget.
 */
export async function createMissingBudgets(cluster: Cluster, specs: BudgetSpecs): Promise<void> {
  const isMissing = (name: string): boolean => !cluster.snapshot().budgets.includes(name);
  if (!Object.keys(specs).some(isMissing)) return;
  const existingNames = (await fetchBudgets(cluster)).map(({ name }) => name);
  for (const [name, spec] of Object.entries(specs))
    if (!existingNames.includes(name))
      await cluster.budget(name, spec, { maxWaitMs: Number.POSITIVE_INFINITY });
}

/** An application's budget can also be named DEFAULT_BUDGET_NAME, so outside the default room the spec is compared. */
export function isPlayground(room: RoomConfig, name: string, spec: BudgetSpec): boolean {
  if (name !== DEFAULT_BUDGET_NAME) return false;
  const serializeSpec = ({ units, renewAfterMs, lanes = {} }: BudgetSpec): string =>
    JSON.stringify([units, renewAfterMs, Object.entries(lanes).sort()]);
  return (
    room.isDefault ||
    spec.leaseMs === Number.POSITIVE_INFINITY ||
    serializeSpec(spec) === serializeSpec(DEFAULT_BUDGET_SPEC)
  );
}

/** Makes the tab a participant in a budget that belongs to the console. Returns false if it stays an observer. */
export function joinConsoleBudget(room: RoomConfig, budget: Budget): boolean {
  const { name, spec, lanes } = budget.snapshot();
  const leafLane = lanes.find(({ leaf }) => leaf);
  if (!leafLane || spec.keyed || !(isConsoleRoom(room) || isPlayground(room, name, spec))) return false;
  // Any call makes a member a participant, and this one declares no spec and adds no demand.
  budget.advertise(leafLane.lane, 0);
  return true;
}

/** Gives an infinite lease to a playground of release 0.1.0, which opens with the default `leaseMs`. */
export async function upgradePlayground(room: RoomConfig, budget: Budget): Promise<void> {
  const { name, spec } = budget.snapshot();
  if (spec.leaseMs !== undefined || !isPlayground(room, name, spec)) return;
  await budget.update({ leaseMs: Number.POSITIVE_INFINITY }).catch((error: HeddleError) => {
    // Concurrently opened tabs send the same update. The next page load repeats one that was not applied.
    if (!['conflict', 'arbiter-unreachable', 'closed'].includes(error.code)) throw error;
  });
}

export function isDeletionError(error: { code?: string; message: string } | null | undefined): boolean {
  return error?.code === 'budget-deleted' || error?.code === 'unknown-budget';
}
