import { getEventListeners, once } from 'node:events';
import { createServer } from 'node:http';
import { text as readText } from 'node:stream/consumers';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { afterAll, beforeEach, describe, expect, test, vi } from 'vitest';
import { systemClock } from '../../base/clock.ts';
import { READ_AHEAD_BYTES } from './response-body.ts';
import { createRecordingBudget, wrapFetch } from './testing/recording-budget.ts';

setFlagsFromString('--expose-gc');
const collectGarbage = runInNewContext('gc');
const waitUntil = (predicate) => vi.waitUntil(predicate, { timeout: 20_000, interval: 5 });

/** Responses of `/stream`, which stay open until a test ends them. */
let openResponses = [];
let receivedRequests = [];
const apiServer = createServer(async (request, response) => {
  const { pathname, searchParams } = new URL(request.url, 'http://localhost');
  receivedRequests.push({ url: request.url, tag: request.headers['x-tag'], body: await readText(request) });
  const { status = 200, bytes = 1, ...headers } = Object.fromEntries(searchParams);
  if (pathname === '/reset') return response.destroy();
  response.writeHead(Number(status), headers);
  if (pathname !== '/stream') return response.end('hello');
  response.write('x'.repeat(bytes));
  openResponses.push(response);
});
await once(apiServer.listen(0, '127.0.0.1'), 'listening');
const apiUrl = `http://127.0.0.1:${apiServer.address().port}`;

beforeEach(() => {
  [openResponses, receivedRequests] = [[], []];
});
afterAll(() => apiServer.close().closeAllConnections());

describe.each([
  ['a rate limit', 1000],
  ['a concurrency limit', 0],
])('with %s', (_, renewAfterMs) => {
  test('each request has its own reservation, even if it fails', async () => {
    const budget = createRecordingBudget(renewAfterMs);
    const limitedFetch = wrapFetch(budget, 'chat', { cost: 3 });
    await expect(limitedFetch(`${apiUrl}/reset`)).rejects.toThrow(TypeError);
    expect(await (await limitedFetch(apiUrl)).text()).toBe('hello');
    await waitUntil(() => budget.openReservationCount === 0);
    expect(budget.callLog).toEqual(Array(2).fill({ lane: 'chat', cost: 3 }));
  });

  test('a cost function can read the body without consuming it', async () => {
    const budget = createRecordingBudget(renewAfterMs);
    const limitedFetch = wrapFetch(budget, 'chat', {
      cost: async (request) => (await request.text()).length,
    });
    await limitedFetch(new Request(apiUrl, { method: 'POST', body: 'four' }));
    await limitedFetch(apiUrl, { method: 'POST', body: new Blob(['a stream']).stream(), duplex: 'half' });
    await waitUntil(() => budget.openReservationCount === 0);
    expect(receivedRequests.map(({ body }) => body)).toEqual(['four', 'a stream']);
    expect(budget.callLog.map(({ cost }) => cost)).toEqual([4, 8]);
  });

  test('arguments are read at the call, not at the admission', async () => {
    const budget = createRecordingBudget(renewAfterMs);
    const url = new URL(`${apiUrl}/first`);
    const init = { method: 'POST', headers: { 'x-tag': 'first' }, body: new URLSearchParams('n=1') };
    const response = wrapFetch(budget, 'chat')(url, init);
    url.pathname = init.headers['x-tag'] = 'second';
    init.body.set('n', '2');
    await response;
    expect(receivedRequests).toEqual([{ url: '/first', tag: 'first', body: 'n=1' }]);
  });

  test("an abort while waiting rejects with the signal's reason and sends nothing", async () => {
    const budget = createRecordingBudget(renewAfterMs);
    const controller = new AbortController();
    budget.admission = once(controller.signal, 'abort');
    const limitedFetch = wrapFetch(budget, 'chat');
    const pendingResponses = [
      limitedFetch(apiUrl, { signal: controller.signal }),
      limitedFetch(new Request(apiUrl, { signal: controller.signal })),
    ];
    controller.abort();
    for (const pendingResponse of pendingResponses)
      await expect(pendingResponse).rejects.toMatchObject({ name: 'AbortError' });
    expect([receivedRequests, budget.callLog]).toEqual([[], []]);
  });

  test('an abort propagates to the body after a garbage collection', async () => {
    const budget = createRecordingBudget(renewAfterMs);
    const controller = new AbortController();
    const pendingText = (
      await wrapFetch(budget, 'chat')(`${apiUrl}/stream`, { signal: controller.signal })
    ).text();
    collectGarbage();
    controller.abort(new Error('test abort'));
    await expect(pendingText).rejects.toThrow('test abort');
    await waitUntil(() => budget.openReservationCount === 0 && openResponses[0].destroyed);
  });

  test('an invalid request or computed cost rejects without a reservation', async () => {
    const budget = createRecordingBudget(renewAfterMs);
    await expect(wrapFetch(budget, 'chat')('no url')).rejects.toThrow(TypeError);
    for (const cost of [0, 1.5, undefined]) {
      await expect(wrapFetch(budget, 'chat', { cost: () => cost })(apiUrl)).rejects.toThrow('cost function');
    }
    expect([receivedRequests, budget.callLog]).toEqual([[], []]);
  });
});

test.each([
  [{ costs: 1 }, 'costs'],
  [{ cost: 0 }, 'cost'],
  [{ maxWaitMs: '5' }, 'maxWaitMs'],
  [{ fetch: 1 }, 'fetch'],
  [{ getUsage: 1 }, 'getUsage'],
  [{ getPauseMs: 1 }, 'getPauseMs'],
  [{ shouldPause: 'no' }, 'shouldPause'],
])('wrapFetch throws for the options %j', (options, expectedField) => {
  expect(() => wrapFetch(createRecordingBudget(0), 'chat', options)).toThrow(expectedField);
});

test('a Request keeps its method, headers and referrer', async () => {
  const innerFetch = vi.fn(fetch);
  const init = { method: 'PUT', referrer: `${apiUrl}/from`, referrerPolicy: 'origin' };
  await wrapFetch(createRecordingBudget(), 'chat', { fetch: innerFetch })(
    new Request(apiUrl, { ...init, headers: { 'x-tag': 'kept' } }),
  );
  const { method, referrer, referrerPolicy } = new Request(...innerFetch.mock.calls[0]);
  expect({ method, referrer, referrerPolicy }).toEqual(init);
  expect(receivedRequests[0].tag).toBe('kept');
});

test('waiting calls add no listeners to a shared signal', () => {
  const budget = createRecordingBudget();
  budget.admission = new Promise(() => {});
  const { signal } = new AbortController();
  for (let callIndex = 0; callIndex < 20; callIndex++) void wrapFetch(budget, 'chat')(apiUrl, { signal });
  expect(getEventListeners(signal, 'abort')).toEqual([]);
});

test('non-standard init options are passed to the inner fetch', async () => {
  const innerFetch = vi.fn(fetch);
  await wrapFetch(createRecordingBudget(), 'chat', { fetch: innerFetch })(apiUrl, {
    next: { revalidate: 5 },
  });
  expect(innerFetch.mock.calls[0][1].next).toEqual({ revalidate: 5 });
});

test.each([1000, undefined])(
  'with renewAfterMs %s, the reservation settles when the headers arrive',
  async (renewAfterMs) => {
    const budget = createRecordingBudget(renewAfterMs);
    await wrapFetch(budget, 'chat')(`${apiUrl}/stream`);
    expect([budget.openReservationCount, openResponses[0].writableEnded]).toEqual([0, false]);
  },
);

describe('a concurrency slot', () => {
  test.each([
    ['ends', () => openResponses[0].end()],
    ['fails', () => openResponses[0].destroy()],
    ['is cancelled', (reader) => reader.cancel()],
    ['is aborted by leave', (_, budget) => budget.leaveCluster()],
  ])('is held until the body %s', async (_, endBody) => {
    const budget = createRecordingBudget(0);
    const reader = (await wrapFetch(budget, 'chat')(`${apiUrl}/stream`)).body.getReader();
    await reader.read();
    openResponses[0].write('more');
    await reader.read();
    expect(budget.openReservationCount).toBe(1);
    endBody(reader, budget);
    await waitUntil(() => budget.openReservationCount === 0 && openResponses[0].destroyed);
  });

  test.each([1, 4 * READ_AHEAD_BYTES])(
    'is released when an unread stream of %i bytes is garbage-collected',
    async (bytes) => {
      const budget = createRecordingBudget(0);
      await wrapFetch(budget, 'chat')(`${apiUrl}/stream?bytes=${bytes}`).then(() => {});
      await waitUntil(() => {
        collectGarbage();
        return budget.openReservationCount === 0 && openResponses[0].destroyed;
      });
    },
  );

  test('is held while the only reference to the body is a pending read', async () => {
    const budget = createRecordingBudget(0);
    const pendingText = wrapFetch(budget, 'chat')(`${apiUrl}/stream`).then((response) => response.text());
    await waitUntil(() => openResponses.length > 0);
    for (let gcCount = 0; gcCount < 3; gcCount++) await fetch(apiUrl).then(() => collectGarbage());
    expect(budget.openReservationCount).toBe(1);
    openResponses[0].end('y');
    expect(await pendingText).toBe('xy');
  });

  test.each([200, 204, 999])(
    'is released when only the status of a small %i response is read',
    async (status) => {
      const budget = createRecordingBudget(0);
      const response = await wrapFetch(budget, 'chat')(`${apiUrl}/?status=${status}`);
      await waitUntil(() => budget.openReservationCount === 0);
      expect([response.status, response.ok]).toEqual([status, status < 300]);
      expect(await response.text()).toBe(status === 204 ? '' : 'hello');
    },
  );

  test('preserves the metadata of the response and its clones', async () => {
    const redirectTarget = encodeURIComponent('/there?status=201&content-type=text/plain');
    const response = await wrapFetch(
      createRecordingBudget(0),
      'chat',
    )(`${apiUrl}/?status=302&location=${redirectTarget}`);
    for (const responseOrClone of [response.clone().clone(), response]) {
      expect(responseOrClone).toBeInstanceOf(Response);
      expect([responseOrClone.status, responseOrClone.statusText, responseOrClone.redirected]).toEqual([
        201,
        'Created',
        true,
      ]);
      expect(responseOrClone.url).toBe(apiUrl + decodeURIComponent(redirectTarget));
      expect(await responseOrClone.blob()).toMatchObject({ type: 'text/plain', size: 5 });
    }
  });
});

describe('a 429', () => {
  test('pauses for its Retry-After before the reservation settles, and is returned to the caller', async () => {
    const budget = createRecordingBudget(1000);
    const response = await wrapFetch(budget, 'chat')(`${apiUrl}/?status=429&retry-after=7&key=secret`);
    expect(response.status).toBe(429);
    expect(budget.callLog).toEqual([
      { ms: 7000, reason: `${new URL(apiUrl).host} responded 429 with Retry-After.` },
      { lane: 'chat', cost: 1 },
    ]);
  });

  test('with no headers uses exponential backoff with jitter, which a success resets', async () => {
    const budget = createRecordingBudget(1000);
    const fetchWithStatus = (status, jitter = 1) =>
      wrapFetch(
        budget,
        'chat',
        {},
        { clock: systemClock, random: () => jitter },
      )(`${apiUrl}/?status=${status}`);
    await Promise.all([fetchWithStatus(429), fetchWithStatus(429), fetchWithStatus(429)]);
    await fetchWithStatus(429);
    await fetchWithStatus(429, 0.5);
    await fetchWithStatus(200);
    await fetchWithStatus(429, 0);
    const pauseCalls = budget.callLog.filter(({ ms }) => ms);
    expect(pauseCalls.map(({ ms }) => ms)).toEqual([1000, 1000, 1000, 2000, 3000, 500]);
    expect(pauseCalls[0].reason).toContain('no usable Retry-After');
  });
});
