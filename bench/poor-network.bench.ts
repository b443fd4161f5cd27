import type { Bench } from './harness/bench.ts';
import { countExcessCalls } from './harness/measure.ts';
import { callAllMembers, openTabs, waitUntilConnected } from './variants/rooms.ts';

const TAB_COUNT = 4;
const LOAD_MS = 30_000;
const BUDGET_SPEC = { units: 100, renewAfterMs: 1000 };
const LINK_SHAPE = { latencyMs: 200, lossRate: 0.1 };

export default async function (bench: Bench): Promise<void> {
  const { units, renewAfterMs } = BUDGET_SPEC;
  const options = { signaling: (await bench.startServer()).signalingUrl, room: bench.createRoomSecret() };
  const tabs = await openTabs(bench, await bench.launchBrowser(), TAB_COUNT);
  await callAllMembers(tabs, 'joinRoom', options, BUDGET_SPEC);
  await waitUntilConnected(tabs, 'direct');
  await callAllMembers(tabs, 'setLinkShape', LINK_SHAPE);

  const startAtMs = Date.now() + 100;
  const load = { inFlight: 8, jobMs: 10, durationMs: LOAD_MS, startAtMs };
  const timesByTab: number[][] = await callAllMembers(tabs, 'recordAdmissionTimes', load);
  const admittedAtMs = timesByTab.flat();
  const admittedCount = admittedAtMs.filter((atMs) => atMs < startAtMs + LOAD_MS).length;
  const excessCount = countExcessCalls(admittedAtMs, BUDGET_SPEC);

  const label = `${TAB_COUNT} tabs at 200 ms and 10% loss, 30 s from a cold start`;
  bench.recordMetric({
    label: `${label}: quota used`,
    value: (100 * admittedCount * renewAfterMs) / (units * LOAD_MS),
    unit: '%',
    atLeast: 90,
  });
  bench.recordMetric({ label: `${label}: calls over the limit`, value: excessCount, unit: '', atMost: 0 });
}
