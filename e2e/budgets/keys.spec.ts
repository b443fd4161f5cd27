import type { Member } from '../support/member.ts';
import { getPeakInWindow, type MockApi } from '../support/mock-api.ts';
import { createTempDirectory } from '../support/processes.ts';
import { createInParallel, expect, test, waitUntil } from '../support/test.ts';

const SPEC = { units: 3, renewAfterMs: 500 };
const KEYS = ['example.com', '__proto__', 'a b\0{c}', 'é😀'];
const PAUSED_KEY = 'paused.example.com';

/** Starts two request loops for each key. The mock API logs the key as the `lane` of a call. */
function startCrawl(member: Member, url: string, keys: string[]): Promise<void> {
  return member.evaluate(
    async ({ url, keys, spec }) => {
      const hosts = await cluster.keyedBudget('hosts', spec);
      const getKey = (request: Request) => new URL(request.url).searchParams.get('lane') as string;
      const crawl = hosts.wrapFetch('default', { getKey });
      const runRequests = async (lane: string) => {
        for (;;)
          await (await crawl(`${url}/?${new URLSearchParams({ lane, memberId: cluster.self })}`)).text();
      };
      for (const key of [...keys, ...keys]) runRequests(key).catch(({ code }) => (failures[code] = 1));
    },
    { url, keys, spec: SPEC },
  );
}

/** Checks that each key is within its limit and serves every member, and that a 429 pauses one key for all. */
async function checkCrawl(members: Member[], mockApi: MockApi): Promise<void> {
  mockApi.intercept = (response, { lane }) => {
    const headers = { 'retry-after': '600', 'access-control-expose-headers': '*' };
    return lane === PAUSED_KEY && !!response.writeHead(429, headers).end();
  };
  await members[0]?.evaluate(
    async ({ url, key, spec }) => {
      const hosts = await cluster.keyedBudget('hosts', spec);
      await hosts.get(key).wrapFetch('default')(`${url}/?lane=${key}`);
      await hosts.get('other').run('default', () => {});
    },
    { url: mockApi.url, key: PAUSED_KEY, spec: SPEC },
  );
  await Promise.all(members.map((member) => startCrawl(member, mockApi.url, [...KEYS, PAUSED_KEY])));
  for (const lane of KEYS) {
    for (const { self: memberId } of members)
      await waitUntil(() => mockApi.getTotalCost({ lane, memberId }), 20_000).toBeGreaterThan(3);
    expect(getPeakInWindow(mockApi.getCalls({ lane }), SPEC.renewAfterMs)).toBeLessThanOrEqual(SPEC.units);
  }
  expect(mockApi.getCalls({ lane: PAUSED_KEY })).toHaveLength(1);
  for (const member of members) expect(await member.getFailureCounts()).toEqual({});
}

test('tabs with no server limit each key @untimed', async ({ openTab, mockApi }) => {
  await checkCrawl(await createInParallel(2, () => openTab({ signaling: undefined })), mockApi);
});

test('Node processes limit each key @untimed', async ({ spawnPeer, mockApi }) => {
  await checkCrawl(await createInParallel(3, () => spawnPeer()), mockApi);
});

test('Node processes with no server limit each key @untimed', async ({ spawnPeer, mockApi }) => {
  const options = { signaling: undefined, dataDir: createTempDirectory() };
  await checkCrawl(await createInParallel(2, () => spawnPeer(options)), mockApi);
});
