import { expect, test } from 'vitest';
import { RowLog } from './row-log.ts';

test('the encoded size of a log stays bounded over 20,000 updates', () => {
  const log = new RowLog(1, 1);
  const sizes = Array.from({ length: 20_000 }, (_, index) => {
    log.appendEntries([['pocket', [`lane${index % 10}`], 1e6 + index, 0, 1e6 + index, 0]]);
    return index % 1000 === 19 ? log.encodeUpdate(0).length : 0;
  });
  expect(Math.max(...sizes)).toBeLessThan(1.6 * sizes[19]);
});
