import { expect, test } from 'vitest';
import { computeLaneRates } from './history.ts';
import { computeTargetShares } from './lane-shares.ts';

const createLane = (lane, parent, weight, demand) => ({ lane, parent, weight, demand, earmarked: 0 });

test('target shares omit idle lanes at every depth', () => {
  const lanes = [
    createLane('acme', null, 3, 5),
    createLane('acme/chat', 'acme', 3, 0),
    createLane('acme/batch', 'acme', 1, 5),
    createLane('hobby', null, 1, 0),
    createLane('idle', null, 4, 0),
  ];
  expect(Object.fromEntries(computeTargetShares(lanes, new Map([['hobby', 2]])))).toEqual({
    acme: 0.75,
    'acme/batch': 0.75,
    hobby: 0.25,
  });
});

test('lane rates exclude the frames before a change of the spec', () => {
  const frames = [
    [1, 0],
    [1, 900],
    [2, 1_000],
    [2, 1_010],
  ].map(([revision, charged], index) => ({
    atMs: index * 1_000,
    budgets: new Map([['api', { revision, lanes: [{ lane: 'chat', parent: null, charged }] }]]),
  }));
  expect(computeLaneRates(frames, 3, 'api', 10_000).get('chat')).toBe(10);
});
