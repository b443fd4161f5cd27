import { mkdirSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import getPort from 'get-port';
import { renderUnicodeCompact } from 'uqr';
import manifest from '../../package.json' with { type: 'json' };
import { copyFixtureDirectory } from '../compatibility/fixture-files.ts';
import { createTempDirectory } from '../support/processes.ts';
import { expect, waitUntil } from '../support/test.ts';
import { getInstalledPath, type RunningProcess } from './projects.ts';
import { test as base, waitForOutput } from './test.ts';

const test = base.extend<{
  workingDirectory: string;
  runCli(args: string[], env?: Record<string, string>): RunningProcess;
}>({
  // biome-ignore lint/correctness/noEmptyPattern: Playwright reads a fixture's dependencies from this pattern
  workingDirectory: ({}, use) => use(createTempDirectory()),
  runCli: ({ startProcess, workingDirectory }, use) =>
    use((args, env) =>
      startProcess(
        workingDirectory,
        [join(getInstalledPath('tarball'), 'node_modules/.bin/heddle'), ...args],
        env,
      ),
    ),
});

async function expectCliError(
  { exitResult }: RunningProcess,
  expectedCode: number,
  messagePattern: RegExp,
): Promise<void> {
  const outcome = await exitResult;
  expect(outcome).toMatchObject({ code: expectedCode, stderr: expect.stringMatching(/^heddle: [^\n]+\n$/) });
  expect(outcome.stderr).toMatch(messagePattern);
}

test('--help and --version exit with code 0, and a missing command with code 2', async ({ runCli }) => {
  expect(await runCli(['--help']).exitResult).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/serve.*peer.*status.*budget.*evict/s),
  });
  expect(await runCli(['--version']).exitResult).toMatchObject({ code: 0, stdout: `${manifest.version}\n` });
  expect(await runCli([]).exitResult).toMatchObject({ code: 2, stderr: expect.stringContaining('Usage') });
});

test('invalid input prints one error line and exits with code 2', async ({
  runCli,
  workingDirectory,
  room,
}) => {
  writeFileSync(join(workingDirectory, 'broken.json'), '{\n  "budgets": ,\n}');
  writeFileSync(join(workingDirectory, 'negative.json'), '{ "budgets": { "api": { "units": -1 } } }');
  const cases: [string[], RegExp][] = [
    [['sevre'], /unknown command 'sevre'.*serve/],
    [['serve', '--prot', '80'], /unknown option '--prot'/],
    [['serve', '--port', '80x'], /--port.*integer/],
    [['serve', '--cert', 'cert.pem'], /--cert and --key/],
    [['serve', '--port', '0', '--limit', 'member=5'], /"member"/],
    [['status'], /--room/],
    [['evict', '--room', room], /missing required argument 'peer'/],
    [['budget', 'lsit'], /unknown command 'lsit'.*list/],
    [['budget', 'update', 'api', '--room', room], /at least one of --units/],
    [['budget', 'update', 'api', '--room', room, '--lease-ms', '60'], /--lease-ms.*2000.*Infinity/],
    [['budget', 'update', 'api', '--room', room, '--lanes', 'chat=3'], /--lanes.*JSON/],
    [['budget', 'update', 'api', '--room', room, '--lanes', '{}'], /lane/],
    [['status', '--room', 'short'], /room.*16/],
    [['peer', '--room', room, '--budgets', 'absent.json'], /absent\.json.*no such file/],
    [['peer', '--room', room, '--budgets', 'broken.json'], /broken\.json.*not valid JSON/],
    [['peer', '--room', room, '--budgets', 'negative.json'], /negative\.json.*"api".*units/],
  ];
  await Promise.all(cases.map(([args, messagePattern]) => expectCliError(runCli(args), 2, messagePattern)));
});

test('a port in use, a wrong token and an unreachable server print one error line and exit with code 1', async ({
  runCli,
  startServer,
  room,
}) => {
  const { port, signalingUrl } = await startServer({ args: ['--token', 'the right access token'] });
  const memberArgs = ['--room', room, '--token', 'the wrong access token', '--signaling'];
  await Promise.all([
    expectCliError(runCli(['serve'], { PORT: `${port}` }), 1, new RegExp(`Port ${port} is in use`)),
    expectCliError(runCli(['peer', ...memberArgs, signalingUrl]), 1, /token/),
    expectCliError(runCli(['status', ...memberArgs, signalingUrl]), 1, /token/),
    expectCliError(
      runCli(['status', ...memberArgs, `ws://localhost:${await getPort()}/signal`]),
      1,
      /localhost:\d+/,
    ),
  ]);
});

test('serve prints an invite as a QR code, and exits with code 0 on SIGTERM', async ({
  runCli,
  workingDirectory,
}) => {
  const server = runCli(['serve', '--port', '0', '--https'], { HEDDLE_DATA: 'data' });
  const inviteUrl = await waitForOutput(server, /Invite link.* (https:\S+#room=console-[\w-]{22})\n/);
  server.child.kill('SIGTERM');
  const { code, stdout } = await server.exitResult;
  expect(stdout).toContain(renderUnicodeCompact(inviteUrl, { border: 2 }));
  expect(code).toBe(0);
  expect(readdirSync(workingDirectory)).toEqual(['data']);
});

test('a peer receives the units of a leaving tab, status reports them, and SIGTERM returns them', async ({
  runCli,
  workingDirectory,
  server,
  room,
  openTab,
}) => {
  const file = {
    budgets: { café: { units: 40, renewAfterMs: 0, leaseMs: null, lanes: { équipe: 3, autre: 1 } } },
  };
  writeFileSync(
    join(workingDirectory, 'budgets.json'),
    `\uFEFF${JSON.stringify(file, null, 2).replaceAll('\n', '\r\n')}`,
  );
  const tempDirectory = join(workingDirectory, 'temporary');
  mkdirSync(tempDirectory);
  const env = { HEDDLE_ROOM: room, HEDDLE_SIGNALING: server.signalingUrl, TMPDIR: tempDirectory };
  const peer = runCli(['peer', '--budgets', 'budgets.json'], env);
  const id = await waitForOutput(peer, /Joined as (\w+)/);
  await waitForOutput(peer, /Opened "café"/);

  const firstTab = await openTab();
  await firstTab.openBudget('api', { units: 100, leaseMs: Number.POSITIVE_INFINITY });
  await waitForOutput(peer, /Opened "api"/);
  await firstTab.evaluate(async () => {
    await budgets.api.run('default', () => {}, { cost: 7 });
    await cluster.leave();
  });

  const jsonResult = await runCli(['status', '--json'], env).exitResult;
  expect(jsonResult).toMatchObject({ code: 0, stderr: '' });
  expect(JSON.parse(jsonResult.stdout)).toMatchObject({
    version: 1,
    members: [{ id, state: 'alive' }],
    budgets: [
      { name: 'api', books: { free: 93, spent: 7, stranded: 0 } },
      { name: 'café', spec: { leaseMs: null }, books: { free: 40 }, members: [{ id, free: 40 }] },
    ],
  });
  const { stdout } = await runCli(['status'], env).exitResult;
  expect(stdout).toContain('Budget café: 40 at once\nLease: infinite.');
  expect(stdout).toMatch(new RegExp(`\\| ${id} +\\| alive +\\| +93 \\|`));
  expect(readdirSync(tempDirectory)).toEqual([]);

  const secondTab = await openTab();
  await secondTab.openBudget('api', { units: 100, leaseMs: Number.POSITIVE_INFINITY });
  const knownMemberIds = (await secondTab.getSnapshot()).members.map((member) => member.id);
  expect(
    knownMemberIds.filter((memberId) => ![id, firstTab.self, secondTab.self].includes(memberId)),
    'members created by heddle status',
  ).toEqual([]);
  peer.child.kill('SIGTERM');
  expect(await peer.exitResult).toMatchObject({ code: 0, stderr: '' });
  await waitUntil(async () => (await secondTab.getSnapshot()).members).toContainEqual(
    expect.objectContaining({ state: 'self', free: 93 }),
  );
});

test('budget update and delete apply to a running peer, whose file changes no existing budget', async ({
  runCli,
  workingDirectory,
  server,
  room,
  spawnPeer,
}) => {
  const env = { HEDDLE_ROOM: room, HEDDLE_SIGNALING: server.signalingUrl };
  const member = await spawnPeer();
  await member.openBudget('api', { units: 100, renewAfterMs: 1000 });
  writeFileSync(join(workingDirectory, 'budgets.json'), '{ "budgets": { "api": { "units": 5 } } }');
  const peer = runCli(['peer', '--budgets', 'budgets.json'], env);
  await waitForOutput(peer, /differs.*units is 100 in the room, and 5 here/);
  expect(JSON.parse((await runCli(['budget', 'list', '--json'], env).exitResult).stdout)).toEqual({
    version: 1,
    budgets: [
      { name: 'api', spec: { units: 100, renewAfterMs: 1000, leaseMs: 60_000, lanes: { default: 1 } } },
    ],
  });

  const updateFlags = '--units 7 --renew-after-ms Infinity --lease-ms 5000 --lanes {"a":1,"b":2}'.split(' ');
  expect(await runCli(['budget', 'update', 'api', ...updateFlags], env).exitResult).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/\| api +\| 7 in total +\| 5 s +\| +2 \|/),
  });
  await waitUntil(async () => (await member.getSnapshot()).spec).toEqual({
    units: 7,
    leaseMs: 5000,
    lanes: { a: 1, b: 2 },
  });

  expect(await runCli(['budget', 'delete', 'api'], env).exitResult).toMatchObject({
    code: 0,
    stdout: 'Deleted "api".\n',
  });
  await waitForOutput(peer, /"api" was deleted/);
  const [listResult] = await Promise.all([
    runCli(['budget', 'list'], env).exitResult,
    expectCliError(runCli(['budget', 'delete', 'api'], env), 1, /no budget "api"/),
  ]);
  expect(listResult.stdout).toBe('The room has no budgets.\n');
  await member.openBudget('api', { units: 9 });
  await waitForOutput(peer, /Opened "api", of 9 units/);
});

test('status names an absent holder, and evict reclaims its units only after it has stopped', async ({
  runCli,
  server,
  room,
  spawnPeer,
}) => {
  const env = { HEDDLE_ROOM: room, HEDDLE_SIGNALING: server.signalingUrl };
  const member = await spawnPeer();
  await member.openBudget('api', { units: 10, renewAfterMs: 600_000, leaseMs: Number.POSITIVE_INFINITY });
  await member.evaluate(() => budgets.api.run('default', () => {}));
  await expectCliError(runCli(['evict', member.self], env), 1, /is alive/);
  await member.kill();
  expect((await runCli(['status'], env).exitResult).stdout).toContain(
    `holds 10 units. If it has stopped, run: heddle evict ${member.self}\nThe lease is infinite`,
  );
  expect(await runCli(['evict', member.self], env).exitResult).toMatchObject({ code: 0, stderr: '' });
  const { stdout } = await runCli(['status'], env).exitResult;
  expect(stdout).toMatch(/10 units are being reclaimed, and return within [\d.]+ s/);
  expect(stdout).not.toContain('heddle evict');
});

test('status names a member of release 0.1.0 that has not upgraded', async ({
  runCli,
  startServer,
  spawnPeer,
}) => {
  const { signalingUrl } = await startServer({ dataDir: copyFixtureDirectory('node/server') });
  const room = 'compatibility-node';
  const member = await spawnPeer({
    room,
    signaling: signalingUrl,
    dataDir: copyFixtureDirectory('node/first'),
  });
  await member.evaluate(() => cluster.budget('concurrency').then(() => {}));
  // The arbiter learns of the other members of release 0.1.0 from this member's report, which follows the open.
  await expect
    .poll(
      async () => (await runCli(['status', '--room', room, '--signaling', signalingUrl]).exitResult).stdout,
      { timeout: 20_000 },
    )
    .toMatch(/Budget concurrency: [^|]*run: heddle evict g5uqwlyari\n[^|]*0\.1\.0/);
});
