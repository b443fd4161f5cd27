import { Argument, program } from 'commander';
import { parts } from './parts.ts';
import { buildAllParts, buildIfStale } from './stale.ts';

await program
  .name('npm run build --')
  .addArgument(new Argument('[parts...]', 'parts to build (default: all)').choices(Object.keys(parts)))
  .option('--if-stale', 'skip the build if no input has changed since the last full build')
  .action(async (partNames: (keyof typeof parts)[], { ifStale }: { ifStale?: true }) => {
    if (partNames.length === 0) await (ifStale ? buildIfStale() : buildAllParts());
    for (const name of partNames) await parts[name]();
  })
  .parseAsync();
