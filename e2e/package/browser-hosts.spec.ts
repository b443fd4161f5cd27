import { cpSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import type { Page } from '@playwright/test';
import sirv from 'sirv';
import type { JoinOptions } from '../../src/protocol/client-types.ts';
import { Member } from '../support/member.ts';
import { createTempDirectory, listenOnLoopback } from '../support/processes.ts';
import { Tab } from '../support/tab.ts';
import { expect, waitUntil, waitUntilConnected } from '../support/test.ts';
import { getInstalledPath, spawnProcess } from './projects.ts';
import { expectSharedBudget, test, waitForOutput } from './test.ts';

type WorkerKind = 'dedicated' | 'shared' | 'service';

/** A member in a worker of `page`, which runs `apps/workers/host.js`. */
class WorkerMember extends Member {
  private readonly page: Page;
  private readonly kind: WorkerKind;

  constructor(page: Page, kind: WorkerKind, options: JoinOptions) {
    super(options);
    this.page = page;
    this.kind = kind;
  }

  evaluate<Result, Argument>(routine: (argument: Argument) => Result | Promise<Result>, argument?: Argument) {
    return this.page.evaluate(
      async ({ kind, ...message }) => {
        const options = { type: 'module' } as const;
        const openTarget = {
          dedicated: () => new Worker('host.js', options),
          shared: () => new SharedWorker('host.js', options).port,
          service: () =>
            navigator.serviceWorker
              .register('host.js', options)
              .then(async () => (await navigator.serviceWorker.ready).active),
        }[kind];
        globalThis[kind] ??= openTarget();
        const { port1, port2 } = new MessageChannel();
        (await globalThis[kind]).postMessage(message, [port2]);
        const { data } = await new Promise((resolve) => {
          port1.onmessage = resolve;
        });
        if (data.error) throw new Error(data.error);
        return data.value;
      },
      { kind: this.kind, source: String(routine), argument },
    ) as Promise<Result>;
  }
}

/** Serves the installed library at `/lib`, to any origin, with an empty page and the worker script. */
async function serveLibrary({ scriptPrefix = '', hasSlimWorker = true } = {}) {
  const directory = createTempDirectory();
  cpSync(join(getInstalledPath('tarball'), 'node_modules/heddle/dist/lib'), join(directory, 'lib'), {
    recursive: true,
    filter: (path) => hasSlimWorker || !path.endsWith('slim-worker.js'),
  });
  const script = readFileSync(join(import.meta.dirname, 'apps/workers/host.js'), 'utf8');
  writeFileSync(join(directory, 'host.js'), scriptPrefix + script.replace("'heddle'", "'./lib/browser.js'"));
  writeFileSync(join(directory, 'index.html'), '<!doctype html><link rel="icon" href="data:,">');
  const setHeaders = (response) => response.setHeader('access-control-allow-origin', '*');
  const site = await listenOnLoopback(createServer(sirv(directory, { setHeaders })));
  return { url: site.url, [Symbol.asyncDispose]: site.close };
}

async function joinTab(page: Page, libraryUrl: string, options: JoinOptions): Promise<Tab> {
  await page.evaluate(
    async (url) => Object.assign(globalThis, await import(`${url}/lib/browser.js`), { budgets: {} }) && 0,
    libraryUrl,
  );
  return new Tab(page, options).join();
}

for (const hasServer of [true, false]) {
  test(`dedicated, shared and service workers share a limit with a tab ${hasServer ? 'through a server' : 'with no server'}`, async ({
    page,
    server,
    room,
  }) => {
    await using site = await serveLibrary();
    const options = { room, ...(hasServer && { signaling: server.signalingUrl }) };
    await page.goto(site.url);
    const tab = await joinTab(page, site.url, options);
    const kinds = ['dedicated', 'shared', 'service'] as const;
    const workers = await Promise.all(kinds.map((kind) => new WorkerMember(page, kind, options).join()));
    await waitUntilConnected([tab, ...workers], 'relayed');
    await expectSharedBudget([tab, ...workers]);
    for (const worker of workers) expect(await worker.evaluate(() => cluster.snapshot().webrtc)).toBe(false);

    for (const member of [...workers, tab]) await member.evaluate(() => cluster.leave());
    await waitUntil(() => page.evaluate(async () => (await navigator.locks.query()).held)).toEqual([]);
  });
}

test('a service worker that imports heddle/worker.js needs no request for it', async ({ page, room }) => {
  const scriptPrefix = "import './lib/heddle/worker.js';\nglobalThis.fetch = undefined;\n";
  await using site = await serveLibrary({ scriptPrefix });
  await page.goto(site.url);
  await expectSharedBudget([
    await new WorkerMember(page, 'service', { room }).join(),
    await joinTab(page, site.url, { room }),
  ]);
});

for (const hasSlimWorker of [true, false]) {
  const scriptName = hasSlimWorker ? 'slim-worker.js' : 'worker.js';
  test(`a tab with a server runs ${scriptName} if the slim worker is ${hasSlimWorker ? 'served' : 'missing'}`, async ({
    page,
    server,
    room,
  }) => {
    await using site = await serveLibrary({ hasSlimWorker });
    await page.goto(site.url);
    await joinTab(page, site.url, { room, signaling: server.signalingUrl });
    await waitUntil(() => page.workers().map((worker) => worker.url())).toEqual([
      `${site.url}/lib/heddle/${scriptName}`,
    ]);
  });
}

test('a page that loads the library from another origin shares a limit with Node', async ({
  page,
  server,
  room,
  spawnPeer,
}) => {
  await using site = await serveLibrary();
  await using cdn = await serveLibrary();
  await page.goto(site.url);
  await expectSharedBudget([
    await joinTab(page, cdn.url, { room, signaling: server.signalingUrl }),
    await spawnPeer(),
  ]);
});

test('a page and a route handler of an unconfigured Next.js application share a limit @long', async ({
  page,
  server,
  room,
  startProcess,
}) => {
  test.setTimeout(180_000);
  const project = getInstalledPath('next');
  const env = { NEXT_TELEMETRY_DISABLED: '1', NO_COLOR: '1' };
  cpSync(join(import.meta.dirname, 'apps/next'), project, { recursive: true });
  const { code, stdout, stderr } = await spawnProcess(project, ['node_modules/.bin/next', 'build'], env)
    .exitResult;
  expect({ code, output: stdout + stderr }).toEqual({
    code: 0,
    output: expect.not.stringMatching(/warning|error/i),
  });
  const next = startProcess(
    project,
    ['node_modules/.bin/next', 'start', '--port', '0', '--hostname', 'localhost'],
    env,
  );
  const url = await waitForOutput(next, /Local:\s+(\S+)/);
  const options = { room, signaling: server.signalingUrl };
  await page.goto(url);
  await page.waitForFunction(() => globalThis.joinCluster);
  const tab = await new Tab(page, options).join();
  await tab.openBudget('api', { units: 3 });
  for (const dataDir of [null, createTempDirectory()]) {
    const response = await page.request.post(`${url}/api/call`, { data: { ...options, dataDir } });
    expect(await response.json()).toEqual({ webrtc: true });
  }
  await tab.evaluate(() => budgets.api.run('default', () => {}));
  await waitUntil(async () => (await tab.getSnapshot()).books.spent).toBe(3);
});
