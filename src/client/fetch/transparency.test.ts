import { once } from 'node:events';
import { request as createHttpRequest, createServer } from 'node:http';
import { Readable } from 'node:stream';
import { text as readText } from 'node:stream/consumers';
import { afterAll, describe, expect, test, vi } from 'vitest';
import { createRecordingBudget, wrapFetch } from './testing/recording-budget.ts';

/** Responses of `/stream`, which stay open until a test ends them. */
const openResponses = [];
const echoServer = createServer(async (request, response) => {
  const { method, url, headers } = request;
  const body = await readText(request);
  if (url === '/stream') return response.write('first', () => openResponses.push(response));
  if (url === '/redirect') response.writeHead(307, { location: '/target' });
  if (url === '/limited') response.writeHead(429, { 'retry-after': '7' });
  const echo = JSON.stringify({ method, url, headers, body });
  response.end(echo.replaceAll(/formdata-undici-\d+/g, 'boundary'));
});
await once(echoServer.listen(0, '127.0.0.1'), 'listening');
const apiUrl = `http://127.0.0.1:${echoServer.address().port}`;
afterAll(() => echoServer.close().closeAllConnections());

const waitUntil = (predicate) => vi.waitUntil(predicate, { timeout: 20_000, interval: 5 });
const POST_INIT = { method: 'POST', body: 'payload', headers: { 'x-tag': 'original' } };

class InitWithGetters {
  get method() {
    return 'PUT';
  }
  get body() {
    return 'payload';
  }
}

function createFormData() {
  const formData = new FormData();
  formData.append('file', new File(['contents'], 'name.txt'));
  return formData;
}

/** The minimum that an `AbortController` polyfill provides. */
const createPolyfillSignal = () => Object.assign(new EventTarget(), { aborted: false });

/** Like node-fetch, accepts no global `Request`, and uses Node streams for both bodies. */
async function fetchOverHttp(url, { method, headers, body, signal } = {}) {
  const request = createHttpRequest(new URL(url, apiUrl), { method, headers: { ...headers }, signal });
  if (body?.pipe) body.pipe(request);
  else request.end(body);
  const [message] = await once(request, 'response');
  return {
    status: message.statusCode,
    headers: new Headers(message.headers),
    body: message,
    json: async () => JSON.parse(await readText(message)),
  };
}

const GLOBAL_FETCH_CASES = {
  'a Request as init': () => [apiUrl, new Request(apiUrl, POST_INIT)],
  'an init with inherited properties': () => [apiUrl, Object.create(POST_INIT)],
  'an init with class getters': () => [apiUrl, new InitWithGetters()],
  'a null init': () => [apiUrl, null],
  'a Request with a referrer': () => [new Request(apiUrl, { ...POST_INIT, referrer: `${apiUrl}/from` })],
  'an init that resets the referrer of a Request': () => [
    new Request(apiUrl, { referrer: `${apiUrl}/from` }),
    { method: 'DELETE' },
  ],
  'a body that a 307 redirect sends again': () => [`${apiUrl}/redirect`, POST_INIT],
  'a FormData body': () => [apiUrl, { method: 'POST', body: createFormData() }],
  'a typed array body': () => [apiUrl, { method: 'POST', body: Buffer.from('payload').subarray(3) }],
  'a web stream body': () => [apiUrl, { method: 'POST', body: new Blob(['ab']).stream(), duplex: 'half' }],
  'headers from an iterator': () => [apiUrl, { headers: new Map([['x-tag', 'original']]).entries() }],
};
const CUSTOM_FETCH_CASES = {
  'a polyfilled signal': () => [apiUrl, { signal: createPolyfillSignal() }],
  'a relative URL': () => ['/relative'],
  'a string body and plain headers': () => [apiUrl, POST_INIT],
  'a Node stream body': () => [apiUrl, { method: 'POST', body: Readable.from([Buffer.from('payload')]) }],
  'a GET with a body': () => [apiUrl, { headers: { 'content-length': '7' }, body: 'payload' }],
};

describe.each([
  ['a rate limit', 1000, 1],
  ['a concurrency limit', 0, 1],
  ['a cost function', 1000, async (request) => 1 + (await request.text()).length],
])('with %s', (_, renewAfterMs, cost) => {
  describe.each([
    ['the global fetch', fetch, GLOBAL_FETCH_CASES],
    ['a decorated fetch', (...args) => fetch(...args), GLOBAL_FETCH_CASES],
    ['a fetch built on node:http', fetchOverHttp, CUSTOM_FETCH_CASES],
  ])('%s sends the same request through the wrapper', (_, innerFetch, cases) => {
    test.each(Object.entries(cases))('for %s', async (_, createArguments) => {
      const budget = createRecordingBudget(renewAfterMs);
      const limitedFetch = wrapFetch(budget, 'chat', { cost, fetch: innerFetch });
      const expectedEcho = await (await innerFetch(...createArguments())).json();
      expect(await (await limitedFetch(...createArguments())).json()).toEqual(expectedEcho);
      await waitUntil(() => budget.callLog.length === 1);
    });
  });
});

test('data: and blob: URLs bypass the budget and the cost function', async () => {
  const budget = createRecordingBudget(0);
  budget.run = vi.fn();
  const cost = vi.fn(() => 1);
  const limitedFetch = wrapFetch(budget, 'chat', { cost });
  const blobUrl = URL.createObjectURL(new Blob(['ab']));
  for (const input of ['data:,ab', new URL('DATA:,ab'), new Request('data:,ab'), blobUrl])
    expect(await (await limitedFetch(input)).text()).toBe('ab');
  expect([budget.run.mock.calls, cost.mock.calls]).toEqual([[], []]);
});

describe('a custom fetch', () => {
  test("receives the caller's Request object and extra arguments", async () => {
    const innerFetch = vi.fn((request) => fetch(request));
    const request = new Request(apiUrl);
    await wrapFetch(createRecordingBudget(), 'chat', { fetch: innerFetch })(request, undefined, 'extra');
    expect(innerFetch.mock.calls[0][0]).toBe(request);
    expect(innerFetch.mock.calls[0].slice(1)).toEqual([undefined, 'extra']);
  });

  test('receives the arguments as they were at the call, not at the admission', async () => {
    const limitedFetch = wrapFetch(createRecordingBudget(), 'chat', { fetch: (...args) => fetch(...args) });
    const url = new URL(`${apiUrl}/original`);
    const headers = new Headers(POST_INIT.headers);
    const body = Buffer.from('payload');
    const request = new Request(url, POST_INIT);
    const pendingResponses = [limitedFetch(url, { method: 'POST', headers, body }), limitedFetch(request)];
    url.pathname = '/changed';
    body.fill(0);
    for (const mutableHeaders of [headers, request.headers]) mutableHeaders.set('x-tag', 'changed');
    for (const response of await Promise.all(pendingResponses))
      expect(await response.json()).toMatchObject({ ...POST_INIT, url: '/original' });
  });

  test('keeps its own abort error', async () => {
    const controller = new AbortController();
    const abortError = new Error('The custom fetch was aborted.');
    const innerFetch = async () => {
      controller.abort();
      throw abortError;
    };
    const limitedFetch = wrapFetch(createRecordingBudget(), 'chat', { fetch: innerFetch });
    await expect(limitedFetch(apiUrl, { signal: controller.signal })).rejects.toBe(abortError);
  });

  test('pauses the budget on a 429 for a relative URL', async () => {
    const budget = createRecordingBudget();
    await (await wrapFetch(budget, 'chat', { fetch: fetchOverHttp })('/limited')).json();
    expect(budget.callLog[0].ms).toBe(7000);
  });
});

describe('under a concurrency limit', () => {
  test('a Node stream body holds its slot until it ends', async () => {
    const budget = createRecordingBudget(0);
    const { body } = await wrapFetch(budget, 'chat', { fetch: fetchOverHttp })('/stream');
    const pendingText = readText(body);
    await waitUntil(() => openResponses.length > 0);
    expect(budget.openReservationCount).toBe(1);
    openResponses.pop().end(' last');
    expect(await pendingText).toBe('first last');
    await waitUntil(() => budget.openReservationCount === 0);
  });

  test('the body supports a BYOB reader', async () => {
    const response = await wrapFetch(createRecordingBudget(0), 'chat')(apiUrl);
    const reader = response.body.getReader({ mode: 'byob' });
    const { value } = await reader.read(new Uint8Array(4096));
    expect(JSON.parse(Buffer.from(value).toString()).method).toBe('GET');
    expect((await reader.read(new Uint8Array(1))).done).toBe(true);
  });

  test('a Response subclass keeps its class and fields', async () => {
    class CachedResponse extends Response {
      #cacheStatus = 'hit';
      getCacheStatus() {
        return this.#cacheStatus;
      }
    }
    const budget = createRecordingBudget(0);
    const innerFetch = async (url) => new CachedResponse((await fetch(url)).body);
    const response = await wrapFetch(budget, 'chat', { fetch: innerFetch })(apiUrl);
    expect(response.getCacheStatus()).toBe('hit');
    expect((await response.clone().json()).method).toBe('GET');
    expect([(await response.json()).method, response.bodyUsed]).toEqual(['GET', true]);
    await waitUntil(() => budget.openReservationCount === 0);
  });

  test('a response whose body the custom fetch has read is returned', async () => {
    const innerFetch = async (url) => {
      const response = await fetch(url);
      return Object.assign(response, { parsedBody: await response.json() });
    };
    const response = await wrapFetch(createRecordingBudget(0), 'chat', { fetch: innerFetch })(apiUrl);
    expect(response.parsedBody.method).toBe('GET');
  });
});
