import { KILOBYTES_MAX, measureSizes } from '../scripts/sizes.ts';
import type { Bench } from './harness/bench.ts';

export default async function (bench: Bench): Promise<void> {
  const sizes = await measureSizes();
  bench.recordMetric({
    label: 'The library on the page, gzipped',
    value: sizes.page,
    unit: 'kB',
    atMost: KILOBYTES_MAX.page,
  });
  bench.recordMetric({
    label: 'The library in the worker, with a server, gzipped',
    value: sizes.slimWorker,
    unit: 'kB',
    atMost: KILOBYTES_MAX.worker,
  });
  bench.recordMetric({
    label: 'The library in the worker, with no server, gzipped',
    value: sizes.worker,
    unit: 'kB',
    atMost: KILOBYTES_MAX.worker,
  });
}
