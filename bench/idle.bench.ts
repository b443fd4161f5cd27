import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import type { Browser } from '@playwright/test';
import type { Bench } from './harness/bench.ts';
import { sleep } from './harness/measure.ts';
import { readTransmittedBytes } from './harness/network-counters.ts';
import { callAllMembers, openTabs, waitUntilConnected } from './variants/rooms.ts';

const TAB_COUNT = 8;
/** Time for the initial transfers to end and the heartbeat interval to reach its idle value. */
const WARM_UP_MS = 10_000;
const MEASUREMENT_MS = 10_000;

function countModifiedFiles(directory: string, sinceMs: number): number {
  return readdirSync(directory, { recursive: true, encoding: 'utf8' }).filter(
    (path) => statSync(join(directory, path)).mtimeMs > sinceMs,
  ).length;
}

export default async function (bench: Bench): Promise<void> {
  const options = { signaling: (await bench.startServer()).signalingUrl, room: bench.createRoomSecret() };
  const profileDirectory = bench.createTempDirectory();
  const context = await bench.launchBrowser({}, profileDirectory);
  const tabs = await openTabs(bench, context, TAB_COUNT);
  await callAllMembers(tabs, 'joinRoom', options, { units: 1000, renewAfterMs: 1000 });
  await waitUntilConnected(tabs, 'direct');
  await callAllMembers(tabs, 'measureAdmissions', 'heddle', 10, 1);
  await sleep(WARM_UP_MS);

  const session = await (context.browser() as Browser).newBrowserCDPSession();
  const readCpuSeconds = async (): Promise<number> =>
    (await session.send('SystemInfo.getProcessInfo')).processInfo.reduce(
      (sum, { cpuTime }) => sum + cpuTime,
      0,
    );
  const baseline = {
    cpu: await readCpuSeconds(),
    bytes: readTransmittedBytes(),
    atMs: Date.now(),
  };
  await sleep(MEASUREMENT_MS);
  const tabSeconds = (TAB_COUNT * MEASUREMENT_MS) / 1000;

  const label = `An idle tab in a room of ${TAB_COUNT}`;
  const cpuPercent = (100 * ((await readCpuSeconds()) - baseline.cpu)) / tabSeconds;
  bench.recordMetric({
    label: `${label}: its part of the whole browser's processor time`,
    value: cpuPercent,
    unit: '% of a core',
    atMost: 1,
  });
  if (baseline.bytes !== undefined) {
    const value = ((readTransmittedBytes() ?? 0) - baseline.bytes) / 1000 / tabSeconds;
    bench.recordMetric({ label: `${label}: traffic, with all headers`, value, unit: 'kB/s', atMost: 2 });
  }
  const modifiedFileCount = countModifiedFiles(join(profileDirectory, 'Default/IndexedDB'), baseline.atMs);
  bench.recordMetric({
    label: `${label}: IndexedDB files written`,
    value: modifiedFileCount,
    unit: '',
    atMost: 0,
  });
}
