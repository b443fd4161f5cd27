import { expect, test } from 'vitest';
import { createTestRoom } from '../../src/test-room/index.ts';
import { renderRoomMetrics } from './room-metrics.ts';
import { formatStatus } from './status-table.ts';

test("reports another member's usage, queue, overdraft and pause, with names as text", async () => {
  const room = createTestRoom();
  const [member, observer] = [await room.join({ label: 'api "3"\n' }), await room.join()];
  const lanes = Object.fromEntries(Array.from({ length: 100 }, (_, index) => [`lane${index}`, 1]));
  const budget = await member.budget('a\\b', { units: 10, renewAfterMs: 60_000, lanes });
  const observedBudget = await observer.budget('a\\b');
  await budget.run('lane99', ({ charge }) => charge(14), { cost: 10 });
  for (let count = 0; count < 2; count++) void budget.run('lane99', () => {});
  budget.pause(30_000);
  await room.advance(10_000);
  const lines = (await renderRoomMetrics(observer, [observedBudget.snapshot()])).split('\n');
  const labels = String.raw`budget="a\\b"`;
  expect(lines).toEqual(
    expect.arrayContaining([
      `heddle_budget_limit_units{${labels}} 10`,
      `heddle_budget_used_units{${labels}} 14`,
      `heddle_budget_overdraft_units{${labels}} 4`,
      `heddle_budget_charged_units_total{${labels}} 14`,
      `heddle_lane_queue_length{${labels},lane="lane99"} 2`,
      String.raw`heddle_member_queue_length{${labels},member="${member.self}",label="api \"3\"\n"} 2`,
    ]),
  );
  const readValue = (name) =>
    Number(
      lines
        .find((line) => line.startsWith(`heddle_${name}{`))
        .split(' ')
        .at(-1),
    );
  expect(readValue('budget_wait_seconds')).toBeCloseTo(10, -0.4);
  expect(readValue('budget_pause_seconds')).toBeCloseTo(20, -0.4);
  expect(lines.filter((line) => line.startsWith('heddle_lane_queue_length'))).toHaveLength(32);
});

test('the metrics and the status of a keyed budget list its busiest keys, as text', async () => {
  const room = createTestRoom();
  const [member, observer] = [await room.join(), await room.join()];
  const hosts = await member.keyedBudget('hosts', { units: 10, renewAfterMs: 60_000 });
  const observedBudget = await observer.budget('hosts');
  for (let index = 0; index < 20; index++) await hosts.get(`${index}`).run('default', () => {});
  await hosts.get('"}\n\u001b[2J').run('default', () => {}, { cost: 7 });
  await room.advance(10_000);
  const snapshot = observedBudget.snapshot();
  const lines = (await renderRoomMetrics(observer, [snapshot])).split('\n');
  expect(lines).toContain('heddle_budget_keys{budget="hosts"} 21');
  expect(lines).toContain('heddle_key_used_units{budget="hosts",key="\\"}\\n\u001b[2J"} 7');
  expect(lines.filter((line) => line.startsWith('heddle_key_used_units'))).toHaveLength(10);
  const decisions = { locks: [], slots: [], meters: [], elections: [] };
  const statusText = formatStatus({ members: [], budgets: [snapshot], decisions });
  expect(statusText).toMatch(/10 in any 60 s per key\n.*Keys in use: 21\./);
  expect(statusText).not.toContain('\u001b');
});
