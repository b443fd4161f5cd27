import { randomUUID } from 'node:crypto';
import { type BrowserContext, test as base, expect } from '@playwright/test';
import type { JoinOptions } from '../../src/protocol/client-types.ts';
import type { Member } from './member.ts';
import { type MockApi, startMockApi } from './mock-api.ts';
import { NodePeer } from './node-peer.ts';
import { createTempDirectory, type ListeningServer } from './processes.ts';
import { type HeddleServer, type ServerOptions, startHeddleServer } from './server.ts';
import { startSite } from './site.ts';
import { Tab } from './tab.ts';

export { expect };

/** `room` defaults to the `room` fixture and `signaling` to the shared server. `join: false` skips `join()`. */
type MemberOptions = Partial<JoinOptions> & { join?: boolean };

interface TestFixtures {
  /** A room secret that is unique to the test. */
  room: string;
  mockApi: MockApi;
  /** Starts a dedicated server, which the test may stop or restart. */
  startServer(options?: ServerOptions): Promise<HeddleServer>;
  /** Launches another browser with a persistent profile on disk. */
  openProfile(): Promise<BrowserContext>;
  /** Opens a tab. By default tabs share the test's `context`, and therefore its storage and Web Locks. */
  openTab(options?: MemberOptions & { context?: BrowserContext }): Promise<Tab>;
  /** Forks a Node member. `dataDir` defaults to a new temporary directory. */
  spawnPeer(options?: MemberOptions): Promise<NodePeer>;
}

interface WorkerFixtures {
  /**
   * Shared by all tests of a worker, so that only the first waits for a new store's grace period. Tests must
   * not stop it.
   */
  server: HeddleServer;
  site: ListeningServer;
}

export const test = base.extend<TestFixtures, WorkerFixtures>({
  server: [
    async ({}, use) => {
      const server = await startHeddleServer();
      await use(server);
      await server.stop();
    },
    { scope: 'worker' },
  ],
  site: [
    async ({}, use) => {
      const site = await startSite();
      await use(site);
      await site.close();
    },
    { scope: 'worker' },
  ],
  room: ({}, use) => use(randomUUID()),
  mockApi: async ({}, use) => {
    const mockApi = await startMockApi();
    await use(mockApi);
    await mockApi.close();
  },
  startServer: async ({}, use) => {
    const servers: HeddleServer[] = [];
    await use(async (options) => {
      const server = await startHeddleServer(options);
      servers.push(server);
      return server;
    });
    await Promise.all(servers.map((server) => server.stop('SIGKILL')));
  },
  openProfile: async ({ playwright, launchOptions }, use) => {
    const profiles: BrowserContext[] = [];
    await use(async () => {
      const profile = await playwright.chromium.launchPersistentContext(createTempDirectory(), launchOptions);
      profiles.push(profile);
      return profile;
    });
    await Promise.all(profiles.map((profile) => profile.close()));
  },
  openTab: async ({ context: defaultContext, server, site, room }, use) => {
    const uncaughtErrors: Error[] = [];
    await use(async ({ context = defaultContext, join = true, ...options } = {}) => {
      const page = await context.newPage();
      page.on('pageerror', (error) => uncaughtErrors.push(error));
      await page.goto(site.url);
      const tab = new Tab(page, { room, signaling: server.signalingUrl, ...options });
      return join ? tab.join() : tab;
    });
    expect(uncaughtErrors, 'uncaught errors in tabs').toEqual([]);
  },
  spawnPeer: async ({ server, room }, use) => {
    const peers: NodePeer[] = [];
    await use(async ({ join = true, dataDir = createTempDirectory(), ...options } = {}) => {
      const peer = new NodePeer({ room, signaling: server.signalingUrl, dataDir, ...options });
      peers.push(peer);
      await peer.start();
      return join ? peer.join() : peer;
    });
    await Promise.all(peers.map((peer) => peer.kill()));
  },
});

/**
 * Polls `getValue` until it satisfies the chained matcher. The 20 ms interval is short enough to measure the
 * wait.
 */
export function waitUntil<T>(getValue: () => T | Promise<T>, timeoutMs?: number) {
  return expect.poll(getValue, { intervals: [20], timeout: timeoutMs });
}

/** Calls `createItem` `count` times concurrently. */
export function createInParallel<T>(count: number, createItem: (index: number) => Promise<T>): Promise<T[]> {
  return Promise.all(Array.from({ length: count }, (_, index) => createItem(index)));
}

/** Waits until each member reports all other members as alive, over links of type `link` if it is given. */
export async function waitUntilConnected(
  members: readonly Member[],
  link?: 'direct' | 'relayed',
): Promise<void> {
  for (const member of members) {
    const expectedIds = members.filter((other) => other !== member).map(({ self }) => self);
    await waitUntil(async () =>
      (await member.getPeers())
        .filter((peer) => peer.state === 'alive' && (!link || peer.link === link))
        .map(({ id }) => id),
    ).toEqual(expect.arrayContaining(expectedIds));
  }
}
