import { describe, expect, test } from 'vitest';
import { Device } from './disk.ts';
import { noop, openRoom, openUnleasedRoom } from './testing/room.ts';

const IDENTITY_COPIED = { code: 'identity-copied' };

/** The first member spends the whole budget and crashes. `restoreBackup` returns its earlier storage. */
async function spendAfterBackup() {
  const room = await openUnleasedRoom(2, { units: 100 });
  const { simulation, clock, tabs } = room;
  const { id, device, api } = tabs[0];
  const record = await device.records.read(id, 'own');
  await simulation.runUntilSettled(api.run('default', noop, { cost: 100 }));
  await clock.advance(200);
  tabs[0].crash();
  const restoreBackup = async () => {
    const restoredDevice = new Device();
    await restoredDevice.records.write(id, 'own', record);
    return restoredDevice;
  };
  const expectRejection = async (restoredDevice) => {
    await expect(room.joinRoom(restoredDevice)).rejects.toMatchObject(IDENTITY_COPIED);
    for (const tab of simulation.tabs) if (tab.device === restoredDevice) tab.crash();
  };
  return { ...room, restoreBackup, expectRejection };
}

describe('storage that is restored from a backup', () => {
  test('is rejected again after its peer restarts', async () => {
    const { clock, tabs, joinRoom, restoreBackup, expectRejection } = await spendAfterBackup();
    let peer = tabs[1];
    for (let round = 0; round < 3; round++) {
      await expectRejection(await restoreBackup());
      await clock.advance(round === 0 ? 20 : 5000);
      peer.crash();
      peer = await joinRoom(peer.device);
      expect(peer.api.snapshot().charged).toBe(100);
    }
  });

  test('stays rejected when no peer is online', async () => {
    const { tabs, restoreBackup, expectRejection } = await spendAfterBackup();
    const restoredDevice = await restoreBackup();
    await expectRejection(restoredDevice);
    tabs[1].crash();
    await expectRejection(restoredDevice);
  });

  test('is rejected by a member that joined after the first rejection', async () => {
    const { clock, tabs, joinRoom, restoreBackup, expectRejection } = await spendAfterBackup();
    await expectRejection(await restoreBackup());
    const laterMember = await joinRoom();
    await clock.advance(2000);
    expect(laterMember.api.snapshot().charged).toBe(100);
    tabs[1].crash();
    await expectRejection(await restoreBackup());
  });

  test('is never recovered, even by a member with an empty replica cache', async () => {
    const { simulation, clock, tabs, restoreBackup, expectRejection } = await spendAfterBackup();
    const restoredDevice = await restoreBackup();
    await expectRejection(restoredDevice);
    const record = await restoredDevice.records.read(tabs[0].id, 'own');
    await tabs[1].device.records.write(tabs[1].id, 'seen', new Uint8Array());
    tabs[1].crash();
    const restartedTab = await simulation.runUntilSettled(simulation.openTab(tabs[1].device));
    const api = await simulation.runUntilSettled(restartedTab.cluster.budget('api'));
    await restartedTab.device.records.write(tabs[0].id, 'own', record);
    await simulation.runUntilSettled(restartedTab.cluster.recover(tabs[0].id).catch(noop));
    await clock.advance(3000);
    expect(await simulation.runUntilSettled(api.tryReserve('default', 1))).toBeNull();
  });
});

test.for([
  ['at once', 0],
  ['after the reclamation of its units', 12_000],
])(
  'the last charge of a crashed member counts if its peers crash 20 ms later and restart %s',
  async ([, downtimeMs]) => {
    const { simulation, clock, tabs, joinRoom } = await openRoom(3, {
      units: 100,
      renewAfterMs: 1000,
      leaseMs: 4000,
    });
    const [member, peer] = tabs;
    await simulation.runUntilSettled(member.api.run('default', noop));
    await clock.advance(3000);
    // The arbiter receives neither the second charge nor the peer's copy of it.
    member.dropsRequests = true;
    peer.dropsRequests = true;
    tabs[2].crash();
    await simulation.runUntilSettled(member.api.run('default', noop));
    expect(await simulation.advanceUntil(() => peer.api.snapshot().charged === 2, 1000)).toBe(true);
    member.crash();
    await clock.advance(20);
    peer.crash();
    const observer = await joinRoom();
    await clock.advance(downtimeMs);
    const restartedPeer = await joinRoom(peer.device);
    expect(restartedPeer.api.snapshot().charged).toBe(2);
    await clock.advance(12_000);
    expect([restartedPeer, observer].map(({ api }) => api.snapshot().charged)).toEqual([2, 2]);
  },
);
