import { defineConfig } from 'vite';
import { mountApi } from './api.ts';

export default defineConfig({
  server: { port: 5180 },
  // Needed only because this example runs Heddle from source: Vite's scan does not follow workers.
  optimizeDeps: { entries: ['index.html', '../../src/platform/worker/main.ts'] },
  plugins: [
    {
      name: 'rate-limited-api',
      configureServer: ({ middlewares }) => mountApi(middlewares),
      configurePreviewServer: ({ middlewares }) => mountApi(middlewares),
    },
  ],
});
