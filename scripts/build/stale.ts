import { readdirSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { DIST, ROOT } from '../paths.ts';

const BUILD_MARKER_PATH = join(DIST, '.built');
const INPUT_DIRECTORIES = ['src', 'signaling', 'public', 'scripts/build'];
const INPUT_FILES = [
  'index.html',
  'package.json',
  'package-lock.json',
  'vite.config.ts',
  'tsconfig.build.json',
];

function getModifiedAtMs(path: string): number {
  return statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;
}

/** Runs `buildAllParts` if any input was modified after the last full build. */
export async function buildIfStale(): Promise<void> {
  const inputPaths = INPUT_DIRECTORIES.flatMap((directory) =>
    readdirSync(join(ROOT, directory), { recursive: true, encoding: 'utf8' }).map((path) =>
      join(directory, path),
    ),
  );
  const builtAtMs = getModifiedAtMs(BUILD_MARKER_PATH);
  if (
    [...INPUT_FILES, ...INPUT_DIRECTORIES, ...inputPaths].some(
      (path) => getModifiedAtMs(join(ROOT, path)) > builtAtMs,
    )
  ) {
    await buildAllParts();
  }
}

export async function buildAllParts(): Promise<void> {
  // Logs to stderr, because `npm pack --json` and `npm run bench -- --json` write JSON to stdout.
  console.error('Building Heddle…');
  const { parts } = await import('./parts.ts');
  for (const buildPart of Object.values(parts)) await buildPart();
  writeFileSync(BUILD_MARKER_PATH, '');
}
