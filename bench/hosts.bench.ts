import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { promisify } from 'node:util';
import { Worker } from 'node:worker_threads';
import { DIST, ROOT } from '../scripts/paths.ts';
import type { Bench, RemoteCall } from './harness/bench.ts';
import { interleaveRuns, measureDurationMs } from './harness/measure.ts';
import {
  compareRates,
  createSaturationVariants,
  LARGE_BUDGET,
  NODE_MEMBER_MODULE,
  openTabs,
} from './variants/rooms.ts';

const LOAD = { durationMs: 300 };
const WORKER_HOSTS_MODULE = new URL('./variants/worker-hosts.ts', import.meta.url);

/** Calls the exports of `NODE_MEMBER_MODULE` in a worker thread, one at a time. */
function startThread(bench: Bench): RemoteCall {
  const source = `
    const { parentPort, workerData } = require('node:worker_threads');
    parentPort.on('message', async ({ name, args }) => parentPort.postMessage(await (await import(workerData))[name](...args)));`;
  const worker = new Worker(source, { eval: true, workerData: NODE_MEMBER_MODULE.href });
  bench.addCleanup(() => worker.terminate());
  return async (name, ...args) => {
    worker.postMessage({ name, args });
    return (await once(worker, 'message'))[0];
  };
}

async function measureNodeHosts(bench: Bench, signaling: string, redisPort: number): Promise<void> {
  const forkProcess = () => bench.forkModule(NODE_MEMBER_MODULE).call;
  for (const [host, call, options] of [
    ['Node with no server', forkProcess(), { dataDir: bench.createTempDirectory() }],
    ['Node with no disk', forkProcess(), { signaling, dataDir: null }],
    ['a worker thread', startThread(bench), { signaling, dataDir: bench.createTempDirectory() }],
  ] as const) {
    await call('joinRoom', { ...options, room: bench.createRoomSecret() }, LARGE_BUDGET);
    await call('openFlexibleLimiter', redisPort, LARGE_BUDGET);
    const { heddle, flexible } = await interleaveRuns(
      createSaturationVariants([{ call }], ['heddle', 'flexible'], LOAD),
      3,
    );
    compareRates(
      bench,
      `\`run\` in ${host}, one at a time`,
      heddle,
      'rate-limiter-flexible on Redis',
      flexible,
      2,
    );
    await call('leaveCluster');
  }
}

async function measureBrowserHosts(bench: Bench, signaling: string): Promise<void> {
  const [tab] = await openTabs(bench, await bench.launchBrowser(), 1, WORKER_HOSTS_MODULE);
  for (const kind of ['dedicated', 'shared', 'service']) {
    const call: RemoteCall = (...args) => tab.call('callWorker', kind, ...args);
    await call('joinRoom', { signaling, room: bench.createRoomSecret() }, LARGE_BUDGET);
    await call('openWebLock');
    const { heddle, webLock } = await interleaveRuns(
      createSaturationVariants([{ call }], ['heddle', 'webLock'], LOAD),
      3,
    );
    compareRates(
      bench,
      `\`run\` in a ${kind} worker, one at a time`,
      heddle,
      'a Web Lock and IndexedDB',
      webLock,
      2,
    );
    await call('leaveCluster');
  }
}

/** Times a new process until it exits from within its first admitted call. */
async function measureColdStarts(bench: Bench, signaling: string, redisPort: number): Promise<void> {
  const timeProgram = async (source: string) => ({
    ms: await measureDurationMs(() =>
      promisify(execFile)(process.execPath, ['--input-type=module', '--eval', source], { cwd: ROOT }),
    ),
  });
  const timeHeddle = (options: object) =>
    timeProgram(`
      import { joinCluster } from '${pathToFileURL(join(DIST, 'lib/node.js'))}';
      const cluster = await joinCluster(${JSON.stringify({ ...options, room: bench.createRoomSecret() })});
      await (await cluster.budget('api', { units: 100, renewAfterMs: 1000 })).run('default', () => process.exit());`);
  const { flexible, ...heddleTimes } = await interleaveRuns({
    'no server': () => timeHeddle({ dataDir: bench.createTempDirectory() }),
    'a server and no disk': () => timeHeddle({ signaling, dataDir: null }),
    flexible: () =>
      timeProgram(`
        import { Redis } from 'ioredis';
        import { RateLimiterRedis } from 'rate-limiter-flexible';
        await new RateLimiterRedis({ storeClient: new Redis(${redisPort}), points: 100, duration: 1 }).consume('api');
        process.exit();`),
  });
  for (const [variant, { ms }] of Object.entries(heddleTimes))
    bench.recordComparison({
      label: `A cold process until its first call, with ${variant}`,
      baselineLabel: 'rate-limiter-flexible on Redis',
      unit: 'ms',
      better: 'lower',
      heddle: { value: ms },
      peer: { value: flexible.ms },
    });
}

export default async function (bench: Bench): Promise<void> {
  const [{ signalingUrl }, redis] = await Promise.all([bench.startServer(), bench.startRedis()]);
  await measureNodeHosts(bench, signalingUrl, redis.port);
  await measureBrowserHosts(bench, signalingUrl);
  await measureColdStarts(bench, signalingUrl, redis.port);
}
