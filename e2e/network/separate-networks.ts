// Tests two browsers in network namespaces that have a route to the HTTPS server but not to each other, with
// and without coturn. Requires root, coturn and a build. Usage: scripts/netns node
// e2e/network/separate-networks.ts
import assert from 'node:assert/strict';
import { type ChildProcess, spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { startServer } from '../../signaling/server.ts';
import { BUILD_ENTRIES, resolveBuildPath } from '../support/build.ts';
import { createTempDirectory } from '../support/processes.ts';
import { bundlePage } from '../support/site.ts';
import { createNetworkNamespace, HOST_ADDRESS } from './network-namespace.ts';
import { shareBudget } from './standalone-tabs.ts';

const children: ChildProcess[] = [];

function startCoturn(secret: string): void {
  const directory = createTempDirectory();
  const flags = `-n --no-cli --no-tls --no-dtls --realm heddle --listening-ip ${HOST_ADDRESS} --relay-ip ${HOST_ADDRESS}
    --use-auth-secret --static-auth-secret ${secret} --db ${directory}/db --pidfile ${directory}/pid --log-file stdout`;
  children.push(spawn('turnserver', flags.split(/\s+/), { stdio: 'ignore' }));
}

try {
  using firstNamespace = await createNetworkNamespace(1);
  using secondNamespace = await createNetworkNamespace(2);
  const launchers = [firstNamespace.launcherPath, secondNamespace.launcherPath];
  const turn = { urls: [`turn:${HOST_ADDRESS}:3478`], secret: randomUUID() };
  startCoturn(turn.secret);
  const libraryAlias = { find: /^heddle$/, replacement: resolveBuildPath(BUILD_ENTRIES.browser) };
  const appDir = await bundlePage(join(import.meta.dirname, '../support/page'), [libraryAlias]);

  for (const [name, settings, expected] of [
    ['with coturn', { turn }, 'direct'],
    ['with a wrong TURN secret', { turn: { ...turn, secret: 'wrong' } }, 'relayed'],
    ['without TURN', {}, 'relayed'],
  ] as const) {
    const dataDir = createTempDirectory();
    const server = await startServer({
      host: HOST_ADDRESS,
      port: 0,
      tls: 'self-signed',
      appDir,
      dataDir,
      ...settings,
    });
    const links = await shareBudget(server.url, server.signalingUrl, launchers).finally(server.close);
    console.log(`${name}: shared a budget over ${server.url}; links ${links.join(', ')}`);
    assert.deepEqual(links, [expected, expected]);
  }
} finally {
  for (const child of children) child.kill();
}
