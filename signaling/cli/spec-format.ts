import { type BudgetSpec, DEFAULT_LEASE_MS } from '../../src/protocol/budget-types.ts';
import { formatNumber } from './table.ts';

function formatRenewal({ renewAfterMs, algorithm, resetEvery, timeZone = 'UTC' }: BudgetSpec): string {
  if (resetEvery) return `each ${resetEvery} (${timeZone})`;
  if (!renewAfterMs) return renewAfterMs === 0 ? 'at once' : 'in total';
  return `${algorithm === 'token-bucket' ? 'in a bucket that refills in' : 'in any'} ${renewAfterMs / 1000} s`;
}

export function formatLimit(spec: BudgetSpec): string {
  const { units, countFrom, marginMs, burst } = spec;
  const parts = [
    `${formatNumber(units)} ${formatRenewal(spec)}${spec.keyed ? ' per key' : ''}`,
    countFrom === 'start' && 'counted from the start',
    marginMs !== undefined && `margin ${formatNumber(marginMs)} ms`,
    burst && `burst ${formatNumber(burst)}`,
  ];
  return parts.filter(Boolean).join(', ');
}

export function formatLease({ leaseMs = DEFAULT_LEASE_MS }: BudgetSpec): string {
  return Number.isFinite(leaseMs) ? `${leaseMs / 1000} s` : 'infinite';
}

/** Formats `value` as JSON in which every `spec` states its `leaseMs`, and null means Infinity as in a budget file. */
export function formatJson(value: { budgets: { spec: BudgetSpec }[] }): string {
  const budgets = value.budgets.map((budget) => {
    const { leaseMs = DEFAULT_LEASE_MS } = budget.spec;
    return { ...budget, spec: { ...budget.spec, leaseMs: Number.isFinite(leaseMs) ? leaseMs : null } };
  });
  return JSON.stringify({ version: 1, ...value, budgets }, null, 2);
}
