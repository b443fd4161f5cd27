import type { ClaimStatus, DecisionsOverview } from '../../protocol/arbiter-replies.ts';
import { ENCRYPTED_VALUE_LENGTH_MAX } from '../../protocol/limits.ts';
import { isSameClaim } from '../pages/claim-ref.ts';
import { getQuorum } from '../pages/election-page.ts';
import { getEligiblePetitions } from '../pages/lock-page.ts';
import { getMeterUsage } from '../pages/meter-page.ts';
import { parseMeterKey } from './meters.ts';
import type { Lease, LeaseEntry, PageTable } from './pages.ts';
import type { RoomTransaction } from './transaction.ts';

/**
 * Lock values beyond this total length are deferred to the next status, sent once the member acknowledges
 * these.
 */
const VALUES_LENGTH_MAX = 4 * ENCRYPTED_VALUE_LENGTH_MAX;
const OVERVIEW_ROWS_MAX = 200;

export function listClaimStatuses(
  transaction: RoomTransaction,
  memberId: string,
  lease: Lease,
): ClaimStatus[] {
  const statuses: ClaimStatus[] = [];
  let valuesLength = 0;
  for (const entry of lease.places) {
    const status = getClaimStatus(transaction, memberId, lease, entry);
    if (status?.is === 'holder' && status.value) {
      valuesLength += status.value.length;
      if (valuesLength > VALUES_LENGTH_MAX) status.value = undefined;
    }
    if (status) statuses.push(status);
  }
  return statuses;
}

function getClaimStatus(
  transaction: RoomTransaction,
  memberId: string,
  lease: Lease,
  entry: LeaseEntry,
): ClaimStatus | undefined {
  const { pages } = transaction;
  const { id, kind, name, refused } = entry;
  const claimRef = { member: memberId, claim: id };
  if (refused) return { id, is: 'refused', reason: refused };
  if (kind === 'election') {
    const { leader = null, term = 0 } = pages.election.get(name) ?? {};
    return leader && isSameClaim(leader, claimRef)
      ? { id, is: 'leader', term, deposed: leader.deposed }
      : undefined;
  }
  if (kind === 'slots') {
    const page = pages.slots.get(name);
    const share = page?.shares.find((other) => isSameClaim(other, claimRef));
    if (!page || !share) return undefined;
    // A new member gets no status until it is assigned a slot, or there are more members than slots.
    const isAssignmentKnown = share.owned.length > 0 || share.round > 0 || page.shares.length > page.count;
    return isAssignmentKnown ? { id, is: 'owner', runs: share.owned, round: share.round } : undefined;
  }
  const page = pages.lock.get(name);
  if (page?.holder && isSameClaim(page.holder, claimRef)) {
    const { grant, predecessor } = page;
    const holdMs = Math.round(page.holder.expiresAtMs - lease.heardAtMs);
    return { id, is: 'holder', grant, holdMs, predecessor, value: entry.fresh ? page.value : undefined };
  }
  const petition = page?.queue.find((other) => isSameClaim(other, claimRef));
  if (!page || !petition) return undefined;
  const isOffered =
    transaction.remainingGraceMs === 0 &&
    getEligiblePetitions(page, transaction.nowMs, transaction.expiryAllowedAtMs).includes(petition);
  const isBlocked = page.holder !== null || page.queue[0] !== petition;
  return {
    id,
    is: 'queued',
    ticket: petition.ticket,
    offered: isOffered,
    ...(isBlocked && { blocked: true }),
  };
}

/** The members whose claim statuses may depend on the changed pages. */
export function getAffectedMembers({ pages, nowMs, expiryAllowedAtMs }: RoomTransaction): Set<string> {
  const memberIds = new Set(pages.lease.originals.keys());
  const addMember = (claimRef: { member: string } | null | undefined): void => {
    if (claimRef) memberIds.add(claimRef.member);
  };
  for (const [name, previousPage] of pages.lock.originals) {
    const page = pages.lock.get(name);
    addMember(previousPage?.holder);
    addMember(page?.holder);
    if (page) getEligiblePetitions(page, nowMs, expiryAllowedAtMs).forEach(addMember);
  }
  for (const [name, previousPage] of pages.election.originals) {
    addMember(previousPage?.leader);
    addMember(pages.election.get(name)?.leader);
  }
  for (const name of pages.slots.originals.keys()) pages.slots.get(name)?.shares.forEach(addMember);
  return memberIds;
}

function buildRows<Page, Row>(
  table: PageTable<Page>,
  buildRow: (name: string, page: Page) => Row | false,
): Row[] {
  const rows: Row[] = [];
  for (const [name, page] of table.pagesByName) {
    const row = buildRow(name, page);
    if (row && rows.push(row) === OVERVIEW_ROWS_MAX) break;
  }
  return rows;
}

export function buildOverview({ pages, nowMs, clockOffsetMs }: RoomTransaction): DecisionsOverview {
  return {
    locks: buildRows(pages.lock, (name, { holder, grant, queue }) => ({
      name,
      holder: holder?.member ?? null,
      grant,
      grantedAtMs: holder ? holder.grantedAtMs - clockOffsetMs : 0,
      expiresAtMs: holder ? holder.expiresAtMs - clockOffsetMs : 0,
      queue: queue.slice(0, OVERVIEW_ROWS_MAX).map(({ member: memberId }) => memberId),
    })),
    slots: buildRows(
      pages.slots,
      (name, { count, shares }) =>
        name === `${count}` && {
          count,
          shares: shares.map(({ member: memberId, owned }) => ({ member: memberId, runs: owned })),
        },
    ),
    meters: buildRows(pages.meter, (name, page) => ({
      key: parseMeterKey(name),
      used: getMeterUsage(page, nowMs),
      windowMs: page.windowMs,
      limit: page.limit,
    })),
    elections: buildRows(pages.election, (name, page) => ({
      name,
      leader: page.leader?.member ?? null,
      term: page.term,
      quorum: getQuorum(page),
      voters: page.candidates.map(({ member: memberId, votes }) => ({ member: memberId, votes })),
    })),
  };
}
