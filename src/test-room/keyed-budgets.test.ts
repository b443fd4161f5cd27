import { expect, test, vi } from 'vitest';
import { createTestRoom } from './index.ts';

const noop = () => {};
const DAY_MS = 86_400_000;

async function createFixture(memberCount, spec) {
  const room = createTestRoom();
  const budgets = [];
  while (budgets.length < memberCount) budgets.push(await (await room.join()).keyedBudget('hosts', spec));
  return { room, budgets };
}

test.each([
  { units: 60 },
  { units: 60, renewAfterMs: 1000 },
  { units: 60, renewAfterMs: 60_000 },
  { units: 60, renewAfterMs: 60_000, algorithm: 'token-bucket', countFrom: 'start' },
  { units: 60, resetEvery: 'day' },
])('three members use all of one key of %j in turn while no time passes', async (spec) => {
  const { room, budgets } = await createFixture(3, spec);
  const startMs = room.now();
  for (let callIndex = 0; callIndex < 60; callIndex++)
    await budgets[Math.floor(callIndex / 7) % 3].get('a').run('default', async () => {});
  for (const budget of budgets) expect(await budget.get('a').tryReserve('default')).toBeNull();
  expect(await budgets[0].get('b').run('default', () => 'ran')).toBe('ran');
  expect(room.now()).toBe(startMs);
});

test('members take turns in the concurrency limit of a key while no time passes', async () => {
  const { budgets } = await createFixture(2, { units: 1, renewAfterMs: 0 });
  for (let callIndex = 0; callIndex < 6; callIndex++)
    expect(await budgets[callIndex % 2].get('a').run('default', async () => callIndex)).toBe(callIndex);
});

test.each([1000, 60_000, 3_600_000])(
  'a call waits exactly %i ms for its key to renew',
  async (renewAfterMs) => {
    const { room, budgets } = await createFixture(2, { units: 1, renewAfterMs });
    await budgets[0].get('a').run('default', noop);
    const routine = vi.fn();
    void budgets[1].get('a').run('default', routine);
    await room.advance(renewAfterMs - 1);
    expect(routine).not.toHaveBeenCalled();
    await room.advance(1);
    expect(routine).toHaveBeenCalledOnce();
  },
);

test('a month passes quickly, and admits one call a day for each key', async () => {
  const { room, budgets } = await createFixture(2, { units: 1, resetEvery: 'day' });
  const dayIndexesByKey = { a: [], b: [] };
  for (const [key, dayIndexes] of Object.entries(dayIndexesByKey))
    for (let count = 0; count < 40; count++)
      void budgets[count % 2].get(key).run('default', () => dayIndexes.push(Math.floor(room.now() / DAY_MS)));
  await room.advance(30 * DAY_MS);
  for (const dayIndexes of Object.values(dayIndexesByKey))
    expect([dayIndexes.length, new Set(dayIndexes).size]).toEqual([31, 31]);
});

test('an open reservation keeps its key through a long advance', async () => {
  const { room, budgets } = await createFixture(2, { units: 1, renewAfterMs: 0 });
  const { promise, resolve } = Promise.withResolvers();
  void budgets[0].get('a').run('default', () => promise);
  await room.advance(0);
  const routine = vi.fn();
  const result = budgets[1].get('a').run('default', routine);
  await room.advance(600_000);
  expect(routine).not.toHaveBeenCalled();
  resolve();
  await result;
  expect(routine).toHaveBeenCalledOnce();
});

test('a long advance stops at the end of the pause of a key', async () => {
  const { room, budgets } = await createFixture(2, { units: 5, renewAfterMs: 1000 });
  const startMs = room.now();
  budgets[0].get('a').pause(3_600_000);
  await room.advance(0);
  const result = budgets[1].get('a').run('default', room.now);
  await room.advance(DAY_MS);
  expect((await result) - startMs).toBe(3_600_000);
});
