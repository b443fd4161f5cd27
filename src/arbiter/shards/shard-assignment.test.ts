import { expect, test } from 'vitest';
import { planShardMoves, selectShard } from './shard-assignment.ts';

/** A room with `memberCounts[shardId]` members in each shard. */
function createRoom(...memberCounts) {
  return new Map(
    memberCounts.flatMap((count, shardId) =>
      Array.from({ length: count }, (_, index) => [`${shardId}-${index}`, shardId]),
    ),
  );
}

function balanceRoom(room) {
  for (let moves = planShardMoves(room); moves.size > 0; moves = planShardMoves(room))
    for (const [id, shardId] of moves) room.set(id, shardId);
  return Object.fromEntries(
    Map.groupBy(room.values(), (id) => id)
      .entries()
      .map(([id, members]) => [id, members.length]),
  );
}

test.for([
  [[], {}, 0],
  [[15], {}, 0],
  [[16], {}, 1],
  [[16, 4, 3, 1], {}, 2],
  [[16, ...Array(60).fill(4)], {}, 1],
  [[16, 7], { siblingIds: ['0-0', '1-0'] }, 1],
  [[16, 8], { siblingIds: ['1-0'] }, 2],
  [[23], { previousShardId: 0 }, 0],
  [[24], { previousShardId: 0 }, 1],
  [[2], { previousShardId: 7 }, 7],
])('in shards of %j, a member that prefers %j joins shard %i', ([memberCounts, preferences, expected]) => {
  expect(selectShard(createRoom(...memberCounts), preferences)).toBe(expected);
});

test.for([
  [[0, 8, 8], { 0: 16 }],
  [[16, 1], { 0: 16, 1: 1 }],
  [[24, 16], { 0: 24, 1: 16 }],
  [[30], { 0: 24, 1: 4, 2: 2 }],
  [[16, 1, 1, 1, 4], { 0: 16, 1: 3, 4: 4 }],
])('shards of %j are balanced to %j', ([memberCounts, expected]) => {
  const balancedCounts = balanceRoom(createRoom(...memberCounts));
  expect(Object.values(balancedCounts).sort()).toEqual(Object.values(expected).sort());
  expect(balancedCounts[0]).toBe(expected[0]);
});

test('the moves do not depend on the order of the roster', () => {
  const room = createRoom(30, 2, 2);
  expect(planShardMoves(new Map([...room].reverse()))).toEqual(planShardMoves(room));
});
