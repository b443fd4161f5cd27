import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { listSlots } from '../../protocol/slot-ranges.ts';
import { createSlotsPage, saveSlots } from './slots-page.ts';

const createClaimRef = (memberIndex) => ({ member: `m${memberIndex}`, claim: 1 });
const getOwnersBySlot = ({ shares }) =>
  new Map(shares.flatMap(({ member, owned }) => listSlots(owned).map((slot) => [slot, member])));

function applyEdit(page, edit) {
  const nextPage = saveSlots(page, edit);
  return typeof nextPage === 'string' ? page : nextPage;
}

function rebalanceSlots(initialPage, round) {
  let page = applyEdit(initialPage, { type: 'balance', round });
  for (const share of page.shares) page = applyEdit(page, { type: 'yield', by: share, round });
  return applyEdit(page, { type: 'balance', round });
}

test('slots are divided evenly to within one, with the minimum number of reassignments', async () => {
  const membershipChanges = fc.array(fc.nat(7), { maxLength: 30 });
  await fc.assert(
    fc.property(fc.integer({ min: 1, max: 70 }), membershipChanges, (count, members) => {
      let page = createSlotsPage(count);
      for (const [step, memberIndex] of members.entries()) {
        const previousOwners = getOwnersBySlot(page);
        const isLeaving = page.shares.some(({ member }) => member === createClaimRef(memberIndex).member);
        page = rebalanceSlots(
          applyEdit(page, { type: isLeaving ? 'quit' : 'join', by: createClaimRef(memberIndex) }),
          step + 1,
        );
        if (page.shares.length === 0) continue;
        const owners = getOwnersBySlot(page);
        const sizes = page.shares.map(({ owned }) => listSlots(owned).length);
        expect([owners.size, sizes.reduce((a, b) => a + b)]).toEqual([count, count]);
        expect(Math.max(...sizes) - Math.min(...sizes)).toBeLessThanOrEqual(1);
        const movedCount = [...owners].filter(([slot, owner]) => previousOwners.get(slot) !== owner).length;
        const releasedCount = [...previousOwners.values()].filter(
          (owner) => owner === createClaimRef(memberIndex).member,
        ).length;
        expect(movedCount).toBe(isLeaving ? releasedCount : Math.floor(count / sizes.length));
      }
    }),
    { seed: 1 },
  );
});

const singleOwnerPage = rebalanceSlots(
  applyEdit(createSlotsPage(4), { type: 'join', by: createClaimRef(0) }),
  1,
);
const revokingPage = applyEdit(applyEdit(singleOwnerPage, { type: 'join', by: createClaimRef(1) }), {
  type: 'balance',
  round: 2,
});

test('a revoked slot stays unassigned until its owner acknowledges the round', () => {
  expect([...getOwnersBySlot(revokingPage).keys()]).toEqual([0, 1]);
  expect(saveSlots(revokingPage, { type: 'balance', round: 3 })).toBe('balanced');
});

test.each([
  ['already-sharing', singleOwnerPage, { type: 'join', by: createClaimRef(0) }],
  ['not-sharing', singleOwnerPage, { type: 'quit', by: createClaimRef(1) }],
  ['stale-round', revokingPage, { type: 'yield', by: createClaimRef(0), round: 1 }],
  ['balanced', singleOwnerPage, { type: 'balance', round: 2 }],
])('rejects with %s', (reason, page, edit) => {
  expect(saveSlots(page, edit)).toBe(reason);
});
