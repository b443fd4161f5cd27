import Anthropic from '@anthropic-ai/sdk';
import OpenAI from 'openai';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { Provider } from '../../../bench/providers/provider.ts';
import { importCodeBlock, openRecipe } from './testing/recipe-fixture.ts';
import { createRecordingBudget, wrapFetch } from './testing/recording-budget.ts';

const MINUTE_MS = 60_000;
const MESSAGES = [{ role: 'user', content: 'word'.repeat(100) }];
const OPENAI_USAGE = { prompt_tokens: 100, completion_tokens: 50, total_tokens: 150 };
const ANTHROPIC_USAGE = { input_tokens: 100, cache_read_input_tokens: 9000, output_tokens: 50 };

function sendEvents(response, payloads) {
  response.setHeader('content-type', 'text/event-stream');
  for (const payload of payloads)
    response.write(`${payload.type ? `event: ${payload.type}\n` : ''}data: ${JSON.stringify(payload)}\n\n`);
  response.end();
}

function sendCompletion(response, { stream }) {
  if (!stream) return response.end(JSON.stringify({ choices: [], usage: OPENAI_USAGE }));
  sendEvents(response, [{ choices: [{ delta: { content: 'text' } }] }, { choices: [], usage: OPENAI_USAGE }]);
}

function sendMessage(response, { stream }) {
  if (!stream) return response.end(JSON.stringify({ content: [], usage: ANTHROPIC_USAGE }));
  sendEvents(response, [
    { type: 'message_start', message: { content: [], usage: { ...ANTHROPIC_USAGE, output_tokens: 1 } } },
    { type: 'message_delta', delta: {}, usage: { output_tokens: 50 } },
    { type: 'message_stop' },
  ]);
}

const sendEmptyObject = (response) => response.end('{}');
const createParameters = (stream) => ({ model: 'model', messages: MESSAGES, max_tokens: 1000, stream });
const listCharges = ({ budgetByName }) =>
  Object.values(budgetByName).map((budget) => budget.snapshot().charged);

/** `call(fixture, options)` sends one request with the client of the recipe. */
const RECIPES = {
  OpenAI: {
    source: ['docs/recipe-llm.md', 'new OpenAI', sendCompletion],
    call: ({ recipe }, options, stream) =>
      recipe.createClient('chat').chat.completions.create(createParameters(stream), options),
  },
  Anthropic: {
    source: ['docs/recipe-llm.md', 'new Anthropic', sendMessage],
    call: ({ recipe }, options, stream) =>
      recipe.anthropic.messages.create(createParameters(stream), options),
  },
  Octokit: {
    source: ['docs/recipe-http-clients.md', 'new Octokit', sendEmptyObject],
    call: ({ recipe, url }, options) =>
      recipe.octokit.request('GET /user', { baseUrl: url, request: options }),
  },
  ky: {
    source: ['docs/recipe-http-clients.md', 'ky.create', sendEmptyObject],
    call: ({ recipe, url }, options) => recipe.client(url, options).json(),
  },
  axios: {
    source: ['docs/recipe-http-clients.md', 'axios.create', sendEmptyObject],
    call: ({ recipe, url }, options) => recipe.client.get(url, options),
  },
};

async function openClient(name) {
  const fixture = await openRecipe(...RECIPES[name].source);
  const [requestBudget] = Object.values(fixture.budgetByName);
  return Object.assign(fixture, { requestBudget, call: (...args) => RECIPES[name].call(fixture, ...args) });
}

function rejectNextRequest(fixture, status, headers, body = {}) {
  const { handleRequest } = fixture;
  fixture.handleRequest = (response) => {
    fixture.handleRequest = handleRequest;
    response.writeHead(status, headers).end(JSON.stringify(body));
  };
}

test.each(Object.keys(RECIPES))('%s: a call that waits for 9 minutes is sent once', async (name) => {
  const client = await openClient(name);
  client.requestBudget.pause(MINUTE_MS);
  const pendingCall = Promise.resolve(client.call());
  while (client.requestBudget.snapshot().waiting.length === 0) await client.advanceStep();
  await client.advanceStep(9 * MINUTE_MS);
  expect(client.arrivalTimesMs).toEqual([]);
  client.requestBudget.resume();
  await client.waitForResult(pendingCall);
  expect([client.arrivalTimesMs.length, client.requestBudget.snapshot().charged]).toEqual([1, 1]);
});

test.for([
  ['OpenAI', undefined, (error) => error instanceof OpenAI.APIConnectionTimeoutError],
  ['Anthropic', undefined, (error) => error instanceof Anthropic.APIConnectionTimeoutError],
  ['ky', { timeout: 10_000 }, (error) => error.name === 'TimeoutError'],
  ['axios', { timeout: 10_000 }, (error) => error.code === 'ETIMEDOUT'],
])(
  '%s: the timeout includes the wait, and a call that times out costs nothing',
  async ([name, options, isTimeout]) => {
    const client = await openClient(name);
    client.requestBudget.pause(MINUTE_MS);
    await expect(client.waitForResult(client.call(options), MINUTE_MS)).rejects.toSatisfy(isTimeout);
    expect([client.arrivalTimesMs, client.requestBudget.snapshot().waiting]).toEqual([[], []]);
    expect(Math.max(...listCharges(client))).toBe(0);
  },
);

test.each(['OpenAI', 'Anthropic', 'Octokit'])('%s: a signal ends a waiting call', async (name) => {
  const client = await openClient(name);
  client.requestBudget.pause(MINUTE_MS);
  const controller = new AbortController();
  const pendingCall = Promise.resolve(client.call({ signal: controller.signal }));
  while (client.requestBudget.snapshot().waiting.length === 0) await client.advanceStep();
  controller.abort();
  await expect(client.waitForResult(pendingCall)).rejects.toThrow(/abort/i);
  expect([client.arrivalTimesMs, client.requestBudget.snapshot().waiting]).toEqual([[], []]);
});

test.for([
  ['OpenAI', 429, { 'x-ratelimit-remaining-tokens': 0, 'x-ratelimit-reset-tokens': '6s' }, 6000],
  ['Anthropic', 529, { 'retry-after': 6 }, 6000],
  ['Octokit', 403, {}, MINUTE_MS, { message: 'You have exceeded a secondary rate limit.' }],
  ['ky', 429, { ratelimit: '"default";r=0;t=6' }, 6000],
])(
  '%s: the retry after a %i has its own reservation, and waits for the pause',
  async ([name, status, headers, pauseMs, body]) => {
    const client = await openClient(name);
    rejectNextRequest(client, status, headers, body);
    // The client's timers run ten times as fast, so only the pause can delay the retry.
    await client.waitForResult(client.call(), 200);
    const [firstAtMs, secondAtMs] = client.arrivalTimesMs;
    expect(secondAtMs - firstAtMs).toBeGreaterThanOrEqual(pauseMs);
    expect(secondAtMs - firstAtMs).toBeLessThan(pauseMs + 1000);
    expect(client.requestBudget.snapshot().charged).toBe(2);
  },
);

describe.for([
  ['OpenAI', [2, 300], { algorithm: 'sliding-window', units: 500 }],
  ['Anthropic', [2, 200, 100], { algorithm: 'token-bucket', units: 1000 }],
])('%s', ([name, expectedCharges, requestQuota]) => {
  test('a streamed call and a JSON call are charged their usage', async () => {
    const client = await openClient(name);
    await client.waitForResult(client.call());
    const events = await client.waitForResult(
      client.call({}, true).then((stream) => Array.fromAsync(stream)),
    );
    expect(events.length).toBeGreaterThan(1);
    expect(listCharges(client)).toEqual(expectedCharges);
  });

  test('a provider that enforces its limit in each second rejects none of 60 simultaneous calls', async () => {
    const client = await openClient(name);
    const provider = new Provider(
      { requests: { ...requestQuota, windowMs: MINUTE_MS }, enforcementPeriodMs: 960 },
      0,
    );
    const { handleRequest } = client;
    client.handleRequest = (response, body, nowMs) =>
      provider.receiveCall(nowMs, 0, 0) ? handleRequest(response, body) : response.writeHead(429).end();
    await client.waitForResult(Promise.all(Array.from({ length: 60 }, () => client.call())));
    expect(provider.arrivals.map(({ isAccepted }) => isAccepted)).toEqual(Array(60).fill(true));
  });
});

test.for([
  ['OpenAI', OpenAI],
  ['Anthropic', Anthropic],
])('%s: an error of the wrapper is retried, and is the cause of the final error', async ([name, Sdk]) => {
  const client = await openClient(name);
  client.requestBudget.pause(MINUTE_MS);
  const fetch = vi.fn(
    client.requestBudget.wrapFetch(name === 'OpenAI' ? 'chat' : 'default', { maxWaitMs: 100 }),
  );
  const error = await client.waitForResult(new Sdk({ fetch }).models.list().catch((error) => error));
  expect(error).toBeInstanceOf(Sdk.APIConnectionError);
  expect([error.cause.code, fetch.mock.calls.length]).toEqual(['timeout', 3]);
});

test('ky: the inner timeout ends a request that the server does not answer', async () => {
  const client = await openClient('ky');
  client.handleRequest = () => {
    client.isServerStalled = true;
  };
  await expect(client.waitForResult(client.call(), 1000)).rejects.toMatchObject({ name: 'TimeoutError' });
  expect(client.arrivalTimesMs).toHaveLength(1);
});

test('axios: a 429 rejects its call and pauses the next, and the default adapter bypasses the budget', async () => {
  const client = await openClient('axios');
  rejectNextRequest(client, 429, { 'retry-after': 6 });
  await expect(client.waitForResult(client.call())).rejects.toMatchObject({ status: 429 });
  await client.waitForResult(client.call());
  expect(client.arrivalTimesMs[1] - client.arrivalTimesMs[0]).toBeGreaterThanOrEqual(6000);
  await client.call({ adapter: 'http' });
  expect([client.arrivalTimesMs.length, ...listCharges(client)]).toEqual([3, 2]);
});

const createGeminiError = (quotaId) => ({
  error: { status: 'RESOURCE_EXHAUSTED', details: [{ violations: [{ quotaId }] }, { retryDelay: '22s' }] },
});
const SHOPIFY_COST = {
  requestedQueryCost: 752,
  throttleStatus: { currentlyAvailable: 502, restoreRate: 100 },
};

test.for([
  ['Gemini', 429, 22_000, createGeminiError('GenerateRequestsPerMinutePerProjectPerModel')],
  ['Gemini', 429, 24 * 60 * MINUTE_MS, createGeminiError('GenerateRequestsPerDayPerProjectPerModel')],
  ['Gemini', 429, 1000, {}],
  ['Gemini', 503, 1000, {}],
  ['Gemini', 200, 0, { retryDelay: '22s' }],
  [
    'Shopify',
    200,
    2500,
    { errors: [{ extensions: { code: 'THROTTLED' } }], extensions: { cost: SHOPIFY_COST } },
  ],
  ['Shopify', 200, 0, { data: {}, extensions: { cost: SHOPIFY_COST } }],
  ['Stripe', 429, 0, { error: { code: 'lock_timeout' } }],
  ['Stripe', 429, 1000, {}, { 'stripe-rate-limited-reason': 'global-rate' }],
  ['Nominatim', 403, 60 * MINUTE_MS, {}],
  ['Nominatim', 429, 1000, {}],
])('with the hook for %s, a %i pauses for %i ms', async ([provider, status, expectedMs, body, headers]) => {
  const hooks = await importCodeBlock('docs/fetch.md', 'getGeminiPauseMs');
  // One hour into a day that has 25.
  const now = Temporal.ZonedDateTime.from('2026-11-01T01:00-07:00[America/Los_Angeles]');
  const nowSpy = vi
    .spyOn(Temporal.Now, 'zonedDateTimeISO')
    .mockImplementation((zone) => now.withTimeZone(zone));
  onTestFinished(() => nowSpy.mockRestore());
  const budget = createRecordingBudget(1000);
  const options = {
    getPauseMs: hooks[`get${provider}PauseMs`],
    fetch: async () => Response.json(body, { status, headers }),
  };
  const response = await wrapFetch(budget, 'default', options, { random: () => 1 })('http://api.test');
  expect([await response.json(), budget.warnings]).toEqual([body, []]);
  expect(budget.callLog.find(({ ms }) => ms)?.ms ?? 0).toBe(expectedMs);
});
