import {
  type Books,
  type BudgetSnapshot,
  booksOf,
  type MemberBooks,
  type WaitReason,
} from '../../platform/browser/index.ts';
import { formatCount, sumBy } from './numbers.ts';

export type Account = keyof Books;

/** The accounts that partition a budget's units, in the segment order of `BalanceBar`. */
const ACCOUNTS: { key: Account; label: string; description: string }[] = [
  { key: 'free', label: 'Free', description: 'Held by a member, ready for any lane.' },
  {
    key: 'inLanes',
    label: 'In lanes',
    description: 'Kept ready in a lane where a member advertised demand.',
  },
  {
    key: 'earmarked',
    label: 'Earmarked',
    description: 'Set aside for work that is reserved and not finished.',
  },
  { key: 'renewing', label: 'Renewing', description: 'Charged, and coming back when its window has passed.' },
  { key: 'spent', label: 'Spent', description: 'Charged for good.' },
  {
    key: 'inDoubt',
    label: 'In doubt',
    description: 'Perhaps used just before a crash, so counted as charged.',
  },
  {
    key: 'outOfReach',
    label: 'Out of reach',
    description: 'With an unresponsive member, who may still spend it.',
  },
  {
    key: 'stranded',
    label: 'Stranded',
    description: 'With a lost member, until it returns, is proven closed, or its lease expires.',
  },
  {
    key: 'reclaiming',
    label: 'Reclaiming',
    description: 'With a member whose lease has expired. It returns to the pool after one window.',
  },
  { key: 'pooled', label: 'Pooled', description: 'Free at the arbiter, for any member that requests it.' },
  {
    key: 'otherShards',
    label: 'Other shards',
    description: 'Held by the members of other shards, and not in use.',
  },
];

/** The accounts of a room that is one mesh. */
export const LOCAL_ACCOUNTS = ACCOUNTS.filter(({ key }) => key !== 'otherShards');
export const MEMBER_ACCOUNTS = LOCAL_ACCOUNTS.filter(({ key }) => key !== 'pooled');

/** Returns the accounts that `balances` has, each with its `units`. */
export function listAccounts(balances: Books): ((typeof ACCOUNTS)[number] & { units: number })[] {
  return ACCOUNTS.flatMap((account) => {
    const units = balances[account.key];
    return units === undefined ? [] : { ...account, units };
  });
}

const WAIT_REASON_LABELS: Record<WaitReason, string> = {
  'no-units': 'no units are free',
  'over-share': 'others are owed their share first',
  burst: 'the burst limit allows no further start yet',
  'lane-max': 'this lane has used its maximum',
  reserved: 'the remaining units are reserved for other lanes',
  paused: 'the budget is paused',
  unreachable: 'the units are out of reach',
  'lease-expired': 'this tab’s lease has expired',
  manual: 'scheduling is off; press Step',
};

/** The reason `no-units` also applies while some units are free, so its text depends on `books`. */
export function describeWaitReason(
  { reason, cost }: { reason: WaitReason; cost: number },
  { free, inLanes, pooled, otherShards }: Books,
): string {
  const availableUnits = free + inLanes + pooled;
  if (reason !== 'no-units') return WAIT_REASON_LABELS[reason];
  if (otherShards && availableUnits < cost) return 'this shard has too few free units';
  if (availableUnits === 0) return WAIT_REASON_LABELS[reason];
  return availableUnits < cost
    ? `it needs ${formatCount(cost)}, and only ${formatCount(availableUnits)} are available`
    : 'the available units are in transit or go to earlier requests';
}

export function sumBalances(balances: Books): number {
  return sumBy(ACCOUNTS, ({ key }) => balances[key] ?? 0);
}

/** Returns the units that the member can spend now or after renewal. */
export function getUnspentUnits({ free, inLanes, earmarked, renewing }: MemberBooks): number {
  return free + inLanes + earmarked + renewing;
}

export function isStale({ state }: Pick<MemberBooks, 'state'>): boolean {
  return state !== 'self' && state !== 'alive';
}

const SORT_RANK_BY_STATE: Record<MemberBooks['state'], number> = {
  self: 0,
  lost: 1,
  unresponsive: 1,
  alive: 2,
  left: 3,
};

/** Sorts by SORT_RANK_BY_STATE, then by id. Omits members in state `left` or `lost` whose balances are all 0. */
export function listMemberBalances({
  members,
  spec,
}: BudgetSnapshot): { member: MemberBooks; balances: Books }[] {
  return members
    .toSorted(
      (left, right) =>
        SORT_RANK_BY_STATE[left.state] - SORT_RANK_BY_STATE[right.state] || (left.id < right.id ? -1 : 1),
    )
    .map((member) => ({ member, balances: booksOf(member, spec) }))
    .filter(({ member, balances }) => !['left', 'lost'].includes(member.state) || sumBalances(balances) > 0);
}
