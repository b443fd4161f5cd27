import type { ServerResponse } from 'node:http';
import type { Member } from '../support/member.ts';
import { getPeakInWindow } from '../support/mock-api.ts';
import { recordMetric } from '../support/record-metric.ts';
import { expect, test, waitUntil } from '../support/test.ts';

const LEASE_MS = 2000;
/** A member stops up to 240 ms early: the renewal interval of 100 ms, and a margin of 100 ms and 2%. */
const EARLY_STOP_MS_MAX = 240;

const getWaitReasons = async (member: Member) =>
  (await member.getSnapshot()).waiting.map(({ reason }) => reason);

test('a partitioned tab and process spend until their leases end and never after, and resume when they reconnect', async ({
  openTab,
  spawnPeer,
  mockApi,
}) => {
  const spec = { units: 10, renewAfterMs: 200, leaseMs: LEASE_MS };
  const [connectedPeer, ...partitionedMembers] = await Promise.all([spawnPeer(), spawnPeer(), openTab()]);

  // Each partitioned member has its own budget, so that it holds units when the partition starts.
  async function checkPartition(member: Member, index: number): Promise<void> {
    const budget = `api${index}`;
    const load = { url: mockApi.url, budget, lane: budget };
    for (const participant of [member, connectedPeer])
      await participant.openBudget(budget, { ...spec, lanes: { [budget]: 1 } });
    await member.startLoad(load);
    await waitUntil(() => mockApi.getTotalCost({ lane: budget })).toBeGreaterThan(2 * spec.units);

    await member.setLinkShape({ offline: true });
    const partitionedAtMs = performance.now();
    await connectedPeer.startLoad(load);
    const getConnectedCalls = () => mockApi.getCalls({ memberId: connectedPeer.self, lane: budget });
    await waitUntil(() => getConnectedCalls().length).toBeGreaterThan(4 * spec.units);
    expect(getPeakInWindow(getConnectedCalls(), spec.renewAfterMs)).toBe(spec.units);
    const lastCallMs = mockApi.getCalls({ memberId: member.self }).at(-1).atMs - partitionedAtMs;
    expect(recordMetric(`ms from the partition to the last call, ${budget}`, lastCallMs)).toBeLessThan(
      LEASE_MS,
    );
    // The last call can precede the stop by one window; the second window allows for scheduling delay.
    expect(lastCallMs).toBeGreaterThan(LEASE_MS - EARLY_STOP_MS_MAX - 2 * spec.renewAfterMs);
    await waitUntil(async () => (await member.getSnapshot(budget)).waiting).toMatchObject([
      { reason: 'lease-expired' },
    ]);

    const fromMs = performance.now();
    await member.setLinkShape({});
    await waitUntil(() => mockApi.getTotalCost({ memberId: member.self, fromMs })).toBeGreaterThan(
      spec.units,
    );
    expect(getPeakInWindow(mockApi.getCalls({ lane: budget }), spec.renewAfterMs)).toBe(spec.units);
    expect(await member.getFailureCounts()).toEqual({});
  }

  await Promise.all(partitionedMembers.map(checkPartition));
});

test('a routine does not start if the lease ends while its page is frozen after the admission', {
  tag: '@untimed',
}, async ({ openTab, spawnPeer, mockApi }) => {
  const spec = { units: 1, renewAfterMs: 500, leaseMs: LEASE_MS };
  const [tab, peer] = await Promise.all([openTab(), spawnPeer()]);
  for (const member of [tab, peer]) await member.openBudget('api', spec);
  const blockingResponse = Promise.withResolvers<ServerResponse>();
  mockApi.intercept = (response, { lane }) => {
    if (lane === 'blocking') blockingResponse.resolve(response);
    return lane === 'blocking';
  };

  // A synchronous request stops the page but not its worker, which admits the second call after `renewAfterMs`.
  const pageResumed = tab.evaluate(async (url) => {
    const sendRequest = () => budgets.api.wrapFetch('default')(`${url}/?memberId=${cluster.self}`);
    await (await sendRequest()).text();
    cluster.network.shape({ offline: true });
    void sendRequest();
    await new Promise((resolve) => setTimeout(resolve, 100));
    const request = new XMLHttpRequest();
    request.open('GET', `${url}/?lane=blocking&cost=0`, false);
    request.send();
  }, mockApi.url);
  const response = await blockingResponse.promise;
  await peer.startLoad({ url: mockApi.url, loopCount: 1 });
  await waitUntil(() => mockApi.getTotalCost({ memberId: peer.self })).toBe(1);
  response.end();
  await pageResumed;

  await waitUntil(() => mockApi.getTotalCost({ memberId: peer.self })).toBeGreaterThan(1);
  expect(mockApi.getTotalCost({ memberId: tab.self }), 'calls from the tab').toBe(1);
  await waitUntil(() => getWaitReasons(tab)).toEqual(['lease-expired']);

  await tab.setLinkShape({});
  await waitUntil(() => mockApi.getTotalCost({ memberId: tab.self })).toBe(2);
  expect(getPeakInWindow(mockApi.getCalls(), spec.renewAfterMs)).toBe(spec.units);
});
