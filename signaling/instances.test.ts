import { expect, it, onTestFinished } from 'vitest';
import { WebSocket } from 'ws';
import { startRedis } from './stores/testing/redis-server.ts';
import {
  createRoom,
  expectDelivery,
  getHealthStatus,
  joinMember,
  spawnServer,
  startTestServer,
  waitUntil,
} from './testing/harness.ts';

async function startTwoInstances(options) {
  const redis = await startRedis();
  onTestFinished(redis.stop);
  const startInstance = () => startTestServer({ redisUrl: redis.url, ...options });
  const [firstServer, secondServer] = [await startInstance(), await startInstance()];
  return { redis, firstServer, secondServer, room: await createRoom() };
}

it('shares the roster, the member limit and the duplicate identity check between instances', async () => {
  const { firstServer, secondServer, room } = await startTwoInstances({ limits: { members: 2 } });
  const memberA = await joinMember(firstServer, room, 'a');
  const memberB = await joinMember(secondServer, room, 'b');
  expect(memberB.seam.peers()).toEqual(['a']);
  await Promise.all([expectDelivery(memberA, memberB), expectDelivery(memberB, memberA)]);
  expect((await joinMember(secondServer, room, 'c')).getStatus().fault.code).toBe('room-full');
  expect((await joinMember(secondServer, room, 'a')).getStatus().fault.code).toBe('identity-copied');

  const restartedMember = await joinMember(secondServer, room, 'a', { epoch: 2 });
  await waitUntil(() => memberA.getStatus().fault?.code).toBe('identity-copied');
  await expectDelivery(memberB, restartedMember);
  await restartedMember.close();
  await waitUntil(() => memberB.seam.peers()).toEqual([]);
});

it('accepts members while Redis is down, and resynchronizes the rosters after it restarts', async () => {
  const { redis, firstServer, secondServer, room } = await startTwoInstances();
  const memberA = await joinMember(firstServer, room, 'a');
  const leavingMember = await joinMember(secondServer, room, 'leaving');
  await expectDelivery(memberA, leavingMember);
  await redis.kill();
  await waitUntil(() => getHealthStatus(firstServer)).toBe(503);
  await leavingMember.close();
  const memberB = await joinMember(secondServer, room, 'b');
  expect([memberB.getStatus().state, memberB.seam.peers()]).toEqual(['open', []]);

  await redis.start();
  await Promise.all([expectDelivery(memberA, memberB), expectDelivery(memberB, memberA)]);
  expect(memberA.seam.peers()).toEqual(['b']);
  await waitUntil(() => getHealthStatus(firstServer)).toBe(200);
});

it('retains the members of a killed instance that reconnect, and removes the others from the roster', async () => {
  const { redis, firstServer, room } = await startTwoInstances();
  const { child, startup } = spawnServer(['--redis', redis.url]);
  const childServer = await startup;
  /** Simulates a load balancer: connects to `firstServer` after `child` is killed. */
  class LoadBalancedWebSocket extends WebSocket {
    constructor(url) {
      super(child.killed ? firstServer.signalingUrl : url);
    }
  }
  const memberA = await joinMember(firstServer, room, 'a');
  const reconnectingMember = await joinMember(childServer, room, 'reconnecting', {
    rendezvousOptions: { WebSocket: LoadBalancedWebSocket },
  });
  await expectDelivery(memberA, await joinMember(childServer, room, 'disconnected'));

  child.kill('SIGKILL');
  await waitUntil(() => memberA.seam.peers()).toEqual(['reconnecting']);
  await Promise.all([
    expectDelivery(memberA, reconnectingMember),
    expectDelivery(reconnectingMember, memberA),
  ]);
});
