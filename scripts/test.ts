import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { getIsolationPrefix } from './isolate.ts';
import { ROOT } from './paths.ts';
import { ensurePrograms, getProgramPath } from './programs.ts';

interface Step {
  title: string;
  command: string[];
  /** If true, the output is printed when the step exits, so that concurrent steps do not interleave. */
  isOutputBuffered?: true;
}

ensurePrograms();
const env = {
  ...process.env,
  CHROMIUM_PATH: getProgramPath('chromium'),
  FIREFOX_PATH: getProgramPath('firefox'),
};
const isolationPrefix = getIsolationPrefix();
/** Lowers the CPU priority of a step that runs concurrently with tests that depend on real timers. */
const LOW_PRIORITY_PREFIX = ['nice', '-n', '10'];
/** For a step that has no timeout, and so can use only the CPU time that the other steps leave idle. */
const LOWEST_PRIORITY_PREFIX = ['nice', '-n', '19'];
const VITEST_COMMAND = ['vitest', 'run', '--testNamePattern=^(?!.*@long)'];

function createPlaywrightCommand(projectName: string, workerCount = 1): string[] {
  return [...isolationPrefix, 'playwright', 'test', `--project=${projectName}`, `--workers=${workerCount}`];
}

async function runStep({ title, command: [file, ...args], isOutputBuffered }: Step): Promise<boolean> {
  if (!isOutputBuffered) console.log(`\n== ${title}`);
  const startMs = performance.now();
  const child = spawn(file as string, args, { cwd: ROOT, env, stdio: isOutputBuffered ? 'pipe' : 'inherit' });
  const outputChunks: Buffer[] = [];
  for (const stream of [child.stdout, child.stderr]) stream?.on('data', (chunk) => outputChunks.push(chunk));
  const [exitCode] = await once(child, 'close');
  const elapsedSeconds = Math.round((performance.now() - startMs) / 1000);
  if (isOutputBuffered) process.stdout.write(`\n== ${title}\n${Buffer.concat(outputChunks)}`);
  console.log(`== ${title}: ${exitCode === 0 ? 'passed' : 'FAILED'} in ${elapsedSeconds} s`);
  return exitCode === 0;
}

/** Stages run sequentially, and the steps of one stage run concurrently. */
const stages: Step[][] = [
  [{ title: 'Lint', command: ['biome', 'check', '.'] }],
  [{ title: 'Types', command: ['tsc'] }],
  [{ title: 'Build', command: ['node', 'scripts/build/main.ts'] }],
  [
    { title: 'Unit tests', command: [...isolationPrefix, ...VITEST_COMMAND, '--exclude', 'src/sim/**'] },
    {
      title: 'Unit tests on the simulated clock',
      command: [...LOW_PRIORITY_PREFIX, ...VITEST_COMMAND, '--maxWorkers=100%', 'src/sim/'],
      isOutputBuffered: true,
    },
    // Has no isolation prefix, because the npm registry is unreachable from a private network namespace.
    {
      title: 'Package installation',
      command: [...LOW_PRIORITY_PREFIX, 'node', 'e2e/package/install.ts'],
      isOutputBuffered: true,
    },
  ],
  [
    {
      title: 'Browser tests: untimed',
      command: [...LOW_PRIORITY_PREFIX, ...createPlaywrightCommand('untimed', 3)],
    },
    // These tests are mostly idle, and their firewall rules apply only to their own network namespace.
    {
      title: 'Browser tests: firewall',
      command: createPlaywrightCommand('firewall'),
      isOutputBuffered: true,
    },
    {
      title: 'Simulation',
      command: [...LOWEST_PRIORITY_PREFIX, 'node', 'src/sim/main.ts', '--seeds', '200'],
      isOutputBuffered: true,
    },
  ],
  [{ title: 'Browser tests: timed', command: createPlaywrightCommand('timed') }],
];

for (const steps of stages) {
  // Steps in an inherited network namespace (HEDDLE_NETNS) would share firewall rules, so they run sequentially.
  const results = process.env.HEDDLE_NETNS
    ? await Array.fromAsync(steps, runStep)
    : await Promise.all(steps.map(runStep));
  if (results.includes(false)) {
    process.exitCode = 1;
    break;
  }
}
