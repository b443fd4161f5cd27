import { expect, test } from 'vitest';
import { electLeaders, withPeers } from './elections.ts';

const votes = [
  { election: 'x', node: 'a', votes: 3 },
  { election: 'x', node: 'b', votes: 5 },
  { election: 'y', node: 'c', votes: 1 },
  { election: 'x', node: 'c', votes: 2 },
];
const expectedWinner = { election: 'x', leader: 'b', votes: 5, voters: 3 };

test('each election returns one row, for its winner', () => {
  expect(electLeaders(votes)).toEqual([expectedWinner, { election: 'y', leader: 'c', votes: 1, voters: 1 }]);
});

test('rowsOf receives the whole group of each item', () => {
  const rows = withPeers(
    votes,
    ({ election }) => election,
    (peers, item) => [{ v: item.votes, peers: peers.length }],
  );
  expect(rows).toEqual([
    { peers: 3, v: 3 },
    { peers: 3, v: 5 },
    { peers: 3, v: 2 },
    { peers: 1, v: 1 },
  ]);
});

test('a group below the quorum has no leader, and a node that votes twice is one voter', () => {
  expect(electLeaders(votes, { quorum: 3 })).toEqual([expectedWinner]);
  expect(electLeaders([votes[0], votes[0]], { quorum: 2 })).toEqual([]);
});

test('the earliest entry wins a tie', () => {
  expect(electLeaders(['z', 'a'].map((node) => ({ election: 'x', node, votes: 1 })))[0].leader).toBe('z');
});

test('groups are sorted by key, for numeric and string keys', () => {
  const keys = ['b', 10, '__proto__', 9, 'B', '10'];
  const getKey = (key) => key;
  expect(withPeers(keys, getKey, (_, key) => [key])).toEqual([9, 10, '10', 'B', '__proto__', 'b']);
});

test.each([
  [() => withPeers(null, String, () => []), /^items must/],
  [() => withPeers([{}], ({ key }) => key, Array.of), /^The result of keyOf/],
  [() => withPeers([1], String, () => 1), /^The result of rowsOf/],
  [() => electLeaders([{ election: 'x', node: 'a', votes: Number.NaN }]), /^votes must/],
  [() => electLeaders(votes, { quorum: 0 }), /^quorum must/],
  [() => electLeaders(votes, { qourum: 2 }), /no option "qourum"/],
])('the error names the invalid argument: %#', (call, message) => {
  expect(call).toThrow(message);
});
