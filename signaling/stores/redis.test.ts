import getPort from 'get-port';
import { Redis } from 'ioredis';
import { afterAll, beforeEach, expect, onTestFinished, test, vi } from 'vitest';
import { storeContractCases } from '../../src/arbiter/service/testing/store-contract.ts';
import { openRedisStore } from './redis.ts';
import { closeAfterTest } from './testing/close-after-test.ts';
import { startRedis } from './testing/redis-server.ts';

const redisServer = await startRedis();
const admin = new Redis(redisServer.url);
const ERA_KEY = 'heddle:arbiter:era';
const openStore = (url = redisServer.url) => closeAfterTest(openRedisStore(url));

beforeEach(async () => {
  await admin.flushall();
});
afterAll(() => {
  admin.disconnect();
  return redisServer.stop();
});

async function commitPage(store) {
  const { era, revision } = await store.loadRoom('r');
  return store.commitRoom('r', { base: { era: era.id, revision }, writes: [['a', '1']] });
}

test.each(Object.entries(storeContractCases))('%s', (_, runContractCase) =>
  runContractCase({
    open: openStore,
    eraseData: () => admin.flushall(),
    era: { read: () => admin.get(ERA_KEY), write: (text) => admin.set(ERA_KEY, text) },
  }),
);

test('now() follows the Redis clock, not the local wall clock', async () => {
  const actualNowMs = Date.now();
  const dateNowSpy = vi.spyOn(Date, 'now').mockReturnValue(actualNowMs + 3_600_000);
  onTestFinished(() => dateNowSpy.mockRestore());
  expect(Math.abs((await openStore()).now() - actualNowMs)).toBeLessThan(5_000);
});

test('a Redis restart preserves the pages, starts a new era and restores commit notifications', async () => {
  const persistentRedis = await startRedis({ persistent: true });
  onTestFinished(persistentRedis.stop);
  const [writer, reader] = [await openStore(persistentRedis.url), await openStore(persistentRedis.url)];
  let notificationCount = 0;
  reader.watchRoom('r', () => notificationCount++);
  await commitPage(writer);
  const imageBefore = await writer.loadRoom('r');

  await persistentRedis.kill();
  await expect(commitPage(writer)).rejects.toThrow();
  await persistentRedis.start();
  const imageAfter = await vi.waitFor(() => writer.loadRoom('r'), 10_000);
  expect(imageAfter.pages).toEqual(imageBefore.pages);
  expect(imageAfter.era.id).not.toBe(imageBefore.era.id);
  notificationCount = 0;
  await vi.waitFor(
    async () => expect((await commitPage(writer)) && notificationCount).toBeGreaterThan(0),
    10_000,
  );
});

test('opening rejects if Redis is unreachable or can evict keys, and the message names the setting', async () => {
  await expect(openRedisStore(`redis://127.0.0.1:${await getPort()}`)).rejects.toThrow(/ECONNREFUSED.*URL/);
  await admin.config('SET', 'maxmemory', '100mb', 'maxmemory-policy', 'allkeys-lru');
  onTestFinished(() => admin.config('SET', 'maxmemory', '0'));
  await expect(openRedisStore(redisServer.url)).rejects.toThrow(/noeviction/);
});
