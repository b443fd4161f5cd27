import type { OperationRequest } from '../../protocol/arbiter-requests.ts';
import { ACQUISITION_WINDOW_MS, LEASE_MS } from '../../protocol/limits.ts';
import type { LockPage } from '../pages/lock-page.ts';
import { applyClaim, editLock, grantAvailable, removeClaim } from './apply-claims.ts';
import { ensureCapacity } from './garbage-collection.ts';
import type { Lease, LeaseEntry } from './pages.ts';
import { type RoomTransaction, raiseFloor } from './transaction.ts';

const CLAIMED_PAGE_KINDS = ['lock', 'slots', 'election'] as const;

/**
 * Renews the lease of `memberId` and applies `request.claims` to the pages. A member with no claims has no
 * lease and causes no write. Returns false if the room has reached its limit on leases.
 */
export function syncLease(
  transaction: RoomTransaction,
  memberId: string,
  request: OperationRequest<'sync'>,
): boolean {
  const { pages, nowMs } = transaction;
  const { epoch, beat, claims, goodbye } = request;
  if (request.era !== null && request.era !== transaction.eraId) raiseFloor(transaction, request.highest);
  closeLease(transaction, memberId, epoch - 1);
  const lease = pages.lease.get(memberId);
  if (lease && (epoch < lease.epoch || (epoch === lease.epoch && (lease.closed || beat <= lease.beat)))) {
    return true;
  }
  if (claims.length === 0 && !lease?.endsAtMs && !goodbye) return true;
  // Leases are limited by count only: in an oversized room, a member needs a lease to shorten a lock value.
  if (!lease && !ensureCapacity(transaction, pages.lease) && pages.lease.isFull) return false;

  const endsAtMs = nowMs + LEASE_MS;
  const entries = claims.flatMap((claim) => applyClaim(transaction, memberId, claim, endsAtMs) ?? []);
  const entriesById = new Map(entries.map((entry) => [entry.id, entry]));
  for (const entry of lease?.places ?? []) {
    const newEntry = entriesById.get(entry.id);
    if (newEntry?.kind !== entry.kind || newEntry.name !== entry.name)
      removeClaim(transaction, memberId, entry, true);
  }
  pages.lease.set(memberId, {
    epoch,
    beat,
    heardAtMs: nowMs,
    endsAtMs: entries.length > 0 ? endsAtMs : null,
    closed: false,
    places: entries,
  });
  if (goodbye) closeLease(transaction, memberId, epoch);
  return true;
}

/** Permanently ends the lease of `memberId`, if its epoch is at most `epoch`. */
export function closeLease(transaction: RoomTransaction, memberId: string, epoch: number): void {
  const lease = transaction.pages.lease.get(memberId);
  if (lease && lease.epoch <= epoch && !lease.closed)
    endLease(transaction, memberId, { ...lease, closed: true });
}

function endLease(transaction: RoomTransaction, memberId: string, lease: Lease): void {
  for (const entry of lease.places) removeClaim(transaction, memberId, entry, false);
  transaction.pages.lease.set(memberId, { ...lease, endsAtMs: null, places: [] });
}

/**
 * Grants the resources that the transaction freed, the locks that a member which just renewed may acquire
 * and, if `didSweep`, those withheld during the grace period. Runs last, because any request may raise the
 * floor of grants and terms.
 */
export function grantFreedResources(transaction: RoomTransaction, didSweep: boolean): void {
  const { pages } = transaction;
  if (didSweep)
    for (const { kind, name } of listClaimedPages(transaction)) grantAvailable(transaction, kind, name);
  for (const memberId of pages.lease.originals.keys()) {
    for (const { kind, name } of pages.lease.get(memberId)?.places ?? []) {
      if (kind === 'lock') grantAvailable(transaction, kind, name);
    }
  }
  for (const kind of CLAIMED_PAGE_KINDS)
    for (const name of pages[kind].originals.keys()) grantAvailable(transaction, kind, name);
}

/** Ends the leases and lock holds whose expiry time has passed. */
export function sweepExpiredLeases(transaction: RoomTransaction): void {
  const { pages, nowMs } = transaction;
  if (nowMs < transaction.expiryAllowedAtMs) return;
  for (const [memberId, lease] of pages.lease.pagesByName) {
    if (lease.endsAtMs !== null && nowMs >= lease.endsAtMs) endLease(transaction, memberId, lease);
  }
  for (const { kind, name } of listClaimedPages(transaction)) {
    if (kind === 'lock') editLock(transaction, name, { type: 'expire' });
  }
}

function listClaimedPages({ pages }: RoomTransaction): Iterable<LeaseEntry> {
  const entries = [...pages.lease.pagesByName.values()].flatMap((lease) => lease.places);
  return new Map(entries.map((entry) => [entry.kind + entry.name, entry])).values();
}

/** The next sweep deadline of the changed pages, or of all pages if `includesAllPages`; Infinity if none. */
export function getNextSweepAtMs(transaction: RoomTransaction, includesAllPages: boolean): number {
  const { pages, nowMs, expiryAllowedAtMs, remainingGraceMs } = transaction;
  let dueAtMs = Number.POSITIVE_INFINITY;
  for (const memberId of (includesAllPages ? pages.lease.pagesByName : pages.lease.originals).keys()) {
    dueAtMs = Math.min(dueAtMs, pages.lease.get(memberId)?.endsAtMs ?? dueAtMs);
  }
  if (dueAtMs < Number.POSITIVE_INFINITY && remainingGraceMs > 0) return nowMs + remainingGraceMs;
  for (const name of (includesAllPages ? pages.lock.pagesByName : pages.lock.originals).keys()) {
    const page = pages.lock.get(name);
    if (page) dueAtMs = Math.min(dueAtMs, getLockDeadlineMs(page, transaction));
  }
  if (dueAtMs === Number.POSITIVE_INFINITY) return dueAtMs;
  return Math.max(expiryAllowedAtMs, Math.min(dueAtMs, nowMs + LEASE_MS));
}

function getLockDeadlineMs(
  { holder, queue, freeAtMs }: LockPage,
  { nowMs, expiryAllowedAtMs }: RoomTransaction,
): number {
  if (holder) return holder.expiresAtMs;
  if (queue.length < 2) return Number.POSITIVE_INFINITY;
  const windowElapsedMs = Math.max(0, nowMs - Math.max(freeAtMs, expiryAllowedAtMs));
  return nowMs + ACQUISITION_WINDOW_MS - (windowElapsedMs % ACQUISITION_WINDOW_MS);
}
