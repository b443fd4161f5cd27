import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import sirv from 'sirv';
import { build } from 'vite';
import { DIST } from '../../scripts/paths.ts';

/** Bundles `module` against the production build into `outDir`, and serves it on an empty page. */
export async function serveModule(module: URL, outDir: string): Promise<{ url: string; close(): void }> {
  await build({
    configFile: false,
    publicDir: false,
    logLevel: 'error',
    resolve: { alias: [{ find: /^heddle$/, replacement: join(DIST, 'lib/browser.js') }] },
    build: {
      outDir,
      assetsInlineLimit: 0,
      minify: false,
      rolldownOptions: {
        input: fileURLToPath(module),
        preserveEntrySignatures: 'strict',
        output: { entryFileNames: 'main.js' },
      },
    },
  });
  writeFileSync(
    join(outDir, 'index.html'),
    '<!doctype html><link rel="icon" href="data:,"><script type="module">import * as moduleExports from "/main.js"; self.moduleExports = moduleExports;</script>',
  );
  const serveFiles = sirv(outDir, {
    maxAge: 3600,
    // Cross-origin isolation improves the resolution of `performance.now()` from 100 µs to 5 µs.
    setHeaders(response) {
      response.setHeader('Cross-Origin-Opener-Policy', 'same-origin');
      response.setHeader('Cross-Origin-Embedder-Policy', 'require-corp');
    },
  });
  const server = createServer(serveFiles).listen(0, '127.0.0.1');
  await once(server, 'listening');
  return { url: `http://localhost:${(server.address() as AddressInfo).port}/`, close: () => server.close() };
}
