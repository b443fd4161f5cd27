import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import Bottleneck from 'bottleneck';
import { Redis } from 'ioredis';
import { RateLimiterRedis, RateLimiterRes } from 'rate-limiter-flexible';
import { createSeededRandom } from '../../src/base/random.ts';
import type { KeyedBudget } from '../../src/protocol/client-types.ts';
import { loadHeddle } from '../harness/load-build.ts';
import {
  KEY_COUNT,
  type KeyLoad,
  type KeyRun,
  LIMIT,
  type LimiterOptions,
  PROCESS_COUNT,
} from './workload.ts';

/** Calls `onAdmission` unless `key` is at its limit. */
type TryAdmit = (key: string, onAdmission: () => void) => Promise<void>;

let tryAdmit: TryAdmit;
let keyedBudget: KeyedBudget;

const LIMITER_FACTORIES = {
  async heddle({ signalingUrl, sharedId, dataDir }: LimiterOptions): Promise<TryAdmit> {
    const { joinCluster } = await loadHeddle();
    const cluster = await joinCluster({ room: sharedId, signaling: signalingUrl, dataDir });
    keyedBudget = await cluster.keyedBudget('hosts', LIMIT);
    return async (key, onAdmission) => {
      const reservation = await keyedBudget.get(key).tryReserve('default');
      if (!reservation) return;
      onAdmission();
      reservation.complete();
    };
  },
  async flexible({ redisPort, sharedId }: LimiterOptions): Promise<TryAdmit> {
    const storeClient = new Redis({ port: redisPort, enableAutoPipelining: true });
    const options = { keyPrefix: sharedId, points: LIMIT.units, duration: LIMIT.renewAfterMs / 1000 };
    const limiter = new RateLimiterRedis({ storeClient, ...options });
    return (key, onAdmission) =>
      limiter.consume(key).then(onAdmission, (rejection) => {
        if (!(rejection instanceof RateLimiterRes)) throw rejection;
      });
  },
  async bottleneck({ redisPort, sharedId }: LimiterOptions): Promise<TryAdmit> {
    const group = new Bottleneck.Group({
      id: sharedId,
      connection: new Bottleneck.IORedisConnection({ clientOptions: { port: redisPort } }),
      reservoir: LIMIT.units,
      reservoirRefreshAmount: LIMIT.units,
      reservoirRefreshInterval: LIMIT.renewAfterMs,
    });
    return (key, onAdmission) => group.key(key).schedule(async () => onAdmission());
  },
};
export type KeyLimiterName = keyof typeof LIMITER_FACTORIES;

export async function openLimiter(name: KeyLimiterName, options: LimiterOptions): Promise<void> {
  tryAdmit = await LIMITER_FACTORIES[name](options);
}

export async function runKeyLoad(load: KeyLoad, processIndex: number): Promise<KeyRun> {
  const { distribution, durationMs, concurrency, keyPrefix } = load;
  const random = createSeededRandom(processIndex + 1);
  // The monotonic clock of the machine, so that the times of all processes are comparable.
  const originMs = Number(process.hrtime.bigint()) / 1e6 - performance.now();
  const startMs = performance.now();
  const run: KeyRun = { keyIndexes: [], timesMs: [], elapsedMs: 0 };
  let coldIndex = processIndex - PROCESS_COUNT;
  const drawKeyIndex = (): number => {
    coldIndex += PROCESS_COUNT;
    // A log-uniform rank has Zipf's distribution with exponent 1.
    return distribution === 'cold' ? coldIndex : Math.floor((KEY_COUNT + 1) ** random()) - 1;
  };
  const runRequests = async (): Promise<void> => {
    while (performance.now() - startMs < durationMs) {
      const keyIndex = drawKeyIndex();
      if (keyIndex >= KEY_COUNT) return;
      await tryAdmit(`${keyPrefix}${keyIndex}.example.com`, () => {
        run.keyIndexes.push(keyIndex);
        run.timesMs.push(originMs + performance.now());
      });
    }
  };
  await Promise.all(Array.from({ length: concurrency }, runRequests));
  return { ...run, elapsedMs: performance.now() - startMs };
}

export function getKeyCount(): number | undefined {
  return keyedBudget.snapshot().keys?.count;
}

export function measureHeapBytes(): number {
  setFlagsFromString('--expose-gc');
  runInNewContext('gc')();
  return process.memoryUsage().heapUsed;
}
