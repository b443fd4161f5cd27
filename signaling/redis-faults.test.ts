import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { pipeline } from 'node:stream';
import { Redis } from 'ioredis';
import { expect, it, onTestFinished } from 'vitest';
import { joinCluster } from '../src/platform/node/index.ts';
import { startRedis } from './stores/testing/redis-server.ts';
import {
  createRoom,
  createTempDirectory,
  expectDelivery,
  getHealthStatus,
  joinMember,
  spawnServer,
  startTestServer,
  waitUntil,
} from './testing/harness.ts';

const RECOVERY_TIMEOUT_MS = 10_000;

async function startRedisWithAdmin() {
  const redis = await startRedis();
  const admin = new Redis(redis.url);
  onTestFinished(() => {
    admin.disconnect();
    return redis.stop();
  });
  return { ...redis, admin };
}

/**
 * Starts a primary, its replica, and a TCP proxy that acts as a managed Redis endpoint: `switchEndpoint`
 * routes new connections to the replica and leaves established connections open.
 */
async function startReplicatedRedis() {
  const [primary, replica] = await Promise.all([startRedisWithAdmin(), startRedisWithAdmin()]);
  await primary.admin.config('SET', 'repl-diskless-sync-delay', '0');
  await replica.admin.replicaof('127.0.0.1', primary.port);
  await waitUntil(() => primary.admin.info('replication')).toContain('state=online');
  let targetPort = primary.port;
  const proxy = createServer((socket) =>
    pipeline(socket, connect(targetPort, '127.0.0.1'), socket, () => {}),
  );
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void proxy.close());
  const switchEndpoint = () => {
    targetPort = replica.port;
  };
  return { primary, replica, switchEndpoint, redisUrl: `redis://127.0.0.1:${proxy.address().port}` };
}

/** Starts a server and takes one lock. `expectRecovery` checks the store, the bus and `/healthz`. */
async function startServerWithMembers(redisUrl) {
  const [server, room] = await Promise.all([startTestServer({ redisUrl }), createRoom()]);
  const memberA = await joinMember(server, room, 'a');
  const cluster = await joinCluster({
    room: randomUUID(),
    signaling: server.signalingUrl,
    dataDir: createTempDirectory(),
  });
  onTestFinished(() => cluster.leave());
  await cluster.lock('before', () => {});

  async function expectRecovery() {
    const signal = AbortSignal.timeout(RECOVERY_TIMEOUT_MS);
    // This instance connects to the new primary, so it reaches memberA only if the first bus has reconnected.
    const memberB = await joinMember(await startTestServer({ redisUrl }), room, 'b');
    await Promise.all([
      expect(cluster.lock('after', () => 'granted', { signal })).resolves.toBe('granted'),
      expectDelivery(memberA, memberB, RECOVERY_TIMEOUT_MS),
      expectDelivery(memberB, memberA, RECOVERY_TIMEOUT_MS),
      waitUntil(() => getHealthStatus(server), RECOVERY_TIMEOUT_MS).toBe(200),
    ]);
  }
  return { server, expectRecovery };
}

it('grants locks and relays between instances within 10 s of a FAILOVER', async () => {
  const { primary, switchEndpoint, redisUrl } = await startReplicatedRedis();
  const { expectRecovery } = await startServerWithMembers(redisUrl);
  await primary.admin.call('FAILOVER');
  await waitUntil(() => primary.admin.info('replication')).toMatch(/role:slave.*no-failover/s);
  switchEndpoint();
  await expectRecovery();
});

it('reports 503 while the primary is suspended, and recovers within 10 s on the promoted replica', async () => {
  const { primary, replica, switchEndpoint, redisUrl } = await startReplicatedRedis();
  const { server, expectRecovery } = await startServerWithMembers(redisUrl);
  primary.sendSignal('SIGSTOP');
  const startMs = performance.now();
  expect(await Promise.all([getHealthStatus(server), getHealthStatus(server)])).toEqual([503, 503]);
  expect(performance.now() - startMs).toBeLessThan(3_000);
  await replica.admin.replicaof('NO', 'ONE');
  switchEndpoint();
  await expectRecovery();
});

it.each([
  ['is out of memory', 'maxmemory', '1'],
  ['has too few replicas', 'min-replicas-to-write', '1'],
])('reports 503 while Redis %s', async (_, setting, value) => {
  const { url, admin } = await startRedisWithAdmin();
  const server = await startTestServer({ redisUrl: url });
  expect(await getHealthStatus(server)).toBe(200);
  await admin.config('SET', setting, value);
  expect(await getHealthStatus(server)).toBe(503);
  await admin.config('SET', setting, '0');
  expect(await getHealthStatus(server)).toBe(200);
});

it('reports 503 while Redis is a read-only replica, and does not start on one', async () => {
  const [redis, newPrimary] = await Promise.all([startRedisWithAdmin(), startRedisWithAdmin()]);
  const server = await startTestServer({ redisUrl: redis.url });
  expect(await getHealthStatus(server)).toBe(200);
  await redis.admin.replicaof('127.0.0.1', newPrimary.port);
  expect(await getHealthStatus(server)).toBe(503);
  await expect(startTestServer({ redisUrl: redis.url })).rejects.toThrow(/read-only replica/);
  await redis.admin.replicaof('NO', 'ONE');
  await waitUntil(() => getHealthStatus(server)).toBe(200);
});

it('rejects a malformed redisUrl without printing its password', async () => {
  const { port, admin } = await startRedisWithAdmin();
  const authority = `default:hunter2@127.0.0.1:${port}`;
  const invalidSuffixes = ['/abc', '/-1', '/1.5', '/1x', '/1/2', '?db=abc', '/1?db=2', '99999'];
  const invalidUrls = [
    ...invalidSuffixes.map((suffix) => `redis://${authority}${suffix}`),
    `redis://default:hunter2%@127.0.0.1:${port}`,
    '',
  ];
  for (const redisUrl of invalidUrls) {
    const error = await startTestServer({ redisUrl }).catch((error) => error);
    expect(error.code, redisUrl).toBe('invalid-argument');
    expect(error.message).toMatch(/^redisUrl/);
    expect(error.message).not.toContain('hunter2');
  }
  expect(await admin.info('keyspace')).not.toContain('keys=');
});

it('uses the database of the URL, and exits with code 2 if its index is out of range', async () => {
  const { url, admin } = await startRedisWithAdmin();
  expect(await spawnServer(['--redis', `${url}/16`]).startup).toMatchObject({
    exitCode: 2,
    stderr: expect.stringMatching(/^heddle: .*database 16.*\n$/),
  });
  for (const suffix of ['/3', '?db=4']) await startTestServer({ redisUrl: url + suffix });
  expect((await admin.info('keyspace')).match(/^db\d+/gm)).toEqual(['db3', 'db4']);
});
