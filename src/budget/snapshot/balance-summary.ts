import type { Row } from '../../ledger/row.ts';
import { HOLDINGS_FIELDS, isMemberPresent, sumBooks } from '../../protocol/books.ts';
import {
  type Generation,
  getCurrentGeneration,
  getKnownSpentUnits,
  getLeaseEndMs,
  getReleaseTimeMs,
  getRoomUnits,
  listOpenHolders,
} from '../../protocol/budget-pool.ts';
import type { Books, Holdings, MemberBooks, MemberState } from '../../protocol/budget-types.ts';
import type { RoomSummary } from '../../protocol/shards.ts';
import type { PeerMultiplexer } from '../../replication/peer-multiplexer.ts';
import type { BudgetAccount } from '../model/account.ts';
import type { BudgetStatus } from '../model/status.ts';
import type { Lease } from '../pool/lease.ts';

/** The fields of a stale row from which transferred units are deducted, in order. */
const TRANSFERABLE_FIELDS = HOLDINGS_FIELDS.filter((field) => field !== 'spent');

export interface BooksInput {
  account: BudgetAccount;
  lease: Lease;
  roomSummary: RoomSummary | undefined;
  multiplexer: PeerMultiplexer;
  getStatus(peerId: string): BudgetStatus | undefined;
  /** The estimated room time. */
  roomTimeMs: number;
}

const createHoldings = (): Holdings => ({
  free: 0,
  inLanes: 0,
  earmarked: 0,
  renewing: 0,
  spent: 0,
  inDoubt: 0,
});

function createMemberBooks(
  id: string,
  holdings: Holdings,
  { localId, peers, departureEpochs, clock }: PeerMultiplexer,
): MemberBooks {
  const detector = peers.get(id)?.detector;
  const state: MemberState =
    id === localId ? 'self' : (detector?.state ?? (departureEpochs.has(id) ? 'left' : 'lost'));
  const staleForMs =
    detector && detector.state !== 'alive' ? Math.round(clock.now() - detector.lastReceivedAtMs) : null;
  return { id, state, staleForMs, reclaimInMs: null, ...holdings };
}

/** Units that a stale row still holds and another row has already received count for the recipient. */
function computeHoldings(row: Row, status: BudgetStatus | undefined, isRenewing: boolean): Holdings {
  const delegatedUnits = row.heldUnits - row.rootBalance.heldUnits;
  const earmarkedUnits = Math.min(delegatedUnits, status?.earmarked ?? 0);
  const charges = row.unrenewedUnits + row.chargesInFlight;
  const inDoubt = Math.min(charges, status?.doubted ?? (isRenewing ? 0 : row.inDoubtUnits));
  const holdings = {
    free: row.rootBalance.heldUnits + row.pendingCredit,
    inLanes: delegatedUnits - earmarkedUnits,
    earmarked: earmarkedUnits,
    renewing: isRenewing ? charges - inDoubt : 0,
    spent: isRenewing ? 0 : charges - inDoubt,
    inDoubt,
  };
  deductUnits(holdings, TRANSFERABLE_FIELDS, row.unreplicatedDebits);
  return holdings;
}

/** Deducts from `fields` in order, and returns the part of `units` that exceeds them. */
function deductUnits<Field extends string>(
  totals: Record<Field, number>,
  fields: readonly Field[],
  units: number,
): number {
  let remainingUnits = units;
  for (const field of fields) {
    const deductedUnits = Math.max(0, Math.min(remainingUnits, totals[field]));
    totals[field] -= deductedUnits;
    remainingUnits -= deductedUnits;
  }
  return remainingUnits;
}

/** Attributes the units of an earlier `generation` to the holders that have not reported, by their last summaries. */
function describeUnreportedHolders(
  { lease: { pool }, multiplexer, roomTimeMs }: BooksInput,
  generation: Generation,
): MemberBooks[] {
  const releaseAtMs = getReleaseTimeMs(pool, generation);
  const isFixed = generation.renewAfterMs === null;
  const remainder = { spent: getKnownSpentUnits(pool, generation), other: 0 };
  remainder.other = generation.units - remainder.spent;
  const takeUnits = (field: keyof typeof remainder, units: number): number =>
    units - deductUnits(remainder, [field], units);
  const members = listOpenHolders(pool, generation).map((holder) => {
    const { id, summary } = holder;
    const { heldUnits = 0, unrenewedUnits = 0 } = summary ?? {};
    const charges = isFixed
      ? { spent: takeUnits('spent', unrenewedUnits) }
      : { renewing: takeUnits('other', unrenewedUnits) };
    const member = createMemberBooks(
      id,
      { ...createHoldings(), ...charges, free: takeUnits('other', heldUnits) },
      multiplexer,
    );
    const hasExpired = holder.state === 'evicted' || roomTimeMs >= getLeaseEndMs(holder, generation);
    if (hasExpired && !isFixed && Number.isFinite(releaseAtMs))
      member.reclaimInMs = Math.max(0, Math.ceil(releaseAtMs - roomTimeMs));
    return member;
  });
  const lastMember = members.at(-1);
  if (lastMember) {
    lastMember.free += remainder.other;
    lastMember.spent += remainder.spent;
  }
  return members;
}

/** The charges at the arbiter, and those that this member is returning to it. */
function computePoolCharges({ account, lease, roomTimeMs }: BooksInput): Holdings {
  const { pool, exchange } = lease;
  const holdings = { ...createHoldings(), spent: pool.spentUnits, inDoubt: pool.inDoubtUnits };
  const returningCharges = exchange && !lease.isExchangeApplied ? exchange.returnedCharges : [];
  for (const [, units, inDoubtUnits] of [
    ...pool.renewals.filter(([dueAtMs]) => dueAtMs > roomTimeMs),
    ...returningCharges,
  ]) {
    holdings[account.renewals ? 'renewing' : 'spent'] += units - inDoubtUnits;
    holdings.inDoubt += inDoubtUnits;
  }
  return holdings;
}

/** The units of this member's overdrafts that the known pool does not include. */
export function countUnannouncedUnits({ account, lease }: BooksInput): number {
  return account.overdrawnUnits + (lease.isExchangeApplied ? 0 : (lease.exchange?.overdrawnUnits ?? 0));
}

/** `pool.units` plus the units that members have yet to return after a shrink or an overdraft. */
function getAccountSupply(input: BooksInput): number {
  const { pool } = input.lease;
  return pool.units + Math.max(0, countUnannouncedUnits(input) - pool.freeUnits);
}

export function getSupply(input: BooksInput): number {
  const { pool } = input.lease;
  return (
    getAccountSupply(input) +
    getRoomUnits(pool) -
    pool.units +
    (pool.shard?.shrinkUnits ?? 0) +
    (input.roomSummary?.others.overdraftUnits ?? 0)
  );
}

/** Adds the units of the other shards to `books`. Those that their last summary does not account for are free holdings. */
function addOtherShards(books: Books, input: BooksInput): void {
  const remainder = { units: getSupply(input) - getAccountSupply(input) };
  for (const field of [
    'spent',
    'inDoubt',
    'stranded',
    'outOfReach',
    'pooled',
    'renewing',
    'earmarked',
  ] as const) {
    const units = input.roomSummary?.others[field] ?? 0;
    books[field] += units - deductUnits(remainder, ['units'], units);
  }
  books.otherShards = remainder.units;
}

const getFreshnessRank = (member: MemberBooks): number =>
  Number(isMemberPresent(member)) + Number(member.state === 'self');
const sumUnits = (holdings: Holdings): number =>
  HOLDINGS_FIELDS.reduce((sum, field) => sum + holdings[field], 0);

/**
 * The known rows and summaries of absent holders can lack transfers, and so sum to less than their generation's
 * units. With an infinite lease no rollover corrects that, so the difference is added to an absent holder.
 */
function attributeUnseenUnits({ account, lease }: BooksInput, members: readonly MemberBooks[]): void {
  const generation = getCurrentGeneration(lease.pool);
  if (generation.leaseMs !== null || generation.id !== account.generation.id || lease.exchange) return;
  const holderIds = new Set(listOpenHolders(lease.pool, generation).map(({ id }) => id));
  const holders = members.filter(({ id }) => holderIds.has(id));
  const absentHolder = holders.find((member) => !isMemberPresent(member));
  const unseenUnits = holders.reduce((units, member) => units - sumUnits(member), generation.units);
  if (absentHolder && unseenUnits > 0) absentHolder.free += unseenUnits;
}

/**
 * Computes each member's balances and the budget's totals, which always sum to the supply. The ledger and the pool
 * are received separately, so units in transit between them count as `pooled`, or are deducted from the stalest member.
 */
export function computeBooks(input: BooksInput): { books: Books; members: MemberBooks[] } {
  const { account, lease, multiplexer, getStatus } = input;
  const { pool } = lease;
  const isRenewing = account.renewals !== undefined;
  const openIds = new Set(pool.holders.filter(({ state }) => state !== 'closed').map(({ id }) => id));
  const closedIds = new Set(pool.holders.filter(({ state }) => state === 'closed').map(({ id }) => id));
  const unreportedMembers = pool.generations
    .filter(({ id }) => id < account.generation.id)
    .flatMap((generation) => describeUnreportedHolders(input, generation));
  const ledgerMembers = account.ledger.rows.values().map((row) => {
    // A rollover deletes the records of closed holders.
    const isClosed =
      row !== account.row && (lease.isSuperseded ? !openIds.has(row.peerId) : closedIds.has(row.peerId));
    return createMemberBooks(
      row.peerId,
      isClosed ? createHoldings() : computeHoldings(row, getStatus(row.peerId), isRenewing),
      multiplexer,
    );
  });
  const summarizedMembers = listOpenHolders(pool, account.generation).map(({ id, summary }) => {
    const holdings = {
      ...createHoldings(),
      free: summary?.heldUnits ?? 0,
      [isRenewing ? 'renewing' : 'spent']: summary?.unrenewedUnits ?? 0,
    };
    return createMemberBooks(id, holdings, multiplexer);
  });
  // A row in the ledger is newer than the pool's record of the same member.
  const members = [
    ...new Map(
      [...unreportedMembers, ...summarizedMembers, ...ledgerMembers].map((member) => [member.id, member]),
    ).values(),
  ];
  members.sort((left, right) => (left.id < right.id ? -1 : 1));

  attributeUnseenUnits(input, members);

  const poolCharges = computePoolCharges(input);
  const unattributedUnits = { stranded: pool.strandedUnits };
  const residualUnits = members.reduce(
    (units, member) => units - sumUnits(member),
    getAccountSupply(input) - sumUnits(poolCharges) - pool.strandedUnits,
  );
  let excessUnits = Math.max(0, -residualUnits);
  for (const member of members.toSorted((left, right) => getFreshnessRank(left) - getFreshnessRank(right)))
    excessUnits = deductUnits(member, HOLDINGS_FIELDS, excessUnits);
  deductUnits(unattributedUnits, ['stranded'], deductUnits(poolCharges, HOLDINGS_FIELDS, excessUnits));

  const books = sumBooks(members, isRenewing);
  for (const field of HOLDINGS_FIELDS) books[field] += poolCharges[field];
  books.stranded += unattributedUnits.stranded;
  books.pooled = Math.max(0, residualUnits);
  if (pool.shard) addOtherShards(books, input);
  const isListed = (member: MemberBooks): boolean =>
    member.state === 'self' || multiplexer.peers.has(member.id) || sumUnits(member) > 0;
  return { books, members: members.filter(isListed) };
}

/** The cumulative charges of all members of the shard, present and past. */
export function sumCharges({ ledger }: BudgetAccount, { pool, observedRows }: Lease): number {
  const observedSummaries = new Map(observedRows?.peers);
  const getLaterCharges = (id: string, countedUnits: number, summaryUnits = 0): number => {
    const rowUnits = ledger.rows.get(id)?.chargedUnits ?? 0;
    const observedUnits = observedSummaries.get(id)?.chargedUnits ?? 0;
    return Math.max(rowUnits, observedUnits, summaryUnits, countedUnits) - countedUnits;
  };
  const holderCharges = [
    ...pool.holders.map(({ id, summary, initialCharges }) =>
      getLaterCharges(id, initialCharges, summary?.chargedUnits),
    ),
    ...(pool.retiredHolders ?? []).map(([id, chargedUnits]) => getLaterCharges(id, chargedUnits)),
  ];
  const departedCharges = pool.generations[0]?.legacyTotals?.departedCharges ?? 0;
  return holderCharges.reduce((sum, units) => sum + units, pool.retiredCharges + departedCharges);
}
