import { expect, test } from 'vitest';
import { FailureDetector } from './failure-detector.ts';

/** The timeout is 1000 ms, and the reconnect window is 5000 ms. */
function buildDetector() {
  const transitions: string[] = [];
  const detector = new FailureDetector(0, (type) => transitions.push(type));
  const checkTimeouts = (nowMs: number) => [detector.checkTimeouts(nowMs, 1000, 5000), detector.state];
  return { detector, transitions, checkTimeouts };
}

test('reports each transition once at its deadline, and returns the delay until the next', () => {
  const { transitions, checkTimeouts } = buildDetector();
  expect([999, 1000, 5999, 6000, 7000].map(checkTimeouts)).toEqual([
    [1, 'alive'],
    [5000, 'unresponsive'],
    [1, 'unresponsive'],
    [Infinity, 'lost'],
    [Infinity, 'lost'],
  ]);
  expect(transitions).toEqual(['PeerUnresponsive', 'PeerLost']);
});

test('a receipt recovers a lost peer once, and restarts the timeout', () => {
  const { detector, transitions, checkTimeouts } = buildDetector();
  detector.markLost();
  detector.recordReceipt(100);
  detector.recordReceipt(200);
  expect(transitions).toEqual(['PeerUnresponsive', 'PeerLost', 'PeerRecovered']);
  expect(checkTimeouts(200)).toEqual([1000, 'alive']);
});

test('a local suspension extends the deadline, but never beyond one timeout from the current time', () => {
  const { detector, checkTimeouts } = buildDetector();
  detector.extendDeadline(30_000, 30_400);
  expect(checkTimeouts(30_400)).toEqual([600, 'alive']);
  detector.extendDeadline(30_000, 30_400);
  expect([...checkTimeouts(30_400), detector.lastReceivedAtMs]).toEqual([1000, 'alive', 0]);
});
