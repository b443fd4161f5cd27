import { getMeanOverlap, getPeakInWindow, getPeakOverlap } from '../support/mock-api.ts';
import { createInParallel, expect, test } from '../support/test.ts';
import { getMaxShareError, getQuotaUtilization } from './measure.ts';

test('the mock API rejects and logs requests that exceed its limit', async ({ mockApi }) => {
  mockApi.limit = { units: 10, windowMs: 60_000 };
  await createInParallel(15, () => fetch(mockApi.url));
  expect(mockApi.getTotalCost({ status: 429 })).toBe(5);
  expect(getPeakInWindow(mockApi.getCalls(), 60_000)).toBe(15);
});

test('the metrics detect low utilization, share error and overlap', () => {
  // 50 calls per second, each open for 50 ms, alternating between two lanes.
  const calls = Array.from({ length: 400 }, (_, index) => ({
    atMs: 20 * index,
    endMs: 20 * index + 50,
    lane: index % 2 ? 'a' : 'b',
    cost: 1,
  }));
  expect(getQuotaUtilization(calls, { units: 100, windowMs: 1000 })).toBe(0.5);
  expect(getMaxShareError(calls, { a: 3 / 4, b: 1 / 4 })).toBe(25);
  expect(getPeakOverlap(calls)).toBe(3);
  expect(getMeanOverlap(calls, 1000, 2000)).toBe(2.5);
});
