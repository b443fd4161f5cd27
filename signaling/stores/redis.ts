import { randomUUID } from 'node:crypto';
import type { Redis } from 'ioredis';
import { decodeEra, STORE_VERSION } from '../../src/arbiter/service/store.ts';
import { CommitWatchers } from '../../src/arbiter/service/watchers.ts';
import { HeddleError } from '../../src/base/errors.ts';
import { encodeCommit, parseCommit } from './commit-record.ts';
import {
  createRedisConnection,
  getInfoField,
  ignoreCommandError,
  REPLICA_ERROR_MESSAGE,
} from './redis-connection.ts';
import type { ServerStore } from './server-store.ts';

const ERA_KEY = 'heddle:arbiter:era';
/** Prefix of each room's hash, which holds its pages and `revision`, and of its pub/sub channel. */
const ROOM_PREFIX = 'heddle:arbiter:pages:';
const PROBE_KEY = 'heddle:arbiter:write-probe';
const PROBE_TTL_MS = 1_000;
const COMMAND_TIMEOUT_MS = 2_000;

/**
 * ARGV: the Redis `run_id` and an id for a new era. A restart or failover can lose recent writes, so a
 * different `run_id` starts a new era. An era record that this version cannot parse is returned unchanged for
 * `decodeEra`.
 */
const LOAD_SCRIPT = `
local time = redis.call('TIME')
local eraText = redis.call('GET', KEYS[1])
local ok, era = pcall(cjson.decode, eraText or '')
local isReadable = ok and type(era) == 'table' and era[1] == ${STORE_VERSION} and type(era[2]) == 'table'
if not eraText or (isReadable and era[2].run ~= ARGV[1]) then
  eraText = string.format('[${STORE_VERSION},{"id":"%s","sinceMs":%d,"run":"%s"}]',
    ARGV[2], time[1] * 1000 + math.floor(time[2] / 1000), ARGV[1])
  redis.call('SET', KEYS[1], eraText)
end
return {time[1], time[2], eraText, redis.call('HGETALL', KEYS[2])}`;

/**
 * ARGV: the Redis `run_id`, the base era, the base revision, the record to publish, then key and text pairs.
 */
const COMMIT_SCRIPT = `
local time = redis.call('TIME')
local ok, era = pcall(cjson.decode, redis.call('GET', KEYS[1]) or '')
local isBaseCurrent = ok and type(era) == 'table' and era[1] == ${STORE_VERSION} and type(era[2]) == 'table'
  and era[2].run == ARGV[1] and era[2].id == ARGV[2]
  and (redis.call('HGET', KEYS[2], 'revision') or '0') == ARGV[3]
if isBaseCurrent and #ARGV > 4 then
  redis.call('HINCRBY', KEYS[2], 'revision', 1)
  for index = 5, #ARGV, 2 do
    if ARGV[index + 1] == '' then redis.call('HDEL', KEYS[2], ARGV[index])
    else redis.call('HSET', KEYS[2], ARGV[index], ARGV[index + 1]) end
  end
  redis.call('PUBLISH', KEYS[2], ARGV[4])
end
return {time[1], time[2], isBaseCurrent and 1 or 0}`;

type ScriptName = 'loadRoom' | 'commitRoom';
type ScriptCommand = (...args: (string | string[])[]) => Promise<[string, string, ...unknown[]]>;

/** Opens the store that several server instances share. Its clock is the Redis server's clock. */
export async function openRedisStore(url: string): Promise<ServerStore> {
  const redis = createRedisConnection(url, {
    commandTimeout: COMMAND_TIMEOUT_MS,
    scripts: {
      loadRoom: { lua: LOAD_SCRIPT, numberOfKeys: 2 },
      commitRoom: { lua: COMMIT_SCRIPT, numberOfKeys: 2 },
    },
  }) as Redis & Record<ScriptName, ScriptCommand>;
  const subscriber = createRedisConnection(url);
  const watchers = new CommitWatchers();
  const subscribedChannels = new Set<string>();
  let runIdPromise: Promise<string> | undefined;
  let clockOffsetMs = Date.now() - performance.now();
  let firstConnectionError: Error | undefined;

  // After startup, a connection error surfaces as rejected commands, and a missed message as a stale base
  // revision.
  for (const connection of [redis, subscriber]) {
    connection.on('error', (error) => {
      firstConnectionError ??= error;
    });
  }
  redis.on('close', () => {
    runIdPromise = undefined;
  });
  subscriber.on('ready', () => {
    if (subscribedChannels.size > 0) subscriber.subscribe(...subscribedChannels).catch(ignoreCommandError);
  });
  subscriber.on('message', (_, line) => {
    const record = parseCommit(line);
    if (record) watchers.notifyListeners(record.room, record.commit);
  });

  async function runScript(scriptName: ScriptName, room: string, args: string[]): Promise<unknown[]> {
    runIdPromise ??= fetchRunId(redis).catch((error) => {
      runIdPromise = undefined;
      throw error;
    });
    const runId = await runIdPromise;
    const sentAtMs = performance.now();
    const [seconds, microseconds, ...results] = await redis[scriptName](
      ERA_KEY,
      ROOM_PREFIX + room,
      runId,
      args,
    );
    // Redis executed TIME between `sentAtMs` and now, so clamp `clockOffsetMs` to the interval that this
    // implies.
    const redisTimeMs = Number(seconds) * 1000 + Number(microseconds) / 1000;
    clockOffsetMs = Math.min(
      Math.max(clockOffsetMs, redisTimeMs - performance.now()),
      redisTimeMs - sentAtMs,
    );
    return results;
  }

  const store: ServerStore = {
    now: () => Math.floor(performance.now() + clockOffsetMs),
    async loadRoom(room) {
      const [eraText, hashFields] = (await runScript('loadRoom', room, [randomUUID()])) as [string, string[]];
      const pages = new Map<string, string>();
      for (let index = 0; index < hashFields.length; index += 2) {
        pages.set(hashFields[index] as string, hashFields[index + 1] as string);
      }
      const revision = Number(pages.get('revision') ?? 0);
      pages.delete('revision');
      return { era: decodeEra(eraText), revision, pages: [...pages] };
    },
    async commitRoom(room, commit) {
      const { base, writes } = commit;
      const hashFields = writes.flatMap(([key, text]) => [key, text ?? '']);
      const args = [base.era, `${base.revision}`, encodeCommit(room, commit)].concat(hashFields);
      const [committedFlag] = await runScript('commitRoom', room, args);
      return committedFlag === 1;
    },
    watchRoom(room, listener) {
      const channel = ROOM_PREFIX + room;
      const removeListener = watchers.watchRoom(room, listener);
      if (!subscribedChannels.has(channel)) subscriber.subscribe(channel).catch(ignoreCommandError);
      subscribedChannels.add(channel);
      return () => {
        removeListener();
        if (!watchers.hasListeners(room) && subscribedChannels.delete(channel)) {
          subscriber.unsubscribe(channel).catch(ignoreCommandError);
        }
      };
    },
    async listRooms() {
      const keyBatches = await Array.fromAsync<string[]>(
        redis.scanStream({ match: `${ROOM_PREFIX}*`, count: 1000 }),
      );
      return [...new Set(keyBatches.flat())].map((key) => key.slice(ROOM_PREFIX.length));
    },
    async probeWrite() {
      await redis.set(PROBE_KEY, '', 'PX', PROBE_TTL_MS);
    },
    async close() {
      redis.disconnect();
      subscriber.disconnect();
    },
  };

  try {
    await Promise.all([redis.connect(), subscriber.connect()]);
    await store.loadRoom('');
    return store;
  } catch (cause) {
    await store.close();
    if (cause instanceof HeddleError) throw cause;
    const { message } = firstConnectionError ?? (cause as Error);
    if (message.includes('DB index')) {
      const errorMessage = `redisUrl selects database ${redis.options.db}, which Redis rejected (${message}).`;
      throw new HeddleError('invalid-argument', errorMessage, { cause });
    }
    const errorMessage = `The Redis store cannot be opened (${message}); check the Redis server and its URL.`;
    throw new HeddleError('storage-failed', errorMessage, { cause });
  }
}

/**
 * Returns the `run_id` of the Redis process. Rejects a replica, and an `allkeys-*` eviction policy, under
 * which an evicted room would be indistinguishable from a new room.
 */
async function fetchRunId(redis: Redis): Promise<string> {
  const infoText = await redis.info();
  if (getInfoField(infoText, 'role') === 'slave')
    throw new HeddleError('storage-failed', REPLICA_ERROR_MESSAGE);
  const evictionPolicy = getInfoField(infoText, 'maxmemory_policy');
  if (evictionPolicy?.startsWith('allkeys') && getInfoField(infoText, 'maxmemory') !== '0') {
    const message = `Redis has maxmemory-policy ${evictionPolicy}, which can evict rooms; set it to noeviction.`;
    throw new HeddleError('storage-failed', message);
  }
  return getInfoField(infoText, 'run_id') ?? '';
}
