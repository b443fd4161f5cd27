import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { createMeterPage, getMeterUsage, saveMeter, serializeMeterPage } from './meter-page.ts';

test('an amount counts for its whole window, at most a 64th longer, and in bounded space', async () => {
  const windowMs = 6_400;
  const steps = fc.array(fc.tuple(fc.nat(150), fc.nat(9)), { maxLength: 300, size: 'max' });
  await fc.assert(
    fc.property(steps, (additions) => {
      let page = createMeterPage(windowMs);
      let nowMs = 0;
      const history = [];
      const sumWithinWindow = (durationMs) =>
        history.reduce((sum, [atMs, amount]) => sum + (nowMs - atMs < durationMs ? amount : 0), 0);
      return additions.every(([gapMs, amount]) => {
        nowMs += gapMs;
        history.push([nowMs, amount]);
        page = saveMeter(page, { amount, limit: null }, nowMs);
        const usedAmount = getMeterUsage(page, nowMs);
        return (
          usedAmount >= sumWithinWindow(windowMs) &&
          usedAmount <= sumWithinWindow(windowMs + 100) &&
          page.buckets.length <= 2 * 65
        );
      });
    }),
    { seed: 1 },
  );
});

test('serializeMeterPage matches JSON.stringify', async () => {
  const uint = fc.maxSafeNat();
  const pages = fc.record({
    windowMs: uint,
    limit: fc.option(uint),
    fromMs: uint,
    buckets: fc.array(uint),
  });
  await fc.assert(
    fc.property(pages, (page) => serializeMeterPage(page) === JSON.stringify(page)),
    { seed: 1 },
  );
});

test.each([
  ['over-limit', { amount: 2, limit: 10 }],
  ['overflow', { amount: Number.MAX_SAFE_INTEGER, limit: null }],
])('rejects with %s', (reason, addition) => {
  expect(saveMeter(saveMeter(createMeterPage(100), { amount: 9, limit: 10 }, 0), addition, 99)).toBe(reason);
});
