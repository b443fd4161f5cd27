import react from '@vitejs/plugin-react';
import { defineConfig } from 'vite';

/** Build configuration of the console. `scripts/build/parts.ts` builds the package. */
export default defineConfig({
  // A relative base URL lets any static host serve the console under any path.
  base: './',
  plugins: [react()],
  worker: { format: 'es' },
  // The dependency scan of index.html skips workers, and a dependency discovered later reloads every tab.
  optimizeDeps: { entries: ['index.html', 'src/platform/worker/main.ts'] },
  build: {
    // The content security policy blocks fonts in `data:` URLs.
    assetsInlineLimit: 0,
    chunkSizeWarningLimit: 1000,
    // The React entry has a `'use client'` directive, which only server-rendering frameworks read.
    rolldownOptions: { checks: { moduleLevelDirective: false } },
    license: { fileName: 'licenses.md' },
  },
});
