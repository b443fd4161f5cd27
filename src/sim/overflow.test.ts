import { expect, test } from 'vitest';
import { noop, openRoom } from './testing/room.ts';

const SUPPLY_UNITS = 2 ** 50;

test.each([0, 20])(
  'cumulative counters near 2^53 reject with overflow and leave a readable record (renewAfterMs %i)',
  async (renewAfterMs) => {
    const spec = { units: SUPPLY_UNITS, renewAfterMs, lanes: { a: 1, b: 1 } };
    const { simulation, clock, tabs, joinRoom } = await openRoom(2, spec);
    const outcomes = [];
    for (let index = 0; index < 12; index++) {
      const run = tabs[0].api.run(index % 2 ? 'a' : 'b', () => 'admitted', { cost: SUPPLY_UNITS });
      outcomes.push(await simulation.runUntilSettled(run.catch(({ code }) => code)));
    }
    expect(outcomes).toEqual([...Array(7).fill('admitted'), ...Array(5).fill('overflow')]);
    await clock.advance(1000);
    tabs[0].crash();
    const restartedTab = await joinRoom(tabs[0].device);
    await simulation.runUntilSettled(restartedTab.api.run('a', noop));
    await clock.advance(1000);
    expect(tabs[1].cluster.snapshot().droppedFrames).toBe(0);
    expect(tabs[1].api.snapshot()).toMatchObject({
      charged: 7 * SUPPLY_UNITS + 1,
      books: { free: SUPPLY_UNITS },
    });
  },
);

test('repeated handoffs of charges never raise a counter above 2^53 - 1', async () => {
  const { simulation, clock, tabs, joinRoom } = await openRoom(2, {
    units: SUPPLY_UNITS,
    renewAfterMs: 600_000,
  });
  await simulation.runUntilSettled(tabs[0].api.run('default', noop, { cost: SUPPLY_UNITS }));
  const outcomes = new Set();
  for (let index = 0; index < 20 && !outcomes.has('overflow'); index++) {
    const tab = tabs[index % 2];
    await simulation.runUntilSettled(tab.leave());
    tabs[index % 2] = await joinRoom(tab.device).catch(({ code }) => void outcomes.add(code));
    await clock.advance(500);
  }
  expect([...outcomes].filter((code) => code !== 'overflow')).toEqual([]);
  for (const { cluster } of simulation.tabs) expect(cluster.snapshot().droppedFrames).toBe(0);
});
