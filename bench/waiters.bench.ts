import type { Bench } from './harness/bench.ts';
import { interleaveRuns } from './harness/measure.ts';
import { startNodeRoom } from './variants/rooms.ts';

export default async function (bench: Bench): Promise<void> {
  const [{ call }] = await startNodeRoom(bench, 1, { units: 64, renewAfterMs: 0 });
  const { smallCase, largeCase, bareSmallCase, bareLargeCase } = await interleaveRuns({
    smallCase: () => call('measureQueue', 1_000, 100),
    largeCase: () => call('measureQueue', 100_000, 1),
    bareSmallCase: () => call('measurePromiseQueue', 1_000, 100),
    bareLargeCase: () => call('measurePromiseQueue', 100_000, 1),
  });
  bench.recordComparison({
    label: 'Time per request, 100,000 waiting',
    baselineLabel: 'itself with 1,000 waiting',
    unit: 'µs',
    better: 'lower',
    target: 1,
    heddle: { value: largeCase.microseconds },
    peer: { value: smallCase.microseconds },
  });
  bench.recordMetric({
    label: 'A bare array of promises: time per request at 100,000 waiting, against 1,000',
    value: bareLargeCase.microseconds / bareSmallCase.microseconds,
    unit: '×',
  });
}
