import { createArgumentError } from '../../base/check.ts';
import { systemClock as clock } from '../../base/clock.ts';
import { ClusterClient } from '../../client/cluster.ts';
import { type CheckedJoinOptions, checkJoinOptions } from '../../client/join-options.ts';
import { startMember } from '../../member/start-member.ts';
import { type NetworkOptions, openNetwork } from '../../network/network.ts';
import type { Cluster, JoinOptions } from '../../protocol/client-types.ts';
import { deriveRoomKeys } from '../../protocol/room-keys.ts';
import { createMemoryStorage } from '../../storage/memory.ts';

export * from '../../client/exports.ts';

const { random } = Math;

/** The imports are dynamic, so that a process loads only what it uses, and server rendering loads none. */
async function openTransport(
  { signaling: url, token }: CheckedJoinOptions,
  dataDir: string | null,
  roomId: string,
): Promise<Pick<NetworkOptions, 'rendezvousOptions' | 'dialer'>> {
  if (url === undefined) {
    const { openDirectoryRendezvous } = await import('./directory-rendezvous.ts');
    return { rendezvousOptions: await openDirectoryRendezvous(dataDir as string, roomId, clock, random) };
  }
  const [{ WebSocket }, { createNodeDialer }] = await Promise.all([import('ws'), import('./node-dialer.ts')]);
  return { rendezvousOptions: { url, token, WebSocket }, dialer: createNodeDialer() };
}

/** Joins a room. The member runs in this thread, and keeps its event loop alive until `leave()`. */
export async function joinCluster(options: JoinOptions): Promise<Cluster> {
  const checkedOptions = checkJoinOptions(options);
  const {
    room,
    signaling,
    iceServers,
    recover,
    dataDir = process.env.HEDDLE_DATA || '.heddle',
  } = checkedOptions;
  const roomKeys = await deriveRoomKeys(room);
  if (dataDir === null && signaling === undefined)
    throw createArgumentError(
      'signaling',
      "the server's URL if dataDir is null, because nothing else is shared",
      signaling,
    );
  const storage =
    dataDir === null
      ? createMemoryStorage()
      : await (await import('./file-storage.ts')).openFileStorage(dataDir, roomKeys.id);
  const port = await startMember({
    storage,
    pageLocks: storage.locks,
    clock,
    random,
    recover,
    label: checkedOptions.label,
    shape: checkedOptions.shape,
    connect: async (localId, epoch, siblingIds) =>
      openNetwork({
        ...(await openTransport(checkedOptions, dataDir, roomKeys.id)),
        localId,
        epoch,
        siblingIds,
        roomKeys,
        iceServers,
        clock,
        random,
      }),
  });
  return new ClusterClient({ port, clock, roomKeys, logWarning: console.warn });
}
