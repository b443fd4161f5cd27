import { spawn } from 'node:child_process';
import { once } from 'node:events';
import * as fs from 'node:fs';
import { open as openFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { beforeEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { StorageClearedError } from '../../storage/storage-errors.ts';
import { storageContract } from '../../storage/testing/contract.ts';
import { openFileStorage } from './file-storage.ts';

let dataDir = '';
const openStorage = (roomId = 'r') => openFileStorage(dataDir, roomId);
const getFilePath = (fileName) => join(dataDir, 'members/r/v1', fileName);
const record = new Uint8Array([1, 2, 3]);

beforeEach(() => {
  dataDir = fs.mkdtempSync(join(tmpdir(), 'heddle-storage-'));
  // `onTestFinished` hooks run in reverse order, so the test's child processes have exited before this one.
  onTestFinished(() => fs.rmSync(dataDir, { recursive: true }));
});

function spawnStorageChild(mode) {
  const scriptPath = join(import.meta.dirname, 'testing/storage-child.ts');
  const child = spawn(process.execPath, [scriptPath, dataDir, mode], {
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  const outputLines = [];
  createInterface(child.stdout).on('line', (line) => outputLines.push(line));
  const closeEvent = once(child, 'close');
  const killChild = () => {
    child.kill('SIGKILL');
    return closeEvent;
  };
  onTestFinished(killChild);
  const waitForLineCount = (lineCount) =>
    vi.waitUntil(() => outputLines.length >= lineCount, { timeout: 30_000, interval: 5 });
  return { outputLines, closeEvent, killChild, waitForLineCount };
}

/** Calls `onSync` with the file descriptor before each `FileHandle.sync`, until the test ends. */
async function interceptSync(onSync: (fd: number) => void) {
  await using handle = await openFile(dataDir);
  const fileHandlePrototype = Object.getPrototypeOf(handle);
  const originalSync = fileHandlePrototype.sync;
  const syncSpy = vi.spyOn(fileHandlePrototype, 'sync').mockImplementation(function () {
    onSync(this.fd);
    return originalSync.call(this);
  });
  onTestFinished(() => syncSpy.mockRestore());
}

test.each(Object.entries(storageContract))('file storage %s', (_, runCase) => runCase(openStorage));

describe('corruption', () => {
  test.each([
    ['arbitrary data', () => Buffer.from('not a record, though long enough to pass for one')],
    ['truncation', (contents) => contents.subarray(0, -1)],
    ['an emptied file', () => Buffer.alloc(0)],
    ['zeroed blocks', (contents) => Buffer.alloc(contents.length)],
    ['one flipped bit', (contents) => contents.with(-1, contents.at(-1) ^ 1)],
    ['an appended newline', (contents) => Buffer.concat([contents, Buffer.from('\n')])],
    ["another identity's record", () => fs.readFileSync(getFilePath('b.own'))],
  ])(
    '%s rejects with storage-corrupt, leaves the file unmodified and restores no older record',
    async (_, corruptContents) => {
      const storage = await openStorage();
      await storage.write('b', 'own', record);
      await storage.write('a', 'own', new Uint8Array([0]));
      await storage.write('a', 'own', record);
      const corruptedBytes = Buffer.from(corruptContents(fs.readFileSync(getFilePath('a.own'))));
      fs.writeFileSync(getFilePath('a.own'), corruptedBytes);

      const reopenedStorage = await openStorage();
      expect(await reopenedStorage.listIdentities()).toEqual(['a', 'b']);
      await expect(reopenedStorage.read('a', 'own')).rejects.toMatchObject({
        code: 'storage-corrupt',
        message: expect.stringContaining(getFilePath('a.own')),
      });
      expect(fs.readFileSync(getFilePath('a.own'))).toEqual(corruptedBytes);
    },
  );

  test('a torn write leaves the previous record', async () => {
    const storage = await openStorage();
    await storage.write('a', 'own', record);
    fs.writeFileSync(getFilePath('a.own.tmp'), 'half of a much longer record'.repeat(9));
    fs.writeFileSync(getFilePath('b.own.tmp'), 'half');
    expect(await storage.listIdentities()).toEqual(['a']);
    expect(await storage.read('a', 'own')).toEqual(record);
    await storage.write('a', 'own', new Uint8Array([4]));
    expect(await storage.read('a', 'own')).toEqual(new Uint8Array([4]));
  });

  test('file manager metadata is not listed as an identity', async () => {
    const storage = await openStorage();
    for (const fileName of ['.DS_Store', '._a.own', 'a copy.own'])
      fs.writeFileSync(getFilePath(fileName), 'x');
    expect(await storage.listIdentities()).toEqual([]);
  });
});

describe('errors', () => {
  test('a newer layout version is rejected and not modified', async () => {
    fs.mkdirSync(join(dataDir, 'members/r/v2'), { recursive: true });
    await expect(openStorage()).rejects.toMatchObject({ code: 'storage-version' });
    expect(fs.readdirSync(join(dataDir, 'members/r'), { recursive: true })).toEqual(['v2']);
  });

  test('a dataDir that is a file rejects with a recovery hint', async () => {
    fs.writeFileSync(join(dataDir, 'file'), '');
    await expect(openFileStorage(join(dataDir, 'file'), 'r')).rejects.toMatchObject({
      code: 'storage-failed',
      message: expect.stringContaining('Set dataDir to a directory'),
    });
  });

  test('a failed write preserves the record, and a retry succeeds', async () => {
    const storage = await openStorage();
    await storage.write('a', 'own', record);
    fs.mkdirSync(getFilePath('a.own.tmp'));
    await expect(storage.write('a', 'own', new Uint8Array([4]))).rejects.toMatchObject({
      code: 'storage-failed',
    });
    expect(await storage.read('a', 'own')).toEqual(record);
    fs.rmdirSync(getFilePath('a.own.tmp'));
    await storage.write('a', 'own', new Uint8Array([5]));
    expect(await storage.read('a', 'own')).toEqual(new Uint8Array([5]));
  });

  test('a holder whose lock file was deleted stops writing', async () => {
    const storage = await openStorage();
    await storage.locks.tryAcquireLock('a');
    fs.rmSync(getFilePath('a.lock'));
    await expect(storage.write('a', 'own', record)).rejects.toThrow('deleted while in use');
  });

  test('a write rejects if the lock file is deleted while the write is in progress', async () => {
    const storage = await openStorage();
    await storage.locks.tryAcquireLock('a');
    await interceptSync(() => fs.rmSync(getFilePath('a.lock'), { force: true }));
    await expect(storage.write('a', 'own', record)).rejects.toMatchObject({ code: 'storage-failed' });
  });

  test("a holder whose directory was replaced does not overwrite the next holder's record", async () => {
    const previousStorage = await openStorage();
    await previousStorage.locks.tryAcquireLock('a');
    fs.renameSync(join(dataDir, 'members'), join(dataDir, 'moved'));
    const storage = await openStorage();
    expect(await storage.locks.tryAcquireLock('a')).not.toBeNull();
    await storage.write('a', 'own', record);
    await expect(previousStorage.write('a', 'own', new Uint8Array([4]))).rejects.toMatchObject({
      code: 'storage-failed',
    });
    expect(await storage.read('a', 'own')).toEqual(record);
  });

  test.each([
    ['deleted', true, () => fs.rmSync(join(dataDir, 'members'), { recursive: true })],
    ['moved', false, () => fs.renameSync(join(dataDir, 'members'), join(dataDir, 'moved'))],
    ['left without its lock file', false, () => fs.rmSync(getFilePath('a.lock'))],
  ])('if the directory is %s, the storage counts as cleared: %s', async (_, isCleared, injectFault) => {
    const storage = await openStorage();
    await storage.locks.tryAcquireLock('a');
    await storage.write('a', 'own', record);
    injectFault();
    const error = await storage.write('a', 'own', record).catch((error) => error);
    expect([error.code, error instanceof StorageClearedError]).toEqual(['storage-failed', isCleared]);
  });

  test('a programming error is reported as internal-error', async () => {
    const storage = await openStorage();
    await expect(storage.read(undefined, 'own')).rejects.toMatchObject({ code: 'internal-error' });
  });

  test('closed storage rejects a write', async () => {
    const storage = await openStorage();
    await storage.close();
    await expect(storage.write('a', 'own', record)).rejects.toMatchObject({ code: 'storage-failed' });
  });
});

test('a write is durable in directories that another process created but did not sync', async () => {
  fs.mkdirSync(getFilePath(''), { recursive: true });
  const syncedInodes = [];
  await interceptSync((fd) => syncedInodes.push(fs.fstatSync(fd).ino));
  await (await openStorage()).write('a', 'own', record);
  for (const path of ['.', 'members', 'members/r', 'members/r/v1'])
    expect(syncedInodes, path).toContain(fs.statSync(join(dataDir, path)).ino);
});

test('files and directories have no group or other permissions', async () => {
  const storage = await openStorage();
  await storage.write('a', 'own', record);
  await storage.locks.tryAcquireLock('a');
  const paths = fs.readdirSync(dataDir, { recursive: true });
  expect(paths.map((path) => fs.statSync(join(dataDir, path)).mode & 0o077)).toEqual([0, 0, 0, 0, 0]);
});

describe('between processes', () => {
  test('a lock does not keep its process alive', async () => {
    const childProcess = spawnStorageChild('hold');
    expect(await childProcess.closeEvent).toEqual([0, null]);
    expect(childProcess.outputLines).toEqual(['held']);
  });

  test('SIGKILL during a write releases the lock and loses no acknowledged record', async () => {
    const storage = await openStorage();
    const childProcess = spawnStorageChild('write');
    await childProcess.waitForLineCount(10);
    expect(await storage.locks.getHeldNames(['a'])).toEqual(new Set(['a']));
    expect(await storage.locks.tryAcquireLock('a')).toBeNull();
    await childProcess.killChild();

    expect(await storage.locks.tryAcquireLock('a')).not.toBeNull();
    const writeCounters = new Set(new Uint32Array((await storage.read('a', 'own')).buffer));
    expect(writeCounters.size).toBe(1);
    expect([...writeCounters][0]).toBeGreaterThanOrEqual(Number(childProcess.outputLines.at(-1)));
  });

  test('acquiring a lock succeeds while another process probes it continuously', async () => {
    const { locks } = await openStorage();
    await spawnStorageChild('probe').waitForLineCount(1);
    for (let iteration = 0; iteration < 300; iteration++) {
      const releaseLock = await locks.tryAcquireLock('a');
      expect(releaseLock).not.toBeNull();
      await releaseLock();
    }
  });
});
