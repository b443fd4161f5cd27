import type { Locks, RecordKind, Storage } from './storage.ts';

function createMemoryLocks(): Locks {
  const holderTokens = new Map<string, object>();
  return {
    async tryAcquireLock(name) {
      if (holderTokens.has(name)) return null;
      const holderToken = {};
      holderTokens.set(name, holderToken);
      return async () => {
        if (holderTokens.get(name) === holderToken) holderTokens.delete(name);
      };
    },
    getHeldNames: async (names) => new Set(names.filter((name) => holderTokens.has(name))),
  };
}

/** Creates storage that models one profile or data directory. All its members share it, so `close` is a no-op. */
export function createMemoryStorage(): Storage {
  const records: { [Kind in RecordKind]?: Map<string, Uint8Array> } = {};
  return {
    locks: createMemoryLocks(),
    listIdentities: async () => [...(records.own?.keys() ?? [])].sort(),
    read: async (identity, recordKind) => records[recordKind]?.get(identity)?.slice(),
    async write(identity, recordKind, bytes) {
      records[recordKind] ??= new Map();
      records[recordKind].set(identity, new Uint8Array(bytes));
    },
    async close() {},
  };
}
