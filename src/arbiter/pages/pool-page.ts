import type { BudgetPage } from '../../protocol/budget-page.ts';
import {
  type BudgetPool,
  createGeneration,
  type Generation,
  type GenerationTerms,
  getCurrentGeneration,
  getKnownSpentUnits,
  getLastLeaseEndMs,
  getLeaseDurationMs,
  getLeaseEndMs,
  getOverdraftUnits,
  getPoolShardId,
  getReleaseTimeMs,
  type Holder,
  LEGACY_GENERATION_ID,
  listOpenHolders,
  NEVER_MS,
} from '../../protocol/budget-pool.ts';
import { LEASE_MS } from '../../protocol/limits.ts';
import { hasSameRenewal, type RenewalSchedule } from '../../protocol/renewal.ts';
import { createGenerationId } from '../../protocol/shards.ts';
import { addCharges, refillBucket, renewDueCharges } from './pool-renewal.ts';

/** The minimum interval between the rollovers that departures and expiries cause. */
const ROLLOVER_INTERVAL_MS = 1000;
const FIXED_TOTAL = { renewAfterMs: null };
/** Bounds the holders of one generation, which only members that never expire can reach. */
const CURRENT_HOLDERS_MAX = 128;
/** Bounds the records of members that have not reported. A member without a record cannot report later. */
const ABSENT_HOLDERS_MAX = { finiteLease: 64, infiniteLease: 256 };
const RETIRED_HOLDERS_MAX = 8;
/**
 * Live members report within `REPORT_GRACE_MS` of a rollover, so their records are not evicted before it
 * ends.
 */
const REPORT_GRACE_MS = 10_000;

export interface PoolTime {
  eraId: string;
  nowMs: number;
  clockOffsetMs: number;
  /**
   * `LEASE_MS` after a restart or a clock step. No lease that was last renewed before that event expires earlier,
   * so that live members can renew.
   */
  expiryAllowedAtMs: number;
}

/**
 * Applies to `pool`, in place, everything that is due at `time`: a new store era, changed terms in `page`, a
 * rollover, renewals, and the release of superseded generations.
 */
export function advancePool(pool: BudgetPool, page: BudgetPage, time: PoolTime): void {
  const { nowMs } = time;
  const isNewEra = pool.eraId !== time.eraId;
  if (isNewEra) adoptEra(pool, time);
  else refillBucket(pool, nowMs);
  pool.overdrawnUnits = getOverdraftUnits(pool);
  pool.updatedAtMs = nowMs;
  pool.clockOffsetMs = time.clockOffsetMs;
  // The accounts of several shards are resized together.
  if (!pool.shard) {
    pool.freeUnits += page.units - pool.units;
    pool.units = page.units;
  }
  const currentGeneration = getCurrentGeneration(pool);
  // Units that were due before the terms changed are collected under the previous terms.
  if (isNewEra || isRolloverDue(pool, time)) openGeneration(pool, currentGeneration, nowMs);
  collectDueUnits(pool, time);
  if (hasPageTiming(currentGeneration, page)) return;
  openGeneration(pool, page, nowMs);
  collectDueUnits(pool, time);
}

export function hasPageTiming(generation: GenerationTerms, page: BudgetPage): boolean {
  return hasSameRenewal(generation, page) && generation.leaseMs === page.leaseMs;
}

/** Exceeds every version that a pool can have reached before `nowMs`. */
export function getClockVersion(nowMs: number): number {
  return Math.min(2 ** 52, Math.ceil(nowMs) * 1000);
}

function collectDueUnits(pool: BudgetPool, time: PoolTime): void {
  const { nowMs } = time;
  evictAbsentHolders(pool, nowMs);
  for (const generation of pool.generations.slice(0, -1))
    if (!listOpenHolders(pool, generation).some((holder) => isExpirySuspended(holder, time)))
      releaseGeneration(pool, generation, nowMs);
  renewDueCharges(pool, nowMs);
}

/** The pool may lack the last writes of its era, so every lease counts as just renewed, and no version is reused. */
function adoptEra(pool: BudgetPool, { eraId, nowMs, clockOffsetMs }: PoolTime): void {
  for (const renewal of pool.renewals) renewal[0] += clockOffsetMs - pool.clockOffsetMs;
  for (const holder of pool.holders) holder.renewedAtMs = nowMs;
  for (const generation of pool.generations)
    generation.untrackedRenewalAtMs &&= Math.max(generation.untrackedRenewalAtMs, nowMs);
  pool.eraId = eraId;
  pool.version = Math.max(pool.version, getClockVersion(nowMs));
}

function isExpirySuspended({ state, renewedAtMs }: Holder, { nowMs, expiryAllowedAtMs }: PoolTime): boolean {
  return state === 'active' && nowMs < expiryAllowedAtMs && renewedAtMs < expiryAllowedAtMs - LEASE_MS;
}

function isRolloverDue(pool: BudgetPool, time: PoolTime): boolean {
  const { nowMs } = time;
  const { id, leaseMs } = getCurrentGeneration(pool);
  const holders = pool.holders.filter(({ generationId }) => generationId === id);
  const hasEnded = (holder: Holder): boolean =>
    holder.state !== 'active' ||
    (leaseMs !== null && nowMs >= holder.renewedAtMs + leaseMs && !isExpirySuspended(holder, time));
  if (holders.length > 0 && holders.every(({ state }) => state === 'closed')) return true;
  return (
    nowMs >= pool.openedAtMs + ROLLOVER_INTERVAL_MS &&
    (holders.length > CURRENT_HOLDERS_MAX || holders.some(hasEnded))
  );
}

/** Supersedes the current generation. The id follows the clock, so that it is not reused after a store is lost. */
export function openGeneration(pool: BudgetPool, terms: Omit<GenerationTerms, 'id'>, nowMs: number): void {
  const previousGeneration = getCurrentGeneration(pool);
  const id = createGenerationId(getPoolShardId(pool), previousGeneration.id, nowMs);
  pool.generations.push(createGeneration(terms, id));
  pool.openedAtMs = nowMs;
  deleteHolders(pool, ({ state }) => state === 'closed');
  if (hasSameRenewal(terms, previousGeneration)) return;

  const charges: RenewalSchedule = pool.renewals.map(([dueAtMs, units, inDoubtUnits]) => [
    dueAtMs - nowMs,
    units,
    inDoubtUnits,
  ]);
  charges.push([0, pool.spentUnits + pool.inDoubtUnits, pool.inDoubtUnits]);
  Object.assign(pool, { renewals: [], refillCredit: 0, spentUnits: 0, inDoubtUnits: 0 });
  addCharges(pool, charges, previousGeneration, nowMs);
}

function releaseGeneration(pool: BudgetPool, generation: Generation, nowMs: number): void {
  const releaseAtMs = getReleaseTimeMs(pool, generation);
  const { units, renewAfterMs } = generation;
  const spentUnits = getKnownSpentUnits(pool, generation);
  const currentTerms = getCurrentGeneration(pool);
  const isLegacy = generation.id === LEGACY_GENERATION_ID;
  // With every holder reported, the units were in flight. In the legacy generation they can include charges.
  if (releaseAtMs === Number.NEGATIVE_INFINITY && isLegacy)
    addCharges(pool, [[renewAfterMs ?? 0, units, 0]], generation, nowMs);
  else if (releaseAtMs === Number.NEGATIVE_INFINITY) pool.freeUnits += units;
  else if (nowMs >= releaseAtMs && currentTerms.renewAfterMs === null)
    addCharges(pool, [[0, units, units - spentUnits]], FIXED_TOTAL, nowMs);
  else if (nowMs >= releaseAtMs) {
    pool.freeUnits += units;
    pool.reclaimedUnits += units;
  } else if (listOpenHolders(pool, generation).length > 0) return;
  else if (releaseAtMs >= NEVER_MS) pool.strandedUnits += units;
  // A token bucket or a calendar reset would renew the units while an untracked holder can still spend them.
  else if ((currentTerms.algorithm ?? currentTerms.resetEvery) && nowMs < getLastLeaseEndMs(pool, generation))
    return;
  else addCharges(pool, [[releaseAtMs - nowMs, units, units]], currentTerms, nowMs);

  pool.retiredCharges += generation.legacyTotals?.departedCharges ?? 0;
  pool.generations = pool.generations.filter((otherGeneration) => otherGeneration !== generation);
  deleteHolders(pool, ({ generationId }) => generationId === generation.id);
}

/** Deletes the records of absent holders that own nothing, and the oldest ones above the limit. */
function evictAbsentHolders(pool: BudgetPool, nowMs: number): void {
  const currentGeneration = getCurrentGeneration(pool);
  const emptyGenerationIds = pool.generations.filter(({ units }) => units === 0).map(({ id }) => id);
  const absentHolders = pool.holders
    .filter(
      ({ generationId, renewedAtMs }) =>
        generationId !== currentGeneration.id && nowMs >= renewedAtMs + REPORT_GRACE_MS,
    )
    .filter(({ generationId }) => generationId !== LEGACY_GENERATION_ID)
    .sort((left, right) => right.renewedAtMs - left.renewedAtMs);
  const capacity = ABSENT_HOLDERS_MAX[currentGeneration.leaseMs === null ? 'infiniteLease' : 'finiteLease'];
  for (const [index, holder] of absentHolders.entries())
    if (index >= capacity || emptyGenerationIds.includes(holder.generationId)) untrackHolder(pool, holder);
}

export function getHolderGeneration(pool: BudgetPool, { generationId }: Holder): Generation {
  return pool.generations.find(({ id }) => id === generationId) as Generation;
}

/** Deletes the record of a holder in a superseded generation. Its units stay in that generation until its lease ends. */
export function untrackHolder(pool: BudgetPool, holder: Holder): void {
  const generation = getHolderGeneration(pool, holder);
  if (holder.state !== 'closed') {
    const { previousLeaseEndMs } = holder;
    generation.untrackedRenewalAtMs = Math.max(
      generation.untrackedRenewalAtMs ?? 1,
      holder.renewedAtMs,
      previousLeaseEndMs === NEVER_MS ? NEVER_MS : previousLeaseEndMs - getLeaseDurationMs(generation),
    );
    // Permanent charges cannot have been transferred, so they are safe to deduct.
    const spentUnits =
      generation.renewAfterMs === null ? Math.min(generation.units, holder.summary?.unrenewedUnits ?? 0) : 0;
    generation.units -= spentUnits;
    addCharges(pool, [[0, spentUnits, 0]], FIXED_TOTAL, pool.updatedAtMs);
  }
  deleteHolders(pool, (otherHolder) => otherHolder === holder);
}

export function deleteHolders(pool: BudgetPool, shouldDelete: (holder: Holder) => boolean): void {
  for (const { id, state, summary, initialCharges } of pool.holders.filter(shouldDelete)) {
    const chargedUnits = summary?.chargedUnits ?? initialCharges;
    pool.retiredCharges += chargedUnits - initialCharges;
    if (state !== 'closed')
      pool.retiredHolders = [
        ...(pool.retiredHolders ?? []).slice(1 - RETIRED_HOLDERS_MAX),
        [id, chargedUnits],
      ];
  }
  pool.holders = pool.holders.filter((holder) => !shouldDelete(holder));
}

/** Ends the lease of `memberId` at `nowMs`, unless it has ended earlier. */
export function evictHolder(pool: BudgetPool, memberId: string, nowMs: number): void {
  const holder = pool.holders.find(({ id }) => id === memberId);
  if (holder?.state !== 'active') return;
  const currentGeneration = getCurrentGeneration(pool);
  holder.renewedAtMs = Math.min(nowMs, getLeaseEndMs(holder, getHolderGeneration(pool, holder)));
  holder.state = 'evicted';
  if (holder.generationId === currentGeneration.id) openGeneration(pool, currentGeneration, nowMs);
}
