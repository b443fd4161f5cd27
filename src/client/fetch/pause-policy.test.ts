import { describe, expect, test } from 'vitest';
import { systemClock } from '../../base/clock.ts';
import { PAUSE_MS_MAX } from './pause-rules.ts';
import { createRecordingBudget, wrapFetch } from './testing/recording-budget.ts';

const NOW_MS = Date.UTC(2026, 10, 6, 8, 49, 30);
const NOW_SECONDS = NOW_MS / 1000;
/** The first backoff, with the maximum jitter. */
const BACKOFF_MS = 1000;
const SECONDARY_MESSAGE =
  'You have exceeded a secondary rate limit. Please wait a few minutes before you try again.';

// A time zone with a large UTC offset, so that parsing a date as local time fails the tests.
process.env.TZ = 'Asia/Tokyo';

const createQuota = (remaining, reset, prefix = 'x-ratelimit') => ({
  [`${prefix}-remaining`]: `${remaining}`,
  [`${prefix}-reset`]: `${reset}`,
});
const createGitHubQuota = (remaining, resource = 'core') => ({
  ...createQuota(remaining, NOW_SECONDS + 300),
  'x-ratelimit-resource': resource,
});
const createOpenAiQuota = (unit, limit, remaining, reset) => ({
  [`x-ratelimit-limit-${unit}`]: `${limit}`,
  [`x-ratelimit-remaining-${unit}`]: `${remaining}`,
  [`x-ratelimit-reset-${unit}`]: reset,
});
const createAnthropicQuota = (unit, limit, remaining) => ({
  [`anthropic-ratelimit-${unit}-limit`]: `${limit}`,
  ...createQuota(remaining, '2026-11-06T08:50:30Z', `anthropic-ratelimit-${unit}`),
});

/** Returns the pause that one response causes. The device's clock is 10 minutes ahead of the arbiter's. */
async function measurePauseMs(status, headers, { body = null, elapsedMs = 0, budget, ...options } = {}) {
  budget ??= createRecordingBudget(1000);
  budget.callLog = [];
  let nowMs = 0;
  const innerFetch = async () => {
    nowMs += elapsedMs;
    return new Response(body && JSON.stringify(body), { status, headers });
  };
  const host = {
    clock: { ...systemClock, now: () => nowMs, wall: () => NOW_MS + 600_000 },
    random: () => 1,
    getArbiterTimeMs: async () => NOW_MS,
  };
  const response = await wrapFetch(
    budget,
    'chat',
    { ...options, fetch: innerFetch },
    host,
  )('http://api.test');
  expect(await response.text()).toBe(body ? JSON.stringify(body) : '');
  return budget.callLog.find(({ ms }) => ms)?.ms ?? 0;
}

const RESPONSE_ROWS = {
  'Retry-After': [
    [429, { 'retry-after': '7' }, 7000],
    [429, { 'retry-after': '0.25' }, 250],
    [429, { 'retry-after': '7, 7' }, 7000],
    [429, { 'retry-after': 'Fri, 06 Nov 2026 08:49:37 GMT' }, 7000],
    [429, { 'retry-after': 'Friday, 06-Nov-26 08:49:37 GMT' }, 7000],
    [429, { 'retry-after': 'Fri Nov  6 08:49:37 2026' }, 7000],
    [429, { 'retry-after': 'Fri, 06 Nov 2026 07:00:09 GMT', date: 'Fri, 06 Nov 2026 07:00:00 GMT' }, 9000],
    [429, { 'retry-after': '9'.repeat(400) }, PAUSE_MS_MAX],
    ...['', '0', '-5', 'tomorrow', 'Fri, 06 Nov 2026 08:00:00 GMT'].map((headerValue) => [
      429,
      { 'retry-after': headerValue },
      BACKOFF_MS,
    ]),
    [503, { 'retry-after': '120' }, 120_000],
    [200, { ...createQuota(9, 5), 'retry-after': '5' }, 0],
    ...[200, 202, 301, 500].map((status) => [status, { 'retry-after': '5' }, 0]),
  ],
  OpenAI: [
    [429, { 'retry-after-ms': '120.5', 'retry-after': '1' }, 121],
    [429, { 'retry-after-ms': 'soon', 'retry-after': '1' }, 1000],
    [429, {}, BACKOFF_MS],
    [503, {}, BACKOFF_MS],
    [429, createOpenAiQuota('requests', 5000, 0, '12ms'), 12],
    [
      429,
      { ...createOpenAiQuota('requests', 60, 59, '1s'), ...createOpenAiQuota('tokens', 1e5, 0, '6m0s') },
      360_000,
    ],
    [
      429,
      { ...createOpenAiQuota('requests', 60, 0, '2s'), ...createOpenAiQuota('tokens', 1e5, 900, '6m0s') },
      2000,
    ],
    [429, { ...createOpenAiQuota('tokens', 1e5, 0, '6m0s'), 'retry-after': '3' }, 3000],
    [429, createOpenAiQuota('tokens', 1e5, 900, '59s'), 59_000, { cost: 1000 }],
    [429, createOpenAiQuota('tokens', 1e5, 900, '59s'), BACKOFF_MS, { cost: 900 }],
    [429, createOpenAiQuota('requests', 200, 0, '24h0m0s'), 600_000],
    [429, createOpenAiQuota('requests', 24, 0, '24h0m0s'), 3_600_000],
    [200, createOpenAiQuota('requests', 500, 0, '1m0s'), 120],
    [200, createOpenAiQuota('requests', 500, 0, '1m0s'), 0, { elapsedMs: 1500 }],
    [200, createOpenAiQuota('tokens', 30_000, 0, '1m0s'), 2, { cost: 1000 }],
    [200, createOpenAiQuota('tokens', 30_000, 10, '1m0s'), 0, { cost: 1000 }],
    [200, createOpenAiQuota('requests', 'unknown', 0, '1m0s'), 1000],
    [200, createOpenAiQuota('tokens', -1, -1, '0'), 0],
  ],
  Anthropic: [
    [429, { ...createAnthropicQuota('requests', 50, 0), 'retry-after': '2' }, 2000],
    ...['requests', 'tokens', 'input-tokens', 'output-tokens'].map((unit) => [
      429,
      createAnthropicQuota(unit, 50, 0),
      60_000,
    ]),
    [429, createAnthropicQuota('requests', 50, 49), BACKOFF_MS],
    [200, createAnthropicQuota('requests', 50, 0), 1200],
    [529, {}, BACKOFF_MS],
    [529, { 'retry-after': '4' }, 4000],
  ],
  Groq: [
    [429, { ...createOpenAiQuota('requests', 14_400, 14_370, '2m59.56s'), 'retry-after': '2' }, 2000],
    [429, createOpenAiQuota('requests', 14_400, 0, '2m59.56s'), 179_560],
    [429, createOpenAiQuota('tokens', 18_000, 0, '7.66s'), 7660],
    [200, createOpenAiQuota('requests', 14_400, 0, '24h'), 6000],
    [498, {}, BACKOFF_MS],
  ],
  GitHub: [
    ...[200, 304, 403, 404, 429].map((status) => [status, createGitHubQuota(0), 300_000]),
    [200, createGitHubQuota(0, 'graphql'), 300_000, { elapsedMs: 5000 }],
    [403, { ...createGitHubQuota(0), date: 'Fri, 06 Nov 2026 08:50:00 GMT' }, 270_000],
    [200, { ...createGitHubQuota(0), age: '40' }, 0],
    [200, createGitHubQuota(1), 0],
    [200, createQuota(0, NOW_SECONDS - 1), 0],
    [403, createQuota(0, NOW_SECONDS - 1), BACKOFF_MS],
    [403, { ...createGitHubQuota(4966), 'retry-after': '90' }, 90_000],
    [200, { ...createGitHubQuota(4966, 'graphql'), 'retry-after': '90' }, 90_000],
    [429, createGitHubQuota(4966), 60_000],
    [429, {}, 60_000, { body: { message: SECONDARY_MESSAGE } }],
    [403, createGitHubQuota(4966), 60_000, { body: { message: SECONDARY_MESSAGE } }],
    [200, createGitHubQuota(4966, 'graphql'), 60_000, { body: { errors: [{ message: SECONDARY_MESSAGE }] } }],
    [200, createGitHubQuota(4966, 'graphql'), 0, { body: { data: { message: SECONDARY_MESSAGE } } }],
    [200, createGitHubQuota(4966, 'graphql'), 0, { body: { data: 'x'.repeat(100_000) } }],
    [403, createGitHubQuota(4966), 0, { body: { message: 'Resource not accessible by integration' } }],
    [403, {}, 0],
  ],
  Discord: [
    [
      429,
      { ...createQuota(0, 1470173023.123), 'x-ratelimit-reset-after': '64.57', 'retry-after': '65' },
      65_000,
    ],
    [200, { ...createQuota(0, 1470173023.123), 'x-ratelimit-reset-after': '64.57' }, 64_570],
    [200, createQuota(0, NOW_SECONDS + 1.5), 1500],
  ],
  Slack: [[429, { 'retry-after': '30' }, 30_000]],
  Shopify: [
    [429, { 'x-shopify-shop-api-call-limit': '40/40', 'retry-after': '2.0' }, 2000],
    [200, { 'x-shopify-shop-api-call-limit': '40/40' }, 500],
    [200, { 'x-shopify-shop-api-call-limit': '32/40' }, 0],
  ],
  Stripe: [[429, { 'stripe-rate-limited-reason': 'global-rate' }, BACKOFF_MS]],
  Reddit: [
    [429, createQuota('0.0', 12), 12_000],
    [200, createQuota('0.0', 12), 12_000],
    [200, createQuota('99.0', 12), 0],
  ],
  X: [
    [429, createQuota(0, NOW_SECONDS + 900, 'x-rate-limit'), 900_000],
    [429, createQuota(0, NOW_MS + 1500, 'x-rate-limit'), 1500],
    [429, createQuota(847, NOW_SECONDS + 900, 'x-rate-limit'), BACKOFF_MS],
  ],
  IETF: [
    [429, { ratelimit: '"default";r=0;t=50', 'ratelimit-policy': '"default";q=100;w=60' }, 50_000],
    [200, { ratelimit: '"burst";r=0;t=5, "hourly";r=0;t=50, "daily";r=9;t=9000' }, 50_000],
    [200, { ratelimit: '"a;r=0;t=9";r=50;t=30;pk=:cHsdsRa894==:' }, 0],
    [200, { ratelimit: '"default";r=0;t=1' }, 0, { elapsedMs: 1500 }],
    [503, { ratelimit: '"default";r=0;t=50', 'retry-after': '20' }, 20_000],
    [429, { ratelimit: 'limit=100, remaining=0, reset=50' }, 50_000],
    [429, createQuota(0, 6, 'ratelimit'), 6000],
    [200, createQuota(9, 6, 'ratelimit'), 0],
    [429, { ratelimit: '"unterminated;r=0;t=50' }, BACKOFF_MS],
  ],
};

describe.each(Object.entries(RESPONSE_ROWS))('%s', (_, rows) => {
  test.for(rows)('%i with %j pauses for %i ms (row %#)', async ([status, headers, expectedMs, options]) => {
    expect(await measurePauseMs(status, headers, options)).toBe(expectedMs);
  });
});

test('consecutive secondary limits double the pause', async () => {
  const budget = createRecordingBudget(1000);
  for (const expectedMs of [60_000, 120_000, 240_000])
    expect(await measurePauseMs(429, createGitHubQuota(10), { budget })).toBe(expectedMs);
});

test('a test double of fetch may return a response with no headers', async () => {
  const response = { ok: true, status: 200 };
  const limitedFetch = wrapFetch(createRecordingBudget(1000), 'chat', { fetch: async () => response });
  expect(await limitedFetch('http://api.test')).toBe(response);
});

test('a 403 whose body stalls is returned after a timeout, with its body intact', async () => {
  const { readable, writable } = new TransformStream();
  const options = { fetch: async () => new Response(readable, { status: 403 }) };
  const clock = { ...systemClock, after: (_delayMs, callback) => systemClock.after(0, callback) };
  const response = await wrapFetch(createRecordingBudget(1000), 'chat', options, { clock })(
    'http://api.test',
  );
  void new Blob(['forbidden']).stream().pipeTo(writable);
  expect(await response.text()).toBe('forbidden');
});

describe('getPauseMs', () => {
  test.each([
    [429, 0, 0],
    [429, undefined, 7000],
    [429, 250, 250],
    [200, 250, 250],
  ])('for status %i, the result %s pauses for %i ms', async (status, result, expectedMs) => {
    const getPauseMs = async (response) => (await response.json()).result;
    expect(await measurePauseMs(status, { 'retry-after': '7' }, { getPauseMs, body: { result } })).toBe(
      expectedMs,
    );
  });

  test.each([
    [(response) => response.json(), 'SyntaxError'],
    [() => -1, 'got -1'],
    [() => '5', 'got "5"'],
  ])('%s is reported, and the built-in rules apply', async (getPauseMs, expectedText) => {
    const budget = createRecordingBudget(1000);
    expect(await measurePauseMs(429, { 'retry-after': '7' }, { getPauseMs, budget })).toBe(7000);
    expect(budget.warnings).toEqual([expect.stringContaining(expectedText)]);
  });
});
