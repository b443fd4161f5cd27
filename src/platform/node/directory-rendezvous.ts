import { mkdirSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { createArbiter } from '../../arbiter/service/arbiter.ts';
import type { Commit } from '../../arbiter/service/store.ts';
import type { Clock } from '../../base/clock.ts';
import { convertToFault, type Fault } from '../../base/errors.ts';
import type { Random } from '../../base/random.ts';
import {
  type CustomRendezvousOptions,
  createWireVersionFault,
  findJoinFault,
  MEMBERS_MAX,
} from '../../protocol/rendezvous.ts';
import { type ArbiterSession, WIRE_VERSION } from '../../seam/seam.ts';
import { DIRECTORY_MODE, encodeFileName, withStorageErrors } from './files.ts';
import { LocalPeers, listEntryFiles } from './local-peers.ts';
import { SqlitePageStore } from './sqlite-page-store.ts';

/** A mesh packet, or a commit of the shared store. */
type PeerMessage = Uint8Array | [roomId: string, commit: Commit];

/**
 * The rendezvous among the processes that share `dataDir`. As in a browser, each member runs its own arbiter on one
 * store, so none depends on another's process.
 */
export async function openDirectoryRendezvous(
  dataDir: string,
  roomId: string,
  clock: Clock,
  random: Random,
): Promise<CustomRendezvousOptions> {
  const directory = resolve(dataDir, 'rooms', encodeFileName(roomId));
  let peers: LocalPeers | undefined;
  const store = new SqlitePageStore({
    path: join(directory, 'arbiter.sqlite'),
    clock,
    isFirstUser: () => listEntryFiles(directory).length === 0,
    onCommit: (...message) => peers?.broadcastMessage(message),
  });
  await withStorageErrors(`create ${directory}`, () =>
    mkdirSync(directory, { recursive: true, mode: DIRECTORY_MODE }),
  );
  // Creates the era before this member has an entry, and reports an unusable store to the caller.
  await store.loadRoom(roomId).catch(async (error) => {
    await store.close();
    throw error;
  });

  return {
    openRendezvous(descriptor, events) {
      const arbiter = createArbiter({ store, clock, random, deviceMaySleep: true });
      let session: ArbiterSession | undefined;
      let isClosed = false;

      const publishRoster = (): void => {
        const entries = localPeers.listEntries().filter(({ wireVersion }) => wireVersion === WIRE_VERSION);
        // The connection of a member's previous process may not have closed yet.
        const descriptors = entries
          .map((entry) => entry.descriptor)
          .sort((left, right) => left.epoch - right.epoch);
        const descriptorById = new Map(descriptors.map((peer) => [peer.member, peer]));
        descriptorById.delete(descriptor.member);
        if (session) events.onRoster([...descriptorById.values()]);
      };
      const localPeers = new LocalPeers(directory, resolve(dataDir, 'sockets'), descriptor, {
        onChange: publishRoster,
        onMessage(address, data) {
          const message = data as PeerMessage;
          if (message instanceof Uint8Array) events.onPacket(address, message);
          else store.acceptCommit(...message);
        },
      });
      peers = localPeers;

      const closeRendezvous = async (): Promise<void> => {
        if (isClosed) return;
        isClosed = true;
        session?.close();
        session = undefined;
        arbiter.close();
        await joinPromise;
        localPeers.close();
        await store.close();
      };
      const findFault = (): Fault | undefined => {
        const entries = localPeers.listEntries();
        const otherVersion = entries.find(({ wireVersion }) => wireVersion !== WIRE_VERSION)?.wireVersion;
        if (otherVersion !== undefined) return createWireVersionFault(otherVersion, 'another process');
        return findJoinFault(
          descriptor,
          entries.map((entry) => entry.descriptor),
          MEMBERS_MAX,
        );
      };
      const joinPromise = withStorageErrors(`listen on a local socket for ${directory}`, () =>
        localPeers.connectPeers(),
      )
        .then(findFault, (error) => convertToFault(error, 'storage-failed'))
        .then((fault) => {
          if (isClosed) return;
          if (fault) return events.onStatus({ state: 'refused', fault });
          session = arbiter.connect(roomId, descriptor.member, (message) =>
            queueMicrotask(() => events.onArbiterMessage(message)),
          );
          publishRoster();
          events.onStatus({ state: 'open' });
        });

      return {
        relayPacket: (toAddress, packet) => localPeers.sendMessage(toAddress, packet),
        sendToArbiter: (message) => session?.receive(message),
        close: closeRendezvous,
      };
    },
  };
}
