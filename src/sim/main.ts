import { Command, Option } from 'commander';
import { INJECTED_BUGS } from './injected-bugs.ts';
import { parseInteger } from './parse-integer.ts';
import { simulateSeed } from './simulate.ts';

const options = new Command('npm run sim --')
  .description(
    'Runs the production members and arbiter under seeded fault injection, and checks the guarantees.',
  )
  .option('--seeds <count>', 'the number of seeds to run', parseInteger, 200)
  .option('--from <seed>', 'the first seed', parseInteger, 1)
  .option('--seed <seed>', 'replay one seed, and print its faults', parseInteger)
  .addOption(
    new Option('--plant <bug>', 'inject a bug that a checker must detect').choices(
      Object.keys(INJECTED_BUGS),
    ),
  )
  .option('--bail', 'stop at the first failing seed')
  .parse()
  .opts<{ seeds: number; from: number; seed?: number; plant?: string; bail?: boolean }>();

if (options.plant) INJECTED_BUGS[options.plant]?.();
const firstSeed = options.seed ?? options.from;
const seedCount = options.seed === undefined ? options.seeds : 1;
let failureCount = 0;
let operationCount = 0;
const exceptions: string[] = [];
const recordException = (error: unknown): void => void exceptions.push(`Unhandled ${(error as Error).stack}`);
process.on('unhandledRejection', recordException);
for (let seed = firstSeed; seed < firstSeed + seedCount; seed++) {
  const outcome = await simulateSeed(seed).catch(recordException);
  // Yielding to the event loop frees the simulation, and reports an unhandled rejection at its seed.
  await new Promise(setImmediate);
  operationCount += outcome?.operationCount ?? 0;
  if (options.seed !== undefined) console.log(outcome?.eventLog.join('\n'));
  const [violation] = [...(outcome?.violations ?? []), ...exceptions.splice(0)];
  if (!violation) continue;
  failureCount++;
  console.error(`Seed ${seed}: ${violation}\n  Replay it with: npm run sim -- --seed ${seed}`);
  if (options.bail) process.exit(1);
}
console.log(`Simulated ${operationCount} admissions and decisions.`);
console.log(`seeds: ${seedCount - failureCount} passed, ${failureCount} failed`);
process.exitCode = failureCount > 0 ? 1 : 0;
