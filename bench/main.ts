import { execFileSync, fork } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync } from 'node:fs';
import { arch, availableParallelism, totalmem, type } from 'node:os';
import { Argument, Option, program } from 'commander';
import { buildIfStale } from '../scripts/build/stale.ts';
import { relaunchInNamespace } from '../scripts/isolate.ts';
import { ensurePrograms, getProgramPath } from '../scripts/programs.ts';
import { parseInteger } from '../src/sim/parse-integer.ts';
import type { Result } from './harness/results.ts';
import { formatTables } from './harness/tables.ts';
import { LIMITER_LABELS } from './providers/limiters/limiter.ts';
import { CALENDAR_SCENARIO_NAME, SCENARIOS } from './providers/scenarios.ts';

const ROW_FILE_SUFFIX = '.bench.ts';
const rowNames = readdirSync(import.meta.dirname)
  .filter((file) => file.endsWith(ROW_FILE_SUFFIX))
  .map((file) => file.slice(0, -ROW_FILE_SUFFIX.length))
  .sort();

program
  .name('npm run bench --')
  .addArgument(new Argument('[rows...]', 'rows to run (default: all)').choices(rowNames))
  .addOption(new Option('--json', 'print JSON').conflicts('markdown'))
  .option('--markdown', 'print the tables of docs/benchmarks.md')
  .option('--long', 'run the endurance rows for the full duration of their targets')
  .addOption(
    new Option('--scenario <names...>', 'scenarios of the providers row (default: all)').choices([
      ...Object.keys(SCENARIOS),
      CALENDAR_SCENARIO_NAME,
    ]),
  )
  .addOption(
    new Option('--limiter <names...>', 'limiters of the providers row (default: all)').choices(
      Object.keys(LIMITER_LABELS),
    ),
  )
  .option('--seed <integer>', 'seed of the workloads of the providers and bad-day rows', parseInteger, 1)
  .option('--no-build', 'measure the existing build without rebuilding')
  .parse();
const options = program.opts();

ensurePrograms(['chromium', 'redis', 'ip']);
if (options.build) await buildIfStale();

relaunchInNamespace();

function describeMachine(): string {
  const getVersion = (name: 'chromium' | 'redis') =>
    execFileSync(getProgramPath(name), ['--version'], { encoding: 'utf8', stdio: 'pipe' }).match(
      /\d+\.\d+/,
    )?.[0];
  const hardware = `${availableParallelism()} ${arch()} cores, ${Math.round(totalmem() / 2 ** 30)} GiB, ${type()}`;
  return `${hardware}; Node ${process.versions.node}, Chromium ${getVersion('chromium')}, Redis ${getVersion('redis')}`;
}

const results: (Result & { row: string })[] = [];
const failedRows: string[] = [];
for (const row of program.args.length > 0 ? program.args : rowNames) {
  const startMs = performance.now();
  const args = [new URL(row + ROW_FILE_SUFFIX, import.meta.url).href, JSON.stringify(options)];
  // Redirects the row's stdout to stderr, so that stdout contains only the results.
  const child = fork(new URL('./harness/row.ts', import.meta.url), args, { stdio: ['ignore', 2, 2, 'ipc'] });
  child.on('message', (result: Result) => results.push({ row, ...result }));
  const [exitCode] = await once(child, 'close');
  if (exitCode !== 0) failedRows.push(row);
  console.error(
    `${row}: ${exitCode === 0 ? 'done' : 'FAILED'} in ${Math.round((performance.now() - startMs) / 1000)} s`,
  );
}

const machine = describeMachine();
console.log(
  options.json
    ? JSON.stringify({ machine, results, failed: failedRows }, null, 2)
    : `Measured on ${machine}.\n\n${formatTables(results, !options.markdown)}`,
);
process.exitCode = failedRows.length > 0 ? 1 : 0;
