import { describe, expect, test } from 'vitest';
import { sleep } from '../base/clock.ts';
import { openRoom } from './testing/room.ts';

const RATE_LIMIT_SPEC = { units: 100, renewAfterMs: 1000 };
const RECOVERY_MS = 2000;
/** The bound on the lead or lag of a lane in any one second, in calls. The slack is 16 at 1 ms, and 24 at 50 ms. */
const LEAD_CALLS_MAX = 10;
/** Only member 0 loads its lane, whose expected share is `share`. */
const LANE_TREES = [
  { name: 'weights 3:1', lanes: { a: 3, b: 1 }, laneByMember: ['a', 'b'], share: 3 / 4 },
  {
    name: 'a nested tree',
    lanes: { acme: { weight: 3, lanes: { chat: 3, batch: 1 } }, hobby: 1 },
    laneByMember: ['acme/chat', 'acme/batch', 'acme/batch', 'hobby', 'hobby'],
    share: 9 / 16,
  },
];

describe.each([1, 50])('with a latency of %i ms', (latencyMs) => {
  test.each(LANE_TREES)(
    '$name: 95% of a rate limit is used in each second from the first, and shares are right 2 s after a wake and a heal',
    async ({ lanes, laneByMember, share }) => {
      const room = await openRoom(laneByMember.length, { ...RATE_LIMIT_SPEC, lanes });
      const { simulation, clock, tabs } = room;
      const startBacklog = (index) => room.startLoad(tabs[index], laneByMember[index], { concurrency: 100 });

      async function expectRecovery(eventName) {
        await clock.advance(RECOVERY_MS);
        for (let offsetMs = RECOVERY_MS; offsetMs < 5000; offsetMs += 1000) {
          const lead = (await room.measureAdmissions(1000)).unitsByTab[0] - share * RATE_LIMIT_SPEC.units;
          expect(Math.abs(lead), `${offsetMs} ms after ${eventName}`).toBeLessThanOrEqual(LEAD_CALLS_MAX);
        }
      }

      simulation.setConditions({ latencyMs });
      let [stopFirstBacklog] = tabs.map((_, index) => startBacklog(index));
      for (let secondIndex = 0; secondIndex < 5; secondIndex++)
        expect((await room.measureAdmissions(1000)).utilization).toBeGreaterThanOrEqual(0.95);

      stopFirstBacklog();
      await clock.advance(3300);
      stopFirstBacklog = startBacklog(0);
      await expectRecovery('a wake');

      // The member is partitioned with no holdings, so that its lane accumulates lag.
      stopFirstBacklog();
      await clock.advance(1500);
      room.partitionTabs(tabs[0]);
      startBacklog(0);
      await clock.advance(4800);
      simulation.healNetwork();
      simulation.setConditions({ latencyMs });
      await expectRecovery('a heal');
      expect(simulation.violations).toEqual([]);
    },
  );
});

test.each([1, 4, 8])('%i members use 95% of a concurrency limit in the first second', async (memberCount) => {
  const { simulation, clock, tabs } = await openRoom(memberCount, {
    units: 6,
    renewAfterMs: 0,
    lanes: { a: 3, b: 1 },
  });
  simulation.setConditions({ latencyMs: 1 });
  let runningCount = 0;
  const runJob = async () => {
    runningCount++;
    await sleep(clock, 400);
    runningCount--;
  };
  for (const [index, tab] of tabs.entries()) {
    for (let jobIndex = 0; jobIndex < 24; jobIndex++) void tab.api.run(index % 2 ? 'a' : 'b', runJob);
  }
  let occupiedUnitMs = 0;
  for (let elapsedMs = 0; elapsedMs < 1000; elapsedMs++) {
    occupiedUnitMs += runningCount;
    await clock.advance(1);
  }
  expect(occupiedUnitMs / 1000 / 6).toBeGreaterThanOrEqual(0.95);
});
