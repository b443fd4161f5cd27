import { booksOf } from '../../src/protocol/books.ts';
import type { BudgetSnapshot, Holdings, KeySummary } from '../../src/protocol/budget-types.ts';
import type { PeerInfo } from '../../src/protocol/cluster-types.ts';
import type { DecisionsSnapshot } from '../../src/protocol/decision-types.ts';
import { flattenLanes } from '../../src/protocol/lanes.ts';
import { replaceControlCharacters } from './sanitize.ts';
import { formatLease, formatLimit } from './spec-format.ts';
import { formatNumber, formatTable, type TableCell } from './table.ts';

export interface RoomStatus {
  members: PeerInfo[];
  budgets: BudgetSnapshot[];
  decisions: DecisionsSnapshot;
}

const HOLDINGS_HEADINGS = ['Free', 'In lanes', 'Earmarked', 'Renewing', 'Spent', 'In doubt'];
const getHoldingsCells = (holdings: Holdings): TableCell[] => [
  holdings.free,
  holdings.inLanes,
  holdings.earmarked,
  holdings.renewing,
  holdings.spent,
  holdings.inDoubt,
];

const formatSeconds = (durationMs: number): string => `${formatNumber(durationMs / 1000)} s`;

/** Returns one line for each absent member that holds units, and the advice to evict those with no return time. */
function describeAbsentHolders({ members, spec }: BudgetSnapshot): string[] {
  let isEvictionAdvised = false;
  const lines = members.flatMap((member) => {
    const { outOfReach, stranded, reclaiming } = booksOf(member, spec);
    const units = outOfReach + stranded + reclaiming;
    if (units === 0) return [];
    const description = `Member ${member.id} is absent and holds ${formatNumber(units)} units`;
    if (member.reclaimInMs !== null)
      return `${description}, which return to the pool in ${formatSeconds(member.reclaimInMs)}.`;
    isEvictionAdvised = true;
    return `${description}. If it has stopped, run: heddle evict ${member.id}`;
  });
  if (!isEvictionAdvised) return lines;
  const explanation =
    (spec.renewAfterMs ?? spec.resetEvery) === undefined
      ? 'In a fixed total, eviction counts those units as in doubt, because the member may have spent them.'
      : spec.leaseMs === Number.POSITIVE_INFINITY
        ? 'The lease is infinite, so those units return only with the member or by eviction.'
        : 'Those units also return after the lease expires, unless the member last ran release 0.1.0.';
  return [...lines, explanation];
}

function formatKeyedBudget({ name, spec, paused, fault }: BudgetSnapshot, keys: KeySummary): string[] {
  const summaryLines = [
    `Budget ${name}: ${formatLimit(spec)}`,
    `Lease: ${formatLease(spec)}. Keys in use: ${formatNumber(keys.count)}.`,
    paused && `Paused for ${formatSeconds(paused.forMs)}: ${paused.reason}`,
    fault?.message,
  ];
  return [
    summaryLines.flatMap((line) => (line ? replaceControlCharacters(line) : [])).join('\n'),
    ...formatTable(
      ['Busiest keys', 'Used', 'Waiting', 'Paused'],
      keys.busiest.map((row) => [row.key, row.used, row.waiting, row.paused ? 'yes' : 'no']),
    ),
  ];
}

function formatBudget(budget: BudgetSnapshot): string[] {
  if (budget.keys) return formatKeyedBudget(budget, budget.keys);
  const { name, spec, books, members, lanes, paused, pendingBurn, reclaimInMs, conflicts, fault } = budget;
  const summaryLines = [
    `Budget ${name}: ${formatLimit(spec)}`,
    `Lease: ${formatLease(spec)}. ${formatNumber(books.pooled)} units are in the pool.`,
    budget.shards &&
      `The tables describe one of ${budget.shards.count} shards. The others have ${formatNumber(budget.shards.holderCount)} leases and ${formatNumber(budget.shards.waitingCount)} waiting calls.`,
    reclaimInMs !== null &&
      `${formatNumber(books.reclaiming)} units are being reclaimed, and return within ${formatSeconds(reclaimInMs)}.`,
    books.outOfReach > 0 && `${formatNumber(books.outOfReach)} units are unreachable.`,
    books.stranded > 0 && `${formatNumber(books.stranded)} units are stranded.`,
    ...describeAbsentHolders(budget),
    pendingBurn > 0 && `${formatNumber(pendingBurn)} units are still to be burned after a shrink.`,
    budget.overdraft > 0 && `An overdraft of ${formatNumber(budget.overdraft)} units is still to be repaid.`,
    paused && `Paused for ${formatSeconds(paused.forMs)}: ${paused.reason}`,
    ...conflicts,
    fault?.message,
  ];
  return [
    summaryLines.flatMap((line) => (line ? replaceControlCharacters(line) : [])).join('\n'),
    ...formatTable(
      ['Member', 'State', ...HOLDINGS_HEADINGS],
      members.map((member) => [member.id, member.state, ...getHoldingsCells(member)]),
    ),
    ...formatTable(
      ['Lane', 'Weight', 'Share %', 'Demand', 'Charged', 'Waiting', 'Longest wait s'],
      lanes.map(({ lane, weight, targetShare, demand, charged, waitingCount, oldestWaitMs }) => [
        lane,
        weight,
        100 * targetShare,
        demand,
        charged,
        waitingCount,
        oldestWaitMs / 1000,
      ]),
    ),
    ...formatTable(
      ['Lane', 'Reserved', 'Max'],
      flattenLanes(spec.lanes).flatMap(({ lane, reserved = null, max = null }) =>
        (reserved ?? max) ? [[lane, reserved, max]] : [],
      ),
    ),
  ];
}

export function formatStatus({ members, budgets, decisions }: RoomStatus): string {
  const { locks, elections, meters, slots } = decisions;
  return [
    ...(members.length === 0 && !budgets.some(({ shards }) => shards?.holderCount)
      ? ['No member is connected, so the balances below are those last reported to the server.']
      : []),
    ...formatTable(
      ['Member', 'State', 'Label'],
      members.map(({ id, state, label = null }) => [id, state, label]),
    ),
    ...(budgets.length === 0 ? ['The room has no budgets.'] : budgets.flatMap(formatBudget)),
    ...formatTable(
      ['Lock', 'Holder', 'Grant', 'Waiting'],
      locks.map(({ name, holder, grant, queue }) => [name, holder, grant, queue.length]),
    ),
    ...formatTable(
      ['Election', 'Leader', 'Term', 'Voters', 'Quorum'],
      elections.map(({ name, leader, term, voters, quorum }) => [name, leader, term, voters.length, quorum]),
    ),
    ...formatTable(
      ['Meter', 'Used', 'Limit', 'Window ms'],
      meters.map(({ key, used, limit, windowMs }) => [key, used, limit, windowMs]),
    ),
    ...formatTable(
      ['Slots', 'Owners'],
      slots.map(({ count, owners }) => [count, new Set(owners.filter(Boolean)).size]),
    ),
  ].join('\n\n');
}
