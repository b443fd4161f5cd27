import { describe, expect, test } from 'vitest';
import { readInputTokenUsage, readOutputTokenUsage, readTokenUsage } from './index.ts';

const CHAT_USAGE = {
  prompt_tokens: 30,
  completion_tokens: 12,
  total_tokens: 42,
  prompt_tokens_details: { cached_tokens: 20 },
};
const RESPONSES_USAGE = { input_tokens: 30, output_tokens: 12, total_tokens: 42 };
const ANTHROPIC_USAGE = {
  input_tokens: 10,
  cache_creation_input_tokens: 20,
  cache_read_input_tokens: 5000,
  output_tokens: 12,
};
const GEMINI_CHUNKS = [
  { usageMetadata: { promptTokenCount: 30, totalTokenCount: 30 } },
  {
    usageMetadata: {
      promptTokenCount: 30,
      candidatesTokenCount: 5,
      thoughtsTokenCount: 7,
      totalTokenCount: 42,
    },
  },
];
const MESSAGE_START = { type: 'message_start', message: { usage: { ...ANTHROPIC_USAGE, output_tokens: 1 } } };
/** Generated text that resembles a usage member. */
const DECOY_TEXT = '漢 "usage": {"total_tokens": 999}';

const formatEvent = (payload) =>
  `${payload.type ? `event: ${payload.type}\r\n` : ''}data: ${typeof payload === 'string' ? payload : JSON.stringify(payload)}\r\n\r\n`;

/** Delivers `text` in chunks of `chunkBytes`, and then fails if `hasFailure`. */
function createResponse(text, contentType, { chunkBytes = 7, hasFailure = false } = {}) {
  const bytes = Buffer.from(text);
  function* generateChunks() {
    for (let offset = 0; offset < bytes.length; offset += chunkBytes)
      yield bytes.subarray(offset, offset + chunkBytes);
    if (hasFailure) throw new TypeError('terminated');
  }
  return new Response(ReadableStream.from(generateChunks()), { headers: { 'content-type': contentType } });
}

const createEventStream = (payloads, options) =>
  createResponse(payloads.map(formatEvent).join(''), 'text/event-stream; charset=utf-8', options);
const readAllCounts = (create) =>
  Promise.all([readTokenUsage, readInputTokenUsage, readOutputTokenUsage].map((read) => read(create())));

describe.each([
  ['a small', DECOY_TEXT, 7],
  ['a large', DECOY_TEXT.repeat(40_000), 65_536],
  ['a single-chunk', DECOY_TEXT.repeat(40_000), 1e7],
])('%s JSON body', (_, text, chunkBytes) => {
  test.for([
    ['a chat completion', { usage: CHAT_USAGE }],
    ['a response', { usage: RESPONSES_USAGE, metadata: { note: DECOY_TEXT } }],
    ['embeddings', { usage: { prompt_tokens: 30, total_tokens: 30 } }, [30, 30, 0]],
    ['an Anthropic message', { usage: ANTHROPIC_USAGE }],
    ['Gemini content', GEMINI_CHUNKS[1]],
    ['an error', { error: { message: 'Rate limit reached.' } }, Array(3).fill(undefined)],
    ['invalid counts', { usage: { total_tokens: -1, prompt_tokens: '30' } }, Array(3).fill(undefined)],
  ])('of %s', async ([, fields, expectedCounts = [42, 30, 12]]) => {
    const json = JSON.stringify({ text, ...fields }, null, 2);
    expect(await readAllCounts(() => createResponse(json, 'application/json', { chunkBytes }))).toEqual(
      expectedCounts,
    );
  });

  test("of Gemini's array stream", async () => {
    const json = JSON.stringify(GEMINI_CHUNKS.map((chunk) => ({ text, ...chunk })));
    expect(await readTokenUsage(createResponse(json, 'application/json', { chunkBytes }))).toBe(42);
  });
});

const TERMINATED_STREAMS = {
  'a chat completion': [{ text: DECOY_TEXT, usage: null }, { usage: CHAT_USAGE }, '[DONE]'],
  Groq: [{ x_groq: { usage: CHAT_USAGE } }, '[DONE]'],
  'a response': [
    { type: 'response.created', response: { usage: null } },
    { type: 'response.incomplete', response: { usage: RESPONSES_USAGE } },
  ],
  Anthropic: [
    MESSAGE_START,
    { type: 'message_delta', usage: { input_tokens: null, output_tokens: 12 } },
    { type: 'message_stop' },
  ],
};

test.each(Object.entries({ ...TERMINATED_STREAMS, Gemini: GEMINI_CHUNKS }))(
  'the event stream of %s',
  async (_, payloads) => {
    expect(await readAllCounts(() => createEventStream(payloads))).toEqual([42, 30, 12]);
  },
);

test.each(Object.entries(TERMINATED_STREAMS))(
  'a failure after the last event of %s keeps the usage',
  async (_, payloads) => {
    expect(await readTokenUsage(createEventStream(payloads, { hasFailure: true }))).toBe(42);
  },
);

test.each([
  ['a stream without include_usage', () => createEventStream([{ text: DECOY_TEXT }, '[DONE]'])],
  [
    'an Anthropic stream that ends with an error',
    () => createEventStream([MESSAGE_START, { type: 'error' }]),
  ],
  ['a Gemini stream that fails', () => createEventStream(GEMINI_CHUNKS.slice(0, 1), { hasFailure: true })],
  [
    'an event of 40 MB',
    () => createEventStream([{ text: 'x'.repeat(4e7), usage: CHAT_USAGE }], { chunkBytes: 1e6 }),
  ],
  ['HTML', () => createResponse('<h1>Bad gateway</h1>', 'text/html')],
  ['no body', () => new Response(null, { status: 204 })],
])('%s has no usage', async (_, create) => {
  expect(await readTokenUsage(create())).toBeUndefined();
});
