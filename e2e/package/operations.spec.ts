import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import getPort from 'get-port';
import { Redis } from 'ioredis';
import { ROOT } from '../../scripts/paths.ts';
import { getProgramPath } from '../../scripts/programs.ts';
import { startRedis } from '../../signaling/stores/testing/redis-server.ts';
import { getPeakInWindow } from '../support/mock-api.ts';
import { createTempDirectory } from '../support/processes.ts';
import { createInParallel, expect, waitUntil } from '../support/test.ts';
import { getCodeBlocks } from './markdown.ts';
import { getInstalledPath, runOrThrow } from './projects.ts';
import { expectSharedBudget, test, waitForOutput } from './test.ts';

const CLI_COMMAND = ['node', 'node_modules/heddle/dist/cli/heddle.js'];

test('the Vitest example of docs/testing.md passes against the installed package', async () => {
  const project = getInstalledPath('tarball');
  writeFileSync(join(project, 'mailer.test.js'), getCodeBlocks('docs/testing.md', 'js')[0].text);
  expect(
    await runOrThrow(project, join(ROOT, 'node_modules/.bin/vitest'), 'run', '--no-color', 'mailer'),
  ).toContain('2 passed');
});

test('heddle peer serves every metric that the alert rules use, in a room with no server', async ({
  startProcess,
  spawnPeer,
  room,
}) => {
  const [project, dataDir] = [getInstalledPath('tarball'), createTempDirectory()];
  const member = await spawnPeer({ signaling: undefined, dataDir, label: 'billing-3' });
  await member.openBudget('api', { units: 1, resetEvery: 'month', lanes: { default: { max: 1 } } });
  await member.evaluate(() => budgets.api.run('default', () => void budgets.api.run('default', () => {})));
  const flags = ['--room', room, '--signaling', 'none', '--data', dataDir];
  const port = await waitForOutput(
    startProcess(project, [...CLI_COMMAND, 'peer', ...flags, '--metrics-port', '0']),
    /metrics on port (\d+)/,
  );
  const readMetrics = async () => (await fetch(`http://127.0.0.1:${port}/metrics`)).text();
  await waitUntil(readMetrics).toContain(
    `heddle_member_queue_length{budget="api",member="${member.self}",label="billing-3"} 1`,
  );
  const metricsText = await readMetrics();
  for (const [name] of getCodeBlocks('docs/operations.md', 'yaml')[0].text.matchAll(/heddle_\w+/g))
    expect(metricsText).toContain(`# TYPE ${name} `);
  expect(await runOrThrow(project, ...CLI_COMMAND, 'status', ...flags)).toMatch(
    /billing-3[\s\S]*1 each month \(UTC\)[\s\S]*Reserved/,
  );
  const updateFlags = [
    '--renew-after-ms',
    '1000',
    '--units',
    '9',
    '--burst',
    '3',
    '--algorithm',
    'token-bucket',
  ];
  expect(
    await runOrThrow(project, ...CLI_COMMAND, 'budget', 'update', 'api', ...flags, ...updateFlags),
  ).toContain('9 in a bucket that refills in 1 s, burst 3');
});

test('a tab and a Node peer share a budget behind nginx, configured as docs/deployment.md shows', async ({
  startProcess,
  startServer,
  context,
  openTab,
  spawnPeer,
}) => {
  const server = await startServer({ args: ['--trust-proxy', 'loopback'] });
  const [port, directory] = [await getPort(), createTempDirectory()];
  const location = getCodeBlocks('docs/deployment.md', 'nginx')[0].text.replace('5173', `${server.port}`);
  const temporaryPaths = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map(
    (name) => `${name}_temp_path ${name};`,
  );
  const httpBlock = `access_log off; ${temporaryPaths.join(' ')} server { listen 127.0.0.1:${port}; ${location} }`;
  writeFileSync(
    join(directory, 'nginx.conf'),
    `daemon off; master_process off; pid pid; events {} http { ${httpBlock} }`,
  );
  startProcess(directory, [getProgramPath('nginx'), '-p', directory, '-e', 'stderr', '-c', 'nginx.conf']);
  const url = `http://127.0.0.1:${port}`;
  await waitUntil(() => fetch(`${url}/healthz`).then(({ status }) => status, String)).toBe(200);
  const signaling = `ws://127.0.0.1:${port}/signal`;
  await expectSharedBudget([await openTab({ signaling }), await spawnPeer({ signaling })]);
  const consolePage = await context.newPage();
  await consolePage.goto(url);
  await expect(consolePage.getByRole('button', { name: /^Reserve/ }).first()).toBeEnabled();
});

test('a limit and a lock continue through a Redis Sentinel failover', async ({
  startProcess,
  startServer,
  spawnPeer,
  mockApi,
}) => {
  test.setTimeout(120_000);
  const [primary, replica] = await createInParallel(2, () => startRedis());
  await using cleanup = new AsyncDisposableStack();
  cleanup.defer(() => Promise.all([primary.stop(), replica.stop()]));
  const sendCommand = async (port: number, name: string, ...args: (string | number)[]) => {
    const client = new Redis({ port, host: '127.0.0.1', retryStrategy: null, enableReadyCheck: false }).on(
      'error',
      () => {},
    );
    return client
      .call(name, ...args)
      .then(String, String)
      .finally(() => client.disconnect());
  };
  await sendCommand(primary.port, 'config', 'set', 'repl-diskless-sync-delay', 0);
  await sendCommand(replica.port, 'replicaof', '127.0.0.1', primary.port);
  await waitUntil(() => sendCommand(replica.port, 'info', 'replication')).toContain('master_link_status:up');
  const [port, directory] = [await getPort(), createTempDirectory()];
  const settings = [
    `port ${port}`,
    'bind 127.0.0.1',
    `sentinel monitor main 127.0.0.1 ${primary.port} 1`,
    'sentinel down-after-milliseconds main 2000',
  ];
  writeFileSync(join(directory, 'sentinel.conf'), settings.join('\n'));
  await waitForOutput(
    startProcess(directory, [getProgramPath('redis'), 'sentinel.conf', '--sentinel']),
    /\+slave /,
  );
  await waitUntil(() => sendCommand(port, 'sentinel', 'replicas', 'main'), 20_000).toContain(
    'master-link-status,ok',
  );

  // The first address has no sentinel.
  const server = await startServer({
    args: ['--redis', `redis+sentinel://127.0.0.1:${await getPort()},127.0.0.1:${port}/main/2`],
  });
  const members = await createInParallel(2, () => spawnPeer({ signaling: server.signalingUrl }));
  const takeLock = (member) => member.evaluate(() => cluster.lock('job', ({ grant }) => grant));
  for (const member of members) {
    await member.openBudget('api', { units: 20, renewAfterMs: 1000 });
    await member.startLoad({ url: mockApi.url });
  }
  const firstGrant = await takeLock(members[0]);
  await primary.kill();
  expect(await takeLock(members[1])).toBeGreaterThan(firstGrant);
  expect(await sendCommand(replica.port, 'info')).toMatch(/role:master[\s\S]*db2:keys/);

  const newMember = await spawnPeer({ signaling: server.signalingUrl });
  await newMember.openBudget('api');
  await newMember.startLoad({ url: mockApi.url });
  await waitUntil(() => mockApi.getTotalCost({ memberId: newMember.self }), 20_000).toBeGreaterThan(10);
  expect(getPeakInWindow(mockApi.getCalls(), 1000)).toBeLessThanOrEqual(20);
});
