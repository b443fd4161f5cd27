import { randomBytes } from 'node:crypto';
import { cpSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { openEmbeddedStore } from './stores/embedded.ts';
import { createTempDirectory, getHealthStatus, spawnServer, waitUntil } from './testing/harness.ts';

describe.runIf(process.platform === 'linux')('on a full tmpfs', () => {
  /**
   * Runs a server on a 1 MiB tmpfs in a private mount namespace. `setupScript` runs in that directory first.
   */
  function spawnServerOnTmpfs(setupScript = 'true') {
    const dataDir = createTempDirectory();
    const userArgs = process.getuid() === 0 ? [] : ['--user', '--map-root-user'];
    const script = `mount -t tmpfs -o size=1m tmpfs "$0" && cd "$0" && ${setupScript}; exec "$@"`;
    const commandPrefix = ['unshare', ...userArgs, '--mount', 'sh', '-c', script, dataDir];
    return { dataDir, ...spawnServer(['--data', dataDir], commandPrefix) };
  }

  it('reports 503 until space is freed', async () => {
    const { child, dataDir, startup } = spawnServerOnTmpfs();
    const server = await startup;
    expect(await getHealthStatus(server)).toBe(200);
    const fillerPath = `/proc/${child.pid}/root${dataDir}/filler`;
    expect(() => writeFileSync(fillerPath, Buffer.alloc(2 ** 21))).toThrow('ENOSPC');
    expect(await getHealthStatus(server)).toBe(503);
    rmSync(fillerPath);
    await waitUntil(() => getHealthStatus(server)).toBe(200);
  });

  it('exits at startup with code 1 and a message that names the directory', async () => {
    const { dataDir, startup } = spawnServerOnTmpfs('head -c 2m /dev/zero >filler 2>/dev/null');
    expect(await startup).toMatchObject({
      exitCode: 1,
      stderr: expect.stringMatching(new RegExp(`^heddle: .*${dataDir}.*ENOSPC.*\n$`)),
    });
  });
});

it('exits with code 1 and a message that names a corrupt data.mdb, and does not modify the file', async () => {
  const validDataDir = createTempDirectory();
  const store = await openEmbeddedStore(validDataDir);
  const { era } = await store.loadRoom('r');
  const writes = Array.from({ length: 400 }, (_, index) => [`key${index}`, 'x'.repeat(1_000)]);
  writes.push(['large', 'y'.repeat(10_000)]);
  await store.commitRoom('r', { base: { era: era.id, revision: 0 }, writes });
  await store.close();
  const validBytes = readFileSync(join(validDataDir, 'arbiter/data.mdb'));
  const [quarterOffset, halfOffset] = [validBytes.length / 4, validBytes.length / 2];
  const largeValueOffset = validBytes.indexOf('y'.repeat(10_000));
  const corruptFiles = {
    'truncated to half': validBytes.subarray(0, halfOffset),
    'truncated in the header': validBytes.subarray(0, 100),
    'truncated to 0 bytes': Buffer.alloc(0),
    'zeroed pages': Buffer.from(validBytes).fill(0, quarterOffset, halfOffset),
    'zeroed overflow page': Buffer.from(validBytes).fill(0, largeValueOffset, largeValueOffset + 4_096),
    'random bytes': randomBytes(validBytes.length),
  };
  const startupChecks = Object.entries(corruptFiles).map(async ([description, bytes]) => {
    const dataDir = createTempDirectory();
    const databasePath = join(dataDir, 'arbiter/data.mdb');
    cpSync(validDataDir, dataDir, { recursive: true });
    writeFileSync(databasePath, bytes);
    expect.soft(await spawnServer(['--data', dataDir]).startup, description).toMatchObject({
      exitCode: 1,
      stderr: expect.stringMatching(new RegExp(`^heddle: ${databasePath} is corrupt.*\n$`)),
    });
    expect.soft(readFileSync(databasePath).equals(bytes), description).toBe(true);
  });
  await Promise.all(startupChecks);
});
