import type { BudgetSpec, LinkShape } from '../../platform/browser/index.ts';
import { formatCount, formatDuration } from './numbers.ts';

export type BudgetSpecs = Record<string, BudgetSpec>;

/** With an infinite lease, free units are spread equally, and those of a closed tab stay stranded until recovery. */
const leaseMs = Number.POSITIVE_INFINITY;

/** The budget that the console creates in an unused room. */
export const DEFAULT_BUDGET_NAME = 'playground';
export const DEFAULT_BUDGET_SPEC: BudgetSpec = {
  units: 1_200,
  leaseMs,
  lanes: { interactive: 5, batch: 2, background: 1 },
};

/** The budget of the preset for which the guide explains leases. */
export const LEASE_DEMO_BUDGET_NAME = 'leased';

export const ROOM_PRESETS: { title: string; description: string; budgets: BudgetSpecs }[] = [
  {
    title: 'API rate limit',
    description: '100 requests in any second, shared 3 to 1 between two customers.',
    budgets: {
      api: {
        units: 100,
        renewAfterMs: 1_000,
        leaseMs,
        lanes: { acme: { weight: 3, lanes: { chat: 3, batch: 1 } }, hobby: 1 },
      },
    },
  },
  {
    title: 'Token allowance',
    description: '90,000 model tokens in any minute, evenly paced, with chat ahead of indexing.',
    budgets: {
      tokens: {
        units: 90_000,
        renewAfterMs: 60_000,
        burst: 1_500,
        leaseMs,
        lanes: { chat: 6, agents: 3, indexing: 1 },
      },
    },
  },
  {
    title: 'Upload slots',
    description: '6 uploads at a time, with photos ahead of backups.',
    budgets: { uploads: { units: 6, renewAfterMs: 0, leaseMs, lanes: { photos: 2, backups: 1 } } },
  },
  {
    title: 'A tab disappears',
    description: 'Close a tab for good, and watch its lease end and the quota become whole again.',
    budgets: { [LEASE_DEMO_BUDGET_NAME]: { units: 1_200, renewAfterMs: 4_000, leaseMs: 8_000 } },
  },
];

export const SLOW_LINK: LinkShape = { latencyMs: 150, jitterMs: 30 };
export const LOSSY_LINK: LinkShape = { lossRate: 0.2 };
export const OFFLINE_LINK: LinkShape = { offline: true };

export function isFixedTotal({ renewAfterMs, resetEvery }: BudgetSpec): boolean {
  return (renewAfterMs ?? resetEvery) === undefined;
}

export function describeBudget(spec: BudgetSpec): string {
  return `${describeLimit(spec)}${spec.keyed ? ', for each key' : ''}`;
}

function describeLimit({ units, renewAfterMs, resetEvery, timeZone, algorithm }: BudgetSpec): string {
  if (resetEvery) return `${formatCount(units)} each ${resetEvery} (${timeZone ?? 'UTC'})`;
  if (algorithm === 'token-bucket')
    return `a bucket of ${formatCount(units)}, refilled in ${formatDuration(renewAfterMs ?? 0)}`;
  if (renewAfterMs === undefined) return `${formatCount(units)} in total`;
  if (renewAfterMs === 0) return `${formatCount(units)} at a time`;
  return `${formatCount(units)} in any ${formatDuration(renewAfterMs)}`;
}
