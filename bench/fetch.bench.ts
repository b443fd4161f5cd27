/** The CPU time that `wrapFetch` and `heddle/llm` add to a call. The API is a function, so no time is spent on I/O. */
import type { Bench } from './harness/bench.ts';
import { loadHeddle, loadLlm } from './harness/load-build.ts';
import { interleaveRuns, runLoad } from './harness/measure.ts';

const API_URL = 'http://api.test/v1/chat/completions';
const USAGE_JSON = '"usage":{"prompt_tokens":100,"completion_tokens":50,"total_tokens":150}';
const BUDGET_SPEC = { units: 1e12, renewAfterMs: 1000, countFrom: 'start' } as const;
const NETWORK_CHUNK_BYTES = 65_536;

interface Workload {
  label: string;
  prompt: string;
  contentType: string;
  chunks: Uint8Array[];
}

function createJsonWorkload(label: string, prompt: string, numberCount: number): Workload {
  const bytes = Buffer.from(`{"data":[${'0.01234567,'.repeat(numberCount)}0],${USAGE_JSON}}`);
  const chunks = Array.from({ length: Math.ceil(bytes.length / NETWORK_CHUNK_BYTES) }, (_, index) =>
    bytes.subarray(index * NETWORK_CHUNK_BYTES, (index + 1) * NETWORK_CHUNK_BYTES),
  );
  return { label, prompt, contentType: 'application/json', chunks };
}

function createStreamWorkload(label: string, eventCount: number): Workload {
  const deltaJson = `{"id":"${'0'.repeat(180)}","choices":[{"delta":{"content":"text"}}],"usage":null}`;
  const events = [...Array(eventCount).fill(deltaJson), `{${USAGE_JSON}}`, '[DONE]'];
  const chunks = events.map((data) => Buffer.from(`data: ${data}\n\n`));
  return { label, prompt: 'text', contentType: 'text/event-stream', chunks };
}

async function sendRequest(sendFetch: typeof fetch, body: string): Promise<void> {
  const response = await sendFetch(API_URL, { method: 'POST', body });
  await response.bytes();
}

export default async function (bench: Bench): Promise<void> {
  const [{ joinCluster }, { estimateTokens, readTokenUsage }] = await Promise.all([loadHeddle(), loadLlm()]);
  const { signalingUrl: signaling } = await bench.startServer();
  const cluster = await joinCluster({
    signaling,
    room: bench.createRoomSecret(),
    dataDir: bench.createTempDirectory(),
  });
  bench.addCleanup(() => cluster.leave());
  const requests = await cluster.budget('requests', BUDGET_SPEC);
  const tokens = await cluster.budget('tokens', BUDGET_SPEC);

  for (const { label, prompt, contentType, chunks } of [
    createJsonWorkload('a 1 kB prompt and response', 'text'.repeat(250), 90),
    createJsonWorkload('a 3 MB prompt in Chinese', '漢'.repeat(1e6), 90),
    createJsonWorkload('a 33 MB response', 'text', 3e6),
    createStreamWorkload('a stream of 4,000 events', 4000),
  ]) {
    const body = JSON.stringify({ messages: [{ role: 'user', content: prompt }], max_tokens: 100 });
    const mockFetch = async () =>
      new Response(ReadableStream.from(chunks), { headers: { 'content-type': contentType } });
    const requestFetch = requests.wrapFetch('default', { fetch: mockFetch });
    const tokenFetch = cluster.wrapFetch(
      [
        { budget: requests, lane: 'default' },
        { budget: tokens, lane: 'default', cost: estimateTokens, getUsage: readTokenUsage },
      ],
      { fetch: mockFetch },
    );
    const createVariant = (sendFetch: typeof fetch) => () =>
      runLoad(() => sendRequest(sendFetch, body), { durationMs: 150 });
    const { unwrapped, ...rates } = await interleaveRuns({
      unwrapped: createVariant(mockFetch),
      'one budget': createVariant(requestFetch),
      'two budgets and `heddle/llm`': createVariant(tokenFetch),
    });
    for (const [name, { perSecond }] of Object.entries(rates)) {
      const value = 1000 / perSecond - 1000 / unwrapped.perSecond;
      bench.recordMetric({
        label: `Time that \`wrapFetch\` adds to ${label}, with ${name}`,
        value,
        unit: 'ms',
      });
    }
  }
}
