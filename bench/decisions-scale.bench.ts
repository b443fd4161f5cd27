import { execFileSync } from 'node:child_process';
import type { Bench } from './harness/bench.ts';

const ROOM_COUNT = 200;
const MEMBERS_PER_ROOM = 10;
/** Exceeds the lease duration, so that leases expire during the sample if the server is overloaded. */
const SAMPLE_MS = 7_000;

export default async function (bench: Bench): Promise<void> {
  const { signalingUrl, pid } = await bench.startServer();
  const { call } = bench.forkModule(new URL('./decisions/lightweight-members.ts', import.meta.url));
  for (let roomIndex = 0; roomIndex < ROOM_COUNT; roomIndex++)
    await call('populateRoom', signalingUrl, bench.createRoomSecret(), MEMBERS_PER_ROOM);
  await call('waitForSlotAssignments');
  const { p50Ms, p99Ms, activeLeaseCount } = await call('measureLockLatency', SAMPLE_MS);
  const residentKb = Number(execFileSync('ps', ['-o', 'rss=', '-p', `${pid}`]));

  const label = 'One instance, 2,000 members in 200 rooms';
  bench.recordMetric({
    label: `${label}: leases kept`,
    value: activeLeaseCount,
    unit: '',
    atLeast: ROOM_COUNT * MEMBERS_PER_ROOM,
  });
  bench.recordMetric({ label: `${label}: taking a lock, median`, value: p50Ms, unit: 'ms' });
  bench.recordMetric({ label: `${label}: taking a lock, p99`, value: p99Ms, unit: 'ms' });
  bench.recordMetric({ label: `${label}: resident memory`, value: residentKb / 1024, unit: 'MB' });
}
