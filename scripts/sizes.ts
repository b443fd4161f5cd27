import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { build, type Rolldown } from 'vite';
import { DIST } from './paths.ts';

export const KILOBYTES_MAX = { page: 50, worker: 95 };

/**
 * Returns the gzipped kB that all exports of `heddle` add to an application's production build. A tab downloads
 * `slimWorker` if its room has a server, and otherwise `worker`.
 */
export async function measureSizes(): Promise<Record<'page' | 'slimWorker' | 'worker', number>> {
  const { output } = (await build({
    configFile: false,
    publicDir: false,
    logLevel: 'error',
    build: {
      write: false,
      rolldownOptions: { input: join(DIST, 'lib/browser.js'), preserveEntrySignatures: 'strict' },
    },
  })) as Rolldown.RolldownOutput;
  const sizes = { page: 0, slimWorker: 0, worker: 0 };
  for (const file of output) {
    // Vite bundles a worker separately and emits it as an asset.
    if (file.type === 'asset')
      sizes[file.fileName.includes('slim-worker') ? 'slimWorker' : 'worker'] +=
        gzipSync(file.source).length / 1000;
    else sizes.page += gzipSync(file.code).length / 1000;
  }
  return sizes;
}
