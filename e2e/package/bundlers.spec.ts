import { cpSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { BrowserContext } from '@playwright/test';
import type { JoinOptions } from '../../src/protocol/client-types.ts';
import { createTempDirectory } from '../support/processes.ts';
import { serveDirectory } from '../support/site.ts';
import { Tab } from '../support/tab.ts';
import { createInParallel, expect, waitUntil, waitUntilConnected } from '../support/test.ts';
import { getInstalledPath, runOrThrow } from './projects.ts';
import { expectSharedBudget, test, waitForOutput } from './test.ts';

const VITE_PATH = 'node_modules/.bin/vite';
const VITE_URL_PATTERN = /(http:\/\/localhost:\d+\/)/;
const NO_COLOR_ENV = { NO_COLOR: '1' };

/**
 * Copies the application `appPath` into an installed project, after deleting the project's bundler cache and
 * output.
 */
function prepareProject(project: 'vite' | 'webpack', appPath: string, targetPath = appPath): string {
  const directory = getInstalledPath(project);
  for (const stalePath of ['node_modules/.vite', 'dist'])
    rmSync(join(directory, stalePath), { recursive: true, force: true });
  cpSync(join(import.meta.dirname, 'apps', appPath), join(directory, targetPath), { recursive: true });
  return directory;
}

async function expectTabsShareBudget(
  context: BrowserContext,
  url: string,
  options: JoinOptions,
): Promise<void> {
  const errorMessages: string[] = [];
  context.on('weberror', (error) => errorMessages.push(error.error().message));
  context.on(
    'console',
    (message) => /error|warning/.test(message.type()) && errorMessages.push(message.text()),
  );
  const tabs = await createInParallel(2, async () => {
    const page = await context.newPage();
    await page.goto(url);
    return new Tab(page, options).join();
  });
  await waitUntilConnected(tabs);
  await expectSharedBudget(tabs);
  expect(tabs.map(({ page }) => page.workers().length)).toEqual([1, 1]);
  expect(errorMessages).toEqual([]);
}

async function expectStaticSiteSharesBudget(
  context: BrowserContext,
  directory: string,
  options: JoinOptions,
): Promise<void> {
  const site = await serveDirectory(directory);
  await expectTabsShareBudget(context, site.url, options).finally(site.close);
}

const buildPageHtml = (scripts: string): string => `<!doctype html><link rel="icon" href="data:,">${scripts}`;

test('tabs share a budget in an unconfigured Vite development server', async ({
  startProcess,
  context,
  server,
  room,
}) => {
  const vite = startProcess(prepareProject('vite', 'plain', '.'), [VITE_PATH, '--port', '0'], NO_COLOR_ENV);
  await expectTabsShareBudget(context, await waitForOutput(vite, VITE_URL_PATTERN), {
    room,
    signaling: server.signalingUrl,
  });
  expect(vite.output.stderr).toBe('');
});

test('tabs share a budget in an unconfigured Vite production build', async ({ context, server, room }) => {
  const project = prepareProject('vite', 'plain', '.');
  await runOrThrow(project, VITE_PATH, 'build');
  await expectStaticSiteSharesBudget(context, join(project, 'dist'), {
    room,
    signaling: server.signalingUrl,
  });
});

test('tabs share a budget in an unconfigured webpack 5 build', async ({ context, server, room }) => {
  const project = prepareProject('webpack', 'plain', '.');
  await runOrThrow(project, 'node_modules/.bin/webpack', '--mode', 'production');
  writeFileSync(join(project, 'dist/index.html'), buildPageHtml('<script src="main.js"></script>'));
  await expectStaticSiteSharesBudget(context, join(project, 'dist'), {
    room,
    signaling: server.signalingUrl,
  });
});

test('tabs share a budget without a bundler or server', async ({ context, room }) => {
  const directory = createTempDirectory();
  cpSync(join(getInstalledPath('tarball'), 'node_modules/heddle/dist/lib'), join(directory, 'vendor'), {
    recursive: true,
  });
  const script = readFileSync(join(import.meta.dirname, 'apps/plain/src/index.js'), 'utf8');
  const unbundledScript = script.replace("'heddle'", "'./vendor/browser.js'");
  writeFileSync(
    join(directory, 'index.html'),
    buildPageHtml(`<script type="module">${unbundledScript}</script>`),
  );
  await expectStaticSiteSharesBudget(context, directory, { room });
});

for (const condition of ['node', 'browser']) {
  test(`server rendering with the ${condition} entry throws no error and opens no handle`, async () => {
    const output = await runOrThrow(
      prepareProject('vite', 'render.mjs'),
      'node',
      '--conditions',
      condition,
      'render.mjs',
    );
    expect(JSON.parse(output)).toEqual({
      html: 'joining,opening,null,null',
      openedResources: [],
      sharesErrorClass: true,
    });
  });
}

test('StrictMode and 20 hot reloads leave one worker, one member and no stranded units', async ({
  startProcess,
  page,
  server,
  room,
  spawnPeer,
}) => {
  const project = prepareProject('vite', 'react');
  const vite = startProcess(project, [VITE_PATH, 'react', '--port', '0'], NO_COLOR_ENV);
  let startedWorkerCount = 0;
  page.on('worker', () => startedWorkerCount++);
  await page.goto(
    `${await waitForOutput(vite, VITE_URL_PATTERN)}?${new URLSearchParams({ room, signaling: server.signalingUrl })}`,
  );
  const status = page.getByRole('status');
  await expect(status).toHaveText(/^\w+ leads and holds 100$/, { timeout: 20_000 });
  const initialStatusText = (await status.textContent()) as string;

  const appFile = join(project, 'react/app.jsx');
  const temporaryFile = join(project, 'draft.txt');
  const source = readFileSync(appFile, 'utf8');
  for (let editNumber = 1; editNumber <= 20; editNumber++) {
    // Retries the write until the page updates, because the file watcher drops events that occur in quick
    // succession.
    await expect(async () => {
      // The rename is atomic, so Vite never reads an empty file. The timestamp makes each write unique, so
      // Vite never skips it.
      writeFileSync(
        temporaryFile,
        `${source.replace('Edit 0', `Edit ${editNumber}`)}\n// ${performance.now()}\n`,
      );
      renameSync(temporaryFile, appFile);
      await expect(page.getByRole('heading')).toHaveText(`Edit ${editNumber}`, { timeout: 500 });
    }).toPass({ intervals: [0], timeout: 10_000 });
  }
  await expect(status).toHaveText(initialStatusText);
  expect(startedWorkerCount).toBe(1);

  const observerPeer = await spawnPeer();
  await observerPeer.openBudget('api');
  await waitUntil(async () => (await observerPeer.getSnapshot()).books).toMatchObject({
    free: 100,
    stranded: 0,
  });
  expect((await observerPeer.getPeers()).map(({ id }) => id)).toEqual([initialStatusText.split(' ')[0]]);
});
