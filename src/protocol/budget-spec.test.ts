import { expect, test } from 'vitest';
import { checkBudgetSpec, checkBudgetUpdate, describeDifferences, getBudgetSpec } from './budget-spec.ts';
import { applyChange, computeSpecId } from './budget-terms.ts';

test.each([
  [{ resetEvery: 'day', renewAfterMs: 1000 }, /resetEvery \("day"\) and renewAfterMs \(1000\)/],
  [{ resetEvery: 'week' }, /resetEvery must be one of .*got "week"/],
  [{ resetEvery: 'day', timeZone: 'Mars/Olympus' }, /timeZone .*"Mars\/Olympus"/],
  [{ timeZone: 'UTC' }, /timeZone .* requires resetEvery/],
  [{ algorithm: 'token-bucket' }, /algorithm .* renewAfterMs is absent/],
  [{ algorithm: 'token-bucket', resetEvery: 'day' }, /algorithm .* resetEvery is "day"/],
  [{ algorithm: 'leaky', renewAfterMs: 1 }, /algorithm must be one of/],
  [{ countFrom: 'start', renewAfterMs: 0 }, /countFrom .* renewAfterMs is 0/],
  [{ burst: 5, resetEvery: 'hour' }, /burst .* resetEvery is "hour"/],
  [{ burst: 101, renewAfterMs: 1000 }, /burst \(101\) exceeds units \(100\)/],
  [{ burst: 0, renewAfterMs: 1000 }, /burst must be an integer from 1/],
  [{ marginMs: -1, renewAfterMs: 1000 }, /marginMs must be/],
  [{ lanes: { a: { reserved: 60 }, b: { reserved: 50 } } }, /reserved \(110\) exceeds units \(100\)/],
  [{ lanes: { a: { reserved: 100 }, b: 1 } }, /leaves none for lane "b"/],
  [{ lanes: { a: { reserved: 20, max: 10 } } }, /reserved \(20\) of lane "a" exceeds max \(10\)/],
  [{ lanes: { a: { reserved: 5, lanes: { b: { reserved: 6 } } } } }, /lanes within "a"/],
  [{ lanes: { a: { max: 0 } } }, /lanes.a.max must be/],
  [
    { lanes: Object.fromEntries(Array.from({ length: 33 }, (_, index) => [index, { max: 1 }])) },
    /the maximum is 32/,
  ],
])('refuses %j', (fields, expectedMessage) => {
  expect(() => checkBudgetSpec({ units: 100, ...fields })).toThrow(expectedMessage);
});

const VALID_SPECS = [
  { units: 9, renewAfterMs: 1000, lanes: { a: 1 } },
  { units: 9, renewAfterMs: 1000, algorithm: 'token-bucket', lanes: { a: 1 } },
  { units: 9, renewAfterMs: 1000, countFrom: 'start', marginMs: 0, burst: 3, lanes: { a: 1 } },
  { units: 9, resetEvery: 'day', timeZone: 'Asia/Tokyo', lanes: { a: 1 } },
  { units: 9, renewAfterMs: 1000, lanes: { a: { weight: 1, reserved: 2, max: 5 } } },
];

test('each field survives a round trip, and distinguishes specs', () => {
  const allTerms = VALID_SPECS.map(checkBudgetSpec);
  expect(allTerms.map(getBudgetSpec)).toStrictEqual(VALID_SPECS);
  expect(new Set(allTerms.map(computeSpecId)).size).toBe(VALID_SPECS.length);
  expect(describeDifferences(allTerms[4], allTerms[1])).toEqual([
    'algorithm is token-bucket in the room, and absent here.',
    'The reserved of lane "a" is absent in the room, and 2 here.',
    'The max of lane "a" is absent in the room, and 5 here.',
  ]);
});

test.each([
  [VALID_SPECS[3], { renewAfterMs: 1000 }, VALID_SPECS[0]],
  [VALID_SPECS[3], { resetEvery: null }, { units: 9, lanes: { a: 1 } }],
  [VALID_SPECS[3], { units: 10 }, { ...VALID_SPECS[3], units: 10 }],
  [VALID_SPECS[0], { resetEvery: 'day', timeZone: 'Asia/Tokyo' }, VALID_SPECS[3]],
  [VALID_SPECS[0], { resetEvery: null }, VALID_SPECS[0]],
  [VALID_SPECS[1], { algorithm: 'sliding-window' }, VALID_SPECS[0]],
  [VALID_SPECS[2], { countFrom: 'end', marginMs: null, burst: null }, VALID_SPECS[0]],
])('updates %j with %j', (spec, update, expectedSpec) => {
  expect(getBudgetSpec(applyChange(checkBudgetSpec(spec), checkBudgetUpdate(update)))).toStrictEqual(
    expectedSpec,
  );
});
