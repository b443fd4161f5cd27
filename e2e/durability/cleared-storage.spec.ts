import { rmSync } from 'node:fs';
import type { Member } from '../support/member.ts';
import { expect, test, waitUntil, waitUntilConnected } from '../support/test.ts';

/** Both members hold part of 100 units under infinite leases, which only their holders can end. `member` spends 10. */
async function shareBudget(member: Member, peer: Member): Promise<void> {
  await waitUntilConnected([member, peer]);
  for (const participant of [member, peer]) {
    await participant.evaluate(async () => {
      budgets.api = await cluster.budget('api', { units: 100, leaseMs: Number.POSITIVE_INFINITY });
    });
  }
  await member.evaluate(() => budgets.api.run('default', () => {}, { cost: 10 }));
  await waitUntil(async () =>
    (await peer.getSnapshot()).members.find(({ id }) => id === member.self),
  ).toMatchObject({
    spent: 10,
  });
}

function callBudget(member: Member) {
  return member.evaluate(() =>
    budgets.api.run('default', () => 'admitted', { cost: 20 }).catch(({ code }) => code),
  );
}

async function expectReturnedUnits(member: Member, peer: Member): Promise<void> {
  await waitUntil(async () => (await member.getSnapshot()).fault?.code).toBe('storage-failed');
  await waitUntil(
    async () => (await peer.getSnapshot()).members.find(({ id }) => id === peer.self)?.free,
  ).toBe(90);
  expect(await callBudget(member)).toBe('storage-failed');
  await peer.evaluate(() => budgets.api.run('default', () => {}, { cost: 90, maxWaitMs: 5000 }));
  expect(await peer.evaluate(() => budgets.api.tryReserve('default'))).toBeNull();
}

for (const hasServer of [true, false]) {
  test(`a tab continues as a new identity after site data is cleared, ${hasServer ? 'with' : 'without'} a server`, async ({
    openProfile,
    openTab,
    site,
  }) => {
    const context = await openProfile();
    const tab = await openTab({ context, ...(!hasServer && { signaling: undefined }) });
    await tab.evaluate(async () => {
      budgets.api = await cluster.budget('api', { units: 100, leaseMs: Number.POSITIVE_INFINITY });
      await budgets.api.run('default', () => {}, { cost: 10 });
      globalThis.reservation = await budgets.api.reserve('default', 50);
      globalThis.waitingCall = budgets.api.run('default', () => cluster.self, { cost: 60 });
    });
    const session = await context.newCDPSession(tab.page);
    await session.send('Storage.clearDataForOrigin', { origin: site.url, storageTypes: 'all' });
    await waitUntil(() => tab.evaluate(() => cluster.self)).not.toBe(tab.self);
    await tab.evaluate(() => reservation.complete(30));
    expect(await tab.evaluate(() => waitingCall)).not.toBe(tab.self);
    await waitUntil(() => tab.getSnapshot()).toMatchObject({ charged: 100, fault: null });
    expect(await tab.evaluate(() => budgets.api.tryReserve('default'))).toBeNull();
    await waitUntil(() => tab.page.workers().length).toBe(1);
  });
}

test('a process returns its units at its next write after its data directory is deleted', async ({
  spawnPeer,
}) => {
  const [member, peer] = await Promise.all([spawnPeer(), spawnPeer()]);
  await shareBudget(member, peer);
  rmSync(member.options.dataDir, { recursive: true, maxRetries: 3 });
  expect(await callBudget(member)).toBe('storage-failed');
  await expectReturnedUnits(member, peer);
});
