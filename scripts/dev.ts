import { createServer } from 'vite';
import { runProgram } from '../signaling/cli/run.ts';
import { createServeCommand } from '../signaling/cli/serve.ts';
import { ROOT } from './paths.ts';

const command = createServeCommand({
  async mount(server) {
    const vite = await createServer({ root: ROOT, server: { middlewareMode: true, hmr: { server } } });
    return { handle: vite.middlewares, close: () => vite.close() };
  },
});

await runProgram(command.name('npm run dev --'));
