import { once } from 'node:events';
import { Worker } from 'node:worker_threads';

const runThread = () =>
  once(new Worker(new URL('script.mjs', import.meta.url), { argv: [process.argv[2]] }), 'exit');
await runThread();
await Promise.all([runThread(), runThread()]);
