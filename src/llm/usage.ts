import { createParser } from 'eventsource-parser';
import { createArgumentError } from '../base/check.ts';
import { findCount, type JsonObject, parseJson, toObject } from '../base/json.ts';

/** Of a longer JSON body, only this many trailing bytes are decoded. Every provider puts the usage near the end. */
const JSON_BYTES_MAX = 256 * 1024;
/** An event can contain a whole generated image. */
const EVENT_LENGTH_MAX = 32 * 1024 * 1024;

/** Cannot match inside a JSON string, whose quotes are escaped. */
const USAGE_KEY = /"usage(?:Metadata)?"\s*:\s*\{/;
/** A usage member whose value has up to three levels of objects. */
const USAGE_MEMBER = new RegExp(`${USAGE_KEY.source}(?:[^{}]|\\{(?:[^{}]|\\{[^{}]*\\})*\\})*\\}`, 'g');

interface TokenUsage {
  inputTokens: number;
  outputTokens: number;
}

/** Returns the usage object of a response body or of a stream event. */
function findUsage(payload: unknown): JsonObject | undefined {
  // Without `alt=sse`, Gemini streams one JSON array.
  if (Array.isArray(payload))
    return findUsage(payload.findLast((element) => toObject(element).usageMetadata));
  const { usage, usageMetadata, response, message, x_groq } = toObject(payload);
  const usageObject = usage ?? usageMetadata ?? toObject(response ?? message ?? x_groq).usage;
  return usageObject ? toObject(usageObject) : undefined;
}

/** Anthropic's cache reads are omitted, because they do not count toward its limits. Those of the others do. */
function normalizeUsage(usage: JsonObject): TokenUsage | undefined {
  const promptTokens = findCount(usage.prompt_tokens, usage.input_tokens, usage.promptTokenCount);
  const outputTokens = findCount(usage.completion_tokens, usage.output_tokens, usage.candidatesTokenCount);
  const totalTokens = findCount(usage.total_tokens, usage.totalTokenCount);
  if (promptTokens === undefined && totalTokens === undefined) return undefined;
  const inputTokens =
    (promptTokens ?? Math.max(0, (totalTokens as number) - (outputTokens ?? 0))) +
    (findCount(usage.toolUsePromptTokenCount) ?? 0) +
    // A gateway in OpenAI's format includes Anthropic's cache writes in `prompt_tokens`.
    ('prompt_tokens' in usage ? 0 : (findCount(usage.cache_creation_input_tokens) ?? 0));
  // Gemini's thinking tokens are in the total, and not in `candidatesTokenCount`.
  return { inputTokens, outputTokens: Math.max(outputTokens ?? 0, (totalTokens ?? 0) - inputTokens) };
}

/** Passes each chunk of `body` to `onChunk` until that returns true. Resolves to false if the body fails before. */
async function readChunks(
  body: ReadableStream<Uint8Array>,
  onChunk: (chunk: Uint8Array) => boolean,
): Promise<boolean> {
  const reader = body.getReader();
  for (;;) {
    // A read rejects if the request was aborted or the connection was lost. The usage is then unknown.
    const result = await reader.read().catch(() => undefined);
    if (!result) return false;
    if (result.done) return true;
    if (onChunk(result.value)) {
      reader.cancel().catch(() => {});
      return true;
    }
  }
}

async function readJsonUsage(body: ReadableStream<Uint8Array>): Promise<JsonObject | undefined> {
  const chunks: Uint8Array[] = [];
  let retainedBytes = 0;
  let totalBytes = 0;
  const isComplete = await readChunks(body, (chunk) => {
    const chunkTail = chunk.subarray(-JSON_BYTES_MAX);
    chunks.push(chunkTail);
    retainedBytes += chunkTail.length;
    totalBytes += chunk.length;
    while (retainedBytes - (chunks[0] as Uint8Array).length >= JSON_BYTES_MAX)
      retainedBytes -= (chunks.shift() as Uint8Array).length;
    return false;
  });
  if (!isComplete) return undefined;
  const decoder = new TextDecoder();
  const text = chunks.map((chunk) => decoder.decode(chunk, { stream: true })).join('');
  const isTruncated = retainedBytes < totalBytes;
  return findUsage(parseJson(isTruncated ? `{${text.match(USAGE_MEMBER)?.at(-1) ?? ''}}` : text));
}

async function readEventStreamUsage(body: ReadableStream<Uint8Array>): Promise<JsonObject | undefined> {
  let usage: JsonObject = {};
  let isProvisional = true;
  let hasEnded = false;
  const parser = createParser({
    maxBufferSize: EVENT_LENGTH_MAX,
    onEvent({ event, data }) {
      if (data === '[DONE]' || event === 'message_stop') hasEnded = true;
      if (!USAGE_KEY.test(data)) return;
      const payload = toObject(parseJson(data));
      const eventUsage = findUsage(payload);
      if (!eventUsage) return;
      // Counts are cumulative. Anthropic's `message_delta` omits, or sets to null, those that have not changed.
      const changedCounts = Object.entries(eventUsage).filter(([, count]) => count !== null);
      usage = { ...usage, ...Object.fromEntries(changedCounts) };
      isProvisional = payload.type === 'message_start';
      if (/^response\.(completed|incomplete|failed)$/.test(`${payload.type}`)) hasEnded = true;
    },
    onError({ type }) {
      if (type === 'max-buffer-size-exceeded') isProvisional = hasEnded = true;
    },
  });
  const decoder = new TextDecoder();
  const isComplete = await readChunks(body, (chunk) => {
    parser.feed(decoder.decode(chunk, { stream: true }));
    return hasEnded;
  });
  return isComplete && !isProvisional ? usage : undefined;
}

async function readUsage(response: Response): Promise<TokenUsage | undefined> {
  if (typeof response?.headers?.get !== 'function')
    throw createArgumentError('response', 'a Response', response);
  const { body, headers } = response;
  const contentType = headers.get('content-type') ?? '';
  if (!body || /^(audio|image|video)\/|octet-stream/i.test(contentType)) return undefined;
  const usage = await (/event-stream/i.test(contentType) ? readEventStreamUsage : readJsonUsage)(body);
  return usage && normalizeUsage(usage);
}

/**
 * Reads the input plus output tokens from an OpenAI, Anthropic or Gemini response, in JSON or as an event stream.
 * Resolves to undefined if the response has no usage, or fails before its final usage.
 */
export async function readTokenUsage(response: Response): Promise<number | undefined> {
  const usage = await readUsage(response);
  return usage && usage.inputTokens + usage.outputTokens;
}

/** The input part of `readTokenUsage`. */
export async function readInputTokenUsage(response: Response): Promise<number | undefined> {
  return (await readUsage(response))?.inputTokens;
}

/** The output part of `readTokenUsage`. */
export async function readOutputTokenUsage(response: Response): Promise<number | undefined> {
  return (await readUsage(response))?.outputTokens;
}
