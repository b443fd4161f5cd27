import {
  type BudgetPool,
  type Exchange,
  getCurrentGeneration,
  getLeaseEndMs,
  type Holder,
  type HolderReply,
  type HolderRequest,
  LEGACY_GENERATION_ID,
  listOpenHolders,
  mergeHolderSummary,
  NEVER_MS,
  type ObservedRows,
  pickGenerationTerms,
  type RowSummary,
} from '../../protocol/budget-pool.ts';
import { DURATION_MS_MAX } from '../../protocol/budget-types.ts';
import { createLegacyHolder } from '../../protocol/legacy-budget.ts';
import { type RenewalSchedule, sumScheduleUnits } from '../../protocol/renewal.ts';
import { mergeLegacyLedger } from './legacy-ledger.ts';
import { deleteHolders, getHolderGeneration, openGeneration, untrackHolder } from './pool-page.ts';
import { addCharges } from './pool-renewal.ts';
import { matchTransfers } from './transfer-matching.ts';

/**
 * Applies `request` to `pool` in place, at most once for each `sequence`. Returns null if the member has no lease
 * afterwards: it closed, its join named a superseded generation, or its units are revoked. Returned charges are due
 * within one window, unless `allowsDelays`: in the hidden budget of a burst, a large cost delays their renewal.
 */
export function applyHolderRequest(
  pool: BudgetPool,
  memberId: string,
  request: HolderRequest,
  nowMs: number,
  allowsDelays = false,
): HolderReply | null {
  const { sequence, exchange, summary } = request;
  const holder = findHolder(pool, memberId, request, nowMs);
  if (!holder) return null;
  if (request.generationId === holder.generationId) holder.previousLeaseEndMs = 0;
  if (exchange && sequence > holder.sequence) {
    holder.sequence = sequence;
    if (!applyExchange(pool, holder, exchange, summary, nowMs, allowsDelays)) {
      revokeHolder(pool, holder, nowMs);
      return null;
    }
  } else if (request.generationId === holder.generationId)
    mergeSummary(holder, request.generationId, summary);
  if (holder.state === 'closed') return null;
  const generation = pickGenerationTerms(getHolderGeneration(pool, holder));
  const isRenewed = generation.id === getCurrentGeneration(pool).id;
  if (isRenewed) holder.renewedAtMs = Math.max(holder.renewedAtMs, nowMs);
  return { generation, grantedUnits: holder.grantedUnits, isRenewed };
}

/** Returns the record that `request` continues, creating it for a join or for a legacy member's first request. */
function findHolder(
  pool: BudgetPool,
  memberId: string,
  request: HolderRequest,
  nowMs: number,
): Holder | undefined {
  const { sequence, exchange, generationId, summary } = request;
  const holder = pool.holders.find(({ id }) => id === memberId);
  if (holder && sequence <= holder.sequence) return sequence === holder.sequence ? holder : undefined;
  if (holder && holder.state !== 'closed') {
    if (
      exchange &&
      exchange.kind !== 'join' &&
      sequence === holder.sequence + 1 &&
      generationId === holder.generationId
    )
      return holder;
    // The member is ahead of its record, which happens if the store has lost writes.
    revokeHolder(pool, holder, nowMs);
  }
  // A delayed duplicate of a join names a superseded generation, or meets its holder's closed record.
  const isJoin = exchange?.kind === 'join' && generationId === getCurrentGeneration(pool).id;
  const legacyTotals = generationId === LEGACY_GENERATION_ID ? pool.generations[0]?.legacyTotals : undefined;
  // A legacy member renews at sequence 0 until it learns that its generation is superseded.
  const isLegacyHolder =
    legacyTotals && (exchange || sequence === 0) && !legacyTotals.reporterIds.includes(memberId);
  if (!isJoin && !isLegacyHolder) return undefined;
  if (legacyTotals)
    legacyTotals.departedCharges = Math.max(0, legacyTotals.departedCharges - summary.chargedUnits);
  deleteHolders(pool, ({ id }) => id === memberId);
  const initialCharges = isJoin ? summary.chargedUnits : 0;
  const newHolder = { ...createLegacyHolder(memberId), generationId, initialCharges, renewedAtMs: nowMs };
  pool.holders.push(newHolder);
  return newHolder;
}

function revokeHolder(pool: BudgetPool, holder: Holder, nowMs: number): void {
  const currentGeneration = getCurrentGeneration(pool);
  if (holder.generationId === currentGeneration.id) openGeneration(pool, currentGeneration, nowMs);
  untrackHolder(pool, holder);
}

/** Returns false, and changes nothing, if the member claims more units than its generation has. */
function applyExchange(
  pool: BudgetPool,
  holder: Holder,
  exchange: Exchange,
  summary: RowSummary,
  nowMs: number,
  allowsDelays: boolean,
): boolean {
  const { kind, returnedUnits, returnedCharges, overdrawnUnits = 0 } = exchange;
  const generation = getHolderGeneration(pool, holder);
  const currentGeneration = getCurrentGeneration(pool);
  const reportedUnits = kind === 'report' ? summary.heldUnits + summary.unrenewedUnits : 0;
  const debitedUnits = reportedUnits + returnedUnits + sumScheduleUnits(returnedCharges) - overdrawnUnits;
  if (debitedUnits > generation.units || !Number.isSafeInteger(pool.units - pool.freeUnits + overdrawnUnits))
    return false;
  generation.units -= debitedUnits;
  currentGeneration.units += reportedUnits;
  pool.freeUnits += returnedUnits - overdrawnUnits;
  pool.overdrawnUnits += overdrawnUnits;
  const remainingMsMax = allowsDelays ? DURATION_MS_MAX : (generation.renewAfterMs ?? 0);
  const charges = returnedCharges.map(([remainingMs, ...units]): RenewalSchedule[0] => [
    Math.min(remainingMs, remainingMsMax),
    ...units,
  ]);
  addCharges(pool, charges, generation, nowMs);
  if (exchange.legacyTotals) mergeLegacyLedger(pool, generation, holder, exchange);
  // A member can rejoin the current generation, so only its totals in a superseded one are final.
  if (exchange.transfers && generation !== currentGeneration) {
    const openIds = new Set(listOpenHolders(pool, generation).map(({ id }) => id));
    const inFlightUnits = matchTransfers(generation, holder.id, exchange.transfers, (id) => openIds.has(id));
    const releasedUnits = Math.min(generation.units, inFlightUnits);
    generation.units -= releasedUnits;
    pool.freeUnits += releasedUnits;
  }
  mergeObservedRows(pool, { generationId: generation.id, peers: exchange.peers });

  const chargedUnits = Math.max(summary.chargedUnits, holder.summary?.chargedUnits ?? 0);
  holder.summary = { ...summary, chargedUnits, ...(kind === 'report' && { sentUnits: 0 }) };
  if (kind === 'close') holder.state = 'closed';
  if (kind === 'report') {
    // If the reply is lost, the member continues under its previous lease, which can be the longer one.
    const previousLeaseEndMs = Math.min(NEVER_MS, getLeaseEndMs({ ...holder, state: 'active' }, generation));
    Object.assign(holder, { generationId: currentGeneration.id, state: 'active', previousLeaseEndMs });
  }
  holder.grantedUnits =
    holder.generationId === currentGeneration.id
      ? Math.max(0, Math.min(exchange.requestedUnits, pool.freeUnits))
      : 0;
  holder.summary.heldUnits = Math.min(Number.MAX_SAFE_INTEGER, summary.heldUnits + holder.grantedUnits);
  pool.freeUnits -= holder.grantedUnits;
  currentGeneration.units += holder.grantedUnits;
  return true;
}

/** Returns whether `pool` changed. */
export function mergeObservedRows(pool: BudgetPool, { generationId, peers }: ObservedRows): boolean {
  let hasChanged = false;
  for (const [peerId, summary] of peers) {
    const holder = pool.holders.find(({ id }) => id === peerId);
    if (holder) hasChanged = mergeSummary(holder, generationId, summary) || hasChanged;
    const retiredHolder = pool.retiredHolders?.find(([id]) => id === peerId);
    if (!retiredHolder || summary.chargedUnits <= retiredHolder[1]) continue;
    pool.retiredCharges += summary.chargedUnits - retiredHolder[1];
    retiredHolder[1] = summary.chargedUnits;
    hasChanged = true;
  }
  return hasChanged;
}

function mergeSummary(holder: Holder, generationId: number, summary: RowSummary): boolean {
  const mergedSummary = mergeHolderSummary(holder, generationId, summary);
  if (mergedSummary) holder.summary = mergedSummary;
  return mergedSummary !== undefined;
}
