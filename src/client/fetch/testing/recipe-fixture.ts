import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { once } from 'node:events';
import { mkdtempDisposableSync, symlinkSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text as readText } from 'node:stream/consumers';
import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import { onTestFinished, vi } from 'vitest';
import { getCodeBlocks } from '../../../../e2e/package/markdown.ts';
import { ROOT } from '../../../../scripts/paths.ts';
import { createRpcHarness } from '../../../rpc/testing/harness.ts';

const STEP_MS = 20;

/** Runs the code block of the page `path` that contains `text`, and returns its exports. */
export async function importCodeBlock(path: string, text: string) {
  const code = getCodeBlocks(path, 'ts').find((block) => block.text.includes(text)).text;
  using directory = mkdtempDisposableSync(join(tmpdir(), 'heddle-recipe-'));
  symlinkSync(join(ROOT, 'node_modules'), join(directory.path, 'node_modules'));
  const modulePath = join(directory.path, 'recipe.ts');
  writeFileSync(modulePath, code.replace("'heddle/llm'", JSON.stringify(join(ROOT, 'src/llm/index.ts'))));
  return await import(modulePath);
}

/** Returns a function that counts the requests of the global `fetch` whose responses have not ended. */
function trackOpenRequests(): () => number {
  const openRequests = new Set();
  const listeners = {
    create: ({ request }) => openRequests.add(request),
    trailers: ({ request }) => openRequests.delete(request),
    error: ({ request }) => openRequests.delete(request),
  };
  for (const [eventName, listener] of Object.entries(listeners)) {
    subscribe(`undici:request:${eventName}`, listener);
    onTestFinished(() => void unsubscribe(`undici:request:${eventName}`, listener));
  }
  return () => openRequests.size;
}

/**
 * Runs a recipe with a real member and a mock API on loopback. The member and the client's timers use virtual time,
 * which stands still during a request. `handleRequest(response, body, nowMs)` responds.
 */
export async function openRecipe(path: string, text: string, handleRequest) {
  const harness = await createRpcHarness();
  const { clock } = harness.environment;
  const cluster = await harness.joinClusterInProcess();
  const arrivalTimesMs = [];
  const server = createServer(async (request, response) => {
    const body = await readText(request);
    arrivalTimesMs.push(clock.wall());
    response.setHeader('connection', 'close').setHeader('content-type', 'application/json');
    fixture.handleRequest(response, body && JSON.parse(body), clock.wall());
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const url = `http://127.0.0.1:${server.address().port}`;
  onTestFinished(() => {
    vi.useRealTimers().unstubAllEnvs().unstubAllGlobals();
    server.close().closeAllConnections();
  });

  const budgetByName = {};
  vi.stubGlobal('cluster', {
    async budget(name, spec) {
      budgetByName[name] = await harness.waitForResult(cluster.budget(name, spec));
      return budgetByName[name];
    },
    wrapFetch: (...args) => cluster.wrapFetch(...args),
  });
  for (const provider of ['OPENAI', 'ANTHROPIC'])
    vi.stubEnv(`${provider}_BASE_URL`, url).stubEnv(`${provider}_API_KEY`, 'test-key');
  vi.stubEnv('GITHUB_TOKEN', 'test-token').stubEnv('no_proxy', '*');
  const recipe = await importCodeBlock(path, text);
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'Date'] });
  const countOpenRequests = trackOpenRequests();

  /** Advances the member's clock by one step, and the client's timers by `clientStepMs`. */
  async function advanceStep(clientStepMs = STEP_MS): Promise<void> {
    do await yieldToEventLoop();
    while (countOpenRequests() > 0 && !fixture.isServerStalled);
    vi.advanceTimersByTime(clientStepMs);
    await harness.advanceTime(STEP_MS);
  }

  const fixture = {
    recipe,
    url,
    arrivalTimesMs,
    budgetByName,
    handleRequest,
    /** If true, time also advances during a request. */
    isServerStalled: false,
    advanceStep,
    async waitForResult(promise, clientStepMs = STEP_MS) {
      let isSettled = false;
      void Promise.allSettled([promise]).then(() => {
        isSettled = true;
      });
      while (!isSettled) await advanceStep(clientStepMs);
      await advanceStep();
      return promise;
    },
  };
  return fixture;
}
