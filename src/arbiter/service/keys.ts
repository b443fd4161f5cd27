import type { RequestOutcome } from '../../protocol/arbiter-replies.ts';
import type { OperationRequest } from '../../protocol/arbiter-requests.ts';
import { type BudgetPage, isDeletedPage } from '../../protocol/budget-page.ts';
import { getLeaseDurationMs, NEVER_MS } from '../../protocol/budget-pool.ts';
import { DEFAULT_LEASE_MS } from '../../protocol/budget-types.ts';
import { isExactGrant, type KeyReport, type KeyResult } from '../../protocol/key-exchange.ts';
import { hasSameFields, unpackRows } from '../../protocol/key-rows.ts';
import { LEASE_RENEWAL_INTERVAL_MS } from '../../protocol/limits.ts';
import { applyKeyReport, computeChargeTimeMs } from '../keys/key-allocation.ts';
import type { Hold, KeyLease, KeyRecord } from '../keys/key-log.ts';
import { formatSegmentName, getVolatileWindowMs, KeyStore } from './key-store.ts';
import type { RoomPages } from './pages.ts';
import type { RoomTransaction } from './transaction.ts';

function formatLeaseName({
  genesis,
  epoch,
  memberId,
}: Pick<KeyLease, 'genesis' | 'epoch' | 'memberId'>): string {
  return `${genesis} ${epoch} ${memberId}`;
}

function listLeases({ pages }: RoomTransaction, genesis: string): KeyLease[] {
  return [...pages.keyLease.pagesByName.values()].filter((lease) => lease.genesis === genesis);
}

function getRenewalEndMs({ renewedAtMs, durationMs }: KeyLease): number {
  return durationMs === null ? NEVER_MS : renewedAtMs + durationMs;
}

/** An infinite lease that holds nothing also ends, so that the number of leases follows the live members. */
function getLeaseEndMs(lease: KeyLease): number {
  const endMs = Math.max(lease.previousEndMs, getRenewalEndMs(lease));
  return lease.keyCount === 0 ? Math.min(endMs, lease.renewedAtMs + DEFAULT_LEASE_MS) : endMs;
}

function endLease({ pages, nowMs }: RoomTransaction, store: KeyStore, lease: KeyLease): void {
  if (lease.keyCount > 0) store.revokeHolds(lease.id, Math.min(nowMs, getLeaseEndMs(lease)));
  pages.keyLease.set(formatLeaseName(lease), undefined);
}

/** Call when a caller has created, changed or deleted the budget of `page`. */
export function updateKeyPages(transaction: RoomTransaction, page: BudgetPage): void {
  const { pages, eraId } = transaction;
  if (!page.keyed) return;
  const { genesis } = page;
  if (page.revision === 1) pages.keyFamily.set(genesis, { eraId, grantsFromMs: 0, lastLeaseId: 0 });
  if (!isDeletedPage(page)) return;
  pages.keyFamily.set(genesis, undefined);
  for (const lease of listLeases(transaction, genesis)) pages.keyLease.set(formatLeaseName(lease), undefined);
  for (const segment of [...pages.keyLogs.getLog(genesis).segments])
    pages.keySegment.set(formatSegmentName(segment), undefined);
}

/** Ends the leases of `memberId` up to `epoch`, which has stopped. Returns whether it had any. */
export function endKeyLeases(transaction: RoomTransaction, memberId: string, epoch: number): boolean {
  let hasEnded = false;
  for (const { page } of transaction.pages.budget.pagesByName.values()) {
    for (const lease of page.keyed ? listLeases(transaction, page.genesis) : []) {
      if (lease.memberId !== memberId || lease.epoch > epoch) continue;
      const store = new KeyStore(transaction, page);
      endLease(transaction, store, lease);
      store.commitSegment();
      hasEnded = true;
    }
  }
  return hasEnded;
}

/** After a loss of data, holds and charges are unknown, so nothing is granted until all of them must have renewed. */
function adoptFamily(transaction: RoomTransaction, store: KeyStore, page: BudgetPage) {
  const { pages, eraId, nowMs, eraSinceMs } = transaction;
  const storedFamily = pages.keyFamily.get(page.genesis);
  if (storedFamily?.eraId === eraId) return storedFamily;
  for (const lease of listLeases(transaction, page.genesis)) endLease(transaction, store, lease);
  const windowMs = Math.min(page.renewAfterMs ?? 0, getVolatileWindowMs(page));
  const grantsFromMs = Math.min(nowMs, eraSinceMs) + (page.leaseMs ?? DEFAULT_LEASE_MS) + windowMs;
  const family = { eraId, grantsFromMs, lastLeaseId: storedFamily?.lastLeaseId ?? 0 };
  pages.keyFamily.set(page.genesis, family);
  return family;
}

/** Renews a member's lease on a keyed budget, and applies its reports at most once. */
export function syncKeys(
  transaction: RoomTransaction,
  memberId: string,
  request: OperationRequest<'sync-keys'>,
): RequestOutcome<'sync-keys'> | undefined {
  const { pages, nowMs, remainingGraceMs, expiryAllowedAtMs } = transaction;
  const { name, genesis, epoch, sequence, leaseId, phase } = request;
  const page = pages.budget.get(name)?.page;
  if (remainingGraceMs > 0) return { waitMs: remainingGraceMs };
  // A `restore-budget` request will follow.
  if (!page) return { waitMs: LEASE_RENEWAL_INTERVAL_MS };
  if (page.genesis !== genesis || isDeletedPage(page) || !page.keyed)
    return { fault: { code: 'budget-deleted', message: `Keyed budget "${name}" was deleted.` } };
  const leaseName = formatLeaseName({ genesis, epoch, memberId });
  const store = new KeyStore(transaction, page);
  const family = adoptFamily(transaction, store, page);
  const leases = listLeases(transaction, genesis);
  let lease = pages.keyLease.get(leaseName);
  const isStale = !!lease && sequence < lease.sequence;
  const isNew = !lease || sequence > lease.sequence;
  const isCurrent = isNew && lease?.id === leaseId;
  for (const other of leases) {
    const isExpired = nowMs >= Math.max(getLeaseEndMs(other), expiryAllowedAtMs);
    const isReplaced = isCurrent && phase !== 'partial' && other.memberId === memberId && other.epoch < epoch;
    if (other !== lease && (isExpired || isReplaced)) endLease(transaction, store, other);
  }
  const leaseMs = getLeaseDurationMs(page);
  const renewal = { sequence, renewedAtMs: nowMs, durationMs: Number.isFinite(leaseMs) ? leaseMs : null };
  if (lease && isCurrent) {
    lease = { ...lease, ...renewal, previousEndMs: getRenewalEndMs(lease) };
    lease.results = applyReports(store, lease, leases, family.grantsFromMs, request);
  } else if (isNew) {
    if (lease) endLease(transaction, store, lease);
    lease = undefined;
    if (leaseId === null && !pages.keyLease.isFull) {
      const id = family.lastLeaseId + 1;
      pages.keyFamily.set(genesis, { ...family, lastLeaseId: id });
      const grants = { results: [], grantSequence: 0, grantCount: 0 };
      lease = { genesis, memberId, epoch, id, keyCount: 0, previousEndMs: 0, ...grants, ...renewal };
    }
  }
  if (isCurrent && phase === 'closing' && lease?.keyCount === 0) lease = undefined;
  pages.keyLease.set(leaseName, lease);
  store.commitSegment();
  if (isStale) return undefined;
  if (!lease && leaseId === null) return { waitMs: LEASE_RENEWAL_INTERVAL_MS };
  return {
    result: {
      lease: lease ? { id: lease.id, durationMs: lease.durationMs } : null,
      results: lease?.results ?? [],
      ...(request.includesSummary && { summary: store.summarizeKeys() }),
    },
  };
}

/** Also updates the key and grant counts of `lease`. */
function applyReports(
  store: KeyStore,
  lease: KeyLease,
  leases: KeyLease[],
  grantsFromMs: number,
  { reports, spentAgeMs }: OperationRequest<'sync-keys'>,
): KeyResult[] {
  const notifyLease = (leaseId: number, key: string): void => {
    const memberId = leases.find(({ id }) => id === leaseId)?.memberId;
    if (memberId === undefined) return;
    if (!store.keysByMember.get(memberId)?.push(key)) store.keysByMember.set(memberId, [key]);
  };
  const context = { leaseId: lease.id, grantsFromMs, notifyLease };
  const isOwnHold = (hold: Hold): boolean => hold[0] === lease.id;
  const { grantSequence } = lease;
  let unreportedGrantCount = lease.grantCount;
  lease.grantSequence = store.sequence;
  lease.grantCount = 0;
  /** The last exact grant of a key without a record. An equal report of another such key has the same outcome. */
  let newKeyGrant: { report: KeyReport; record: KeyRecord; result: KeyResult } | undefined;
  const results = unpackRows(reports).map((report) => {
    const [key, lanes, pauseMs] = report;
    // Running work, charges and pauses are recorded even beyond the limits.
    if (!store.canStoreKey(key) && pauseMs === 0 && lanes.every((lane) => lane[1] + lane[2] === 0))
      return 'too-many';
    const previousRecord = store.readRecord(key);
    if (!previousRecord && newKeyGrant && hasSameFields(report, newKeyGrant.report)) {
      store.writeRecord(newKeyGrant.record.with(0, key) as KeyRecord);
      lease.keyCount++;
      lease.grantCount++;
      return newKeyGrant.result;
    }
    const pool = store.createPool(key, previousRecord);
    const previousHold = pool.holds.find(isOwnHold);
    if (previousHold) lease.keyCount--;
    if (previousHold?.[4] === grantSequence) unreportedGrantCount--;
    const result = applyKeyReport(pool, report, context);
    if (pool.holds.some(isOwnHold)) lease.keyCount++;
    if (isExactGrant(report, result)) {
      store.markExactGrant(pool);
      lease.grantCount++;
      if (!previousRecord) newKeyGrant = { report, record: pool.createRecord(), result };
    }
    store.writeRecord(pool.createRecord());
    return result;
  });
  if (spentAgeMs !== null && unreportedGrantCount > 0) {
    store.spentGrants = { grantSequence, chargedAtMs: computeChargeTimeMs(lease.renewedAtMs, spentAgeMs) };
    lease.keyCount -= unreportedGrantCount;
  }
  return results;
}

/** For each member, the genesis and keys of the notifications in the segments that the transaction added. */
export function listKeyNotifications({ keySegment }: RoomPages): Map<string, [string, string[]][]> {
  const notificationsByMember = new Map<string, [string, string[]][]>();
  for (const name of keySegment.originals.keys()) {
    const { genesis = '', notifications = [] } = keySegment.get(name) ?? {};
    for (const [memberId, keys] of notifications)
      notificationsByMember.set(memberId, [...(notificationsByMember.get(memberId) ?? []), [genesis, keys]]);
  }
  return notificationsByMember;
}
