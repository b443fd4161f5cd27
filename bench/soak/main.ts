import { randomInt } from 'node:crypto';
import { appendFileSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Option, program } from 'commander';
import { buildIfStale } from '../../scripts/build/stale.ts';
import { relaunchInNamespace } from '../../scripts/isolate.ts';
import { ROOT } from '../../scripts/paths.ts';
import { ensurePrograms } from '../../scripts/programs.ts';
import { parseInteger } from '../../src/sim/parse-integer.ts';
import { runRounds } from './rounds.ts';
import { runSimulatorSeeds } from './simulator.ts';
import { INJECTED_BUGS, type InjectedBug } from './testbed.ts';

const options = program
  .name('npm run soak --')
  .description(
    'Checks for overspend and decay: first in real processes and tabs under random faults, then in the simulator.',
  )
  .option('--minutes <count>', 'the duration of the run of processes and tabs; 0 skips it', parseInteger, 30)
  .option('--seeds <count>', 'the number of simulator seeds; 0 skips them', parseInteger, 100_000)
  .option(
    '--fault-seed <seed>',
    'the seed of the faults of processes and tabs (default: random)',
    parseInteger,
  )
  .addOption(
    new Option('--plant <bug>', 'misconfigure the processes and tabs, so that a check must fail').choices(
      INJECTED_BUGS,
    ),
  )
  .parse()
  .opts<{ minutes: number; seeds: number; faultSeed?: number; plant?: InjectedBug }>();

async function runRealMembers(): Promise<boolean> {
  ensurePrograms(['chromium', 'ip', 'nft']);
  await buildIfStale();
  relaunchInNamespace();
  const { minutes, faultSeed: seed = randomInt(1e9), plant } = options;
  const replayCommand = `npm run soak -- --seeds 0 --minutes ${minutes} --fault-seed ${seed}${plant ? ` --plant ${plant}` : ''}`;
  const logDirectory = join(ROOT, 'test-results/soak');
  const logPath = join(logDirectory, `${seed}.jsonl`);
  const logEvent = (event: object): void =>
    appendFileSync(logPath, `${JSON.stringify({ atMs: Math.round(performance.now()), ...event })}\n`);
  mkdirSync(logDirectory, { recursive: true });
  writeFileSync(logPath, '');
  logEvent({ type: 'start', replayCommand });
  console.log(`Logging to ${logPath}\nReplay these faults with: ${replayCommand}`);

  const violations = await runRounds({ seed, durationMs: minutes * 60_000, injectedBug: plant, logEvent });
  logEvent({ type: 'end', violations });
  console.log(violations.join('\n') || 'Processes and tabs: no overspend and no decay.');
  return violations.length === 0;
}

const results = [options.minutes === 0 || (await runRealMembers()), await runSimulatorSeeds(options.seeds)];
process.exitCode = results.every(Boolean) ? 0 : 1;
