import { resolve } from 'node:path';

export const ROOT = resolve(import.meta.dirname, '..');

/**
 * Build output directory. `HEDDLE_DIST` overrides it, and must be inside the checkout so that `node_modules`
 * resolves.
 */
export const DIST = resolve(ROOT, process.env.HEDDLE_DIST ?? 'dist');
