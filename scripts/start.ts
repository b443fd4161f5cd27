import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { buildIfStale } from './build/stale.ts';
import { DIST } from './paths.ts';

await buildIfStale();
// Imports the CLI instead of spawning it, so that the server receives the signals that npm forwards.
process.argv.splice(2, 0, 'serve');
await import(pathToFileURL(join(DIST, 'cli/heddle.js')).href);
