import { once } from 'node:events';
import { WebSocket } from 'ws';
import type { Member } from '../support/member.ts';
import { expect, test, waitUntil } from '../support/test.ts';
import {
  expectConvergedState,
  expectPause,
  FIRST_ONLY_TOTALS,
  getBalances,
  getTotals,
  openBudgets,
} from './expected-state.ts';
import { copyFixtureDirectory } from './fixture-files.ts';

const [FIRST_ID, SECOND_ID] = ['oysh9tmgaf', 'g5uqwlyari'];

/** Starts a server on the 0.1.0 store. The result starts a member on a fixture's data directory, or on a new one. */
async function startUpgradedServer({ startServer, spawnPeer }) {
  const server = await startServer({ dataDir: copyFixtureDirectory('node/server') });
  return async (fixturePath?: string): Promise<Member> => {
    const member = await spawnPeer({
      room: 'compatibility-node',
      signaling: server.signalingUrl,
      ...(fixturePath && { dataDir: copyFixtureDirectory(fixturePath) }),
    });
    await openBudgets(member);
    return member;
  };
}

/** Reserves `cost` units of the concurrency limit, and returns `admitted` or the error code. */
function reserveSlots(member: Member, cost: number, maxWaitMs: number) {
  return member.evaluate(
    ({ cost, maxWaitMs }) =>
      budgets.concurrency.run('default', () => 'admitted', { cost, maxWaitMs }).catch(({ code }) => code),
    { cost, maxWaitMs },
  );
}

test('a member that upgrades late reports its balance', async ({ startServer, spawnPeer }) => {
  const startMember = await startUpgradedServer({ startServer, spawnPeer });
  const first = await startMember('node/first');
  await waitUntil(() => getTotals(first)).toEqual(FIRST_ONLY_TOTALS);
  await expectPause(first);

  const second = await startMember('node/second');
  await Promise.all([first, second].map(expectConvergedState));
});

test('a member that never upgrades is listed, and keeps its units until it is evicted', async ({
  startServer,
  spawnPeer,
}) => {
  const startMember = await startUpgradedServer({ startServer, spawnPeer });
  const first = await startMember('node/first');
  await waitUntil(() => getBalances(first, SECOND_ID)).toEqual({
    fixed: { free: 430, spent: 44 },
    renewing: { free: 63, renewing: 28 },
    concurrency: { free: 2 },
    shrinking: { free: 50 },
    paused: { free: 5 },
    transfer: { free: 24 },
  });
  // A finite lease of this duration would have expired during the wait.
  await first.evaluate(() => budgets.concurrency.update({ leaseMs: 2000 }));
  expect(await reserveSlots(first, 3, 2500)).toBe('timeout');

  await first.evaluate((id) => cluster.evict(id), SECOND_ID);
  expect(await reserveSlots(first, 4, 5000)).toBe('admitted');
  await waitUntil(() => getTotals(first)).toMatchObject({
    // The evicted member may have spent its units unseen: a fixed total loses them, and a window must pass first.
    fixed: { supply: 1000, free: 430, spent: 126, inDoubt: 444 },
    renewing: { supply: 200, free: 63, reclaiming: 91 },
  });
});

test('if no member of 0.1.0 returns, evicting the listed members makes the budget usable', async ({
  startServer,
  spawnPeer,
}) => {
  const member = await (await startUpgradedServer({ startServer, spawnPeer }))();
  const { members, books } = await member.getSnapshot('concurrency');
  expect(books).toMatchObject({ stranded: 4, pooled: 0 });
  expect(members.filter(({ state }) => state === 'lost').map(({ id }) => id)).toEqual([FIRST_ID]);
  expect(await reserveSlots(member, 1, 300)).toBe('timeout');

  await member.evaluate((id) => cluster.evict(id), FIRST_ID);
  expect(await reserveSlots(member, 4, 5000)).toBe('admitted');
  await waitUntil(() => getTotals(member)).toMatchObject({
    fixed: { supply: 1000, inDoubt: 1000 },
    renewing: { supply: 200, reclaiming: 200 },
  });
});

test('the server refuses a member of 0.1.0 with wire-version', async ({ server }) => {
  const socket = new WebSocket(server.signalingUrl);
  await once(socket, 'open');
  // The server reads only these fields of a hello with another wire version.
  socket.send(JSON.stringify({ type: 'hello', wire: 1 }));
  const [reply] = await once(socket, 'message');
  socket.close();
  expect(JSON.parse(`${reply}`)).toMatchObject({
    code: 'wire-version',
    message: expect.stringContaining('Wire version 1 '),
  });
});
