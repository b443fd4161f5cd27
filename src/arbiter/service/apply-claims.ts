import type { LeaseClaim } from '../../protocol/arbiter-requests.ts';
import { type ClaimRef, isSameClaim } from '../pages/claim-ref.ts';
import { createElectionPage, type ElectionEdit, saveElection } from '../pages/election-page.ts';
import { createLockPage, getEligiblePetitions, type LockEdit, saveLock } from '../pages/lock-page.ts';
import { createSlotsPage, type SlotsEdit, saveSlots } from '../pages/slots-page.ts';
import { ensureCapacity } from './garbage-collection.ts';
import type { LeaseEntry, PageTable } from './pages.ts';
import { getRegister, type RoomTransaction, updateRegister } from './transaction.ts';

/**
 * A waiter whose lease was renewed within `RECENT_RENEWAL_MS` is granted a free lock directly. Other waiters
 * must first accept an offer.
 */
const RECENT_RENEWAL_MS = 100;

/** Replaces page `name` with the result of `saveHook`. Returns the reason if the edit is rejected. */
function applyEdit<Page extends object, Refusal extends string>(
  table: PageTable<Page>,
  name: string,
  saveHook: (page: Page) => Page | Refusal,
): Refusal | 'no-page' | undefined {
  const page = table.get(name);
  const nextPage = page ? saveHook(page) : 'no-page';
  if (typeof nextPage === 'string') return nextPage;
  table.set(name, nextPage);
  return undefined;
}

export function editLock({ pages, nowMs }: RoomTransaction, name: string, edit: LockEdit) {
  return applyEdit(pages.lock, name, (page) => saveLock(page, { base: page.revision, ...edit }, nowMs));
}

function editSlots({ pages }: RoomTransaction, name: string, edit: SlotsEdit) {
  return applyEdit(pages.slots, name, (page) => saveSlots(page, edit));
}

function editElection({ pages, nowMs }: RoomTransaction, name: string, edit: ElectionEdit) {
  return applyEdit(pages.election, name, (page) => saveElection(page, edit, nowMs));
}

/** Creates page `name` if it is missing. Returns false if the room has no capacity for it. */
function ensurePage<Page>(
  transaction: RoomTransaction,
  table: PageTable<Page>,
  name: string,
  createPage: (initialCounter: number) => Page,
) {
  if (table.get(name)) return true;
  if (!ensureCapacity(transaction, table)) return false;
  if (!transaction.pages.register.get('')) updateRegister(transaction, {});
  table.set(name, createPage(getRegister(transaction).retired));
  return true;
}

export function ensureLockPage(transaction: RoomTransaction, name: string): boolean {
  return ensurePage(transaction, transaction.pages.lock, name, (initialCounter) =>
    createLockPage(initialCounter, transaction.nowMs),
  );
}

/**
 * Applies `claim` to its page. Returns the entry for the member's lease, or undefined if the claim has ended.
 */
export function applyClaim(
  transaction: RoomTransaction,
  memberId: string,
  claim: LeaseClaim,
  leaseEndsAtMs: number,
): LeaseEntry | undefined {
  const { pages, nowMs } = transaction;
  const claimRef = { member: memberId, claim: claim.id };
  if (claim.kind === 'lock') return applyLockClaim(transaction, claimRef, claim, leaseEndsAtMs);
  if (claim.kind === 'election') {
    const { id, name, votes, quorum, ended } = claim;
    const entry = { id, kind: 'election', name, fresh: false } as const;
    if (
      !ensurePage(transaction, pages.election, name, (initialCounter) =>
        createElectionPage(initialCounter, nowMs),
      )
    ) {
      return { ...entry, refused: 'too-many-elections' };
    }
    editElection(transaction, name, { type: 'stand', by: claimRef, votes, quorum });
    editElection(transaction, name, { type: 'step-down', by: claimRef, term: ended });
    return entry;
  }
  // A pulse is a slots page with one slot, claimed by every member that runs the pulse.
  const [name, count] = claim.kind === 'pulse' ? [`pulse ${claim.name}`, 1] : [`${claim.count}`, claim.count];
  const entry = { id: claim.id, kind: 'slots', name, fresh: false } as const;
  if (!ensurePage(transaction, pages.slots, name, () => createSlotsPage(count))) {
    return { ...entry, refused: 'too-many-slot-counts-and-pulses' };
  }
  editSlots(transaction, name, { type: 'join', by: claimRef });
  editSlots(transaction, name, { type: 'yield', by: claimRef, round: claim.round });
  return entry;
}

function applyLockClaim(
  transaction: RoomTransaction,
  claimRef: ClaimRef,
  { id, name, state, maxHoldMs, ticket }: Extract<LeaseClaim, { kind: 'lock' }>,
  leaseEndsAtMs: number,
): LeaseEntry | undefined {
  const entry = { id, kind: 'lock', name, fresh: state === 'waiting' } as const;
  const page = transaction.pages.lock.get(name);
  if (!page?.holder || !isSameClaim(page.holder, claimRef)) {
    if (state !== 'waiting') return undefined;
    if (!ensureLockPage(transaction, name)) return { ...entry, refused: 'too-many-locks' };
    const refusal = editLock(transaction, name, { type: 'petition', by: claimRef, maxHoldMs, ticket });
    return refusal === 'queue-full' ? { ...entry, refused: refusal } : entry;
  }
  if (state === 'waiting' || state === 'holding') {
    editLock(transaction, name, { type: 'heartbeat', by: claimRef, leaseEndsAtMs });
    return entry;
  }
  if (state === 'lost') editLock(transaction, name, { type: 'forfeit', by: claimRef, unused: false });
  else {
    if (page.badge !== page.grant) {
      editLock(transaction, name, { type: 'push', member: claimRef.member, grant: page.grant, order: 1 });
    }
    editLock(transaction, name, { type: 'release', by: claimRef });
  }
  return undefined;
}

/** `isWithdrawn`: the member removed the claim itself, so it never used a lock granted to that claim. */
export function removeClaim(
  transaction: RoomTransaction,
  memberId: string,
  { id, kind, name }: LeaseEntry,
  isWithdrawn: boolean,
): void {
  const claimRef = { member: memberId, claim: id };
  if (kind === 'election') editElection(transaction, name, { type: 'quit', by: claimRef });
  else if (kind === 'slots') editSlots(transaction, name, { type: 'quit', by: claimRef });
  else if (editLock(transaction, name, { type: 'withdraw', by: claimRef })) {
    editLock(transaction, name, { type: 'forfeit', by: claimRef, unused: isWithdrawn });
  }
}

/** Grants the free lock, the free slots or the vacant leadership of page `name`. */
export function grantAvailable(transaction: RoomTransaction, kind: LeaseEntry['kind'], name: string): void {
  const { pages, nowMs, expiryAllowedAtMs } = transaction;
  if (kind === 'slots' && pages.slots.get(name)?.shares.length === 0) pages.slots.set(name, undefined);
  if (transaction.remainingGraceMs > 0) return;
  const { floor } = getRegister(transaction);
  if (kind === 'election') editElection(transaction, name, { type: 'count', floor });
  else if (kind === 'slots') editSlots(transaction, name, { type: 'balance', round: transaction.revision });
  else {
    const page = pages.lock.get(name);
    for (const claimRef of page ? getEligiblePetitions(page, nowMs, expiryAllowedAtMs) : []) {
      const lease = pages.lease.get(claimRef.member);
      if (!lease?.endsAtMs || Math.abs(nowMs - lease.heardAtMs) > RECENT_RENEWAL_MS) continue;
      editLock(transaction, name, {
        type: 'acquire',
        by: claimRef,
        leaseEndsAtMs: lease.endsAtMs,
        floor,
        openAtMs: expiryAllowedAtMs,
      });
      return;
    }
  }
}
