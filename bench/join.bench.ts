import getPort from 'get-port';
import type { Bench } from './harness/bench.ts';
import { interleaveRuns, sleep } from './harness/measure.ts';
import type { JoinTimings } from './variants/joining-tab.ts';
import { callAllMembers, waitUntilConnected } from './variants/rooms.ts';

const TAB_COUNT = 8;
const BUDGET_SPEC = { units: 1000 };

async function startYjsSignaling(bench: Bench): Promise<string> {
  const port = await getPort();
  const script = new URL('../bin/server.js', import.meta.resolve('y-webrtc'));
  // The script starts the server on import, on the port in the inherited `PORT` variable.
  process.env.PORT = `${port}`;
  bench.forkModule(script);
  return `ws://localhost:${port}`;
}

export default async function (bench: Bench): Promise<void> {
  const options = { signaling: (await bench.startServer()).signalingUrl, room: bench.createRoomSecret() };
  const yjsSignaling = await startYjsSignaling(bench);
  const openTab = await bench.serveSite(new URL('./variants/joining-tab.ts', import.meta.url));
  // The joining member runs in a second browser, so it shares no storage or BroadcastChannel with the
  // existing tabs.
  const [existingBrowser, joiningBrowser] = await Promise.all([bench.launchBrowser(), bench.launchBrowser()]);
  const tabs = await Promise.all(Array.from({ length: TAB_COUNT }, () => openTab(existingBrowser)));
  await callAllMembers(tabs, 'joinYjs', yjsSignaling, options.room, true);
  await callAllMembers(tabs, 'joinRoom', options, BUDGET_SPEC);
  await callAllMembers(tabs, 'measureAdmissions', 'heddle', 1, 0);

  async function measureJoin(
    leaveExport: string,
    joinExport: string,
    ...args: unknown[]
  ): Promise<JoinTimings> {
    await waitUntilConnected(tabs, 'direct');
    const { call, page } = await openTab(joiningBrowser);
    // Waits for the CPU activity that follows a page load to end.
    await sleep(300);
    try {
      return await call(joinExport, ...args, TAB_COUNT);
    } finally {
      await call(leaveExport);
      // Clears IndexedDB, so that the next round cannot resume this identity.
      const session = await joiningBrowser.newCDPSession(page);
      await session.send('Storage.clearDataForOrigin', { origin: page.url(), storageTypes: 'indexeddb' });
      await page.close();
    }
  }
  /**
   * A y-webrtc connection occasionally fails to open. Such a round is discarded and retried up to
   * `retryCount` times.
   */
  const measureYjsJoinWithRetry = (retryCount: number): Promise<JoinTimings> =>
    measureJoin('leaveYjs', 'measureYjsJoin', yjsSignaling, options.room).catch((error) => {
      console.error(`A y-webrtc round failed with ${retryCount} retries remaining: ${error.message}`);
      return retryCount > 0 ? measureYjsJoinWithRetry(retryCount - 1) : Promise.reject(error);
    });
  const { heddle, yjs } = await interleaveRuns({
    heddle: () => measureJoin('leaveCluster', 'measureHeddleJoin', options, BUDGET_SPEC),
    yjs: () => measureYjsJoinWithRetry(3),
  });

  const compareStage = (label: string, stage: keyof JoinTimings, target?: number): void =>
    bench.recordComparison({
      label,
      baselineLabel: 'y-webrtc',
      unit: 'ms',
      better: 'lower',
      target,
      heddle: { value: heddle[stage] },
      peer: { value: yjs[stage] },
    });
  compareStage(`A joining tab is synced with each of ${TAB_COUNT} tabs`, 'syncedMs', 2);
  compareStage('The same, until it first holds the whole state', 'stateMs');
  compareStage('The same, until every link is direct', 'directMs');
}
