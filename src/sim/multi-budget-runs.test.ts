import { describe, expect, test } from 'vitest';
import { noop, openRoom, trackPromise } from './testing/room.ts';

describe('cluster.run() on several budgets', () => {
  async function openTwoBudgets(memberCount, apiSpec, tokensSpec) {
    const room = await openRoom(memberCount, apiSpec);
    for (const tab of room.tabs)
      tab.tokens = await room.simulation.runUntilSettled(tab.cluster.budget('tokens', tokensSpec));
    const createRequirements = (tab, cost) => [
      { budget: tab.api, lane: 'default' },
      { budget: tab.tokens, lane: 'default', cost },
    ];
    return { ...room, createRequirements };
  }

  test('neither reserves nor charges one budget while the other is exhausted', async () => {
    const { simulation, clock, tabs, createRequirements } = await openTwoBudgets(
      1,
      { units: 1 },
      { units: 1000, renewAfterMs: 5000 },
    );
    const [tab] = tabs;
    await simulation.runUntilSettled(tab.tokens.run('default', noop, { cost: 1000 }));
    const runWithTimeout = trackPromise(
      tab.cluster.run(createRequirements(tab, 900), noop, { maxWaitMs: 1000 }),
    );
    const runWithoutTimeout = trackPromise(
      tab.cluster.run(createRequirements(tab, 900), ({ charge }) => charge(tab.tokens, 120)),
    );
    await clock.advance(2000);
    const { free, pooled } = tab.api.snapshot().books;
    expect([runWithTimeout.state, runWithoutTimeout.state, free + pooled]).toEqual(['timeout', 'pending', 1]);
    await clock.advance(3100);
    expect([
      runWithoutTimeout.state,
      tab.api.snapshot().books.spent,
      tab.tokens.snapshot().books.renewing,
    ]).toEqual(['resolved', 1, 120]);
  });

  test('rejects if the signal is aborted immediately after the call', async () => {
    const { simulation, tabs, createRequirements } = await openTwoBudgets(1, { units: 1 }, { units: 1 });
    const [tab] = tabs;
    await simulation.runUntilSettled(tab.tokens.run('default', noop));
    const abortController = new AbortController();
    const run = tab.cluster.run(createRequirements(tab, 1), noop, { signal: abortController.signal });
    abortController.abort();
    await expect(simulation.runUntilSettled(run, 100)).rejects.toMatchObject({ code: 'aborted' });
  });

  test('does not deadlock when calls list two contended budgets in opposite orders', async () => {
    const singleSlotSpec = { units: 1, renewAfterMs: 0 };
    const { simulation, tabs, createRequirements } = await openTwoBudgets(3, singleSlotSpec, singleSlotSpec);
    const runJob = () => new Promise((resolve) => simulation.clock.after(10, resolve));
    const runs = Array.from({ length: 60 }, (_, index) => {
      const tab = tabs[index % 3];
      return tab.cluster.run(
        index % 2 ? createRequirements(tab, 1) : createRequirements(tab, 1).reverse(),
        runJob,
      );
    });
    await simulation.runUntilSettled(Promise.all(runs), 10_000);
    await simulation.clock.advance(200);
    expect([tabs[0].api.snapshot().charged, tabs[0].tokens.snapshot().charged]).toEqual([60, 60]);
  });
});
