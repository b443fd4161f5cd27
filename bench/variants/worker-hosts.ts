/** Loaded in a tab, and again in each kind of worker, where it serves calls of the exports of `page.ts`. */
import * as member from './page.ts';

const WORKER_OPTIONS = { type: 'module' } as const;
const OPEN_TARGET = {
  dedicated: () => new Worker('/main.js', WORKER_OPTIONS),
  shared: () => new SharedWorker('/main.js', WORKER_OPTIONS).port,
  async service() {
    await navigator.serviceWorker.register('/main.js', WORKER_OPTIONS);
    return (await navigator.serviceWorker.ready).active;
  },
};
const targets = {};

export async function callWorker(
  kind: keyof typeof OPEN_TARGET,
  name: string,
  ...args: unknown[]
): Promise<unknown> {
  const { port1, port2 } = new MessageChannel();
  targets[kind] ??= OPEN_TARGET[kind]();
  (await targets[kind]).postMessage({ name, args }, [port2]);
  return new Promise((resolve) => {
    port1.onmessage = ({ data }) => resolve(data);
  });
}

async function handleCall({ data: { name, args }, ports: [replyPort] }: MessageEvent): Promise<void> {
  replyPort.postMessage(await Reflect.get(member, name)(...args));
}

if (!globalThis.document) {
  self.onmessage = handleCall;
  self.onconnect = ({ ports: [port] }) => {
    port.onmessage = handleCall;
  };
}
