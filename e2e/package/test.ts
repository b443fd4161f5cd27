import type { Member } from '../support/member.ts';
import { test as base, expect, waitUntil } from '../support/test.ts';
import { type RunningProcess, spawnProcess } from './projects.ts';

export const test = base.extend<{ startProcess: typeof spawnProcess }>({
  /** Spawns a process that is killed when the test ends. */
  // biome-ignore lint/correctness/noEmptyPattern: Playwright reads a fixture's dependencies from this pattern
  startProcess: async ({}, use) => {
    const programs: RunningProcess[] = [];
    await use((...args) => programs[programs.push(spawnProcess(...args)) - 1]);
    await Promise.all(programs.map((program) => program.kill()));
  },
});

/** Waits until stdout or stderr matches `pattern`, and returns the first capture group. */
export async function waitForOutput({ output }: RunningProcess, pattern: RegExp): Promise<string> {
  await waitUntil(() => output.stdout + output.stderr, 30_000).toMatch(pattern);
  return (output.stdout + output.stderr).match(pattern)?.[1] ?? '';
}

/** Asserts that `members` can jointly spend a fixed total, and that `tryReserve` then fails on each. */
export async function expectSharedBudget(members: Member[]): Promise<void> {
  const units = 3 * members.length;
  await Promise.all(members.map((member) => member.openBudget('api', { units })));
  // Member 0 spends all but one unit per other member, so each of those needs one of the last units.
  for (const [index, member] of members.entries()) {
    const cost = index === 0 ? units - members.length + 1 : 1;
    await member.evaluate((cost) => budgets.api.run('default', () => {}, { cost, maxWaitMs: 10_000 }), cost);
  }
  for (const member of members) {
    await waitUntil(async () => (await member.getSnapshot()).books.spent).toBe(units);
    expect(await member.evaluate(() => budgets.api.tryReserve('default'))).toBeNull();
  }
}
