import { type ChildProcess, spawn } from 'node:child_process';
import { setTimeout as delay } from 'node:timers/promises';
import getPort from 'get-port';
import { BUILD_ENTRIES, resolveBuildPath } from './build.ts';
import { createTempDirectory, hasExited, terminateProcess } from './processes.ts';

export interface ServerOptions {
  port?: number;
  dataDir?: string;
  /** Additional arguments for `heddle serve`. */
  args?: string[];
  env?: Record<string, string>;
}

export interface HeddleServer {
  url: string;
  signalingUrl: string;
  port: number;
  dataDir: string;
  /** Returns the accumulated stdout and stderr. */
  getOutput(): string;
  stop(signal?: NodeJS.Signals): Promise<void>;
  /** Restarts the server with the same `port` and `dataDir`. */
  start(): Promise<void>;
}

/** Spawns the built `heddle serve` and resolves when `/healthz` responds. */
export async function startHeddleServer(options: ServerOptions = {}): Promise<HeddleServer> {
  const { port = await getPort(), dataDir = createTempDirectory(), args = [], env } = options;
  const url = `http://localhost:${port}`;
  const isResponding = (): Promise<boolean> => fetch(`${url}/healthz`).then(Boolean, () => false);
  let child: ChildProcess;
  let output = '';

  async function start(): Promise<void> {
    const command = [
      resolveBuildPath(BUILD_ENTRIES.command),
      'serve',
      '--port',
      `${port}`,
      '--data',
      dataDir,
      ...args,
    ];
    child = spawn(process.execPath, command, { env: { ...process.env, ...env } });
    for (const stream of [child.stdout, child.stderr]) {
      stream?.setEncoding('utf8').on('data', (text) => {
        output += text;
      });
    }
    while (!(await isResponding())) {
      if (hasExited(child)) throw new Error(`heddle serve exited:\n${output}`);
      await delay(20);
    }
  }

  await start();
  return {
    url,
    signalingUrl: `ws://localhost:${port}/signal`,
    port,
    dataDir,
    getOutput: () => output,
    stop: (signal = 'SIGTERM') => terminateProcess(child, signal),
    start,
  };
}
