import { expect, test } from 'vitest';
import { estimateInputTokens, estimateOutputTokens, estimateTokens } from './index.ts';

const TEXT = 'word'.repeat(100);
const MESSAGES = [{ role: 'user', content: TEXT }];
const BASE64_DATA = 'A'.repeat(1_000_000);
const TOOL = { name: 'search', description: TEXT };
const TOOL_TOKENS = Math.ceil(JSON.stringify([TOOL]).length / 4);

const createRequest = (path, body) =>
  new Request(`http://api.test/v1/${path}`, { method: 'POST', body: JSON.stringify(body) });
const withParts = (...content) => ({ messages: [{ role: 'user', content }], max_tokens: 50 });

test.for([
  ['a chat completion', 'chat/completions', { messages: MESSAGES, max_completion_tokens: 50 }, 104, 50],
  ['no maximum', 'chat/completions', { messages: MESSAGES, max_tokens: null }, 104, 1024],
  ['an invalid maximum', 'chat/completions', { messages: MESSAGES, max_tokens: -3 }, 104, 1024],
  ['three choices', 'chat/completions', { messages: MESSAGES, max_tokens: 50, n: 3 }, 104, 150],
  ['tools', 'chat/completions', { messages: MESSAGES, max_tokens: 50, tools: [TOOL] }, 104 + TOOL_TOKENS, 50],
  ['Chinese text', 'chat/completions', withParts({ type: 'text', text: '漢'.repeat(1000) }), 1054, 50],
  ['Cyrillic text', 'chat/completions', withParts({ type: 'text', text: 'ж'.repeat(1000) }), 654, 50],
  [
    'an image',
    'chat/completions',
    withParts({ type: 'image_url', image_url: { url: BASE64_DATA } }),
    1604,
    50,
  ],
  [
    'a low-detail image',
    'chat/completions',
    withParts({ type: 'image_url', image_url: { detail: 'low' } }),
    89,
    50,
  ],
  [
    'audio',
    'chat/completions',
    withParts({ type: 'input_audio', input_audio: { data: BASE64_DATA } }),
    2004,
    50,
  ],
  [
    'a response',
    'responses',
    { model: 'm', input: TEXT, instructions: TEXT, max_output_tokens: 50 },
    200,
    50,
  ],
  ['a response with no maximum', 'responses', { model: 'm', input: MESSAGES }, 104, 1024],
  ['embeddings', 'embeddings', { model: 'm', input: [TEXT, TEXT] }, 200, 0],
  ['embeddings of token ids', 'embeddings', { input: [[1, 2, 3], [4]] }, 4, 0],
  ['an Anthropic message', 'messages', { system: TEXT, messages: MESSAGES, max_tokens: 50 }, 204, 50],
  ['an Anthropic image', 'messages', withParts({ type: 'image', source: { data: BASE64_DATA } }), 1604, 50],
  [
    'a PDF',
    'messages',
    withParts({ type: 'document', source: { type: 'base64', data: BASE64_DATA } }),
    20_004,
    50,
  ],
  [
    'a text document',
    'messages',
    withParts({ type: 'document', source: { type: 'text', data: TEXT } }),
    104,
    50,
  ],
  [
    'a thinking block',
    'messages',
    withParts({ type: 'thinking', thinking: TEXT, signature: BASE64_DATA }),
    104,
    50,
  ],
  [
    'Gemini content',
    'models/m:streamGenerateContent?alt=sse',
    {
      contents: [
        {
          role: 'user',
          parts: [{ text: TEXT }, { inlineData: { mimeType: 'image/png', data: BASE64_DATA } }],
        },
      ],
      systemInstruction: { parts: [{ text: TEXT }] },
      generationConfig: { maxOutputTokens: 50, candidateCount: 2 },
    },
    1804,
    100,
  ],
  [
    'Gemini embeddings',
    'models/m:batchEmbedContents',
    { requests: [{ content: { parts: [{ text: TEXT }] } }] },
    100,
    0,
  ],
  ['a token count', 'messages/count_tokens', { messages: MESSAGES }, 0, 0],
  ['an asynchronous batch', 'messages/batches', { requests: [{ params: { messages: MESSAGES } }] }, 0, 0],
  ['a null body', 'chat/completions', null, 0, 0],
])('estimates %s', async ([, path, body, inputTokens, outputTokens]) => {
  const estimates = [estimateTokens, estimateInputTokens, estimateOutputTokens].map((estimate) =>
    estimate(createRequest(path, body)),
  );
  expect(await Promise.all(estimates)).toEqual(
    [inputTokens + outputTokens, inputTokens, outputTokens].map((tokenCount) => tokenCount || 1),
  );
});

test('a request with no JSON body costs 1, and an upload is not read', async () => {
  const upload = new Request('http://api.test/v1/files', { method: 'POST', body: new FormData() });
  const malformedRequest = new Request('http://api.test', { method: 'POST', body: '{"messages":' });
  for (const request of [upload, malformedRequest, new Request('http://api.test/v1/models')])
    expect(await estimateTokens(request)).toBe(1);
  expect(upload.bodyUsed).toBe(false);
});

test('an argument that is not a Request is refused', async () => {
  await expect(estimateTokens('a prompt')).rejects.toThrow('request must be a Request; got "a prompt"');
});
