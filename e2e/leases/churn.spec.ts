import { getQuotaUtilization, waitForWindow } from '../budgets/measure.ts';
import type { Member } from '../support/member.ts';
import { getPeakInWindow } from '../support/mock-api.ts';
import { recordMetric } from '../support/record-metric.ts';
import { createInParallel, expect, test, waitUntil } from '../support/test.ts';

const API_LIMIT = { units: 100, windowMs: 1000 };
const BUDGET_SPEC = { units: 100, renewAfterMs: 1000, leaseMs: 2000 };
const RECOVERY_MS_MAX = BUDGET_SPEC.leaseMs + BUDGET_SPEC.renewAfterMs + 2000;
const UTILIZATION_MIN = 0.95;
const PROCESS_COUNT = 47;
const CONCURRENT_PROCESS_COUNT = 6;
const PROFILE_COUNT = 3;

test('after 50 members are killed or closed under load, the limit was never exceeded, and 95% of it is in use within leaseMs + renewAfterMs + 2 s', {
  tag: '@long',
}, async ({ spawnPeer, openProfile, openTab, mockApi }) => {
  test.slow();
  mockApi.limit = API_LIMIT;

  /** Starts a load on `member`, and resolves when the mock API has received a call from it. */
  async function startCalling<T extends Member>(member: T, loopCount: number): Promise<T> {
    await member.openBudget('api', BUDGET_SPEC);
    await member.startLoad({ url: mockApi.url, loopCount });
    await waitUntil(() => mockApi.getTotalCost({ memberId: member.self }), 20_000).toBeGreaterThan(0);
    return member;
  }

  let startedProcessCount = 0;
  async function cycleProcesses(): Promise<void> {
    while (startedProcessCount++ < PROCESS_COUNT) await (await startCalling(await spawnPeer(), 2)).kill();
  }

  async function cycleProfiles(): Promise<void> {
    for (let index = 0; index < PROFILE_COUNT; index++) {
      const context = await openProfile();
      await startCalling(await openTab({ context }), 2);
      await context.close();
    }
  }

  const stablePeers = await createInParallel(2, async () => startCalling(await spawnPeer(), 8));
  await Promise.all([createInParallel(CONCURRENT_PROCESS_COUNT, cycleProcesses), cycleProfiles()]);
  const callerIds = new Set(mockApi.getCalls().map(({ memberId }) => memberId));
  expect(callerIds.size).toBe(stablePeers.length + PROCESS_COUNT + PROFILE_COUNT);

  const recoveryCalls = mockApi.getCalls(await waitForWindow(RECOVERY_MS_MAX));
  expect(
    recordMetric('peak calls per window during recovery', getPeakInWindow(recoveryCalls, API_LIMIT.windowMs)),
  ).toBeGreaterThanOrEqual(UTILIZATION_MIN * API_LIMIT.units);
  const steadyCalls = mockApi.getCalls(await waitForWindow(3000));
  expect(recordMetric('utilization', getQuotaUtilization(steadyCalls, API_LIMIT))).toBeGreaterThanOrEqual(
    UTILIZATION_MIN,
  );
  expect(mockApi.getTotalCost({ status: 429 }), '429 responses').toBe(0);
  for (const peer of stablePeers) expect(await peer.getFailureCounts()).toEqual({});
});
