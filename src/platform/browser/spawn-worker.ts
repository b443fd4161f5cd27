import { HeddleError } from '../../base/errors.ts';
import {
  INLINE_WORKER_KEY,
  type InlineWorkerRegistry,
  WORKER_NAME,
  type WorkerHandle,
} from '../../protocol/worker-messages.ts';
import { getSlimWorkerUrl, getWorkerUrl } from './worker-url.ts';

const registry = globalThis as InlineWorkerRegistry;

export const isServiceWorker = (): boolean => 'ServiceWorkerGlobalScope' in globalThis;

function spawnDedicatedWorker(isSlim: boolean): Worker {
  const url = new URL(isSlim ? getSlimWorkerUrl() : getWorkerUrl(), location.href);
  const options = { type: 'module', name: WORKER_NAME } as const;
  // Read from `globalThis`, so that bundlers do not warn about a worker whose URL they cannot analyze.
  const WorkerClass = globalThis.Worker;
  if (url.origin === location.origin) return new WorkerClass(url, options);
  // A worker's script must have this origin, but it may import one from a CDN.
  const loaderUrl = URL.createObjectURL(
    new Blob([`import ${JSON.stringify(url.href)}`], { type: 'text/javascript' }),
  );
  try {
    return new WorkerClass(loaderUrl, options);
  } finally {
    URL.revokeObjectURL(loaderUrl);
  }
}

/** Evaluates the worker's script in this thread. A service worker has no `import()`. */
async function loadWorkerScript(): Promise<void> {
  const url = new URL(getWorkerUrl(), location.href).href;
  try {
    if (isServiceWorker()) new Function(`'use strict';${await (await fetch(url)).text()}`)();
    else await import(/* @vite-ignore */ /* webpackIgnore: true */ url);
  } catch (cause) {
    const message = `The script ${url} did not load (${cause}). Add \`import 'heddle/worker.js'\` to this worker's script.`;
    throw new HeddleError('worker-failed', message, { cause });
  }
}

/** Resolves to a function that starts a dedicated worker or, where `Worker` is missing, its equivalent in this thread. */
export async function loadWorkerFactory(): Promise<(isSlim: boolean) => WorkerHandle> {
  if (typeof Worker === 'function') return spawnDedicatedWorker as (isSlim: boolean) => WorkerHandle;
  if (!registry[INLINE_WORKER_KEY]) await loadWorkerScript();
  return registry[INLINE_WORKER_KEY] as () => WorkerHandle;
}
