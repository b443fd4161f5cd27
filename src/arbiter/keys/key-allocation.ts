import type { KeyReport, KeyResult, LaneReport, LaneResult } from '../../protocol/key-exchange.ts';
import { sumCharges } from './key-limit.ts';
import type { Demand } from './key-log.ts';
import { KeyPolicy } from './key-policy.ts';
import type { KeyPool } from './key-pool.ts';

/** A member that has not reported `DEMAND_TIMEOUT_MS` after it was due to loses its position in the schedule. */
const DEMAND_TIMEOUT_MS = 1500;
/** The longest delay between the reports of a waiting member, in case a notification is lost or a peer stops. */
const POLL_MS_MAX = { alone: 10_000, shared: 1000 };
/** Bounds the number of policy decisions for one report. */
const GRANT_STEPS_MAX = 64;
/** The part of the free units that one prefetch may take, so that idle units seldom cause a refusal near the limit. */
const SPARE_FRACTION_MAX = 1 / 8;
const AGE_FACTOR = 0.98;

export interface ReportContext {
  leaseId: number;
  /** No units are granted before this time. */
  grantsFromMs: number;
  /** Asks the member of another lease to report `key`. */
  notifyLease(leaseId: number, key: string): void;
}

/** Shortens the age that a member reported for a charge, to allow for clock drift. */
export function computeChargeTimeMs(nowMs: number, ageMs: number): number {
  return nowMs - ageMs * AGE_FACTOR;
}

/** Replaces a member's holds and demands in `pool` with those of its report, and grants it its share of the free units. */
export function applyKeyReport(
  pool: KeyPool,
  [key, lanes, pauseMs, isResumed]: KeyReport,
  context: ReportContext,
): KeyResult {
  const { leaseId } = context;
  const { nowMs } = pool;
  const wasWaiting = pool.demands.some((demand) => demand[0] === leaseId);
  pool.removeLease(leaseId);
  if (isResumed) pool.pausedUntilMs = undefined;
  if (pauseMs > 0) pool.pausedUntilMs = Math.max(pool.pausedUntilMs ?? 0, Math.ceil(nowMs + pauseMs));
  const demands = lanes.map((report): Demand => {
    const [lane, heldUnits, chargedUnits, ageMs, unstartedUnits, startedUnits, demandUnits, nextCost] =
      report;
    pool.addCharge(lane, chargedUnits, computeChargeTimeMs(nowMs, ageMs), startedUnits);
    if (heldUnits > 0) pool.addHold(leaseId, lane, heldUnits, unstartedUnits);
    return [leaseId, lane, demandUnits, Math.max(1, Math.min(nextCost, demandUnits)), 0];
  });
  const blockedMs = Math.max(pool.pausedUntilMs ?? 0, context.grantsFromMs) - nowMs;
  if (blockedMs <= 0 && lanes.length === 1 && pool.demands.length === 0) {
    const grantedUnits = grantWholeDemand(pool, lanes[0] as LaneReport, leaseId);
    if (grantedUnits !== undefined) return grantedUnits;
  }

  pool.demands.push(...demands.filter((demand) => demand[2] > 0));
  const { weightByLane, budgetLimit } = pool.rules;
  const policy = new KeyPolicy(pool.demands, pool.services ?? [], weightByLane);
  const allottedUnits = blockedMs > 0 ? new Map<Demand, number>() : allotUnits(pool, policy);
  const results = demands.map((demand): LaneResult => {
    const grantedUnits = allottedUnits.get(demand) ?? 0;
    if (grantedUnits > 0) pool.addHold(leaseId, demand[1], grantedUnits, grantedUnits);
    demand[2] -= grantedUnits;
    return { grantedUnits };
  });
  for (const [demand, units] of allottedUnits) {
    if (demand[0] === leaseId) continue;
    // The units stay free, and their service is counted when that member reports.
    policy.recordService(demand, -units);
    demand[4] = Math.min(demand[4], Math.ceil(nowMs + DEMAND_TIMEOUT_MS));
    context.notifyLease(demand[0], key);
  }

  const otherLeaseIds = new Set([...pool.holds, ...pool.demands].map(([id]) => id));
  otherLeaseIds.delete(leaseId);
  let pollMs = otherLeaseIds.size > 0 ? POLL_MS_MAX.shared : POLL_MS_MAX.alone;
  for (const [index, demand] of demands.entries()) {
    if (demand[2] === 0) continue;
    const wait = describeWait(pool, demand, blockedMs);
    Object.assign(results[index] as LaneResult, wait);
    // Units that are allotted to another member make the shortfall appear smaller than it is.
    pollMs = Math.min(pollMs, wait.retryAfterMs ?? getNextRenewalDelayMs(pool, demand[3]));
    demand[3] = Math.min(demand[3], demand[2]);
  }
  for (const [index, demand] of demands.entries())
    demand[4] = (lanes[index] as LaneReport)[9] > 0 ? Math.ceil(nowMs + pollMs + DEMAND_TIMEOUT_MS) : 0;
  if (pauseMs > 0 || (!wasWaiting && results.some(({ reason }) => reason)))
    for (const [id] of pool.holds) if (id !== leaseId) context.notifyLease(id, key);
  const isContended = pool.demands.some(([id, , units]) => id !== leaseId || (units > 0 && lanes.length > 1));
  pool.demands = pool.demands.filter((demand) => demand[2] > 0 && demand[4] > nowMs);
  pool.services = policy.listServices(pool.demands);
  const mustYield = blockedMs > 0 || isContended || pool.getFreeUnits(budgetLimit) < 0;
  return { lanes: results, mustYield, pollMs, reachableUnits: getReachableUnits(pool) };
}

/** The common case, in which no other request waits. Returns undefined, and grants nothing, unless the demand fits. */
function grantWholeDemand(pool: KeyPool, report: LaneReport, leaseId: number): number | undefined {
  const [lane, , , , , , demandUnits, nextCost, spareUnits] = report;
  const surplusUnits = pool.getAvailableUnits(lane, nextCost) - demandUnits;
  if (surplusUnits < 0) return undefined;
  const grantedUnits = demandUnits + Math.min(spareUnits, Math.floor(surplusUnits * SPARE_FRACTION_MAX));
  if (grantedUnits > 0) pool.addHold(leaseId, lane, grantedUnits, grantedUnits);
  return grantedUnits;
}

/** Divides the free units among all demands by `policy`. The first one that does not fit keeps the remainder free. */
function allotUnits(pool: KeyPool, policy: KeyPolicy): Map<Demand, number> {
  const { holds, demands, rules } = pool;
  const allottedUnits = new Map<Demand, number>();
  const getUnmetUnits = (demand: Demand): number => demand[2] - (allottedUnits.get(demand) ?? 0);
  const totalUnits = Math.min(
    pool.getFreeUnits(rules.budgetLimit),
    demands.reduce((sum, demand) => sum + demand[2], 0),
  );
  const stepUnits = totalUnits / (demands.length > 1 ? GRANT_STEPS_MAX : 1);
  const reachableUnits = getReachableUnits(pool);
  for (let candidates = demands.filter((demand) => demand[3] <= reachableUnits); ; ) {
    const demand = policy.selectDemand(candidates);
    if (!demand) break;
    const [leaseId, lane] = demand;
    const cost = Math.min(demand[3], getUnmetUnits(demand));
    const availableUnits = pool.getAvailableUnits(lane, cost);
    const units = Math.min(
      getUnmetUnits(demand),
      cost * Math.min(Math.floor(availableUnits / cost), Math.max(1, Math.ceil(stepUnits / cost))),
    );
    if (units > 0) {
      pool.addHold(leaseId, lane, units, units);
      policy.recordService(demand, units);
      allottedUnits.set(demand, (allottedUnits.get(demand) ?? 0) + units);
      if (getUnmetUnits(demand) === 0) candidates = candidates.filter((other) => other !== demand);
      continue;
    }
    const reason = pool.findShortfall(lane, cost)?.reason;
    if (reason === 'no-units' || reason === 'burst') break;
    // Only a lane with a reserve of its own may pass a request that waits for the shared units.
    const mayProceed = (other: Demand): boolean =>
      reason !== 'reserved' || pool.getReservedUnits(other[1]) < pool.getReservedUnits(lane);
    candidates = candidates.filter((other) => other !== demand && mayProceed(other));
  }
  pool.holds = holds;
  return allottedUnits;
}

function getReachableUnits(pool: KeyPool): number {
  const { budgetLimit } = pool.rules;
  const { units, renewAfterMs } = budgetLimit.terms;
  return renewAfterMs === null ? units - sumCharges(pool.getCharges(budgetLimit)) : units;
}

/** The time until the budget or `burst` next renews `units`, or all its charges if they are fewer. */
function getNextRenewalDelayMs(pool: KeyPool, units: number): number {
  const delaysMs = [pool.rules.budgetLimit, ...pool.rules.constraints].map((limit) => {
    const charges = pool.getCharges(limit);
    return limit.getRenewalDelayMs(charges, Math.min(units, sumCharges(charges)), pool.nowMs);
  });
  // Held units renew no earlier than one window from now.
  const windowsMs = [pool.rules.budgetLimit, ...pool.rules.constraints].map(
    ({ terms }) =>
      (terms.renewAfterMs || Number.POSITIVE_INFINITY) * (terms.algorithm ? units / terms.units : 1),
  );
  return Math.max(1, Math.ceil(Math.min(...delaysMs, ...windowsMs)));
}

function describeWait(pool: KeyPool, demand: Demand, blockedMs: number): Omit<LaneResult, 'grantedUnits'> {
  if (blockedMs > 0)
    return { reason: pool.pausedUntilMs ? 'paused' : 'unreachable', retryAfterMs: Math.ceil(blockedMs) };
  const shortfall = pool.findShortfall(demand[1], Math.min(demand[3], demand[2]));
  if (!shortfall) return { reason: 'over-share' };
  const { reason, limit, missingUnits } = shortfall;
  const delayMs = limit.getRenewalDelayMs(pool.getCharges(limit), missingUnits, pool.nowMs);
  return Number.isFinite(delayMs) ? { reason, retryAfterMs: Math.max(1, Math.ceil(delayMs)) } : { reason };
}
