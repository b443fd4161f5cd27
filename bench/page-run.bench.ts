import type { Bench } from './harness/bench.ts';
import { interleaveRuns } from './harness/measure.ts';
import {
  callAllMembers,
  compareRates,
  createSaturationVariants,
  HEDDLE_LIMITERS,
  LARGE_BUDGET,
  LEASE_LABELS,
  type Member,
  openTabs,
  waitUntilConnected,
} from './variants/rooms.ts';

export default async function (bench: Bench): Promise<void> {
  const options = { signaling: (await bench.startServer()).signalingUrl, room: bench.createRoomSecret() };
  const tabs = await openTabs(bench, await bench.launchBrowser(), 4);
  async function joinTabs(members: Member[]): Promise<void> {
    await callAllMembers(members, 'joinRoom', options, LARGE_BUDGET);
    await callAllMembers(members, 'openInfiniteLeaseBudget', LARGE_BUDGET);
  }
  await callAllMembers(tabs, 'openSharedWorker');
  await callAllMembers(tabs, 'openWebLock');

  const firstTabOnly = tabs.slice(0, 1);
  await joinTabs(firstTabOnly);
  const singleTabRates = await interleaveRuns(
    createSaturationVariants(firstTabOnly, [...HEDDLE_LIMITERS, 'sharedWorker'], { durationMs: 300 }),
  );
  for (const name of HEDDLE_LIMITERS) {
    const label = `Page \`run\`, 1 tab, one at a time, ${LEASE_LABELS[name]}`;
    compareRates(
      bench,
      label,
      singleTabRates[name],
      'a SharedWorker counter',
      singleTabRates.sharedWorker,
      2,
    );
  }

  await joinTabs(tabs.slice(1));
  await waitUntilConnected(tabs, 'direct');
  const fourTabRates = await interleaveRuns(
    createSaturationVariants(tabs, [...HEDDLE_LIMITERS, 'sharedWorker', 'webLock'], {
      inFlight: 64,
      durationMs: 400,
    }),
  );
  for (const name of HEDDLE_LIMITERS) {
    const label = `Page \`run\`, 4 tabs, 64 in flight each, ${LEASE_LABELS[name]}`;
    compareRates(bench, label, fourTabRates[name], 'a SharedWorker counter', fourTabRates.sharedWorker, 10);
    compareRates(bench, label, fourTabRates[name], 'a Web Lock and IndexedDB', fourTabRates.webLock, 100);
  }
}
