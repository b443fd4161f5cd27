import { sleep } from '../base/clock.ts';
import { HeddleError } from '../base/errors.ts';
import type { Random } from '../base/random.ts';
import { createMemoryStorage } from '../storage/memory.ts';
import type { ReleaseLock, Storage } from '../storage/storage.ts';
import { StorageClearedError } from '../storage/storage-errors.ts';
import type { ProcessClock } from './process-clock.ts';

/** A browser profile or data directory, with its own records, locks and wall clock. */
export class Device {
  wallOffsetMs = 0;
  /** Each write takes a random duration of at most `writeLatencyMsMax`. */
  writeLatencyMsMax = 1;
  /** If true, each write rejects, and is persisted with probability 0.5. */
  shouldFailWrites = false;
  writeCount = 0;
  writtenBytes = 0;
  eraseCount = 0;
  records = createMemoryStorage();
  readonly locks = createMemoryStorage().locks;

  /** Returns a new device with a copy of all records, as a backup does. Assign its `records` to restore them. */
  async clone(): Promise<Device> {
    const copy = new Device();
    for (const id of await this.records.listIdentities())
      for (const kind of ['own', 'own-0', 'own-1', 'seen', 'seen-0', 'seen-1'] as const) {
        const bytes = await this.records.read(id, kind);
        if (bytes) await copy.records.write(id, kind, bytes);
      }
    return copy;
  }

  /** Simulates clearing site data. Locks remain held, and the writes of running processes reject. */
  eraseRecords(): void {
    this.eraseCount++;
    this.records = createMemoryStorage();
  }
}

const PENDING_FOREVER = new Promise<never>(() => {});

/** Returns the storage of one process. `onWriteStep` runs before and after each write, and may crash the process. */
export function mountDisk(
  device: Device,
  clock: ProcessClock,
  random: Random,
  onWriteStep: () => void,
): Storage & { releaseAllLocks(): void } {
  const initialEraseCount = device.eraseCount;
  const heldLocks = new Set<ReleaseLock>();
  const runUnlessTerminated = <T>(action: () => Promise<T>): Promise<T> =>
    clock.isTerminated ? PENDING_FOREVER : action();
  return {
    locks: {
      tryAcquireLock: (name) =>
        runUnlessTerminated(async () => {
          const releaseLock = await device.locks.tryAcquireLock(name);
          if (releaseLock && clock.isTerminated) await releaseLock();
          else if (releaseLock) heldLocks.add(releaseLock);
          return clock.isTerminated ? PENDING_FOREVER : releaseLock;
        }),
      getHeldNames: (names) => runUnlessTerminated(() => device.locks.getHeldNames(names)),
    },
    listIdentities: () => runUnlessTerminated(() => device.records.listIdentities()),
    read: (identity, slot) => runUnlessTerminated(() => device.records.read(identity, slot)),
    async write(identity, slot, bytes) {
      await sleep(clock, (random() * device.writeLatencyMsMax) / 2);
      onWriteStep();
      if (device.eraseCount > initialEraseCount)
        throw new StorageClearedError('The simulated disk was erased.');
      const shouldFail = device.shouldFailWrites;
      if (!shouldFail || random() < 0.5)
        await runUnlessTerminated(() => device.records.write(identity, slot, bytes));
      device.writeCount++;
      device.writtenBytes += bytes.length;
      onWriteStep();
      await sleep(clock, (random() * device.writeLatencyMsMax) / 2);
      if (shouldFail)
        throw new HeddleError('storage-failed', 'The simulated write failed: the disk is full.');
    },
    async close() {},
    releaseAllLocks() {
      for (const releaseLock of heldLocks) void releaseLock();
    },
  };
}
