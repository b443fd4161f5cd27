import { randomUUID } from 'node:crypto';
import { systemClock } from '../../base/clock.ts';
import { deriveRoomKeys } from '../../protocol/room-keys.ts';
import { openNetwork } from '../network.ts';
import { createLocalRendezvousOptions } from '../rendezvous/local-rendezvous.ts';

/**
 * An in-memory subset of `LockManager`. Each call creates a separate lock scope, as clearing site data does in
 * Chromium; Node's `navigator.locks` has one scope per process.
 */
export function createLockManager() {
  const holdersByName = new Map();
  return {
    query: async () => ({ held: [...holdersByName.keys()].map((name) => ({ name, mode: 'exclusive' })) }),
    async request(name, ...args) {
      const [callback, { mode, signal, ifAvailable } = {}] = args.reverse();
      if (ifAvailable && holdersByName.has(name)) return callback(null);
      await holdersByName.get(name);
      signal?.throwIfAborted();
      if (mode === 'shared') return callback({ name });
      holdersByName.set(name, Promise.resolve().then(callback));
      await holdersByName.get(name);
      holdersByName.delete(name);
    },
  };
}

/** An arbiter that echoes each message to its sender. */
const echoArbiter = { connect: (_roomId, _member, send) => ({ receive: send, close() {} }) };

/** Creates a room with no server, over real BroadcastChannels. */
export async function createLocalRoom() {
  const roomKeys = await deriveRoomKeys(randomUUID());
  const rendezvousOptions = { arbiter: echoArbiter, locks: createLockManager() };
  const joinRoom = (localId, { rendezvousOptions: localOptions = rendezvousOptions, ...options } = {}) =>
    openNetwork({
      localId,
      epoch: 1,
      roomKeys,
      rendezvousOptions: localOptions.url
        ? localOptions
        : createLocalRendezvousOptions(localOptions, roomKeys, options.clock ?? systemClock),
      clock: systemClock,
      random: Math.random,
      ...options,
    });
  return { rendezvousOptions, joinRoom };
}
