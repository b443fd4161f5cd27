import { expect, test } from 'vitest';
import { parseInteger } from './numbers.ts';

test.each([
  [' 1,000 ', 1_000],
  ['1 000', 1_000],
  ['1\u202f000\u202f000', 1_000_000],
  ['1_000', 1_000],
  ['1’000', 1_000],
  ['1,00,000', 100_000],
  ['+25', 25],
  ['25.0', 25],
  ['1,000.00', 1_000],
  ['１２', 12],
  ['007', 7],
])('parseInteger parses %j as %i', (input, value) => {
  expect(parseInteger(input, 1)).toEqual({ value });
});

test.each([
  ['', 'Enter a number.'],
  ['0', 'Use 1 or more.'],
  ['−4', 'Use 1 or more.'],
  ['2.5', 'Use a whole number.'],
  ['1,50', 'Use a whole number.'],
  ['0,500', 'Use a whole number.'],
  ['0.500', 'Use a whole number.'],
  ['1.000', 'Leave out the point: write 1000 if you mean thousands.'],
  ['ten', 'Use digits, such as 25 or 1,000.'],
  ['1e3', 'Use digits, such as 25 or 1,000.'],
  ['9007199254740993', 'Use 9,007,199,254,740,991 or less.'],
])('parseInteger rejects %j: %s', (input, error) => {
  expect(parseInteger(input, 1)).toEqual({ error });
});
