import { getPeakInWindow, startMockApi } from '../support/mock-api.ts';
import { recordMetric } from '../support/record-metric.ts';
import { createInParallel, expect, test, waitUntilConnected } from '../support/test.ts';
import { getLaneLead, getMaxShareError, setLatency, truncateToFullRounds, waitForWindow } from './measure.ts';

const RATE_LIMIT = { units: 100, renewAfterMs: 1000 };

/** `peerLanes[i]` is the only lane that peer `i` loads. No other peer loads the lane of peer 0. */
const LANE_TREES = [
  { name: '3:1', lanes: { a: 3, b: 1 }, peerLanes: ['a', 'b'], expectedShares: { a: 3 / 4, b: 1 / 4 } },
  {
    name: 'nested',
    lanes: { acme: { weight: 3, lanes: { chat: 3, batch: 1 } }, hobby: { weight: 1, lanes: { x: 1, y: 1 } } },
    // The peer count per lane is deliberately not proportional to the lane's weight.
    peerLanes: [
      'acme/chat',
      'acme/batch',
      'acme/batch',
      'acme/batch',
      'hobby/x',
      'hobby/x',
      'hobby/x',
      'hobby/y',
    ],
    expectedShares: { 'acme/chat': 9 / 16, 'acme/batch': 3 / 16, 'hobby/x': 1 / 8, 'hobby/y': 1 / 8 },
  },
];

/** Duration of the recovery period after startup, a wake or the end of a partition. */
const RECOVERY_MS = 4000;
/**
 * Maximum lead, in calls, of the resumed lane over the recovery period. This is the slack of
 * docs/architecture.md: 100 calls/s for 40 ms + 1.5 * (80 ms publish interval + 50 ms latency).
 */
const RECOVERY_LEAD_CALLS_MAX = 24;
/** Admitted calls are never revoked, so the lane may lag by its share of the current round, plus the slack. */
const RECOVERY_LAG_ROUNDS_MAX = 1;
/** Maximum share error in steady state, in percentage points. */
const STEADY_ERROR_POINTS_MAX = 2;
/** A lane may lead by about 10 calls at each end of a window, so a much shorter one cannot resolve 2 points. */
const STEADY_WINDOW_MS = 12_000;
const STEADY_WINDOW_OFFSET_MS = 2000;

const FAIRNESS_CASES = [
  { latencyMs: 50, hasDisruptions: false },
  { latencyMs: 1, hasDisruptions: true },
  { latencyMs: 50, hasDisruptions: true },
];

// The cases run sequentially: 20 peers would saturate two cores and add scheduling latency.
for (const { latencyMs, hasDisruptions } of FAIRNESS_CASES) {
  test(`at ${latencyMs} ms latency, a lane leads by at most the slack and lags by at most one more round in the 4 s after startup${hasDisruptions ? ', a wake or a partition' : ''}, and shares are within 2 points over 12 s or more`, {
    tag: hasDisruptions ? '@long' : [],
  }, async ({ spawnPeer, room }) => {
    test.setTimeout(150_000);
    const rooms = await createInParallel(LANE_TREES.length, async (index) => {
      const { lanes, peerLanes } = LANE_TREES[index];
      const peers = await createInParallel(peerLanes.length, () => spawnPeer({ room: `${room} ${index}` }));
      for (const peer of peers) await peer.openBudget('api', { ...RATE_LIMIT, lanes });
      await waitUntilConnected(peers, 'direct');
      await setLatency(peers, latencyMs);
      const mockApi = await startMockApi();
      // `loopCount` equals `units`, so that each lane stays backlogged while its calls are in flight.
      const startLoad = (peer) =>
        peer.startLoad({
          url: mockApi.url,
          lane: peerLanes[peers.indexOf(peer)],
          loopCount: RATE_LIMIT.units,
        });
      return { ...LANE_TREES[index], peers, mockApi, startLoad };
    });
    const runInEachRoom = (action) => Promise.all(rooms.map(action));

    function expectSteadyShares(period, { fromMs, toMs }) {
      for (const { name, expectedShares, mockApi } of rooms) {
        const metricName = `share error in points, ${name}, ${period}`;
        const calls = mockApi.getCalls({ fromMs, toMs });
        const errorPoints = getMaxShareError(truncateToFullRounds(calls, RATE_LIMIT.units), expectedShares);
        expect
          .soft(recordMetric(metricName, errorPoints), metricName)
          .toBeLessThanOrEqual(STEADY_ERROR_POINTS_MAX);
        expect
          .soft(calls.length, metricName)
          .toBeGreaterThan(((toMs - fromMs) / RATE_LIMIT.renewAfterMs) * 70);
      }
    }

    /** Asserts the lead and lag of the lane of peer 0 over the recovery period that starts at `fromMs`. */
    function expectRecovery(eventName, fromMs) {
      for (const { name, peerLanes, expectedShares, mockApi } of rooms) {
        const metricName = `lead in calls, ${name}, after ${eventName}`;
        const share = expectedShares[peerLanes[0]];
        const calls = truncateToFullRounds(
          mockApi.getCalls({ fromMs, toMs: fromMs + RECOVERY_MS }),
          RATE_LIMIT.units,
        );
        const lagCallsMax = RECOVERY_LAG_ROUNDS_MAX * share * RATE_LIMIT.units + RECOVERY_LEAD_CALLS_MAX;
        const lead = recordMetric(metricName, getLaneLead(calls, peerLanes[0], share));
        expect.soft(calls.length, metricName).toBeGreaterThan(RECOVERY_LAG_ROUNDS_MAX * RATE_LIMIT.units);
        expect.soft(lead, metricName).toBeLessThanOrEqual(RECOVERY_LEAD_CALLS_MAX);
        expect.soft(-lead, metricName).toBeLessThanOrEqual(lagCallsMax);
      }
    }

    async function expectRecoveryAndSteadyShares(eventName) {
      const { fromMs, toMs } = await waitForWindow(STEADY_WINDOW_OFFSET_MS + STEADY_WINDOW_MS);
      expectRecovery(eventName, fromMs);
      expectSteadyShares(`after ${eventName}`, { fromMs: fromMs + STEADY_WINDOW_OFFSET_MS, toMs });
    }

    async function checkWakeAndPartition() {
      await runInEachRoom(({ peers }) => peers[0].stopLoad());
      await waitForWindow(3000);
      await runInEachRoom(({ peers, startLoad }) => startLoad(peers[0]));
      await expectRecoveryAndSteadyShares('a wake');

      // Peer 0 is partitioned with no holdings, so its lane accumulates lag, which must not be compensated later.
      await runInEachRoom(({ peers }) => peers[0].stopLoad());
      await waitForWindow(1500);
      await runInEachRoom(({ peers, startLoad }) =>
        peers[0].setLinkShape({ offline: true }).then(() => startLoad(peers[0])),
      );
      await waitForWindow(2500);
      await runInEachRoom(({ peers }) => setLatency(peers, latencyMs));
      await expectRecoveryAndSteadyShares('a partition');
    }

    try {
      await runInEachRoom(({ peers, startLoad }) => Promise.all(peers.map(startLoad)));
      const initialWindow = await waitForWindow(30_000);
      expectRecovery('startup', initialWindow.fromMs);
      expectSteadyShares('over the first 30 s', initialWindow);
      if (hasDisruptions) await checkWakeAndPartition();

      for (const { mockApi } of rooms) {
        expect(getPeakInWindow(mockApi.getCalls(), RATE_LIMIT.renewAfterMs)).toBeLessThanOrEqual(
          RATE_LIMIT.units,
        );
      }
    } finally {
      await runInEachRoom(({ mockApi }) => mockApi.close());
    }
  });
}
