import { type Arrival, Provider } from './provider.ts';
import type { Scenario } from './scenarios.ts';
import { type Call, createCallGenerator } from './workload.ts';

/**
 * Simulates a central first-in, first-out limiter that reads the provider's counters and has no latency. Like
 * any client, it learns a call's real usage only when the call ends. Time starts at 0.
 */
export function simulateIdealLimiter(
  { provider: spec, workload, durationMs }: Scenario,
  seed: number,
): Arrival[] {
  const provider = new Provider(spec, 0);
  const generators = workload.loopCounts.map((_, processIndex) =>
    createCallGenerator(workload, seed, processIndex),
  );
  const queue: { call: Call; generateCall: () => Call }[] = [];
  const enqueueCall = (generateCall: () => Call) => queue.push({ call: generateCall(), generateCall });
  for (let loopIndex = 0; loopIndex < Math.max(...workload.loopCounts); loopIndex++) {
    for (const [processIndex, generateCall] of generators.entries()) {
      if (loopIndex < workload.loopCounts[processIndex]) enqueueCall(generateCall);
    }
  }

  const callbacksByTimeMs = new Map<number, (() => void)[]>();
  for (let nowMs = 0; nowMs < durationMs; nowMs++) {
    for (const callback of callbacksByTimeMs.get(nowMs) ?? []) callback();
    while (queue.length > 0 && provider.getWaitMs(nowMs, queue[0].call.estimatedTokens) === 0) {
      const [{ call, generateCall }] = queue.splice(0, 1);
      const endCall = provider.receiveCall(nowMs, call.estimatedTokens, call.usedTokens);
      const endsAtMs = nowMs + call.durationMs;
      callbacksByTimeMs.getOrInsert(endsAtMs, []).push(() => {
        endCall?.(endsAtMs);
        enqueueCall(generateCall);
      });
    }
  }
  return provider.arrivals;
}
