/** OpenAI-compatible mock providers: streamed chat completions, with OpenAI's rate-limit headers. */
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import { json } from 'node:stream/consumers';
import { listenOnLoopback } from '../../e2e/support/processes.ts';
import { sleep } from '../harness/measure.ts';
import { type Arrival, Provider, type ProviderSpec } from './provider.ts';

const CHARACTERS_PER_TOKEN = 4;
/** A message's role and delimiters. */
const TOKENS_PER_MESSAGE = 4;
const CONTENT_CHUNK_COUNT = 3;

interface CompletionRequest {
  model: string;
  messages: { content: string }[];
  max_completion_tokens: number;
}

const providersByUrl = new Map<string, Provider>();

/** Formats a duration as Go does, for example `12ms` or `6m0.5s`. */
function formatDuration(durationMs: number): string {
  const wholeMs = Math.ceil(durationMs);
  if (wholeMs < 1000) return `${wholeMs}ms`;
  const { hours, minutes } = Temporal.Duration.from({ milliseconds: wholeMs }).round({
    largestUnit: 'hours',
  });
  return `${hours ? `${hours}h` : ''}${hours || minutes ? `${minutes}m` : ''}${(wholeMs % 60_000) / 1000}s`;
}

function setRateLimitHeaders(response: ServerResponse, provider: Provider, nowMs: number): void {
  for (const name of ['requests', 'tokens'] as const) {
    const quota = provider[name];
    if (!quota) continue;
    const { units } = quota.spec;
    response.setHeader(`x-ratelimit-limit-${name}`, units);
    response.setHeader(
      `x-ratelimit-remaining-${name}`,
      Math.max(0, Math.floor(quota.getRemainingUnits(nowMs))),
    );
    // As at OpenAI, this is the time until the whole limit is available.
    response.setHeader(`x-ratelimit-reset-${name}`, formatDuration(quota.getWaitMs(nowMs, units)));
  }
}

/** The headers `x-mock-used-tokens` and `x-mock-duration-ms` of `request` determine the response. */
async function handleCompletion(provider: Provider, request: IncomingMessage, response: ServerResponse) {
  const { model, messages, max_completion_tokens } = (await json(request)) as CompletionRequest;
  const promptTokens = messages.reduce(
    (sum, { content }) => sum + TOKENS_PER_MESSAGE + Math.ceil(content.length / CHARACTERS_PER_TOKEN),
    0,
  );
  const estimatedTokens = promptTokens + max_completion_tokens;
  const usedTokens = Number(request.headers['x-mock-used-tokens']);
  const nowMs = Date.now();
  const endCall = provider.receiveCall(nowMs, estimatedTokens, usedTokens);
  setRateLimitHeaders(response, provider, nowMs);

  if (!endCall) {
    const waitMs = provider.getWaitMs(nowMs, estimatedTokens);
    response.writeHead(429, {
      'content-type': 'application/json',
      'retry-after': Math.ceil(waitMs / 1000),
      'retry-after-ms': Math.ceil(waitMs),
    });
    response.end(JSON.stringify({ error: { message: 'Rate limit reached.', code: 'rate_limit_exceeded' } }));
    return;
  }

  const writeChunk = (fields: object) =>
    response.write(`data: ${JSON.stringify({ object: 'chat.completion.chunk', model, ...fields })}\n\n`);
  response.writeHead(200, { 'content-type': 'text/event-stream' });
  for (let chunkIndex = 0; chunkIndex < CONTENT_CHUNK_COUNT; chunkIndex++) {
    writeChunk({ choices: [{ index: 0, delta: { content: 'text ' }, finish_reason: null }], usage: null });
    await sleep(Number(request.headers['x-mock-duration-ms']) / CONTENT_CHUNK_COUNT);
  }
  endCall(Date.now());
  writeChunk({
    choices: [],
    usage: {
      prompt_tokens: promptTokens,
      completion_tokens: usedTokens - promptTokens,
      total_tokens: usedTokens,
    },
  });
  response.end('data: [DONE]\n\n');
}

/** Starts a provider on its own port, and returns its URL. Fixed windows are aligned to `resetAtMs`. */
export async function startProvider(spec: ProviderSpec, resetAtMs: number): Promise<string> {
  const provider = new Provider(spec, resetAtMs);
  const { url } = await listenOnLoopback(
    createServer({ keepAliveTimeout: 120_000 }, (request, response) =>
      handleCompletion(provider, request, response),
    ),
  );
  providersByUrl.set(url, provider);
  return url;
}

export const getArrivals = (url: string): Arrival[] => (providersByUrl.get(url) as Provider).arrivals;
