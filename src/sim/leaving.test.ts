import { describe, expect, test } from 'vitest';
import { sleep } from '../base/clock.ts';
import { openUnleasedRoom } from './testing/room.ts';

describe('leave()', () => {
  test('returns the units of a job that completes later, even if that job called it', async () => {
    const { simulation, clock, tabs } = await openUnleasedRoom(2, { units: 2, renewAfterMs: 0 });
    const [{ api, cluster }, peer] = tabs;
    await simulation.runUntilSettled(
      api.run('default', () => cluster.leave().then(() => sleep(clock, 5000)), { cost: 2 }),
    );
    await clock.advance(200);
    expect([peer.api.snapshot().books.free, peer.cluster.peers()]).toEqual([2, []]);
  });

  test.each([1, 2, 3, 4, 5, 6, 7, 8])(
    'strands no units when members call it concurrently over high-latency links (seed %i)',
    async (seed) => {
      const { simulation, clock, tabs } = await openUnleasedRoom(4, { units: 100 }, { seed });
      simulation.setConditions({ latencyMs: 200 });
      await clock.advance(3000);
      await simulation.runUntilSettled(Promise.all(tabs.slice(1).map((tab) => tab.leave())));
      await clock.advance(1000);
      expect(tabs[0].api.snapshot().books).toMatchObject({ free: 100 });
    },
  );
});
