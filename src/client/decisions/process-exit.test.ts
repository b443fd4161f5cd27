import { execFile } from 'node:child_process';
import { mkdtempDisposable } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect, onTestFinished, test } from 'vitest';
import { startServer } from '../../../signaling/server.ts';
import { joinCluster } from '../../platform/node/index.ts';

const CHILD_PATH = join(import.meta.dirname, 'testing/exit-child.ts');

test('a lock is released as finished when its process exits immediately after lock() resolves', async () => {
  const directory = await mkdtempDisposable(join(tmpdir(), 'heddle-exit-'));
  onTestFinished(directory.remove);
  const server = await startServer({ port: 0, dataDir: join(directory.path, 'server'), graceMs: 0 });
  onTestFinished(() => server.close());
  const room = crypto.randomUUID();
  await promisify(execFile)(process.execPath, [
    CHILD_PATH,
    server.signalingUrl,
    room,
    join(directory.path, 'child'),
  ]);
  const cluster = await joinCluster({
    signaling: server.signalingUrl,
    room,
    dataDir: join(directory.path, 'parent'),
  });
  onTestFinished(() => cluster.leave());
  expect(await cluster.lock('x', (context) => context)).toMatchObject({
    value: 'token',
    predecessor: 'finished',
  });
});
