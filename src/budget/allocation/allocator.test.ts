import { expect, test } from 'vitest';
import { buildBudget } from '../testing/builder.ts';

function buildAllocator(options?: Parameters<typeof buildBudget>[0]) {
  const budget = buildBudget(options);
  return { ...budget, ...budget.createAllocator() };
}

test('divides the free units between backlogged lanes by weight', () => {
  const { allocator, grantedRequests, enqueueRequests, createRemoteState } = buildAllocator({
    lanes: { a: 3, b: 1 },
  });
  for (const lane of ['a', 'b']) enqueueRequests(lane, 100);
  allocator.allocateUnits(createRemoteState(), true, 'automatic');
  expect(Object.groupBy(grantedRequests, ({ lane }) => lane)).toMatchObject({
    a: { length: 75 },
    b: { length: 25 },
  });
});

test.each([
  ['manual', 0],
  ['step', 1],
  ['automatic', 5],
] as const)('mode %s grants %i of 5 requests', (mode, expectedCount) => {
  const { allocator, grantedRequests, enqueueRequests, createRemoteState } = buildAllocator();
  enqueueRequests('a', 5);
  allocator.allocateUnits(createRemoteState(), true, mode);
  expect(grantedRequests).toHaveLength(expectedCount);
});

test('transfers half of the units to a backlogged peer in the same lane', () => {
  const { account, allocator, grantedRequests, enqueueRequests, createRemoteState, createDemand } =
    buildAllocator();
  enqueueRequests('a', 100);
  allocator.allocateUnits(createRemoteState({ peer: 0 }, [createDemand('peer', 'a')]), true, 'automatic');
  expect([grantedRequests.length, account.ledger.getOrCreateRow('peer').pendingCredit]).toEqual([50, 50]);
});

test('advertised demand retains units until a request in another lane needs them', () => {
  const { account, allocator, localDemand, grantedRequests, getLane, enqueueRequests, createRemoteState } =
    buildAllocator();
  account.setAdvertisedUnits(getLane('a'), 100);
  localDemand.activateLane(getLane('a'));
  allocator.allocateUnits(createRemoteState(), true, 'automatic');
  expect(account.freeUnits).toBe(0);
  enqueueRequests('b', 1, 80);
  allocator.allocateUnits(createRemoteState(), true, 'automatic');
  expect(grantedRequests).toHaveLength(1);
});

test('a new request cannot bypass a waiting one', () => {
  const { allocator, getLane, enqueueRequests, createRemoteState } = buildAllocator();
  expect(allocator.canAdmitImmediately(getLane('a'), createRemoteState())).toBe(true);
  enqueueRequests('b', 1);
  expect(allocator.canAdmitImmediately(getLane('a'), createRemoteState())).toBe(false);
});
