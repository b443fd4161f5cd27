import { once } from 'node:events';
import { createServer } from 'node:http';
import { Readable } from 'node:stream';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { afterAll, beforeEach, describe, expect, test, vi } from 'vitest';
import { estimateTokens, readTokenUsage } from '../../llm/index.ts';
import { createRpcHarness, getOutcome } from '../../rpc/testing/harness.ts';
import { OBSERVED_READ_AHEAD_BYTES } from './response-body.ts';
import { COPY_BACKLOG_BYTES_MAX, USAGE_TIMEOUT_MS } from './usage-reader.ts';

setFlagsFromString('--expose-gc');
const collectGarbage = runInNewContext('gc');

const RATE_SPEC = { units: 1000, renewAfterMs: 3_600_000 };
const ESTIMATED_TOKENS = 100;
const formatUsageEvents = (tokenCount) =>
  `data: {"usage":{"total_tokens":${tokenCount}}}\n\ndata: [DONE]\n\n`;
const createComment = (byteCount) => `:${'x'.repeat(byteCount)}\n`;

/** The responses of `/stream`, which stay open until a test ends them. */
let openResponses = [];
const apiServer = createServer((request, response) => {
  const { pathname, searchParams } = new URL(request.url, 'http://localhost');
  const { status = 200, ...headers } = Object.fromEntries(searchParams);
  response.writeHead(Number(status), { 'content-type': 'text/event-stream', ...headers });
  if (pathname !== '/stream') return response.end();
  response.write(createComment(0));
  openResponses.push(response);
});
await once(apiServer.listen(0, '127.0.0.1'), 'listening');
const apiUrl = `http://127.0.0.1:${apiServer.address().port}`;
beforeEach(() => {
  openResponses = [];
});
afterAll(() => apiServer.close().closeAllConnections());

describe.each(['joinCluster', 'joinClusterInProcess'])('%s', (joinMethod) => {
  async function createFixture({ tokenSpec = RATE_SPEC, tokenOptions, options } = {}) {
    const harness = await createRpcHarness();
    const cluster = await harness[joinMethod]();
    const openBudget = (name, spec) => harness.waitForResult(cluster.budget(name, spec));
    const requests = await openBudget('requests', RATE_SPEC);
    const tokens = await openBudget('tokens', tokenSpec);
    const needs = [
      { budget: requests, lane: 'default' },
      { budget: tokens, lane: 'default', cost: estimateTokens, getUsage: readTokenUsage, ...tokenOptions },
    ];
    const limitedFetch = cluster.wrapFetch(needs, options);
    /** Advances the clock only before a request is sent, so that the duration of real I/O triggers no timer. */
    const sendRequest = async (path, { maxTokens = ESTIMATED_TOKENS, signal } = {}) => {
      const arrival = once(apiServer, 'request');
      const body = JSON.stringify({ max_tokens: maxTokens });
      const response = limitedFetch(apiUrl + path, { method: 'POST', body, signal });
      await vi.waitUntil(() => Promise.race([arrival, response, harness.advanceTime(100)]), {
        timeout: 20_000,
        interval: 1,
      });
      return response;
    };
    /** Waits until the charges of the two budgets equal `expectedCharges`. */
    const expectCharges = (...expectedCharges) =>
      vi.waitFor(
        async () => {
          await harness.advanceTime(20);
          expect([requests, tokens].map((budget) => budget.snapshot().charged)).toEqual(expectedCharges);
        },
        { timeout: 20_000, interval: 5 },
      );
    return { harness, cluster, requests, tokens, limitedFetch, sendRequest, expectCharges };
  }

  test.each([40, 400])(
    'a request settles at the headers, and %i tokens at the end of the stream',
    async (usage) => {
      const { sendRequest, expectCharges } = await createFixture();
      const response = await sendRequest('/stream');
      const reader = response.body.getReader();
      expect(Buffer.from((await reader.read()).value).toString()).toBe(createComment(0));
      await expectCharges(1, 0);
      openResponses[0].end(formatUsageEvents(usage));
      await expectCharges(1, usage);
      expect(Buffer.from((await reader.read()).value).toString()).toBe(formatUsageEvents(usage));
    },
  );

  test('a call that one budget cannot admit charges neither', async () => {
    const { harness, tokens, sendRequest, expectCharges } = await createFixture({
      options: { maxWaitMs: 500 },
    });
    await harness.waitForResult(tokens.run('default', () => {}, { cost: 950 }));
    expect(await getOutcome(sendRequest('/'))).toBe('timeout');
    await expectCharges(0, 950);
  });

  test.each([
    [{}, [true, true]],
    [{ shouldPause: false }, [true, false]],
    [{ shouldPause: ({ headers }) => headers.has('x-ratelimit-global') }, [true, false]],
  ])('with %o, a 429 pauses the budgets %j until resume', async (tokenOptions, expectedStates) => {
    const { harness, requests, tokens, sendRequest, expectCharges } = await createFixture({ tokenOptions });
    await sendRequest('/?status=429&retry-after=600');
    await expectCharges(1, ESTIMATED_TOKENS);
    await harness.advanceTime(200);
    expect([requests, tokens].map((budget) => budget.snapshot().paused !== null)).toEqual(expectedStates);
    for (const budget of [requests, tokens]) budget.resume();
    expect((await sendRequest('/')).status).toBe(200);
  });

  test('an absolute reset time is read on the clock of the arbiter', async () => {
    const { harness, requests, sendRequest } = await createFixture();
    const resetTime = new Date(harness.environment.clock.wall() + 300_000).toISOString();
    harness.wallOffsetMs = 600_000;
    await harness.advanceTime(5000);
    await sendRequest(`/?status=429&date=hidden&x-ratelimit-remaining=0&x-ratelimit-reset=${resetTime}`);
    await harness.advanceTime(200);
    expect(requests.snapshot().paused.forMs).toBeGreaterThan(250_000);
  });

  if (joinMethod === 'joinCluster') return;

  test('a followed redirect is charged to the request budget only', async () => {
    const { sendRequest, expectCharges } = await createFixture({ tokenOptions: { getUsage: undefined } });
    await sendRequest('/?status=307&location=/target');
    await expectCharges(2, ESTIMATED_TOKENS);
  });

  test.each([
    ['is cancelled', (response) => response.body.cancel()],
    ['is aborted', (_, controller) => controller.abort()],
    ['loses its connection', () => openResponses[0].destroy()],
    ['has no usage', () => openResponses[0].end()],
  ])('a stream that %s is charged the estimate', async (_, endStream) => {
    // With `getPauseMs`, the body is one branch of a clone.
    const { harness, sendRequest, expectCharges } = await createFixture({
      options: { getPauseMs: () => undefined },
    });
    const controller = new AbortController();
    const response = await sendRequest('/stream', { signal: controller.signal });
    collectGarbage();
    await endStream(response, controller);
    await expectCharges(1, ESTIMATED_TOKENS);
    await vi.waitUntil(() => openResponses[0].destroyed, 20_000);
    expect([response.status, harness.logWarning.mock.calls]).toEqual([200, []]);
  });

  test('an unread stream within the read-ahead is charged its usage', async () => {
    const { sendRequest, expectCharges } = await createFixture();
    const response = await sendRequest('/stream');
    openResponses[0].end(createComment(OBSERVED_READ_AHEAD_BYTES / 2) + formatUsageEvents(40));
    await expectCharges(1, 40);
    expect(response.bodyUsed).toBe(false);
  });

  test('a longer unread stream is charged the estimate after a timeout, and stays readable', async () => {
    const { harness, tokens, sendRequest } = await createFixture();
    const response = await sendRequest('/stream');
    const text = createComment(4 * OBSERVED_READ_AHEAD_BYTES) + formatUsageEvents(40);
    openResponses[0].end(text);
    await vi.waitUntil(
      () => harness.advanceTime(USAGE_TIMEOUT_MS).then(() => tokens.snapshot().charged),
      20_000,
    );
    expect(tokens.snapshot().charged).toBe(ESTIMATED_TOKENS);
    expect((await response.text()).length).toBe(createComment(0).length + text.length);
  });

  test('an open stream that is garbage-collected is charged the estimate', async () => {
    const { tokens, sendRequest } = await createFixture();
    await sendRequest('/stream').then(() => {});
    await vi.waitUntil(() => collectGarbage() ?? tokens.snapshot().charged === ESTIMATED_TOKENS, 20_000);
  });

  test('a getUsage that never reads neither blocks the caller nor buffers the body', async () => {
    const getUsage = vi.fn(() => new Promise(() => {}));
    const { sendRequest, expectCharges } = await createFixture({ tokenOptions: { getUsage } });
    const response = await sendRequest('/stream');
    openResponses[0].end(createComment(2 * COPY_BACKLOG_BYTES_MAX));
    expect((await response.bytes()).length).toBeGreaterThan(2 * COPY_BACKLOG_BYTES_MAX);
    await expect(getUsage.mock.calls[0][0].text()).rejects.toThrow('settled');
    await expectCharges(1, ESTIMATED_TOKENS);
  });

  test.each([
    [(response) => response.json(), 'SyntaxError'],
    [() => 1.5, 'got 1.5'],
  ])('the failure of getUsage %s is logged once, and keeps the estimate', async (getUsage, expectedText) => {
    const { harness, sendRequest, expectCharges } = await createFixture({ tokenOptions: { getUsage } });
    for (const path of ['/first', '/second']) expect((await sendRequest(path)).ok).toBe(true);
    await expectCharges(2, 2 * ESTIMATED_TOKENS);
    expect(harness.logWarning.mock.calls).toEqual([[expect.stringContaining(expectedText)]]);
  });

  test('getUsage reads the body of a response that has a Node stream', async () => {
    const createResponse = () => ({
      status: 200,
      headers: new Headers({ 'content-type': 'text/event-stream' }),
      body: Readable.from([Buffer.from(formatUsageEvents(40))]),
      clone: createResponse,
    });
    const { sendRequest, expectCharges } = await createFixture({
      options: { fetch: async () => createResponse() },
    });
    expect((await sendRequest('/')).body).toBeInstanceOf(Readable);
    await expectCharges(1, 40);
  });

  test.each([
    [RATE_SPEC, 1000],
    [{ ...RATE_SPEC, lanes: { default: { max: 300 } } }, 300],
    [{ ...RATE_SPEC, lanes: { default: 1, chat: { reserved: 200 } } }, 800],
  ])('an estimate above the limit of %j reserves %i tokens', async (tokenSpec, expectedTokens) => {
    const { sendRequest, expectCharges } = await createFixture({ tokenSpec });
    await sendRequest('/', { maxTokens: 5000 });
    await expectCharges(1, expectedTokens);
  });

  test.each([{ tokenSpec: { units: 1000 } }, { tokenOptions: { getUsage: undefined } }])(
    'with %o, a cost above the limit is refused',
    async (fixtureOptions) => {
      const { sendRequest } = await createFixture(fixtureOptions);
      expect(await getOutcome(sendRequest('/', { maxTokens: 5000 }))).toBe('cost-exceeds-budget');
    },
  );

  test('invalid needs and options throw at once', async () => {
    const { cluster, requests } = await createFixture();
    const need = { budget: requests, lane: 'default' };
    for (const [needs, options, expectedText] of [
      [[], undefined, 'needs must be'],
      [[need, need], undefined, 'needs[1].budget'],
      [[{ ...need, lane: 'chat' }], undefined, 'chat'],
      [[{ ...need, cost: 0 }], undefined, 'needs[0].cost'],
      [[{ ...need, usage: readTokenUsage }], undefined, '"usage"'],
      [[need], { cost: 1 }, '"cost"'],
    ])
      expect(() => cluster.wrapFetch(needs, options)).toThrow(expectedText);
  });
});
