import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import getPort from 'get-port';
import { getProgramPath } from '../../../scripts/programs.ts';

/** Starts a real `redis-server` on loopback. Unless `persistent` is true, a restart discards all keys. */
export async function startRedis({ persistent = false } = {}) {
  const port = await getPort();
  const dataDirectory = mkdtempSync(join(tmpdir(), 'heddle-redis-'));
  const serverArgs = ['--port', `${port}`, '--bind', '127.0.0.1', '--dir', dataDirectory, '--save', ''];
  if (persistent) serverArgs.push('--appendonly', 'yes', '--appendfsync', 'always');
  let child = null;

  function startProcess() {
    child = spawn(getProgramPath('redis'), serverArgs, { stdio: ['ignore', 'pipe', 'inherit'] });
    return new Promise((resolve, reject) => {
      let logText = '';
      child.on('exit', () => reject(new Error(`redis-server exited during startup:\n${logText}`)));
      child.stdout.on('data', (chunk) => {
        logText += chunk;
        if (logText.includes('Ready to accept connections')) resolve(undefined);
      });
    });
  }

  async function killProcess() {
    if (child.kill('SIGKILL')) await once(child, 'exit');
  }

  await startProcess();
  return {
    url: `redis://127.0.0.1:${port}`,
    port,
    start: startProcess,
    kill: killProcess,
    restart: () => killProcess().then(startProcess),
    sendSignal: (signal) => child.kill(signal),
    async stop() {
      await killProcess();
      rmSync(dataDirectory, { recursive: true, force: true });
    },
  };
}
