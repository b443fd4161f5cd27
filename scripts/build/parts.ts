import { execFileSync } from 'node:child_process';
import { chmodSync, rmSync } from 'node:fs';
import { isBuiltin } from 'node:module';
import { join } from 'node:path';
import { type BuildEnvironmentOptions, build, type Plugin } from 'vite';
import manifest from '../../package.json' with { type: 'json' };
import { DIST, ROOT } from '../paths.ts';
import { manglePlugin } from './mangle-plugin.ts';
import { privateMembersPlugin, simplePeerPlugin } from './size-plugins.ts';
import { yjsPlugin } from './yjs-plugin.ts';

/** The full worker is last, so that its `licenses.md` remains. */
const WORKER_ENTRIES = {
  'slim-worker': 'src/platform/worker/slim-main.ts',
  worker: 'src/platform/worker/main.ts',
};

/**
 * Both a path relative to `lib/` and an exported subpath of the package. Browsers and webpack resolve it as a
 * relative path; the Vite dev server, which pre-bundles the library into its cache, resolves it as a subpath.
 */
const getWorkerPath = (entryName: string): string => `heddle/${entryName}.js`;

/** Dependencies that remain imports. valibot is bundled, and is a dependency only for its type declarations. */
const externalPackages = Object.keys({
  ...manifest.dependencies,
  ...manifest.optionalDependencies,
  ...manifest.peerDependencies,
}).filter((name) => name !== 'valibot');

/**
 * Externalizes built-ins and `externalPackages`. All other modules are bundled, so that a page needs no
 * bundler.
 */
function isExternal(id: string): boolean {
  // simple-peer's browser bundle is not an ES module, so a page could not import it directly.
  if (id === 'simple-peer/simplepeer.min.js') return false;
  return isBuiltin(id) || externalPackages.some((name) => id === name || id.startsWith(`${name}/`));
}

const workerUrlPlugin: Plugin = {
  name: 'point-at-built-worker',
  enforce: 'pre',
  // A placeholder stands for the URL until `renderChunk`, so that the application's bundler resolves it, not
  // this build.
  load: {
    filter: { id: /worker-url\.ts$/ },
    handler: () =>
      'export const getWorkerUrl = () => __WORKER_URL__("worker"), getSlimWorkerUrl = () => __WORKER_URL__("slim-worker");',
  },
  renderChunk: (code) =>
    code.replace(
      /__WORKER_URL__\("(.+?)"\)/g,
      (_, entryName) => `new URL('${getWorkerPath(entryName)}', import.meta.url)`,
    ),
};

async function bundleEntries(
  outputDirectory: string,
  entry: Record<string, string>,
  options: BuildEnvironmentOptions,
  plugins: Plugin[] = [],
) {
  await build({
    root: ROOT,
    configFile: false,
    publicDir: false,
    logLevel: 'warn',
    plugins,
    // Yjs imports lib0's logger, whose browser variant contains DOM code that a worker cannot run.
    resolve: { alias: { 'lib0/logging': join(ROOT, 'node_modules/lib0/logging.node.js') } },
    ssr: { noExternal: true },
    build: {
      outDir: join(DIST, outputDirectory),
      emptyOutDir: true,
      target: 'es2022',
      license: { fileName: 'licenses.md' },
      lib: { entry, formats: ['es'], fileName: (_format, name) => `${name}.js` },
      minify: false,
      ...options,
    },
  });
}

async function buildConsole(): Promise<void> {
  await build({
    root: ROOT,
    logLevel: 'warn',
    build: { outDir: join(DIST, 'console'), emptyOutDir: true },
  });
}

/** Builds all entries together, so that they share one `HeddleError` class. */
async function buildLibrary(): Promise<void> {
  await bundleEntries(
    'lib',
    {
      browser: 'src/platform/browser/index.ts',
      node: 'src/platform/node/index.ts',
      react: 'src/react/index.ts',
      core: 'src/core.ts',
      testing: 'src/test-room/index.ts',
      llm: 'src/llm/index.ts',
    },
    {
      rolldownOptions: {
        external: isExternal,
        // `'use client'` appears only at the top of an entry module, where the bundler preserves it.
        checks: { moduleLevelDirective: false },
        treeshake: { moduleSideEffects: false },
        output: { chunkFileNames: 'shared-[hash].js' },
      },
    },
    [workerUrlPlugin, simplePeerPlugin],
  );
  // Each worker is built separately, because a bundler emits it as one asset that can import no chunk.
  for (const [name, path] of Object.entries(WORKER_ENTRIES)) {
    await bundleEntries(
      'lib/heddle',
      { [name]: path },
      {
        emptyOutDir: false,
        rolldownOptions: { checks: { bundlerTimings: false }, output: { minify: true, comments: false } },
      },
      // Only in the worker: an application may wrap a page object in a Proxy, which `#private` members reject.
      [privateMembersPlugin, yjsPlugin, manglePlugin],
    );
  }
}

async function buildCli(): Promise<void> {
  await bundleEntries(
    'cli',
    { heddle: 'signaling/cli/main.ts' },
    {
      ssr: true,
      rolldownOptions: { external: isExternal, output: { chunkFileNames: '[name]-[hash].js' } },
    },
  );
  chmodSync(join(DIST, 'cli/heddle.js'), 0o755);
}

async function buildTypes(): Promise<void> {
  const outDir = join(DIST, 'types');
  const tscPath = join(ROOT, 'node_modules/typescript/bin/tsc');
  rmSync(outDir, { recursive: true, force: true });
  execFileSync(process.execPath, [tscPath, '-p', 'tsconfig.build.json', '--outDir', outDir], {
    cwd: ROOT,
    stdio: 'inherit',
  });
}

export const parts = { console: buildConsole, library: buildLibrary, cli: buildCli, types: buildTypes };
