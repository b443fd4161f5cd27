import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { DIST } from '../../scripts/paths.ts';

export const BUILD_ENTRIES = { command: 'cli/heddle.js', browser: 'lib/browser.js', node: 'lib/node.js' };

/** Returns the absolute path of `path` in the production build directory (`HEDDLE_DIST`, default `dist`). */
export function resolveBuildPath(path: string): string {
  const file = join(DIST, path);
  if (!existsSync(file)) throw new Error(`${file} is missing. Run "npm run build" first.`);
  return file;
}
