import { writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import type { BrowserContext, Page } from '@playwright/test';
import { createTempDirectory, listenOnLoopback } from '../support/processes.ts';
import { bundlePage, serveDirectory } from '../support/site.ts';
import { expect, waitUntil } from '../support/test.ts';
import { listExamples, writeExamples } from './examples.ts';
import { test } from './test.ts';

const EXAMPLES = listExamples();
const CONCURRENT_PROCESS_COUNT = 4;
const RENDER_CODE =
  "import { createRoot } from 'react-dom/client'; const root = createRoot(document.querySelector('main'));";
/** For each example that needs a browser, the module that uses it. */
const PAGE_MODULES = {
  'react-1.tsx': `${RENDER_CODE} root.render(<example.App />);`,
  'react-2.tsx': `${RENDER_CODE} import { HeddleProvider } from 'heddle/react';
    root.render(<HeddleProvider room="a secret of 16+ characters"><example.Poller /></HeddleProvider>);`,
  'recipe-one-socket-1.ts': '',
  'recipe-token-refresh-1.ts': "document.querySelector('main').textContent = await example.getAccessToken();",
};
/** `operations.spec.ts` runs this one with Vitest. */
const VITEST_EXAMPLE = 'testing-1.js';

test('every example for Node prints the values in its comments, and exits', async ({
  startProcess,
  server,
  room,
}) => {
  test.slow();
  const examples = EXAMPLES.filter(
    ({ fileName }) => !(fileName in PAGE_MODULES) && fileName !== VITEST_EXAMPLE,
  ).map(({ fileName, code }) => ({
    fileName,
    code: code
      .replace('ws://localhost:5173/signal', server.signalingUrl)
      .replace('a secret of 16+ characters', room + fileName),
  }));
  expect(examples.length).toBeGreaterThan(30);
  const directory = writeExamples('docs-node', examples);
  const mockApi = await listenOnLoopback(
    createServer((_request, response) =>
      response.setHeader('content-type', 'application/json').end('{"usage":{"total_tokens":150}}'),
    ),
  );
  const command = ['node', '--import', join(import.meta.dirname, 'apps/redirect-fetch.mjs')];
  const env = { MOCK_API_URL: mockApi.url, OPENAI_API_KEY: 'test-key', ANTHROPIC_API_KEY: 'test-key' };
  const pendingExamples = examples.values();
  async function runExamples(): Promise<void> {
    for (const { fileName, code } of pendingExamples) {
      const program = startProcess(directory, [...command, fileName], {
        ...env,
        HEDDLE_DATA: createTempDirectory(),
      });
      const stdout = Array.from(code.matchAll(/\/\/ => (.*)/g), ([, line]) => `${line}\n`).join('');
      expect.soft(await program.exitResult, fileName).toEqual({ code: 0, stdout, stderr: '' });
    }
  }
  await Promise.all(Array.from({ length: CONCURRENT_PROCESS_COUNT }, runExamples));
  await mockApi.close();
});

/** Bundles the example `fileName`, and opens it in two tabs of `context`. `onTab` is called before each one loads. */
async function openExample(
  context: BrowserContext,
  fileName: keyof typeof PAGE_MODULES,
  onTab: (tab: Page) => void = () => {},
): Promise<Page[]> {
  // As the quick start says, a page uses `const`, so that its member stays after the module has been evaluated.
  const examples = EXAMPLES.map((example) => ({
    ...example,
    code: example.code.replace('await using', 'const'),
  }));
  const directory = writeExamples('docs-browser', examples);
  writeFileSync(
    join(directory, 'main.tsx'),
    `import './${fileName}'; import * as example from './${fileName}'; ${PAGE_MODULES[fileName]}`,
  );
  writeFileSync(join(directory, 'index.html'), '<main></main><script type="module" src="main.tsx"></script>');
  const site = await serveDirectory(await bundlePage(directory));
  context.once('close', site.close);
  const tabs = [await context.newPage(), await context.newPage()];
  for (const tab of tabs) {
    onTab(tab);
    await tab.goto(site.url);
  }
  return tabs;
}

test('the React example shows the units that remain in both tabs', async ({ context }) => {
  const tabs = await openExample(context, 'react-1.tsx');
  await tabs[1].getByRole('button', { name: 'Search (100 remaining)' }).click();
  for (const tab of tabs) await expect(tab.getByRole('button')).toHaveText('Search (99 remaining)');
});

test('the useLeader example polls in one tab', async ({ context }) => {
  const tabs = await openExample(context, 'react-2.tsx');
  await waitUntil(async () => (await Promise.all(tabs.map((tab) => tab.textContent('main')))).sort()).toEqual(
    ['Another tab polls', 'This tab polls'],
  );
});

test('the one-socket recipe delivers a message to both tabs through one connection', async ({ context }) => {
  const sockets = [];
  await context.routeWebSocket('wss://example.com/feed', (socket) => void sockets.push(socket));
  const receivingTabs = new Set<Page>();
  await openExample(context, 'recipe-one-socket-1.ts', (tab) =>
    tab.on('console', (message) => message.text() === 'update' && receivingTabs.add(tab)),
  );
  // A tab misses the messages that are sent before it has joined.
  await waitUntil(() => {
    sockets[0]?.send('update');
    return receivingTabs.size;
  }).toBe(2);
  expect(sockets).toHaveLength(1);
});

test('the token recipe refreshes once for two tabs', async ({ context }) => {
  let refreshCount = 0;
  await context.route('**/auth/refresh', (route) =>
    route.fulfill({ json: { access_token: `token-${++refreshCount}`, expires_in: 3600 } }),
  );
  for (const tab of await openExample(context, 'recipe-token-refresh-1.ts'))
    await expect(tab.locator('main')).toHaveText('token-1');
  expect(refreshCount).toBe(1);
});
