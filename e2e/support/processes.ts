import type { ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import type { Server } from 'node:http';
import type { AddressInfo } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

let tempRoot: string | undefined;

/** Creates an empty directory that is deleted when the test process exits. */
export function createTempDirectory(): string {
  if (!tempRoot) {
    const createdRoot = mkdtempSync(join(tmpdir(), 'heddle-e2e-'));
    process.once('exit', () => rmSync(createdRoot, { recursive: true, force: true, maxRetries: 3 }));
    tempRoot = createdRoot;
  }
  return mkdtempSync(join(tempRoot, 'f'));
}

export function hasExited(child: ChildProcess): boolean {
  return child.exitCode !== null || child.signalCode !== null;
}

/** Sends `signal` to `child` and resolves when it has exited. */
export async function terminateProcess(child: ChildProcess, signal: NodeJS.Signals): Promise<void> {
  if (hasExited(child)) return;
  const exitPromise = once(child, 'exit');
  child.kill(signal);
  await exitPromise;
}

export interface ListeningServer {
  url: string;
  close(): Promise<void>;
}

/** Binds `server` to an ephemeral loopback port. */
export async function listenOnLoopback(server: Server): Promise<ListeningServer> {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    async close() {
      const closePromise = once(server.close(), 'close');
      server.closeAllConnections();
      await closePromise;
    },
  };
}
