import type { Books, BudgetSpec, MemberBooks } from './budget-types.ts';

export const HOLDINGS_FIELDS = ['free', 'renewing', 'inLanes', 'earmarked', 'inDoubt', 'spent'] as const;

export function isMemberPresent({ state }: MemberBooks): boolean {
  return state === 'self' || state === 'alive';
}

/** Totals the members' balances. The recoverable units of an absent member count as `outOfReach`, `stranded` or `reclaiming`. */
export function sumBooks(members: readonly MemberBooks[], isRenewing: boolean): Books {
  const books = {
    free: 0,
    inLanes: 0,
    earmarked: 0,
    renewing: 0,
    spent: 0,
    inDoubt: 0,
    outOfReach: 0,
    stranded: 0,
    pooled: 0,
    reclaiming: 0,
  };
  for (const member of members) {
    const isReclaiming = member.reclaimInMs !== null;
    const absentField = isReclaiming
      ? 'reclaiming'
      : member.state === 'unresponsive'
        ? 'outOfReach'
        : 'stranded';
    for (const field of HOLDINGS_FIELDS) {
      const isPermanent = field === 'spent' || (field === 'inDoubt' && !isRenewing);
      books[(isMemberPresent(member) && !isReclaiming) || isPermanent ? field : absentField] += member[field];
    }
  }
  return books;
}

/** Returns the contribution of `member` to the `books` of its budget. */
export function booksOf(member: MemberBooks, { renewAfterMs, resetEvery }: BudgetSpec): Books {
  return sumBooks([member], (renewAfterMs ?? resetEvery) !== undefined);
}
