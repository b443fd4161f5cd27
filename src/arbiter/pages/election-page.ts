import * as v from 'valibot';
import { FiniteNumberSchema, UintSchema } from '../../base/schema.ts';
import { type ClaimRef, claimRefEntries, isSameClaim } from './claim-ref.ts';
import { electLeaders } from './elections.ts';

export const ElectionPageSchema = v.object({
  term: UintSchema,
  /** No successor is elected until a `deposed` leader steps down or its lease ends. */
  leader: v.nullable(v.object({ ...claimRefEntries, deposed: v.boolean() })),
  /** In order of registration. */
  candidates: v.array(v.object({ ...claimRefEntries, votes: FiniteNumberSchema, quorum: UintSchema })),
  changedAtMs: FiniteNumberSchema,
});
export type ElectionPage = v.InferOutput<typeof ElectionPageSchema>;

export type ElectionEdit =
  | { type: 'stand'; by: ClaimRef; votes: number; quorum: number }
  | { type: 'quit'; by: ClaimRef }
  | { type: 'step-down'; by: ClaimRef; term: number }
  /** Marks a leader that no longer wins as `deposed`, or elects the winner with a term above `floor`. */
  | { type: 'count'; floor: number };

export type ElectionRefusal =
  'already-standing' | 'not-standing' | 'not-leader' | 'stale-term' | 'seat-taken' | 'no-quorum';

export function createElectionPage(term: number, nowMs: number): ElectionPage {
  return { term, leader: null, candidates: [], changedAtMs: nowMs };
}

/** The largest `quorum` of any candidate, and at least 1. */
export function getQuorum(page: ElectionPage): number {
  return page.candidates.reduce((maxQuorum, { quorum }) => Math.max(maxQuorum, quorum), 1);
}

/** The save hook. Returns the next page, or the reason for rejecting `edit`. */
export function saveElection(
  page: ElectionPage,
  edit: ElectionEdit,
  nowMs: number,
): ElectionPage | ElectionRefusal {
  const change = edit.type === 'count' ? countVotes(page, edit.floor) : computeChange(page, edit);
  return typeof change === 'string' ? change : { ...page, ...change, changedAtMs: nowMs };
}

function computeChange(
  { candidates, leader, term }: ElectionPage,
  edit: Exclude<ElectionEdit, { type: 'count' }>,
): Partial<ElectionPage> | ElectionRefusal {
  const index = candidates.findIndex((candidate) => isSameClaim(candidate, edit.by));
  switch (edit.type) {
    case 'stand':
      if (index >= 0) return 'already-standing';
      return { candidates: [...candidates, { ...edit.by, votes: edit.votes, quorum: edit.quorum }] };
    case 'quit':
      if (index < 0) return 'not-standing';
      return {
        candidates: candidates.toSpliced(index, 1),
        leader: isSameClaim(leader, edit.by) ? null : leader,
      };
    case 'step-down':
      if (!isSameClaim(leader, edit.by)) return 'not-leader';
      return edit.term === term ? { leader: null } : 'stale-term';
  }
}

function countVotes(page: ElectionPage, floor: number): Partial<ElectionPage> | ElectionRefusal {
  const { candidates, leader } = page;
  const [electionResult] = electLeaders(
    candidates.map(({ member, votes }) => ({ election: 'this', node: member, votes })),
    { quorum: getQuorum(page) },
  );
  const winner = candidates.find(
    ({ member, votes }) => member === electionResult?.leader && votes === electionResult.votes,
  );
  if (leader) {
    const isUnchanged = leader.deposed || (winner && isSameClaim(leader, winner));
    return isUnchanged ? 'seat-taken' : { leader: { ...leader, deposed: true } };
  }
  if (!winner) return 'no-quorum';
  return {
    leader: { member: winner.member, claim: winner.claim, deposed: false },
    term: Math.max(page.term, floor) + 1,
  };
}
