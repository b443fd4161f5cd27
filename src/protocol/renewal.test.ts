import { expect, test } from 'vitest';
import { getNextResetMs, PERIOD_MS_MAX } from './renewal.ts';

test.each([
  ['day', undefined, '2027-01-07T23:59:59.999Z', '2027-01-08T00:00Z'],
  ['day', undefined, '2027-01-08T00:00Z', '2027-01-09T00:00Z'],
  // Days of 23 and 25 hours.
  ['day', 'America/Los_Angeles', '2027-03-14T08:00Z', '2027-03-15T07:00Z'],
  ['day', 'America/Los_Angeles', '2027-11-07T07:00Z', '2027-11-08T08:00Z'],
  // Midnight does not exist on the next day.
  ['day', 'America/Sao_Paulo', '2018-11-03T15:00Z', '2018-11-04T03:00Z'],
  // The repeated hour is a period of its own.
  ['hour', 'America/Los_Angeles', '2027-11-07T08:30Z', '2027-11-07T09:00Z'],
  ['hour', 'America/Los_Angeles', '2027-11-07T09:30Z', '2027-11-07T10:00Z'],
  ['hour', 'Asia/Kolkata', '2027-01-07T10:00Z', '2027-01-07T10:30Z'],
  ['minute', undefined, '2027-01-07T10:00:30Z', '2027-01-07T10:01Z'],
  ['month', undefined, '2027-01-31T12:00Z', '2027-02-01T00:00Z'],
  ['month', undefined, '2028-02-29T12:00Z', '2028-03-01T00:00Z'],
  ['month', 'Asia/Tokyo', '2027-12-31T15:00Z', '2028-01-31T15:00Z'],
  ['month', 'Europe/Berlin', '2027-09-30T22:00Z', '2027-10-31T23:00Z'],
])('resetEvery %s in %s: the reset after %s is at %s', (resetEvery, timeZone, time, expectedReset) => {
  const resetMs = getNextResetMs({ resetEvery, timeZone }, Date.parse(time));
  expect(new Date(resetMs)).toEqual(new Date(expectedReset));
  expect(resetMs - Date.parse(time)).toBeLessThanOrEqual(PERIOD_MS_MAX[resetEvery]);
});
