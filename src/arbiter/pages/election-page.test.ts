import { expect, test } from 'vitest';
import { createElectionPage, saveElection } from './election-page.ts';

const [a, b] = ['a', 'b'].map((member) => ({ member, claim: 1 }));
const createStandEdit = (by, votes, quorum = 1) => ({ type: 'stand', by, votes, quorum });
const countEdit = { type: 'count', floor: 0 };
const applyEdits = (page, ...edits) =>
  edits.reduce((currentPage, edit) => saveElection(currentPage, edit, 0), page);

const emptyPage = createElectionPage(4, 0);
const pageWithLeader = applyEdits(emptyPage, createStandEdit(a, 1), countEdit);
const pageWithDeposedLeader = applyEdits(pageWithLeader, createStandEdit(b, 2), countEdit);

test('the winner is elected with a higher term, only after the previous leader has stepped down', () => {
  expect(pageWithDeposedLeader).toMatchObject({ term: 5, leader: { ...a, deposed: true } });
  expect(applyEdits(pageWithDeposedLeader, { type: 'step-down', by: a, term: 5 }, countEdit)).toMatchObject({
    term: 6,
    leader: b,
  });
});

test.each([
  ['already-standing', pageWithLeader, createStandEdit(a, 1)],
  ['not-standing', pageWithLeader, { type: 'quit', by: b }],
  ['not-leader', pageWithDeposedLeader, { type: 'step-down', by: b, term: 5 }],
  ['stale-term', pageWithDeposedLeader, { type: 'step-down', by: a, term: 4 }],
  ['seat-taken', pageWithDeposedLeader, countEdit],
  ['no-quorum', applyEdits(emptyPage, createStandEdit(a, 1), createStandEdit(b, 1, 3)), countEdit],
])('rejects with %s', (reason, page, edit) => {
  expect(saveElection(page, edit, 0)).toBe(reason);
});
