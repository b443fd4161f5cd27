import type { Bench } from './harness/bench.ts';
import { sumRates } from './harness/measure.ts';
import {
  callAllMembers,
  countShardPeers,
  openTabs,
  saturateMembers,
  waitUntilConnected,
} from './variants/rooms.ts';

const TAB_COUNT = 32;
const LOAD_MS = 60_000;
const BUDGET_SPEC = { units: 400, renewAfterMs: 1000, lanes: { heavy: 3, light: 1 } };

export default async function (bench: Bench): Promise<void> {
  const options = { signaling: (await bench.startServer()).signalingUrl, room: bench.createRoomSecret() };
  const tabs = await openTabs(bench, await bench.launchBrowser(), TAB_COUNT);
  const isHeavy = (index: number): boolean => index % 2 === 0;

  const startMs = performance.now();
  await Promise.all(
    tabs.map(({ call }, index) => call('joinRoom', options, BUDGET_SPEC, isHeavy(index) ? 'heavy' : 'light')),
  );
  await waitUntilConnected(tabs, undefined, 90_000);
  bench.recordMetric({
    label: `${TAB_COUNT} tabs that join concurrently are all connected`,
    value: (performance.now() - startMs) / 1000,
    unit: 's',
    atMost: 10,
  });

  const rates = await saturateMembers(tabs, 'heddle', { inFlight: 8, durationMs: LOAD_MS });
  const totalRate = sumRates(rates).perSecond;
  const heavyLaneRate = sumRates(rates.filter((_, index) => isHeavy(index))).perSecond;
  const unresponsiveEventCounts: number[] = await callAllMembers(tabs, 'getUnresponsiveEventCount');
  const directLinkCounts: number[] = await callAllMembers(tabs, 'countAlivePeers', 'direct');
  const sumCounts = (counts: number[]): number => counts.reduce((a, b) => a + b);
  const label = `${TAB_COUNT} tabs, a minute of load`;
  bench.recordMetric({
    label: `${label}: error in a 3:1 share`,
    value: Math.abs((100 * heavyLaneRate) / totalRate - 75),
    unit: 'points',
    atMost: 2,
  });
  bench.recordMetric({
    label: `${label}: quota used`,
    value: (100 * totalRate) / BUDGET_SPEC.units,
    unit: '%',
    atLeast: 95,
  });
  bench.recordMetric({
    label: `${label}: false \`PeerUnresponsive\`, joining included`,
    value: sumCounts(unresponsiveEventCounts),
    unit: '',
    atMost: 0,
  });
  bench.recordMetric({
    label: `${label}: links that are direct at its end`,
    value: (100 * sumCounts(directLinkCounts)) / sumCounts(await countShardPeers(tabs)),
    unit: '%',
  });
}
