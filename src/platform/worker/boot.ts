import { systemClock as clock } from '../../base/clock.ts';
import type { Member } from '../../member/member.ts';
import { startMember } from '../../member/start-member.ts';
import { type NetworkOptions, openNetwork } from '../../network/network.ts';
import { openSignalingSocket } from '../../network/rendezvous/server-rendezvous.ts';
import { deriveRoomKeys, type RoomKeys } from '../../protocol/room-keys.ts';
import type { WorkerStartOptions } from '../../protocol/worker-messages.ts';
import type { PageMemberOptions } from '../../rpc/worker/worker-host.ts';
import type { Dialer } from '../../seam/dialer.ts';
import { createHttpProbe } from './http-probe.ts';
import { openIndexedDbStorage } from './indexeddb-storage.ts';

const { random } = Math;

/** Opens the arbiter and the rendezvous of a room that has no server. */
export type LocalRoomOpener = (
  roomKeys: RoomKeys,
  signal: AbortSignal,
) => Promise<NetworkOptions['rendezvousOptions']>;

export async function bootMember(
  { room: roomSecret, signaling: url, token, iceServers }: WorkerStartOptions,
  memberOptions: PageMemberOptions,
  dialer: Dialer | undefined,
  openLocalRoom: LocalRoomOpener,
  signal: AbortSignal,
): Promise<Member> {
  const serverOptions =
    url === undefined ? undefined : { url, token, WebSocket, probeServer: createHttpProbe(url) };
  // The socket connects concurrently with key derivation and the opening of storage.
  const socket = serverOptions && openSignalingSocket(serverOptions);
  const roomKeys = await deriveRoomKeys(roomSecret);
  const storage = await openIndexedDbStorage(roomKeys.id);
  signal.addEventListener('abort', () => storage.close());
  const rendezvousOptions = serverOptions
    ? { ...serverOptions, socket }
    : await openLocalRoom(roomKeys, signal);
  return startMember({
    ...memberOptions,
    storage,
    clock,
    random,
    connect: (localId, epoch, siblingIds) =>
      openNetwork({
        localId,
        epoch,
        siblingIds,
        roomKeys,
        rendezvousOptions,
        dialer,
        iceServers,
        clock,
        random,
      }),
  });
}
