import * as v from 'valibot';
import { expect, test } from 'vitest';
import { keySyncEntries } from './key-exchange.ts';
import { packRows, unpackRows } from './key-rows.ts';

const LANE = ['default', 0, 0, 0, 0, 0, 1, 1, 0, 0];
const LANES = [LANE];

test('a row that repeats the previous one is packed as its key, and is restored from JSON', () => {
  const rows = [0, 0, 0, 500, 0].map((pauseMs, index) => [`key ${index}`, LANES, pauseMs, false]);
  const items = JSON.parse(JSON.stringify(packRows(rows)));
  expect(items).toEqual([rows[0], 'key 1', 'key 2', rows[3], rows[4]]);
  expect(v.is(keySyncEntries.reports, items)).toBe(true);
  expect(unpackRows(items)).toEqual(rows);
});

test.each([
  ['is first', ['a']],
  ['is empty', [['a', LANES, 0, false], '']],
  ['repeats two lanes', [['a', [LANE, LANE], 0, false], 'b']],
])('a request is malformed if a bare key %s', (_, items) => {
  expect(v.is(keySyncEntries.reports, items)).toBe(false);
});
