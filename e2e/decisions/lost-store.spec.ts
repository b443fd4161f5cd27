import { rmSync } from 'node:fs';
import type { Member } from '../support/member.ts';
import { createInParallel, expect, test, waitUntil } from '../support/test.ts';
import {
  expectExclusive,
  getDecisions,
  getHoldIntervals,
  installTestHooks,
  requestLock,
  waitUntilHeld,
} from './hold-intervals.ts';

/**
 * Asserts that state survives `eraseStore`. `survivor` stays connected; the highest earlier grant went to
 * `departedMember`.
 */
async function expectRecoveryFromStoreLoss(
  openMember: () => Promise<Member>,
  eraseStore: (survivor: Member) => Promise<unknown>,
) {
  const survivor = await installTestHooks(await openMember());
  const departedMember = await installTestHooks(await openMember());
  await survivor.openBudget('api', { units: 10 });
  await survivor.evaluate(() => budgets.api.run('default', () => {}, { cost: 4 }));
  await survivor.evaluate(() => void startCandidacy(1));
  await waitUntilHeld(survivor, 'leader');
  await survivor.evaluate(() => cluster.lock('x', ({ push }) => push('token')));
  await departedMember.evaluate(() => holdLock('x', { durationMs: 0 }).then(() => cluster.leave()));

  await eraseStore(survivor);
  const joiningMember = await installTestHooks(await openMember());
  await joiningMember.openBudget('api', { units: 999 });
  await joiningMember.evaluate(() => void [holdLock('x'), startCandidacy(2)]);
  await waitUntilHeld(joiningMember, 'lock x');
  await waitUntilHeld(joiningMember, 'leader');

  // The declared spec applies to the restored budget, which keeps its charges.
  await waitUntil(() => joiningMember.getSnapshot()).toMatchObject({ charged: 4, spec: { units: 999 } });
  const { spec, fault } = await joiningMember.getSnapshot();
  expect([spec.units, fault, await joiningMember.evaluate(() => lockContext.value)]).toEqual([
    999,
    null,
    'token',
  ]);
  expectExclusive(await getHoldIntervals([survivor, departedMember, joiningMember]));
}

test('without a server, clearing site data creates no second budget and repeats no grant or term', async ({
  openTab,
  site,
}) => {
  await expectRecoveryFromStoreLoss(
    () => openTab({ signaling: undefined }),
    async ({ page }) => {
      const session = await page.context().newCDPSession(page);
      await session.send('Storage.clearDataForOrigin', { origin: site.url, storageTypes: 'all' });
    },
  );
});

test('decisions survive a server restart and the deletion of its store', async ({
  openTab,
  spawnPeer,
  startServer,
}) => {
  const server = await startServer();
  const signaling = server.signalingUrl;

  await test.step('grants follow request order across a restart, and skip aborted and killed waiters', async () => {
    const room = crypto.randomUUID();
    const openMember = async (index) =>
      installTestHooks(await (index === 3 ? spawnPeer : openTab)({ signaling, room }));
    const members = await createInParallel(5, openMember);
    const [first, second, third, fourth, fifth] = members;
    for (const member of members) await requestLock(member, member === first ? undefined : 0);
    await waitUntilHeld(first, 'lock x');
    await third.evaluate(() => lockAbortController.abort());
    // If the server were killed before it stored the abort, the aborted request could consume a grant number.
    await waitUntil(async () => (await getDecisions(first)).locks[0].queue).not.toContain(third.self);
    await fourth.kill();
    await server.stop('SIGKILL');
    await server.start();
    await first.evaluate(() => releaseLock());

    const liveWaiters = [second, third, fifth];
    const outcomes = await Promise.all(liveWaiters.map((member) => member.evaluate(() => outcome)));
    expect(outcomes).toEqual([undefined, 'aborted', undefined]);
    const grants = (await getHoldIntervals([first, ...liveWaiters])).map(({ memberId, fencingToken }) => [
      memberId,
      fencingToken,
    ]);
    expect(grants).toEqual([first, second, fifth].map(({ self }, index) => [self, index + 1]));
    await Promise.all([first, ...liveWaiters].map((tab) => tab.close()));
  });

  await test.step('deleting the store creates no second budget and repeats no grant or term', () =>
    expectRecoveryFromStoreLoss(
      () => openTab({ signaling }),
      async () => {
        await server.stop('SIGKILL');
        rmSync(server.dataDir, { recursive: true });
        await server.start();
      },
    ));
});
