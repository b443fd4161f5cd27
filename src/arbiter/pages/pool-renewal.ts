import {
  type BudgetPool,
  getCurrentGeneration,
  getRenewalTimeMs,
  getRoomOverdraftUnits,
  getRoomUnits,
} from '../../protocol/budget-pool.ts';
import {
  convertSchedule,
  getRefillRate,
  type RenewalSchedule,
  type RenewalTerms,
  sumScheduleUnits,
} from '../../protocol/renewal.ts';

export const RENEWALS_MAX = 48;

/** Adds `charges`, which were made under `terms` no later than `nowMs`, to the renewal queue or the spent total. */
export function addCharges(
  pool: BudgetPool,
  charges: RenewalSchedule,
  terms: RenewalTerms,
  nowMs: number,
): void {
  const { renewals } = pool;
  const currentTerms = getCurrentGeneration(pool);
  const dueAtMsMax =
    currentTerms.resetEvery && charges.length > 0
      ? getRenewalTimeMs(pool, currentTerms, nowMs)
      : Number.POSITIVE_INFINITY;
  for (const [remainingMs, units, inDoubtUnits] of convertSchedule(charges, terms, currentTerms)) {
    if (currentTerms.renewAfterMs === null) {
      pool.spentUnits += Math.max(0, units - inDoubtUnits);
      pool.inDoubtUnits += Math.min(units, inDoubtUnits);
    } else if (units > 0)
      renewals.push([
        Math.ceil(Math.min(dueAtMsMax, nowMs + remainingMs)),
        units,
        Math.min(units, inDoubtUnits),
      ]);
  }
  renewals.sort(([left], [right]) => left - right);
  while (renewals.length > (currentTerms.algorithm ? 1 : RENEWALS_MAX)) mergeCheapestRenewal(renewals);
}

/** The index of the entry whose merge into its successor has the least product of units and added delay. */
export function findCheapestMerge(renewals: readonly [number, number, ...number[]][]): number {
  const costs = renewals.map(
    ([dueAtMs, units], index) => ((renewals[index + 1]?.[0] ?? Number.POSITIVE_INFINITY) - dueAtMs) * units,
  );
  return costs.indexOf(Math.min(...costs));
}

function mergeCheapestRenewal(renewals: BudgetPool['renewals']): void {
  const index = findCheapestMerge(renewals);
  const [[, units, inDoubtUnits], successor] = renewals.slice(index) as [
    RenewalSchedule[0],
    RenewalSchedule[0],
  ];
  renewals.splice(index, 2, [successor[0], successor[1] + units, successor[2] + inDoubtUnits]);
}

/** Frees the charges that are due at `nowMs`. A token bucket uses `refillBucket` instead. */
export function renewDueCharges(pool: BudgetPool, nowMs: number): void {
  if (getCurrentGeneration(pool).algorithm) return;
  for (let [renewal] = pool.renewals; renewal && renewal[0] <= nowMs; [renewal] = pool.renewals) {
    pool.freeUnits += renewal[1];
    pool.renewals.shift();
  }
}

/**
 * Refills the pool's part of a token bucket from `pool.updatedAtMs` to `nowMs`. Its charges are one entry, whose due
 * time is only an estimate. Call before any change of the units that the pool owns.
 */
export function refillBucket(pool: BudgetPool, nowMs: number): void {
  const { algorithm, renewAfterMs } = getCurrentGeneration(pool);
  const [renewal] = pool.renewals;
  if (!algorithm || !renewal) return;
  const ownedUnits = Math.max(0, pool.freeUnits) + sumScheduleUnits(pool.renewals);
  const rate = getRefillRate(
    { units: getRoomUnits(pool), renewAfterMs },
    ownedUnits,
    getRoomOverdraftUnits(pool),
  );
  const creditUnits = Math.min(renewal[1], pool.refillCredit + rate * Math.max(0, nowMs - pool.updatedAtMs));
  const units = Math.floor(creditUnits);
  pool.refillCredit = creditUnits - units;
  if (units === 0) return;
  const remainingUnits = renewal[1] - units;
  pool.freeUnits += units;
  pool.renewals =
    remainingUnits > 0
      ? [[Math.ceil(nowMs + remainingUnits / rate), remainingUnits, Math.max(0, renewal[2] - units)]]
      : [];
}
