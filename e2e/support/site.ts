import { createServer } from 'node:http';
import { join } from 'node:path';
import sirv from 'sirv';
import { type Alias, build } from 'vite';
import { BUILD_ENTRIES, resolveBuildPath } from './build.ts';
import { createTempDirectory, type ListeningServer, listenOnLoopback } from './processes.ts';

/** Bundles the page in `root` with Vite's defaults and returns the output directory. */
export async function bundlePage(root: string, alias: Alias[] = []): Promise<string> {
  const outDir = createTempDirectory();
  await build({ root, configFile: false, logLevel: 'error', resolve: { alias }, build: { outDir } });
  return outDir;
}

export function serveDirectory(directory: string): Promise<ListeningServer> {
  return listenOnLoopback(createServer(sirv(directory)));
}

/** Serves a page that loads the built library and installs the globals of `scope.js`. */
export async function startSite(): Promise<ListeningServer> {
  const libraryAlias = { find: /^heddle$/, replacement: resolveBuildPath(BUILD_ENTRIES.browser) };
  return serveDirectory(await bundlePage(join(import.meta.dirname, 'page'), [libraryAlias]));
}
