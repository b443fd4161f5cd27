import { expect, test, vi } from 'vitest';
import { createManualClock } from '../../base/manual-clock.ts';
import { DialScheduler } from './dial-scheduler.ts';

/** Returns the number of working links after 30 s, when each attempt takes `attemptMs`. */
async function countWorkingLinks(peerCount, attemptMs) {
  const clock = createManualClock();
  const dialScheduler = new DialScheduler(clock);
  const links = Array.from({ length: peerCount }, () => ({
    state: 'none',
    nextDialAtMs: 0,
    dialPeer() {
      Object.assign(this, { isDialing: true, dialedAtMs: clock.now() });
      clock.after(attemptMs, () => Object.assign(this, { isDialing: false, state: 'working' }));
    },
  }));
  dialScheduler.recordJoin(peerCount);
  for (let tickIndex = 0; tickIndex < 120; tickIndex++) {
    dialScheduler.dialDuePeers(links.map((link) => ({ link, winsOfferCollision: true })));
    await clock.advance(250);
  }
  return links.filter(({ state }) => state === 'working').length;
}

test('applies a cooldown only after a slow attempt in a large room', async () => {
  expect([
    await countWorkingLinks(8, 1000),
    await countWorkingLinks(15, 300),
    await countWorkingLinks(31, 100),
    await countWorkingLinks(31, 1000),
  ]).toEqual([8, 15, 31, 2]);
  expect(await countWorkingLinks(15, 1000)).toBeLessThan(15);
});

test.each([
  [8, 60, 8],
  [31, 2820, 1],
])(
  'with %i peers, the first dials start after %i ms, %i at a time',
  async (peerCount, debounceMs, expectedCount) => {
    const clock = createManualClock();
    const dialScheduler = new DialScheduler(clock);
    const dialPeer = vi.fn();
    const peers = Array.from({ length: peerCount }, () => ({
      link: { state: 'none', nextDialAtMs: 0, dialPeer },
    }));
    dialScheduler.recordJoin(peerCount);
    const dialCounts = [];
    for (const delayMs of [debounceMs - 1, 1]) {
      await clock.advance(delayMs);
      dialScheduler.dialDuePeers(peers);
      dialCounts.push(dialPeer.mock.calls.length);
    }
    expect(dialCounts).toEqual([0, expectedCount]);
  },
);
