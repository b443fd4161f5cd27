import { cpSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { getQuotaUtilization, waitForWindow } from '../budgets/measure.ts';
import { getPeakInWindow } from '../support/mock-api.ts';
import { createTempDirectory } from '../support/processes.ts';
import { recordMetric } from '../support/record-metric.ts';
import { createInParallel, expect, waitUntil, waitUntilConnected } from '../support/test.ts';
import { getInstalledPath, spawnProcess } from './projects.ts';
import { expectSharedBudget, test, waitForOutput } from './test.ts';

const SCRIPT_SPEC = { units: 4, renewAfterMs: 600_000 };

/** Copies the programs into a new directory of the installed project, and returns that directory. */
function copyPrograms(): string {
  const directory = join(getInstalledPath('tarball'), crypto.randomUUID());
  cpSync(join(import.meta.dirname, 'apps/node-hosts'), directory, { recursive: true });
  return directory;
}

/** Runs a program, which must exit by itself with no warning, and returns the JSON value of each line that it printed. */
async function runProgram(directory: string, nodeArgs: string[], options: object): Promise<unknown[]> {
  const { code, stdout, stderr } = await spawnProcess(directory, [
    'node',
    ...nodeArgs,
    JSON.stringify(options),
  ]).exitResult;
  expect({ code, stderr }).toEqual({ code: 0, stderr: '' });
  return stdout
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
}

test('scripts with no server share a limit through the default directory, concurrently and in turn', async ({
  room,
}) => {
  const directory = copyPrograms();
  const runScript = () => runProgram(directory, ['script.mjs'], { room });
  const results = [
    ...(await createInParallel(2, runScript)),
    await runScript(),
    await runScript(),
    await runScript(),
  ];
  expect(results.flat().map(({ isAdmitted }) => isAdmitted)).toEqual([true, true, true, true, false]);
  expect(readdirSync(join(directory, '.heddle/sockets'))).toEqual([]);
});

test('processes with no server share budgets and a lock in a long directory, while one is stopped', async ({
  spawnPeer,
}) => {
  const options = {
    signaling: undefined,
    dataDir: join(createTempDirectory(), 'long name '.repeat(12).trim()),
  };
  const stoppedPeer = await spawnPeer(options);
  stoppedPeer.child.kill('SIGSTOP');
  const [first, second] = await createInParallel(2, () => spawnPeer(options));
  await waitUntilConnected([first, second]);
  await expectSharedBudget([first, second]);
  await first.evaluate(
    () =>
      new Promise(
        (resolve) =>
          void cluster.lock('job', ({ push }) =>
            push('value')
              .then(resolve)
              .then(() => new Promise(() => {})),
          ),
      ),
  );
  const pendingValue = second.evaluate(() => cluster.lock('job', ({ value }) => value));
  await first.kill();
  expect(await pendingValue).toBe('value');
});

for (const [host, nodeArgs, dataDir, expectedResults] of [
  ['successive and concurrent worker threads', ['threads.mjs'], '.heddle', [false, false, false]],
  ['a process with no disk', ['script.mjs'], null, [true]],
  [
    'a process that can load no addon, as on an unsupported C library',
    ['--no-addons', 'script.mjs'],
    '.heddle',
    [false],
  ],
] as const) {
  test(`a tab shares a limit with ${host}`, async ({ openTab, server, room }) => {
    const [directory, tab] = [copyPrograms(), await openTab()];
    await tab.openBudget('api', SCRIPT_SPEC);
    const results = await runProgram(directory, [...nodeArgs], {
      room,
      signaling: server.signalingUrl,
      dataDir,
    });
    expect(results).toEqual(expectedResults.map((webrtc) => ({ isAdmitted: true, webrtc })));
    expect(readdirSync(directory).includes('.heddle')).toBe(dataDir !== null);
    await waitUntil(async () => (await tab.getSnapshot()).books.renewing).toBe(results.length);
  });
}

test('the server starts where a file that is open for appending cannot be truncated', async ({
  startProcess,
}) => {
  test.skip(process.platform !== 'linux', 'The emulation reads /proc.');
  const command = [
    'node',
    '--import',
    './windows.mjs',
    '../node_modules/heddle/dist/cli/heddle.js',
    'serve',
    '--port',
    '0',
  ];
  const url = await waitForOutput(startProcess(copyPrograms(), command), /running at (\S+)/);
  expect((await fetch(new URL('/healthz', url))).status).toBe(200);
});

test('four node:cluster workers with no server use 95% of a limit while each is killed in turn @timed', async ({
  startProcess,
  mockApi,
  room,
}) => {
  const limit = { units: 100, windowMs: 2000 };
  mockApi.limit = limit;
  const argument = { options: { room }, spec: { units: 100, renewAfterMs: 2000 }, url: mockApi.url };
  const { output } = startProcess(copyPrograms(), ['node', 'cluster.mjs', JSON.stringify(argument)]);
  const listPids = () => output.stdout.trim().split('\n');
  await waitUntil(() => mockApi.getTotalCost()).toBeGreaterThan(0);
  for (const pid of listPids()) {
    await waitForWindow(2500);
    process.kill(Number(pid), 'SIGKILL');
  }
  await waitUntil(() => listPids().length).toBe(8);
  await waitUntil(() => mockApi.getTotalCost({ memberId: listPids()[7] })).toBeGreaterThan(0);
  await waitForWindow(2000);
  expect(output.stderr).toBe('');
  expect(getPeakInWindow(mockApi.getCalls(), limit.windowMs)).toBeLessThanOrEqual(limit.units);
  expect(recordMetric('utilization', getQuotaUtilization(mockApi.getCalls(), limit))).toBeGreaterThanOrEqual(
    0.95,
  );
});
