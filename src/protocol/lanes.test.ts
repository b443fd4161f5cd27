import { expect, test } from 'vitest';
import { flattenLanes, nestLanes } from './lanes.ts';

test('nestLanes inverts flattenLanes, including non-ASCII names and __proto__', () => {
  const spec = JSON.parse('{"acme":{"weight":3,"lanes":{"chat":3,"__proto__":1}},"café":1}');
  expect(JSON.stringify(nestLanes(flattenLanes(spec)))).toBe(JSON.stringify(spec));
});

const cyclicSpec = { a: { weight: 1 } };
cyclicSpec.a.lanes = cyclicSpec;

test.each([
  [{}, /empty/],
  [{ a: 0 }, /weight of lanes\.a/],
  [{ a: 1.5 }, /an integer/],
  [{ 'a/b': 1 }, /no "\/"/],
  [{ a: { wieght: 2 } }, /"wieght"/],
  [{ 'cafe\u0301': 1, 'caf\u00e9': 2 }, /twice/],
  [cyclicSpec, /cycle/],
  [Object.fromEntries(Array.from({ length: 4097 }, (_, index) => [`l${index}`, 1])), /more than 4096/],
])('flattenLanes rejects invalid spec %# with a message that names the cause', (spec, expectedMessage) => {
  expect(() => flattenLanes(spec)).toThrow(expectedMessage);
});
