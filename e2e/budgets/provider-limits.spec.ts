import { getPeakInWindow } from '../support/mock-api.ts';
import { expect, test, waitUntil } from '../support/test.ts';

test("two tabs and a Node peer follow a burst and a lane's max @untimed", async ({
  openTab,
  spawnPeer,
  mockApi,
}) => {
  const members = await Promise.all([openTab(), openTab(), spawnPeer()]);
  const lanes = { chat: { reserved: 2 }, batch: { max: 4 } };
  // The margin exceeds any delay of a request on a loaded machine.
  const spec = { units: 12, renewAfterMs: 2000, countFrom: 'start', marginMs: 3000, burst: 3, lanes };
  for (const member of members) await member.openBudget('api', spec);
  for (const member of members)
    for (const lane of Object.keys(lanes)) await member.startLoad({ url: mockApi.url, lane, loopCount: 2 });
  await waitUntil(() => mockApi.getTotalCost({ lane: 'batch' }), 30_000).toBeGreaterThan(4);
  const calls = mockApi.getCalls();
  expect(getPeakInWindow(calls, 500)).toBeLessThanOrEqual(3);
  expect(getPeakInWindow(calls, 2000)).toBeLessThanOrEqual(12);
  expect(getPeakInWindow(mockApi.getCalls({ lane: 'batch' }), 2000)).toBeLessThanOrEqual(4);
});
