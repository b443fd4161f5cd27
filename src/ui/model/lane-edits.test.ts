import { expect, test } from 'vitest';
import { removeLane, upsertLane } from './lane-edits.ts';

const LANES = { acme: { weight: 3, lanes: { chat: 3, batch: 1 } }, acme2: 1, hobby: 1 };

test('upsertLane moves a subtree, also to a parent that is declared later', () => {
  expect(upsertLane(LANES, { parent: 'hobby', name: 'big', weight: 2 }, 'acme')).toEqual({
    acme2: 1,
    hobby: { weight: 1, lanes: { big: { weight: 2, lanes: { chat: 3, batch: 1 } } } },
  });
});

test('removeLane retains a sibling whose name has the removed name as a prefix', () => {
  expect(removeLane(LANES, 'acme')).toEqual({ acme2: 1, hobby: 1 });
});

test('edits with a duplicate path, cycle, missing parent, invalid name or empty result throw', () => {
  const draft = { parent: null, name: 'new', weight: 1 };
  expect(() => upsertLane(LANES, { ...draft, name: 'hobby' }, 'acme')).toThrow('exists already');
  expect(() => upsertLane(LANES, { ...draft, parent: 'acme/chat' }, 'acme')).toThrow('below itself');
  expect(() => upsertLane(LANES, { ...draft, parent: 'gone' })).toThrow('removed by another member');
  expect(() => upsertLane(LANES, { ...draft, name: 'a/b' })).toThrow('cannot contain');
  expect(() => removeLane({ only: 1 }, 'only')).toThrow('needs one lane');
});
