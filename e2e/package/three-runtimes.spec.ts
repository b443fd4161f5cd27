import { setTimeout as delay } from 'node:timers/promises';
import puppeteer, { type Page } from 'puppeteer-core';
import { getProgramPath } from '../../scripts/programs.ts';
import type { JoinOptions } from '../../src/protocol/client-types.ts';
import { Member } from '../support/member.ts';
import { expect, waitUntil, waitUntilConnected } from '../support/test.ts';
import { expectSharedBudget, test } from './test.ts';

/** Uses Puppeteer, which supports release builds of Firefox; Playwright supports only its own patched build. */
class FirefoxTab extends Member {
  private readonly page: Page;

  constructor(page: Page, options: JoinOptions) {
    super(options);
    this.page = page;
  }

  evaluate<Result, Argument>(routine: (argument: Argument) => Result | Promise<Result>, argument?: Argument) {
    return this.page.evaluate(routine as (argument: unknown) => Result, argument) as Promise<Result>;
  }
}

test('Chromium, Firefox and Node share one budget and one lock', async ({
  openTab,
  spawnPeer,
  site,
  server,
  room,
}) => {
  const firefox = await puppeteer.launch({ browser: 'firefox', executablePath: getProgramPath('firefox') });
  try {
    const page = await firefox.newPage();
    await page.goto(site.url);
    const firefoxTab = new FirefoxTab(page, { room, signaling: server.signalingUrl });
    const members = await Promise.all([firefoxTab.join(), openTab(), spawnPeer()]);
    await waitUntilConnected(members, 'direct');
    await expectSharedBudget(members);

    // Each holder performs a delayed read-modify-write of the counter, so concurrent holders would lose an
    // increment.
    const acquisitionsPerMember = await Promise.all(
      members.map((member) =>
        member.evaluate(async () => {
          const acquisitions: { grant: number; count: number }[] = [];
          while (acquisitions.length < 5) {
            await cluster.lock('counter', async ({ grant, value, push }) => {
              const count = Number(value ?? 0) + 1;
              await new Promise((resolve) => setTimeout(resolve, 10));
              await push(count);
              acquisitions.push({ grant, count });
            });
          }
          return acquisitions;
        }),
      ),
    );
    const sortedAcquisitions = acquisitionsPerMember.flat().sort((a, b) => a.grant - b.grant);
    expect(sortedAcquisitions.map(({ count }) => count)).toEqual(
      Array.from({ length: 15 }, (_, index) => index + 1),
    );
  } finally {
    await firefox.close();
  }
});

test('Firefox reconnects within 5 s after a server outage of 130 s @long', async ({
  site,
  startServer,
  room,
}) => {
  test.setTimeout(240_000);
  const server = await startServer();
  await using firefox = await puppeteer.launch({
    browser: 'firefox',
    executablePath: getProgramPath('firefox'),
  });
  const page = await firefox.newPage();
  await page.goto(site.url);
  const tab = await new FirefoxTab(page, { room, signaling: server.signalingUrl }).join();
  const getState = () => tab.evaluate(() => cluster.snapshot().rendezvous.state);
  await waitUntil(getState).toBe('open');
  await server.stop();
  await delay(130_000);
  expect(await getState()).toBe('connecting');
  await server.start();
  await waitUntil(getState, 5000).toBe('open');
});
