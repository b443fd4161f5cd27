import { expect } from 'chai';
import type { Storage } from '../storage.ts';

type OpenStorage = (roomId: string) => Promise<Storage>;

const createBytes = (...values) => new Uint8Array(values);

/**
 * The `Storage` contract tests. `openStorage(roomId)` opens one member's storage for a room that is empty at the
 * start of each case. The cases use no test runner, so that they also run in a browser.
 */
export const storageContract = {
  async 'starts empty'(openStorage: OpenStorage) {
    const storage = await openStorage('r');
    expect(await storage.listIdentities()).to.eql([]);
    expect(await storage.read('a', 'own')).to.equal(undefined);
  },

  async 'isolates identities and record kinds, and lists only identities with an own record'(
    openStorage: OpenStorage,
  ) {
    const storage = await openStorage('r');
    await storage.write('b', 'own', createBytes(1));
    await storage.write('a', 'own', createBytes(2));
    await storage.write('a', 'seen', createBytes(3));
    await storage.write('c', 'seen', createBytes(4));
    expect(await storage.listIdentities()).to.eql(['a', 'b']);
    expect(await storage.read('a', 'own')).to.eql(createBytes(2));
    expect(await storage.read('a', 'seen')).to.eql(createBytes(3));
    expect(await storage.read('b', 'seen')).to.equal(undefined);
  },

  async 'replaces an entire record with a larger, smaller or empty one'(openStorage: OpenStorage) {
    const storage = await openStorage('r');
    for (const length of [10, 2_000_000, 3, 0]) {
      const record = Uint8Array.from({ length }, (_, index) => (index * 31 + length) % 251);
      await storage.write('a', 'own', record);
      const storedBytes = await storage.read('a', 'own');
      expect(storedBytes.length).to.equal(length);
      expect(storedBytes.every((byte, index) => byte === record[index])).to.equal(true);
    }
  },

  async 'makes a record readable by other members, and after reopening'(openStorage: OpenStorage) {
    const [writer, reader] = await Promise.all([openStorage('r'), openStorage('r')]);
    await writer.write('a', 'own', createBytes(7));
    expect(await reader.read('a', 'own')).to.eql(createBytes(7));
    await Promise.all([writer.close(), reader.close()]);
    expect(await (await openStorage('r')).read('a', 'own')).to.eql(createBytes(7));
  },

  async 'isolates the records and locks of different rooms'(openStorage: OpenStorage) {
    const [firstStorage, secondStorage] = [await openStorage('r'), await openStorage('R')];
    await firstStorage.write('a', 'own', createBytes(1));
    await firstStorage.locks.tryAcquireLock('a');
    expect(await secondStorage.listIdentities()).to.eql([]);
    expect(await secondStorage.locks.getHeldNames(['a'])).to.eql(new Set());
  },

  async 'shares no memory with its caller'(openStorage: OpenStorage) {
    const storage = await openStorage('r');
    const buffer = createBytes(1, 2, 3, 4);
    const pendingWrite = storage.write('a', 'own', buffer.subarray(1, 3));
    buffer.fill(0);
    await pendingWrite;
    (await storage.read('a', 'own')).fill(9);
    expect(await storage.read('a', 'own')).to.eql(createBytes(2, 3));
  },

  async 'applies overlapping writes in order, and never returns a partial write'(openStorage: OpenStorage) {
    const [writer, reader] = [await openStorage('r'), await openStorage('r')];
    const createRecord = (value) => new Uint8Array(1000 + value).fill(value);
    await writer.write('a', 'own', createRecord(0));
    const pendingWrites = Array.from({ length: 30 }, (_, index) =>
      writer.write('a', 'own', createRecord(index + 1)),
    );
    for (let iteration = 0; iteration < 30; iteration++) {
      const storedBytes = await reader.read('a', 'own');
      expect(storedBytes).to.eql(createRecord(storedBytes[0]));
    }
    await Promise.all(pendingWrites);
    expect(await reader.read('a', 'own')).to.eql(createRecord(30));
  },

  async 'completes a write that is pending when close is called'(openStorage: OpenStorage) {
    const storage = await openStorage('r');
    await Promise.all([storage.write('a', 'own', createBytes(5)), storage.close()]);
    expect(await (await openStorage('r')).read('a', 'own')).to.eql(createBytes(5));
  },

  async 'accepts any string as an identity or lock name'(openStorage: OpenStorage) {
    const storage = await openStorage('r');
    const names = ['a', 'A', '../a', 'a.own', 'a/b', '_0041', '-é 😀'];
    for (const [index, name] of names.entries()) {
      await storage.write(name, 'own', createBytes(index));
      expect(await storage.locks.tryAcquireLock(name)).to.be.a('function');
    }
    expect(await storage.listIdentities()).to.eql(names.toSorted());
    for (const [index, name] of names.entries())
      expect(await storage.read(name, 'own')).to.eql(createBytes(index));
  },

  async 'grants a lock to one holder until it is released'(openStorage: OpenStorage) {
    const [firstStorage, secondStorage] = [await openStorage('r'), await openStorage('r')];
    const releaseLock = await firstStorage.locks.tryAcquireLock('a');
    expect(await firstStorage.locks.tryAcquireLock('a')).to.equal(null);
    expect(await secondStorage.locks.tryAcquireLock('a')).to.equal(null);
    expect(await secondStorage.locks.getHeldNames(['a', 'b'])).to.eql(new Set(['a']));
    await releaseLock();
    expect(await secondStorage.locks.getHeldNames(['a', 'b'])).to.eql(new Set());
    expect(await secondStorage.locks.tryAcquireLock('a')).to.be.a('function');
  },

  async 'grants a contended lock to exactly one caller during concurrent queries'(openStorage: OpenStorage) {
    const members = await Promise.all(Array.from({ length: 6 }, () => openStorage('r')));
    const results = await Promise.all(
      members.map(
        async ({ locks }) => (await Promise.all([locks.getHeldNames(['a']), locks.tryAcquireLock('a')]))[1],
      ),
    );
    expect(results.filter(Boolean)).to.have.length(1);
  },

  async "ignores a repeated release, which leaves the next holder's lock held"(openStorage: OpenStorage) {
    const { locks } = await openStorage('r');
    const releaseLock = await locks.tryAcquireLock('a');
    await releaseLock();
    await locks.tryAcquireLock('a');
    await releaseLock();
    expect(await locks.getHeldNames(['a'])).to.eql(new Set(['a']));
  },

  async 'keeps a lock held after closing'(openStorage: OpenStorage) {
    const [firstStorage, secondStorage] = [await openStorage('r'), await openStorage('r')];
    const releaseLock = await firstStorage.locks.tryAcquireLock('a');
    await firstStorage.close();
    expect(await secondStorage.locks.tryAcquireLock('a')).to.equal(null);
    await releaseLock();
    expect(await secondStorage.locks.tryAcquireLock('a')).to.be.a('function');
  },
};
