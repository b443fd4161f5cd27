import { expect, test } from 'vitest';
import { evaluateUtilization } from '../harness/results.ts';
import { simulateIdealLimiter } from './ideal-limiter.ts';
import { Provider, type ProviderSpec } from './provider.ts';
import { SCENARIOS } from './scenarios.ts';

/** Sends 10 calls at each of `timesMs`, and returns how many are accepted each time. */
function countAcceptedCalls(spec: ProviderSpec, timesMs: number[]): number[] {
  const provider = new Provider(spec, 0);
  return timesMs.map(
    (nowMs) => Array.from({ length: 10 }).filter(() => provider.receiveCall(nowMs, 1, 1)).length,
  );
}

test.each([
  ['sliding-window', [4, 0, 0, 4]],
  ['fixed-window', [4, 4, 0, 0]],
  ['token-bucket', [4, 2, 1, 1]],
] as const)('a %s rejects the calls above its limit', (algorithm, expectedCounts) => {
  const requests = { algorithm, units: 4, windowMs: 1000 };
  expect(countAcceptedCalls({ requests }, [500, 1000, 1499, 1510])).toEqual(expectedCounts);
});

test('enforcementPeriodMs rejects a burst that the stated limit allows', () => {
  const requests = { algorithm: 'sliding-window', units: 60, windowMs: 60_000 } as const;
  expect(countAcceptedCalls({ requests, enforcementPeriodMs: 1000 }, [0, 999, 1000])).toEqual([1, 0, 1]);
});

test.each(['sliding-window', 'token-bucket'] as const)(
  'a %s corrects an estimate when the call ends',
  (algorithm) => {
    const limit = { algorithm, units: 100, windowMs: 1000 };
    const provider = new Provider({ requests: limit, tokens: limit }, 0);
    const endCall = provider.receiveCall(0, 100, 60);
    expect(provider.receiveCall(0, 40, 40)).toBeNull();
    endCall(0);
    expect([40, 41].map((tokenCount) => provider.getWaitMs(0, tokenCount) > 0)).toEqual([false, true]);
  },
);

test('the ideal limiter uses a whole request limit with no rejection, and its workload depends only on the seed', () => {
  const arrivals = simulateIdealLimiter(SCENARIOS['per-second'], 1);
  expect(arrivals.map(({ isAccepted }) => isAccepted)).toEqual(Array(400).fill(true));
  expect(simulateIdealLimiter(SCENARIOS['per-second'], 1)).toEqual(arrivals);
  expect(simulateIdealLimiter(SCENARIOS['per-second'], 2)).not.toEqual(arrivals);
});

test('a utilization target is missed by low usage, by a rejection, or by a loss above both bounds', () => {
  const usage = { usedPercent: 97, callCount: 500, rejectedCount: 1, lossPercent: 5 };
  const isTargetMet = (heddleFields: object) =>
    evaluateUtilization({
      label: 'scenario',
      heddle: { ...usage, ...heddleFields },
      peers: [30, 10].map((lossPercent) => ({ ...usage, label: 'peer', lossPercent })),
      ideal: { ...usage, lossPercent: 1 },
      minUsedPercent: 97,
      maxRejectedFraction: 1 / 500,
    }).isTargetMet;
  const cases = [{}, { usedPercent: 96.9 }, { rejectedCount: 2 }, { lossPercent: 5.1 }];
  expect(cases.map(isTargetMet)).toEqual([true, false, false, false]);
});
