import { randomUUID } from 'node:crypto';
import { setTimeout } from 'node:timers/promises';
import { expect, it, onTestFinished } from 'vitest';
import { joinCluster } from '../src/platform/node/index.ts';
import { Room } from './room.ts';
import { createRoom, expectDelivery, joinMember, startTestServer, waitUntil } from './testing/harness.ts';

async function joinMembers(server, room, memberCount) {
  const members = [];
  while (members.length < memberCount) members.push(await joinMember(server, room, `m${members.length}`));
  return members;
}

it('keeps 16 members in one mesh, and the siblings of a later member in its shard', async () => {
  const [server, room] = [await startTestServer(), await createRoom()];
  const members = await joinMembers(server, room, 21);
  const sibling = await joinMember(server, room, 'sibling', { siblingIds: ['absent', 'm3', 'm17'] });
  expect([...members, sibling].map(({ seam }) => seam.getShardId())).toEqual([
    ...Array(16).fill(0),
    1,
    1,
    1,
    1,
    2,
    1,
  ]);
  await waitUntil(() => members[17].seam.peers()).toEqual(['m16', 'm18', 'm19', 'sibling']);
  expect(members[0].seam.peers()).toHaveLength(15);
  await expectDelivery(members[16], members[17]);
});

it('returns to one mesh and one pool under load when 16 members remain @long', {
  timeout: 90_000,
}, async () => {
  const options = { signaling: (await startTestServer()).signalingUrl, room: randomUUID(), dataDir: null };
  const members = [];
  while (members.length < 18) {
    const cluster = await joinCluster(options);
    onTestFinished(() => cluster.leave());
    members.push({ cluster, budget: await cluster.budget('api', { units: 4, renewAfterMs: 0 }) });
  }
  const { cluster, budget } = members[17];
  const counts = { open: 0, peak: 0 };
  const runJob = async () => {
    counts.peak = Math.max(counts.peak, ++counts.open);
    await setTimeout(20);
    counts.open--;
  };
  const controller = new AbortController();
  const loops = [2, 2, 2, 17, 17, 17].map(async (index) => {
    while (!controller.signal.aborted) await members[index].budget.run('default', runJob);
  });
  await waitUntil(() => budget.snapshot().shards?.count).toBe(2);
  await Promise.all(members.slice(0, 2).map((member) => member.cluster.leave()));
  await waitUntil(() => cluster.peers().filter(({ link }) => link === 'direct').length, 60_000).toBe(15);
  await waitUntil(() => budget.snapshot().shards).toBeUndefined();
  controller.abort();
  await Promise.all(loops);
  expect(counts.peak).toBe(4);
  await budget.run('default', () => {}, { cost: 4, maxWaitMs: 5000 });
});

it('moves members only after ten ticks of imbalance, and tells both shards', () => {
  const room = new Room();
  const addMember = (member, shardId) => {
    const messages = [];
    const card = { member, epoch: 1, boot: '0123456789', webrtc: false };
    room.addMember({
      card,
      serial: 0,
      preferences: { previousShardId: shardId },
      sendMessage: (message) => messages.push(message),
    });
    return { card, messages };
  };
  const [first, second] = [addMember('first', 0), addMember('second', 3)];
  const remoteEntry = { card: { ...first.card, member: 'remote' }, serial: 0, shardId: 3 };
  room.setRemoteRoster('instance', [remoteEntry]);
  room.setRemoteRoster('instance', [{ ...remoteEntry, shardId: 4 }]);
  expect(Array.from({ length: 10 }, () => room.balanceShards()).indexOf(true)).toBe(9);
  expect(first.messages).toEqual([{ type: 'joined', card: second.card }]);
  expect(second.messages).toEqual([
    { type: 'joined', card: remoteEntry.card },
    { type: 'left', member: 'remote', isMoved: true },
    { type: 'moved', shardId: 0, cards: [first.card] },
  ]);
});

it('refuses a member limit that the shards cannot hold', async () => {
  await expect(startTestServer({ limits: { members: 2049 } })).rejects.toThrow(/limits\.members.*2,?048/);
});
