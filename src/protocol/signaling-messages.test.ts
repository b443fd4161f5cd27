import * as v from 'valibot';
import { expect, it } from 'vitest';
import { parseJson } from './signaling-messages.ts';

it('returns undefined for invalid JSON and for a schema mismatch', () => {
  expect(['{', '"1"', '1'].map((text) => parseJson(v.number(), text))).toEqual([undefined, undefined, 1]);
});

it('propagates an exception from the schema', () => {
  const ThrowingSchema = v.custom(() => {
    throw new TypeError('injected error');
  });
  expect(() => parseJson(ThrowingSchema, '1')).toThrow('injected error');
});
