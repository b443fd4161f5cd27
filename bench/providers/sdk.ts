import OpenAI from 'openai';
import type { Call } from './workload.ts';

const PROMPT = 'Summarize this text.';
const PROMPT_TOKENS = 9;

export const createClient = (baseURL: string, fetch?: typeof globalThis.fetch) =>
  new OpenAI({ baseURL, apiKey: 'mock', maxRetries: 0, fetch });

/** Reads one streamed completion. Resolves to its token usage, or to 0 after a 429. */
export async function streamCompletion(
  openai: OpenAI,
  call: Call,
  onAccepted?: () => void,
  signal?: AbortSignal,
): Promise<number> {
  try {
    const stream = await openai.chat.completions.create(
      {
        model: 'mock',
        messages: [{ role: 'user', content: PROMPT }],
        max_completion_tokens: call.estimatedTokens - PROMPT_TOKENS,
        stream: true,
        stream_options: { include_usage: true },
      },
      {
        signal,
        headers: { 'x-mock-used-tokens': `${call.usedTokens}`, 'x-mock-duration-ms': `${call.durationMs}` },
      },
    );
    onAccepted?.();
    return (await Array.fromAsync(stream)).at(-1)?.usage?.total_tokens as number;
  } catch (error) {
    if (error instanceof OpenAI.RateLimitError) return 0;
    throw error;
  }
}

/** Loads the SDK's and Node's HTTP modules, which would otherwise delay only the first limiter's calls. */
export async function warmUpSdk(providerUrl: string): Promise<void> {
  const call: Call = { lane: 'batch', estimatedTokens: 100, usedTokens: 100, durationMs: 0 };
  await streamCompletion(createClient(providerUrl), call);
}
