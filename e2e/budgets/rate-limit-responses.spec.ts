import { recordMetric } from '../support/record-metric.ts';
import { createInParallel, expect, test, waitUntil, waitUntilConnected } from '../support/test.ts';

const BUDGET_SPEC = { units: 100, renewAfterMs: 1000 };

test('each attempt of a retrying client has its own reservation', { tag: '@untimed' }, async ({
  openTab,
  mockApi,
}) => {
  mockApi.intercept = (response) => {
    response.statusCode = mockApi.getTotalCost() % 2 ? 500 : 200;
    return false;
  };
  const tab = await openTab();
  await tab.openBudget('api', { units: 10 });
  const result = await tab.evaluate(async (url) => {
    let successCount = 0;
    // Only the attempt that is expected to time out has a short `maxWaitMs`.
    const sendAttempt = () =>
      budgets.api.wrapFetch('default', { maxWaitMs: successCount < 5 ? 10_000 : 300 })(url);
    try {
      for (; ; successCount++) while (!(await sendAttempt()).ok);
    } catch ({ code }) {
      return { successCount, code };
    }
  }, mockApi.url);
  expect(result).toEqual({ successCount: 5, code: 'timeout' });
  expect(mockApi.getTotalCost()).toBe(10);
});

test('Retry-After: 7 pauses existing and joining members, and a later Retry-After: 2 does not shorten the pause', async ({
  openTab,
  spawnPeer,
  mockApi,
}) => {
  const [rateLimitedTab, otherTab, peer] = await Promise.all([openTab(), openTab(), spawnPeer()]);
  const members = [rateLimitedTab, otherTab, peer];
  await waitUntilConnected(members);
  for (const member of members) await member.openBudget('api', BUDGET_SPEC);
  const pendingResponses = [];
  mockApi.intercept = (response) => pendingResponses.length < 2 && pendingResponses.push(response) > 0;
  const sendRateLimitResponse = (response, retryAfterSeconds) =>
    response
      .writeHead(429, { 'retry-after': retryAfterSeconds, 'access-control-expose-headers': 'retry-after' })
      .end();
  await rateLimitedTab.startLoad({ url: mockApi.url, loopCount: 2 });
  await waitUntil(() => pendingResponses).toHaveLength(2);

  const fromMs = performance.now();
  sendRateLimitResponse(pendingResponses[0], 7);
  for (const member of [otherTab, peer]) {
    await waitUntil(async () => (await member.getSnapshot()).paused?.reason).toContain(
      '429 with Retry-After',
    );
    await member.startLoad({ url: mockApi.url });
  }
  sendRateLimitResponse(pendingResponses[1], 2);
  const joiningTab = await openTab();
  await joiningTab.openBudget('api', BUDGET_SPEC);
  await joiningTab.startLoad({ url: mockApi.url });
  await waitUntil(async () => (await joiningTab.getSnapshot()).waiting).toMatchObject([{ reason: 'paused' }]);

  for (const { self } of [...members, joiningTab]) {
    await waitUntil(() => mockApi.getTotalCost({ memberId: self, fromMs })).toBeGreaterThan(0);
  }
  const pauseMs = recordMetric('pause duration, ms', mockApi.getCalls({ fromMs })[0].atMs - fromMs);
  expect(pauseMs).toBeGreaterThanOrEqual(7000);
  expect(pauseMs).toBeLessThan(8000);
});

test('a 429 whose Retry-After is not exposed by CORS causes a cluster-wide backoff with a reason', async ({
  openTab,
  mockApi,
}) => {
  const [caller, otherTab] = await createInParallel(2, () => openTab());
  await waitUntilConnected([caller, otherTab]);
  for (const tab of [caller, otherTab]) await tab.openBudget('api', BUDGET_SPEC);
  mockApi.intercept = (response) => {
    if (mockApi.getTotalCost() <= 2) response.setHeader('retry-after', 600).statusCode = 429;
    return false;
  };
  await caller.startLoad({ url: mockApi.url, loopCount: 1 });
  await waitUntil(async () => (await otherTab.getSnapshot()).paused?.reason).toMatch(
    /429.*backing off.*CORS/,
  );
  await waitUntil(() => mockApi.getTotalCost()).toBeGreaterThan(2);
  const [firstAtMs, secondAtMs, thirdAtMs] = mockApi.getCalls().map(({ atMs }) => atMs);
  expect(secondAtMs - firstAtMs).toBeGreaterThanOrEqual(500);
  expect(thirdAtMs - secondAtMs).toBeGreaterThanOrEqual(1000);
});

test('a fetch over two budgets charges the usage in the body, and another tab ends its pause @untimed', async ({
  openTab,
  mockApi,
}) => {
  const [caller, otherTab] = await createInParallel(2, () => openTab());
  await waitUntilConnected([caller, otherTab]);
  for (const name of ['api', 'tokens'])
    for (const tab of [caller, otherTab]) await tab.openBudget(name, { units: 1000 });
  mockApi.intercept = (response) => Boolean(response.end('{"usage":140,"pauseMs":600000}'));
  const responseBody = await caller.evaluate(async (url) => {
    const getUsage = async (response) => (await response.json()).usage;
    const needs = [
      { budget: budgets.api, lane: 'default' },
      { budget: budgets.tokens, lane: 'default', cost: 100, getUsage, shouldPause: false },
    ];
    const getPauseMs = async (response) => (await response.json()).pauseMs;
    return (await cluster.wrapFetch(needs, { getPauseMs })(url)).json();
  }, mockApi.url);
  expect(responseBody.usage).toBe(140);
  const getCharges = () =>
    otherTab.evaluate(() => [budgets.api, budgets.tokens].map((budget) => budget.snapshot().charged));
  await waitUntil(getCharges).toEqual([1, 140]);
  await waitUntil(async () => (await otherTab.getSnapshot()).paused?.reason).toContain('getPauseMs');
  await otherTab.evaluate(() => budgets.api.resume());
  await waitUntil(async () => (await caller.getSnapshot()).paused).toBeNull();
});
