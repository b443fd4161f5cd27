// The entry of `heddle/slim-worker.js`: the worker of a room with a server, which omits the in-browser arbiter.
import { runDedicatedWorker } from './host.ts';

runDedicatedWorker(() => Promise.reject(new Error('slim-worker.js requires the `signaling` option.')));
