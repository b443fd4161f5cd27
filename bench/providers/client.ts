/** A client process: calls mock providers with the `openai` SDK, through one limiter for each provider. */
import { createSeededRandom } from '../../src/base/random.ts';
import { sleep } from '../harness/measure.ts';
import { openBottleneck } from './limiters/bottleneck.ts';
import { openFlexible } from './limiters/flexible.ts';
import { openHeddle } from './limiters/heddle.ts';
import type { Limiter, LimiterName, LimiterOptions } from './limiters/limiter.ts';
import { openPThrottle } from './limiters/p-throttle.ts';
import type { Scenario } from './scenarios.ts';
import { createClient, streamCompletion } from './sdk.ts';
import { type Call, createCallGenerator, PROCESS_COUNT, sampleRange } from './workload.ts';

export { warmUpSdk } from './sdk.ts';

const LIMITER_FACTORIES: Record<LimiterName, (options: LimiterOptions) => Limiter | Promise<Limiter>> = {
  heddle: openHeddle,
  bottleneck: (options) => openBottleneck(options, 'minTime'),
  'bottleneck-reservoir': (options) => openBottleneck(options, 'reservoir'),
  flexible: openFlexible,
  'p-throttle': openPThrottle,
};

const limitersById = new Map<string, Limiter>();

export async function openLimiter(name: LimiterName, options: LimiterOptions): Promise<void> {
  limitersById.set(options.sharedId, await LIMITER_FACTORIES[name](options));
}

export interface RunOptions {
  sharedId: string;
  scenario: Scenario;
  providerUrl: string;
  processIndex: number;
  seed: number;
  startAtMs: number;
  endAtMs: number;
}

/**
 * Runs this process's part of a workload, and resolves at `endAtMs` to the wait of each chat call: the time
 * until its response headers. A chat call that is rejected or unanswered waits until `endAtMs`.
 */
export async function runWorkload(options: RunOptions): Promise<number[]> {
  const { sharedId, scenario, providerUrl, processIndex, seed, startAtMs, endAtMs } = options;
  const { workload, provider } = scenario;
  const limiter = limitersById.get(sharedId) as Limiter;
  const chatCalls: { calledAtMs: number; acceptedAtMs?: number }[] = [];

  function createCaller(lane: Call['lane']) {
    const openai = createClient(providerUrl, limiter.getFetch?.(lane));
    const generateCall = createCallGenerator(workload, seed, processIndex, lane);
    return (onAccepted?: () => void) => {
      const call = generateCall();
      const sendCall = () => streamCompletion(openai, call, onAccepted);
      return limiter.schedule ? limiter.schedule(call, sendCall) : sendCall();
    };
  }
  const makeBatchCall = createCaller('batch');

  // Loops and calls are not awaited. An error other than a 429 is an unhandled rejection, which fails the row.
  async function runBatchLoop(): Promise<void> {
    while (Date.now() < endAtMs) await makeBatchCall();
  }
  await sleep(Math.max(0, startAtMs - Date.now()));
  for (let loopIndex = 0; loopIndex < workload.loopCounts[processIndex]; loopIndex++) void runBatchLoop();

  if (workload.chatIntervalMs && processIndex === PROCESS_COUNT - 1) {
    const makeChatCall = createCaller('chat');
    const random = createSeededRandom(seed);
    // The last window has no new chat calls, so that earlier ones can be answered.
    for (let offsetMs = 0; ; ) {
      offsetMs += sampleRange(random, workload.chatIntervalMs);
      if (startAtMs + offsetMs > endAtMs - provider.requests.windowMs) break;
      await sleep(Math.max(0, startAtMs + offsetMs - Date.now()));
      const chatCall: (typeof chatCalls)[number] = { calledAtMs: performance.now() };
      chatCalls.push(chatCall);
      void makeChatCall(() => {
        chatCall.acceptedAtMs = performance.now();
      });
    }
  }
  await sleep(Math.max(0, endAtMs - Date.now()));
  return chatCalls.map(({ calledAtMs, acceptedAtMs = performance.now() }) => acceptedAtMs - calledAtMs);
}
